//! Taking one request to an API through the pipeline.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use tokio::time::timeout;

use super::call::{Call, Git, keep_harmless};
use super::push::{self, MAX_EXPLAINED, Push};
use super::reply::{self, Switch};
use super::settings::Api;
use crate::domain::{Code, Refusal};
use crate::engine::{Action, Caller, Permit};
use crate::modules::network::egress::own_listener;
use crate::modules::network::git::{
    commands::CommandList,
    route::{self, Route},
};
use crate::modules::network::rules::{DELETE, FETCH, PUSH, REF, REQUEST};
use crate::modules::network::{denial, flow::Flow, headers, places::Place};
use crate::os::{self, net};
use crate::protocol::budget::{Reservation, out_of_memory};
use crate::protocol::{dial::STREAM_BUFFER, http::SendError};
use crate::server::{AppState, RequestContext, listener::Slot};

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
    /// The list of a push that the rules have refused, and their reasons by ref.
    refused: Option<(CommandList, HashMap<String, String>)>,
}

/// A refusal is in the response's extensions, whatever shape it has.
pub async fn serve(
    api: &Api,
    state: &AppState,
    Arrival { caller, path, place }: Arrival,
    mut request: Request,
) -> Response {
    let _timer = state.time_request(&api.name);
    let shape: fn(Refusal) -> Response =
        if route::is_git(&path) { headers::as_plain_text } else { Refusal::into_response };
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
    let admitted = state
        .pipeline
        .admit(caller.into(), (&api.name, REQUEST), &text, |context| exchange.run(context, call));
    let refusal = match admitted.await {
        Ok(response) => return response,
        Err(refusal) => refusal,
    };
    if let Some((list, reasons)) = &exchange.refused
        && let Some(mut report) =
            push::reject(list, (reasons, &refusal), exchange.body, api.timeout.0).await
    {
        report.extensions_mut().insert(refusal);
        return report;
    }
    shape(refusal)
}

impl Exchange<'_> {
    async fn run(&mut self, context: RequestContext, mut call: Call) -> Result<Response, Refusal> {
        let (read_timeout, mut held) =
            (self.state.limits.read_timeout.0, context.share().reservation());
        timeout(read_timeout, held.admit(STREAM_BUFFER)).await.map_err(|_| out_of_memory())?;
        let late = |_| Refusal::invalid("A push's list of refs must arrive within `read_timeout`.");
        let mut for_list = context.share().reservation();
        let Push { list, start } =
            timeout(read_timeout, self.read_git(&context, &mut call, &mut for_list))
                .await
                .map_err(late)??;

        let (own, size) = (context.clone(), call.path.len() + list.length);
        let decide = move || {
            let request = call.request().into_owned();
            denial::authorize(&own, call).map_err(|refusal| {
                let (authority, all) =
                    (own.authority(), [&request].into_iter().chain(&request.also));
                let reasons = all.filter_map(|it| {
                    Some((
                        it.text(REF).filter(|it| !it.is_empty())?.to_owned(),
                        denial::why(&authority, it)?,
                    ))
                });
                (refusal, HashMap::from_iter(reasons.take(MAX_EXPLAINED)))
            })
        };
        match context.share().judge(size, decide).await {
            Ok(permit) => self.send(&context, permit, start.into(), held).await,
            Err((refusal, reasons)) => {
                self.refused = (!list.commands.is_empty()).then_some((list, reasons));
                Err(refusal)
            }
        }
    }

    /// Tells the call what it asks of git, if anything. For a push, that takes its list of refs.
    async fn read_git(
        &mut self,
        context: &RequestContext,
        call: &mut Call,
        held: &mut Reservation,
    ) -> Result<Push, Refusal> {
        let mut push = Push { list: CommandList::default(), start: Vec::new() };
        let Some((route, repo)) =
            route::parse(call.method.as_str(), &call.path, call.query.as_deref())
        else {
            return Ok(push);
        };
        if self.switch.is_some()
            || route == Route::Push && self.headers.contains_key(CONTENT_ENCODING)
        {
            return Err(Refusal::invalid("git neither compresses a push nor switches protocols."));
        }
        if route == Route::Push {
            push = Push::read(&mut self.body, held).await?;
        }
        let mut steps = Vec::from_iter(
            push.list.commands.iter().map(|it| (push::operation(it), it.name.clone())),
        );
        if steps.is_empty() {
            let may =
                |operation| context.authority().allows(&call.git_request(repo, (operation, "")));
            let operation = match route {
                Route::Fetch => FETCH,
                _ if !may(PUSH) && may(DELETE) => DELETE,
                _ => PUSH,
            };
            steps.push((operation, String::new()));
            // git tries a large push with an empty list first. Nothing may hide behind that.
            if route != Route::Fetch {
                (self.body, push.start) =
                    (Body::empty(), if route == Route::Push { b"0000".into() } else { Vec::new() });
                [CONTENT_LENGTH, TRANSFER_ENCODING]
                    .into_iter()
                    .for_each(|name| drop(self.headers.remove(name)));
            }
        }
        call.git = Some(Git { repo: repo.to_owned(), steps });
        Ok(push)
    }

    async fn send(
        &mut self,
        context: &RequestContext,
        permit: Permit<Call>,
        start: Bytes,
        held: Reservation,
    ) -> Result<Response, Refusal> {
        let (api, permit) = (self.api, Arc::new(permit));
        if api.dial_address.is_loopback() && net::is_own_port(api.dial_address.port) {
            return Err(own_listener());
        }
        let (lease, kept) = (
            Arc::clone(&permit),
            (Arc::clone(&self.place), held, self.state.pipeline.calls.token()),
        );
        let flow = Flow::new(context.share().clone(), api.timeout.0, move || {
            let _until_the_end = &kept;
            lease.check_lease(os::now()).is_ok()
        });
        let body = flow.upload(start, std::mem::take(&mut self.body));
        let request = api.verifier.check(&permit, os::now())?.to_http(
            api,
            std::mem::take(&mut self.headers),
            body,
        );
        let request =
            request.map_err(|_| Refusal::invalid("This is not a well-formed request."))?;
        let response =
            flow.watch(false, api.client.send(request)).await?.map_err(|error| match error {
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
        reply::pass_on(response, self.switch.take(), &flow, &self.state.pipeline)
    }
}
