//! The door to our own tools. `rmcp` speaks both protocol eras, behind our strict codec.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use http::header::{ACCEPT, CONTENT_LENGTH};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use http_body_util::BodyExt;
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, ErrorData, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{RoleServer, ServerHandler};
use serde_json::{Value, json};

use super::{envelope, reply};
use crate::domain::text::mask_secrets;
use crate::domain::{Code, Refusal};
use crate::engine::Caller;
use crate::modules::{CallError, Impact};
use crate::os;
use crate::protocol::number::{
    HEADER_MISMATCH, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, UNSUPPORTED_VERSION,
};
use crate::protocol::{Fault, Message};
use crate::server::AppState;
use crate::server::http::read_body;

pub(super) async fn handle(
    inside: Arc<AppState>,
    caller: Caller,
    target: String,
    request: Request,
) -> Result<Response, Refusal> {
    let _timer = inside.metrics.request_duration.with_label_values(&[&target]).start_timer();
    let server = Server { inside, caller: Arc::new(caller), target };
    let (head, body) = request.into_parts();
    let limits = server.inside.limits;
    let body = read_body(body, &limits).await.map_err(|refusal| server.refuse(refusal))?;
    server.inside.fairness.wait(&server.caller.session().id, body.len()).await;
    match Message::parse(&body, limits.max_depth.get()) {
        Ok(message) => Ok(server.answer(head, message).await),
        Err(fault) => Ok(server.fail(StatusCode::BAD_REQUEST, fault, None)),
    }
}

/// Serves one request, with the authority of its token.
#[derive(Clone)]
struct Server {
    inside: Arc<AppState>,
    caller: Arc<Caller>,
    target: String,
}

impl Server {
    fn refuse(&self, refusal: Refusal) -> Refusal {
        self.inside.engine.refuse(&self.caller, &self.target, "request", refusal, os::now())
    }

    fn fail(&self, status: StatusCode, fault: Fault, data: Option<Value>) -> Response {
        let response = reply::fault(status, &fault, data);
        self.refuse(fault.refusal);
        response
    }

    async fn answer(&self, mut head: Parts, message: Message) -> Response {
        let id = message.id.clone().unwrap_or_default();
        // Every answer is plain JSON, so a client need not also offer to take a stream.
        head.headers
            .insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        head.headers.remove(CONTENT_LENGTH);
        let rebuilt = Request::from_parts(head, Body::from(message.into_text()));

        // The guard has checked Host and the body's size already.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .disable_allowed_hosts()
            .with_max_request_body_bytes(usize::MAX);
        let server = self.clone();
        let sessions = Arc::new(NeverSessionManager::default());
        let service = StreamableHttpService::new(move || Ok(server.clone()), sessions, config);
        let (head, body) = service.handle(rebuilt).await.into_parts();
        let Ok(body) = body.collect().await.map(|body| body.to_bytes());

        // Errors that `rmcp` makes quote the request, so only their number is kept.
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_ours = answer.pointer("/error/data/error").is_some();
        let (status, number) = match answer.pointer("/error/code").and_then(Value::as_i64) {
            Some(number) if !is_ours => (head.status, number),
            None if !head.status.is_success() => (StatusCode::BAD_REQUEST, INVALID_REQUEST),
            _ => return Response::from_parts(head, body.into()),
        };
        let versions = (number == UNSUPPORTED_VERSION).then(|| {
            let requested = answer.pointer("/error/data/requested").and_then(Value::as_str);
            let supported = answer.pointer("/error/data/supported");
            json!({ "supported": supported, "requested": requested.map(mask_secrets) })
        });
        self.fail(status, Fault { number, id, refusal: protocol_refusal(number) }, versions)
    }
}

fn protocol_refusal(number: i64) -> Refusal {
    match number {
        METHOD_NOT_FOUND => {
            Refusal::new(Code::Unsupported, "No such method. This target has only tools.")
        }
        UNSUPPORTED_VERSION => envelope::unsupported_version(),
        HEADER_MISMATCH => envelope::header_mismatch(),
        INVALID_PARAMS => Refusal::invalid(
            "`params`, or its `_meta`, lacks a member or has one of the wrong type.",
        ),
        _ => Refusal::invalid(
            "This is not an MCP request that we can read. Check its `params`, that \
            Content-Type is application/json, and that MCP-Protocol-Version is a known one.",
        ),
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
                    .with_annotations(
                        ToolAnnotations::new()
                            .read_only(tool.impact == Impact::Reads)
                            .destructive(tool.impact == Impact::Changes),
                    )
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
