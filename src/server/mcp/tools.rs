//! Tools that a module carries out itself.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use crate::domain::{Code, Refusal};
use crate::engine::Authority;
use crate::policy::TargetSchema;
use crate::protocol::JsonBuf;
use crate::server::RequestContext;

/// A result may have this member, with `data` in base64 and a `type`. The model gets it as a picture.
pub const PICTURE: &str = "$picture";

pub trait Tools: Send + Sync + 'static {
    /// Each tool is the operation of the same name.
    fn schema(&self) -> &TargetSchema;

    fn all(&self) -> &[Tool];

    /// Carries out a call to a tool that the session can see. If an `ask` stops it, it is called again
    /// once it is approved.
    fn call<'a>(&'a self, call: &'a ToolCall) -> BoxFuture<'a, Result<Value, Refusal>>;

    /// Returns the call as a person is to be shown it.
    fn describe(&self, call: &ToolCall) -> Value {
        call.arguments.clone().into()
    }

    fn is_visible(&self, authority: &Authority<'_>, tool: &str) -> bool {
        let operation = self.schema().operations.iter().find(|one| one.name == tool);
        operation.is_some_and(|one| authority.lists(&self.schema().open_request(one)))
    }
}

/// What a model is told about a tool.
#[derive(Clone, Debug)]
pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    pub impact: Impact,
    pub input_schema: Arc<Map<String, Value>>,
    /// It admits the error shape too.
    pub output_schema: Arc<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Impact {
    Reads,
    Adds,
    /// It can change or remove something that exists.
    Changes,
}

/// One call to a tool, by any route.
pub struct ToolCall {
    pub context: RequestContext,
    pub tool: &'static str,
    pub arguments: Map<String, Value>,
    /// It is cancelled when the caller has gone away.
    pub abandoned: CancellationToken,
}

#[derive(Debug)]
pub enum CallError {
    /// There is no such tool, or the session cannot see it. The two answer alike.
    UnknownTool(Refusal),
    Refused(Refusal),
}

/// Every error is on record as a denial before it is returned.
pub async fn call_tool(
    tools: Arc<dyn Tools>,
    context: RequestContext,
    name: &str,
    arguments: Map<String, Value>,
    abandoned: CancellationToken,
) -> Result<Value, CallError> {
    let known = tools.all().iter().find(|tool| tool.name == name).map(|tool| tool.name);
    let Some(tool) = known.filter(|tool| tools.is_visible(&context.authority(), tool)) else {
        let message = "Unknown tool. tools/list shows the ones that this session may use.";
        let denial = Refusal::new(Code::Denied, message);
        let schema = tools.schema();
        match schema.operations.iter().find(|it| Some(it.name) == known) {
            Some(it) => context.refuse_denied(&schema.open_request(it), it.name, denial),
            None => context.refuse(&schema.name, known.unwrap_or("unknown_tool"), denial),
        };
        return Err(CallError::UnknownTool(Refusal::new(Code::NotFound, message)));
    };
    let (pipeline, share) = (Arc::clone(context.pipeline()), context.share().clone());
    context.note_arguments(|name| arguments.get(name).map(JsonBuf::encode));
    let call = ToolCall { context, tool, arguments, abandoned };
    // It gets its own task, so that nobody can stop it between sending and recording.
    let task = pipeline.calls.spawn(async move {
        let mut result = tools.call(&call).await;
        if result.is_err() && call.context.caller().needs_approval() {
            call.context
                .await_approval(tools.describe(&call).into(), call.abandoned.cancelled())
                .await?;
            result = tools.call(&call).await;
        }
        result.map_err(|refusal| call.context.refuse(&tools.schema().name, tool, refusal))
    });
    let crashed =
        |_| Err(Refusal::new(Code::OutcomeUnknown, "The call crashed. Tell your operator."));
    let result = task.await.unwrap_or_else(crashed).map_err(CallError::Refused)?;
    // MCP repeats a result as JSON inside a string, where a secret's spelling would differ.
    Ok(pipeline.redacted(result, &share).await)
}
