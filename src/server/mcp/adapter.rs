//! The backend for our own tools. `rmcp` speaks the protocol for them.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResult, ContentBlock, ErrorData, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, ToolAnnotations,
};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{RoleServer, ServerHandler, service};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::backend::{Exchange, Failure, McpBackend, McpOptions, Outcome, OutcomeKind, Redacted};
use super::tools::{CallError, Impact, PICTURE, Tools, call_tool};
use crate::domain::{Code, Refusal};
use crate::protocol::number::{INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND};
use crate::protocol::{Json, JsonBuf, Message, mcp::ProtocolVersion};
use crate::server::{RequestContext, pipeline::Redact};

pub struct ToolServer(pub Arc<dyn Tools>);

/// Serves one request.
struct Handler {
    tools: Arc<dyn Tools>,
    context: RequestContext,
}

impl McpBackend for ToolServer {
    fn options(&self) -> McpOptions<'_> {
        let name = &self.0.schema().name;
        McpOptions { name, max_request: None, has_sessions: false, is_builtin: true }
    }

    fn audit_name(&self, message: &Message) -> &'static str {
        let name = message.params().string("name");
        self.0
            .all()
            .iter()
            .find(|tool| Some(tool.name) == name.as_deref())
            .map_or("request", |tool| tool.name)
    }

    fn answer(
        self: Arc<Self>,
        context: RequestContext,
        Exchange { message, headers, notifications, protocol, .. }: Exchange,
    ) -> BoxFuture<'static, Result<Outcome, Failure>> {
        Box::pin(async move {
            let size = message.params().text().len();
            let (call, message) = context.share().scan(size, move || read_call(message)).await?;
            let handler = Handler { tools: Arc::clone(&self.0), context };
            // A call takes only `rmcp`'s types. Its service would cost three tasks and four copies.
            let Some(call) = call else {
                return Box::pin(Arc::new(handler).ask_rmcp(message, headers)).await;
            };
            let abandoned = CancellationToken::new();
            let mut answer = pin!(handler.call(call, protocol, abandoned.clone()));
            tokio::select! {
                biased;
                answer = &mut answer => return answer,
                () = notifications.closed() => abandoned.cancel(),
            }
            answer.await
        })
    }
}

/// Returns the message, and its parameters if it is a well-formed call.
fn read_call(message: Message) -> Result<(Option<CallToolRequestParams>, Message), Refusal> {
    let params =
        Some(message.params().check_tree_size()?).filter(|_| message.method == "tools/call");
    Ok((params.and_then(|params| serde_json::from_str(params.text()).ok()), message))
}

impl Handler {
    async fn call(
        self,
        call: CallToolRequestParams,
        protocol: ProtocolVersion,
        abandoned: CancellationToken,
    ) -> Result<Outcome, Failure> {
        let (arguments, context) = (call.arguments.unwrap_or_default(), self.context.clone());
        let mut result = match call_tool(self.tools, self.context, &call.name, arguments, abandoned)
            .await
        {
            Ok(result) => result,
            Err(CallError::Refused(refusal)) => return Err(Failure::ForTheModel(refusal)),
            Err(CallError::UnknownTool(it)) => return Err(Failure::Numbered(INVALID_PARAMS, it)),
        };
        let encoded = context.share().scan(result.size(), move || {
            let picture = result.as_object_mut().and_then(|members| members.remove(PICTURE));
            let block = |it: Value| {
                Some(ContentBlock::image(it.get("data")?.as_str()?, it.get("type")?.as_str()?))
            };
            let mut result = CallToolResult::structured(result);
            result.content.extend(picture.and_then(block));
            result.result_type.take_if(|_| protocol == ProtocolVersion::Handshake);
            JsonBuf::encode(&result)
        });
        let outcome = Outcome::new(OutcomeKind::Redacted(Redacted(())), encoded.await);
        Ok(Outcome { held: context.held().take(), ..outcome })
    }

    async fn ask_rmcp(
        self: Arc<Self>,
        message: Message,
        mut headers: HeaderMap,
    ) -> Result<Outcome, Failure> {
        // Every answer is plain JSON, so a client need not also offer to take a stream.
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.remove(CONTENT_LENGTH);
        headers.remove(AUTHORIZATION);
        let mut request = Request::new(Body::from(message.into_text()));
        (*request.method_mut(), *request.headers_mut()) = (Method::POST, headers);
        // The guard has checked Host and the body's size already.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .disable_allowed_hosts()
            .with_max_request_body_bytes(usize::MAX);
        let sessions = Arc::new(NeverSessionManager::default());
        let service = StreamableHttpService::new(move || Ok(Arc::clone(&self)), sessions, config);
        let (head, body) = service.handle(request).await.into_parts();
        let Ok(body) = body.collect().await.map(|body| body.to_bytes());
        let answer = str::from_utf8(&body).ok().and_then(Json::parse).unwrap_or(Json::NULL);
        // Errors that `rmcp` makes quote the request, so only their number is kept.
        let number = answer.get("error").and_then(|error| error.get("code")?.text().parse().ok());
        let (status, code) =
            number.map_or((StatusCode::BAD_REQUEST, INVALID_REQUEST), |it| (head.status, it));
        let failure = || Failure::WithStatus(status, code, protocol_refusal(code));
        answer.get("result").map(Outcome::result).ok_or_else(failure)
    }
}

fn protocol_refusal(number: i64) -> Refusal {
    match number {
        METHOD_NOT_FOUND => {
            Refusal::new(Code::Unsupported, "No such method. This target has only tools.")
        }
        INVALID_PARAMS => Refusal::invalid(
            "`params`, or its `_meta`, lacks a member or has one of the wrong type.",
        ),
        _ => Refusal::invalid(
            "This is not an MCP request that we can read. Check its `params` and headers.",
        ),
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("keystile", env!("CARGO_PKG_VERSION")))
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [rmcp::model::ProtocolVersion]> {
        rmcp::model::ProtocolVersion::KNOWN_VERSIONS.iter().rev().cloned().collect()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: service::RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let authority = self.context.authority();
        let visible =
            self.tools.all().iter().filter(|it| self.tools.is_visible(&authority, it.name));
        let tools = visible.map(|tool| {
            let hints = ToolAnnotations::new().read_only(tool.impact == Impact::Reads);
            rmcp::model::Tool::new(tool.name, tool.description, Arc::clone(&tool.input_schema))
                .with_raw_output_schema(Arc::clone(&tool.output_schema))
                .with_annotations(hints.destructive(tool.impact == Impact::Changes))
        });
        // The list depends on the token, so no cache may share it.
        Ok(ListToolsResult::with_all_items(tools.collect()).with_cache_scope(CacheScope::Private))
    }
}
