//! A session as a client of the network. Each connection and each request is authenticated afresh.

use std::{net::IpAddr, sync::Arc};

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::future::{BoxFuture, FutureExt};
use tokio::time::timeout;
use tracing::warn;

use super::api::{self, Arrival, Placeholders};
use super::client::{Client, Opened};
use super::egress::{Connect, Egress, Grant, Listing, host_request};
use super::host::{self, HTTP, HTTPS};
use super::rules::{HOST, HostPattern, NETWORK};
use super::tunnel::wrong_name;
use super::{denial, headers, path, state::Network};
use crate::domain::address_class::forms_of;
use crate::domain::{Code, HostPort, Refusal, Token};
use crate::engine::{Authority, Caller, Denial};
use crate::os::net::Stream;
use crate::server::listener::{self, Routes};
use crate::server::{AppState, Place, RequestContext};

pub struct SessionClient {
    pub network: Arc<Network>,
    pub state: Arc<AppState>,
    pub token: Arc<Token>,
}

pub fn listing(authority: &Authority<'_>, to: &HostPort) -> Listing {
    let rules = match authority.evaluate(&host_request(to)) {
        Ok(allowed) => allowed.rules,
        Err(Denial::Forbidden(_)) => return Listing::Forbidden,
        Err(_) => return Listing::Unlisted,
    };
    let (value, entries) = (to.to_string(), rules.iter().flat_map(|rule| rule.patterns(HOST)));
    let matching = entries.filter(|(_, pattern)| pattern.matches(&value, authority.vars));
    let reaches = matching.filter_map(|(text, _)| Some(HostPattern::of_allow(text).ok()?.reach()));
    reaches.max().map_or(Listing::Unlisted, Listing::Allowed)
}

impl SessionClient {
    /// Connections are bounded by their places, and not by `max_calls`.
    pub fn caller(&self) -> Result<Caller, Refusal> {
        self.state.pipeline.authenticate_with_spare(&self.token, usize::MAX / 2)
    }

    /// A name can be made to hold a secret, which is not for the audit trail.
    fn note_host(&self, caller: &Caller, to: &HostPort) {
        if self.state.pipeline.redact(&to.host).is_none()
            && !Placeholders::appears_in(to.host.as_bytes())
        {
            caller.note_host(to);
        }
    }

    async fn admit<T: Send + 'static, F: Future<Output = Result<T, Refusal>>>(
        &self,
        (to, head): (&HostPort, &str),
        handle: impl FnOnce(RequestContext) -> F,
    ) -> Result<T, Refusal> {
        let admitted = async {
            let (pipeline, caller) = (&self.state.pipeline, self.caller()?);
            pipeline.share(caller.session()).begin_request().await;
            let handle = |context: RequestContext| {
                self.note_host(context.caller(), to);
                handle(context)
            };
            pipeline
                .admit(caller.into(), (NETWORK, "connect"), &format!("{to} {head}"), handle)
                .await
        };
        admitted.await.inspect_err(|refusal| self.state.metrics.count_refusal(refusal.code))
    }

    /// Answers a request that came for an API's host, by TLS if `is_secure`.
    pub async fn serve_api(
        &self,
        (to, is_secure): (&HostPort, bool),
        place: Arc<Place>,
        request: Request,
    ) -> Response {
        let arrived = self.state.pipeline.authenticate(&self.token).and_then(|caller| {
            let path = path::canonical(request.uri().path()).unwrap_or_default();
            let api = self.network.api_for(to, &path, &caller.session().role());
            let api = api.filter(|api| api.remote.is_secure == is_secure);
            let api = api.ok_or_else(|| {
                Refusal::invalid("This host is an API's. Use the scheme of its `url`.")
            });
            let checked =
                headers::check_host(&request, to, if is_secure { HTTPS } else { HTTP }).and(api);
            caller.note_host(to);
            Ok((checked.map_err(|why| self.state.pipeline.reject(&caller, NETWORK, why))?, caller))
        });
        let response = match arrived {
            Ok((api, caller)) => {
                self.state.pipeline.share(caller.session()).begin_request().await;
                api::serve(
                    &api,
                    &self.state,
                    Arrival { caller, path: request.uri().path().into(), place },
                    request,
                )
                .await
            }
            Err(refusal) => refusal.into_response(),
        };
        response
            .extensions()
            .get::<Refusal>()
            .inspect(|it| self.state.metrics.count_refusal(it.code));
        response
    }

    async fn secure(&self, stream: Stream, to: &HostPort) -> Option<Stream> {
        let accepting = timeout(
            self.egress().read_timeout,
            self.network.authority.acceptor(&to.host)?.accept(stream),
        );
        let stream = accepting.await.ok()?.inspect_err(|error| {
            let hint = "a program may not trust our certificate; point it at the file in SSL_CERT_FILE, or at `ca_file`";
            self.network.untrusted_warning.call_once(|| warn!(%error, host = to.host, "{hint}"));
        });
        let stream = stream.ok()?;
        if stream
            .get_ref()
            .1
            .server_name()
            .is_some_and(|it| host::parse(it, Some(to.port)).as_ref() != Some(to))
        {
            self.reject(Some(to), wrong_name());
            return None;
        }
        Some(Box::new(stream))
    }
}

impl Client for SessionClient {
    fn egress(&self) -> &Arc<Egress> {
        &self.network.egress
    }

    fn is_listed(&self, to: &HostPort) -> bool {
        let allows = |caller: Caller| caller.session().authority().allows(&host_request(to));
        self.is_intercepted(to) || self.caller().is_ok_and(allows)
    }

    fn refuse_lookup<'a>(&'a self, to: &'a HostPort) -> BoxFuture<'a, ()> {
        let refuse = async |context| denial::authorize(&context, Connect(to.clone())).map(drop);
        Box::pin(async move { drop(self.admit((to, ""), refuse).await) })
    }

    fn open<'a>(
        &'a self,
        to: &'a HostPort,
        head: &'a str,
    ) -> BoxFuture<'a, Result<Opened, Refusal>> {
        Box::pin(self.admit((to, head), move |context| async move {
            let _timer = self.state.time_request(NETWORK);
            let connect = Connect(to.clone());
            if context.must_ask(&connect) {
                let shown = serde_json::json!({ "host": to.host, "port": to.port });
                context.await_approval(shown.into(), std::future::pending()).await?;
            }
            let grant = Grant::Session(denial::authorize(&context, connect)?);
            let way = self.egress().open(&grant, |it| listing(&context.authority(), it)).await;
            // An exact rule for it would lift the check of its address, so one that failed that is not learned.
            if !way.as_ref().is_err_and(|why| why.code == Code::Denied) {
                context.learn(&host_request(to))?;
            }
            let way = way.map_err(|why| {
                if why.code == Code::Denied { context.refuse(NETWORK, "connect", why) } else { why }
            })?;
            Ok(Opened { way, grant, share: context.share().clone() })
        }))
    }

    fn may_reach(&self, to: &HostPort, address: IpAddr) -> bool {
        let forbids = |caller: Caller| {
            let at = |form: IpAddr| HostPort { host: form.to_string(), port: to.port };
            forms_of(address)
                .any(|form| listing(&caller.session().authority(), &at(form)) == Listing::Forbidden)
        };
        !self.caller().is_ok_and(forbids)
    }

    fn reject(&self, to: Option<&HostPort>, refusal: Refusal) -> Refusal {
        self.state.metrics.count_refusal(refusal.code);
        let is_failure = matches!(refusal.code, Code::UpstreamFailed | Code::UpstreamTimeout);
        let Some(caller) = self.caller().ok().filter(|_| !is_failure) else { return refusal };
        to.inspect(|it| self.note_host(&caller, it));
        self.state.pipeline.reject(&caller, NETWORK, refusal)
    }

    fn converse(&self, stream: Stream, routes: Routes) -> BoxFuture<'static, ()> {
        listener::serve_one(stream, routes, self.egress().read_timeout, self.state.draining.clone())
            .boxed()
    }

    fn is_intercepted(&self, to: &HostPort) -> bool {
        self.network.apis_at(to).next().is_some()
    }

    fn intercept(
        self: Arc<Self>,
        stream: Stream,
        to: HostPort,
        place: Place,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let is_secure = self.network.apis_at(&to).any(|api| api.remote.is_secure);
            let Some(stream) =
                (if is_secure { self.secure(stream, &to).await } else { Some(stream) })
            else {
                return;
            };
            let (own, to, place) = (Arc::clone(&self), Arc::new(to), Arc::new(place));
            let routes = Routes::new(move |request| {
                let (own, to, place) = (Arc::clone(&own), Arc::clone(&to), Arc::clone(&place));
                async move { own.serve_api((&to, is_secure), place, request).await }
            });
            self.converse(stream, routes).await;
        })
    }
}
