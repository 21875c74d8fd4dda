//! `/mcp/TARGET` for our own tools. `rmcp` speaks both protocol eras, behind our strict codec.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Request, State, rejection::PathRejection};
use axum::response::Response;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, ErrorData, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{RoleServer, ServerHandler};

use super::Inside;
use super::http::{json, read_body};
use crate::domain::{Code, Refusal};
use crate::engine::Caller;
use crate::jsonrpc::{Fault, Message};
use crate::modules::CallError;
use crate::os;

pub(super) async fn handle(
    State(inside): State<Arc<Inside>>,
    caller: Caller,
    target: Result<Path<String>, PathRejection>,
    request: Request,
) -> Result<Response, Refusal> {
    let known =
        |Path(name): &Path<String>| inside.dispatcher.targets().any(|target| target == name);
    let Some(Path(target)) = target.ok().filter(known) else {
        let message = "No such target. GET /v1/session lists the ones that this session may use.";
        return Err(Refusal::new(Code::NotFound, message));
    };
    let _timer = inside.metrics.request_duration.with_label_values(&[&target]).start_timer();
    let server = Server { inside, caller: Arc::new(caller), target };
    let (head, body) = request.into_parts();
    let limits = server.inside.limits;
    let body = read_body(body, &limits).await.map_err(|refusal| server.refuse(refusal))?;
    let fault = match Message::parse(&body, limits.max_depth.get()) {
        Ok(message) => match server.answer(head, message).await {
            Ok(response) => return Ok(response),
            Err(fault) => fault,
        },
        Err(fault) => fault,
    };
    let mut response = json(StatusCode::BAD_REQUEST, &fault.to_response());
    response.extensions_mut().insert(server.refuse(fault.refusal).code);
    Ok(response)
}

/// Serves one request, with the authority of its token.
#[derive(Clone)]
struct Server {
    inside: Arc<Inside>,
    caller: Arc<Caller>,
    target: String,
}

impl Server {
    fn refuse(&self, refusal: Refusal) -> Refusal {
        self.inside.engine.refuse(&self.caller, &self.target, "request", refusal, os::now())
    }

    async fn answer(&self, mut head: Parts, message: Message) -> Result<Response, Fault> {
        let id = message.id.clone();
        // Every answer is plain JSON, so a client need not also offer to take a stream.
        head.headers
            .insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        head.headers.remove(CONTENT_LENGTH);
        let rebuilt = Request::from_parts(head, Body::from(message.into_json().to_string()));

        // The guard has checked Host and the body's size already.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .disable_allowed_hosts()
            .with_max_request_body_bytes(usize::MAX);
        let server = self.clone();
        let sessions = Arc::new(NeverSessionManager::default());
        let service = StreamableHttpService::new(move || Ok(server.clone()), sessions, config);
        let response = service.handle(rebuilt).await;

        // Its other refusals are plain text that quotes the request.
        let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|t| t == "application/json");
        if response.status().is_success() || is_json {
            return Ok(response.map(Body::new));
        }
        let message = "This is not an MCP request that we can read. Check its `params`, that \
            Content-Type is application/json, and that MCP-Protocol-Version is a known one.";
        Err(Fault::invalid(id.as_ref(), message))
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("keystile", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools =
            self.inside.dispatcher.tools(&self.caller, &self.target).into_iter().map(|tool| {
                rmcp::model::Tool::new(tool.name, tool.description, Arc::clone(&tool.input_schema))
                    .with_raw_output_schema(Arc::clone(&tool.output_schema))
                    .with_annotations(ToolAnnotations::new().destructive(tool.is_destructive))
            });
        // The list depends on the token, so no cache may share it.
        Ok(ListToolsResult::with_all_items(tools.collect()).with_cache_scope(CacheScope::Private))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Self { inside, caller, target } = self;
        let arguments = call.arguments.unwrap_or_default();
        let called =
            inside.dispatcher.call(Arc::clone(caller), target, &call.name, arguments, context.ct);
        match called.await {
            Ok(result) => Ok(CallToolResult::structured(result).into()),
            Err(CallError::Refused(refusal)) => {
                inside.metrics.count_refusal(refusal.code);
                Ok(CallToolResult::structured_error(refusal.to_json()).into())
            }
            Err(CallError::UnknownTool(refusal)) => {
                inside.metrics.count_refusal(refusal.code);
                Err(ErrorData::invalid_params(refusal.message.clone(), Some(refusal.to_json())))
            }
        }
    }
}
