//! Taking one request to an API through the pipeline.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::time::timeout;

use super::call::{Call, Git, keep_harmless};
use super::push::{self, Push, Refused};
use super::reply::{self, Switch};
use super::{git_request, settings::Api, shown};
use crate::domain::{Code, Refusal};
use crate::engine::{Action, Caller, Permit};
use crate::modules::network::egress::own_listener;
use crate::modules::network::rules::REQUEST;
use crate::modules::network::{denial, flow::Flow, git::route, headers};
use crate::os::{self, net};
use crate::protocol::budget::{Reservation, out_of_memory};
use crate::protocol::{dial::STREAM_BUFFER, http::SendError};
use crate::server::{AppState, Place, RequestContext, listener::Slot};

const GIT_TYPES: [&str; 4] = [
    "application/x-git-upload-pack-advertisement",
    "application/x-git-upload-pack-result",
    "application/x-git-receive-pack-advertisement",
    "application/x-git-receive-pack-result",
];

/// How a request came to be for this API.
pub struct Arrival {
    pub caller: Caller,
    /// The path at the API, as the agent spelt it.
    pub path: String,
    pub place: Arc<Place>,
}

struct Exchange<'a> {
    api: &'a Api,
    state: &'a AppState,
    place: Arc<Place>,
    headers: HeaderMap,
    body: Body,
    switch: Option<Switch>,
    refused: Option<Refused>,
}

/// A refusal is in the response's extensions, whatever shape it has.
pub async fn serve(
    api: &Api,
    state: &AppState,
    Arrival { caller, path, place }: Arrival,
    mut request: Request,
) -> Response {
    let _timer = state.time_request(&api.name);
    caller.note_trace(request.headers().get("traceparent").and_then(|it| it.to_str().ok()));
    let shape = if route::is_git(&path) { headers::as_plain_text } else { headers::as_json };
    let call = headers::check_framing(&request)
        .and_then(|()| Call::read(api, request.method(), &path, request.uri().query()));
    let outside = Refusal::new(Code::Denied, "This path is outside the API's `url`.");
    let call =
        match call.and_then(|call| if api.covers(&call.path) { Ok(call) } else { Err(outside) }) {
            Ok(call) => call,
            Err(refusal) => return shape(state.pipeline.reject(&caller, &api.name, refusal)),
        };
    let switch = headers::is_websocket(request.headers()).then(|| Switch {
        slot: request.extensions().get::<Slot>().cloned(),
        client: hyper::upgrade::on(&mut request),
    });
    let (mut head, body) = request.into_parts();
    keep_harmless(&mut head.headers, api);
    let text = headers::as_text(&call.target(), &head.headers);
    let mut exchange =
        Exchange { api, state, place, headers: head.headers, body, switch, refused: None };
    let run = |context| exchange.run(context, call);
    let refusal = match state.pipeline.admit(caller.into(), (&api.name, REQUEST), &text, run).await
    {
        Ok(response) => return response,
        Err(refusal) => refusal,
    };
    if let Some(refused) = exchange.refused
        && let Some(mut report) =
            refused.report(&refusal, exchange.body, state.limits.read_timeout.0).await
    {
        report.extensions_mut().insert(refusal);
        return report;
    }
    shape(refusal)
}

impl Exchange<'_> {
    async fn run(&mut self, context: RequestContext, mut call: Call) -> Result<Response, Refusal> {
        let (limits, mut buffers) = (&self.state.limits, context.share().reservation());
        timeout(limits.read_timeout.0, buffers.admit(STREAM_BUFFER))
            .await
            .map_err(|_| out_of_memory())?;
        let mut push = git_request::read(
            (self.api, limits),
            &context,
            &mut call,
            (&mut self.headers, &mut self.body),
        )
        .await?;

        let (own, size) = (context.clone(), call.path.len() + push.list.length);
        let (must_ask, call) = context.must_ask_about(size, call).await;
        if must_ask && let Err(refusal) = self.await_approval(&context, &call, &mut push).await {
            self.refuse_push(Refused { push, reasons: HashMap::new(), context });
            return Err(refusal);
        }
        let decide = move || {
            let request = call.request().into_owned();
            denial::authorize(&own, call)
                .map_err(|refusal| (refusal, push::reasons(&own.authority(), &request)))
        };
        match context.share().judge(size, decide).await {
            Ok(permit) => self.send(&context, permit, push.into_start(), buffers).await,
            Err((refusal, reasons)) => {
                self.refuse_push(Refused { push, reasons, context });
                Err(refusal)
            }
        }
    }

    async fn await_approval(
        &mut self,
        context: &RequestContext,
        call: &Call,
        read: &mut Push,
    ) -> Result<(), Refusal> {
        let shown =
            shown::of(call, (&mut self.headers, &mut self.body, read), context, &self.state.limits)
                .await?;
        // If the client hangs up, this whole request is dropped.
        context.await_approval(shown, std::future::pending()).await
    }

    fn refuse_push(&mut self, refused: Refused) {
        self.refused = Some(refused).filter(|it| !it.push.list.commands.is_empty());
    }

    async fn send(
        &mut self,
        context: &RequestContext,
        permit: Permit<Call>,
        start: Bytes,
        buffers: Reservation,
    ) -> Result<Response, Refusal> {
        let (api, permit, address) = (self.api, Arc::new(permit), &self.api.remote.dial_address);
        if address.is_loopback() && net::is_own_port(address.port) {
            return Err(own_listener());
        }
        let (lease, kept) = (
            Arc::clone(&permit),
            (Arc::clone(&self.place), buffers, self.state.pipeline.calls.token()),
        );
        let flow = Flow::new(context.share().clone(), api.timeout.0, kept, move || {
            lease.check_lease(os::now())
        });
        let (call, body) =
            (api.verifier.check(&permit, os::now())?, flow.upload(start, take(&mut self.body)));
        if let (Some(host), Some(Git { repo, described: Some((_, described)), steps })) =
            (&api.git_host, &call.git)
            && let Some((operation, _)) = steps.first()
        {
            self.headers.extend(host.sign_in(context, (repo, operation), described)?);
        }
        let malformed =
            || Refusal::invalid("This is not a well-formed request, or its body broke off.");
        let request = call.to_http(api, take(&mut self.headers), body).map_err(|_| malformed())?;
        let sending = api.client.send_checked(request, || async { flow.check_lease() });
        let mut response = flow.watch(false, sending).await??.map_err(|error| match error {
            SendError::Broken(_) if flow.has_bad_upload() => malformed(),
            SendError::NotSent(why) => Refusal::new(
                Code::UpstreamFailed,
                format!("The API cannot be reached, so nothing was sent: {why}."),
            ),
            SendError::Broken(why) => {
                let message = format!(
                    "The exchange broke off, and the API may have acted on the request: {why}."
                );
                Refusal::new(Code::UpstreamFailed, message).retryable(false)
            }
        })?;
        // The body has gone, so only the next request gains from it.
        if response.status() == StatusCode::UNAUTHORIZED {
            api.headers.read_again().await;
        }
        if let Some(host) = &api.git_host {
            // Any other answer, such as a gateway's page, could repeat the credential.
            let given = response
                .headers()
                .get(CONTENT_TYPE)
                .filter(|_| response.status() == StatusCode::OK);
            let kind = GIT_TYPES.into_iter().find(|it| given.is_some_and(|given| given == it));
            let kind =
                HeaderValue::from_static(kind.ok_or_else(|| host.failure(response.status()))?);
            let codings = [CONTENT_ENCODING, TRANSFER_ENCODING].into_iter().flat_map(|name| {
                Vec::from_iter(
                    response.headers().get_all(&name).iter().map(|it| (name.clone(), it.clone())),
                )
            });
            let kept = codings.chain([(CONTENT_TYPE, kind)]).collect();
            *response.headers_mut() = kept;
        }
        reply::pass_on(response, (api, self.switch.take()), &flow, &self.state.pipeline)
    }
}
