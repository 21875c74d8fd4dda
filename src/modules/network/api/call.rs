//! One request to an API, as the rules see it and as it is sent.

use axum::body::Body;
use http::header::{ACCEPT_ENCODING, HOST};
use http::{HeaderMap, HeaderValue, Method, Request as HttpRequest};

use super::{placeholders::Placeholders, settings::Api};
use crate::domain::Refusal;
use crate::engine::Action;
use crate::modules::network::rules::{FETCH, GIT, PUSH, REF, REPO, REQUEST, is_method};
use crate::modules::network::{headers, path};
use crate::policy::{Attribute, Request};

/// The agent's own credentials would let it reach another account at this API.
const CREDENTIALS: [&str; 12] = [
    "authorization",
    "cookie",
    "api-key",
    "apikey",
    "x-api-key",
    "x-goog-api-key",
    "x-auth-token",
    "x-access-token",
    "private-token",
    "job-token",
    "deploy-token",
    "sudo",
];
/// Each makes some server act on another method, path or host than the one that was checked.
const OVERRIDES: [&str; 7] =
    ["x-http-", "x-method", "x-forwarded-", "x-original-", "x-rewrite-", "x-host", "x-envoy-"];
/// With a range, a secret could be fetched in parts that are too short to be recognised.
const OTHERS: [&str; 5] =
    ["forwarded", "sec-websocket-extensions", "range", "if-range", "request-range"];
/// A host of git alone gets only these.
pub const FOR_GIT: [&str; 6] = [
    "accept",
    "content-encoding",
    "content-length",
    "content-type",
    "git-protocol",
    "transfer-encoding",
];

#[derive(Debug)]
pub struct Call {
    api: String,
    pub method: Method,
    pub path: String,
    pub query: Option<String>,
    /// With it, the call is judged as git alone.
    pub git: Option<Git>,
}

#[derive(Debug)]
pub struct Git {
    pub repo: String,
    /// What its host knows of the repository.
    pub described: Option<(&'static str, Attribute<'static>)>,
    /// Each operation and its ref, which is empty for a step that changes none. There is at least one.
    pub steps: Vec<(&'static str, String)>,
}

impl Git {
    pub fn request<'a>(
        &'a self,
        api: &'a str,
        (operation, name): (&'a str, &'a str),
    ) -> Request<'a> {
        let request =
            Request::new(api, GIT).with(GIT, operation).with(REPO, &*self.repo).with(REF, name);
        self.described
            .iter()
            .fold(request, |request, (key, value)| request.with(key, value.clone()))
    }
}

impl Call {
    pub fn read(
        api: &Api,
        method: &Method,
        path: &str,
        query: Option<&str>,
    ) -> Result<Self, Refusal> {
        if !is_method(method.as_str()) {
            return Err(Refusal::invalid("A method is written in upper case."));
        }
        let path = path::canonical(path).map_err(|why| {
            Refusal::invalid(format!("Servers would read this in different ways: {why}."))
        })?;
        let names = query
            .into_iter()
            .flat_map(|it| it.split(';'))
            .flat_map(|it| url::form_urlencoded::parse(it.as_bytes()));
        let is_override = |name: &str| {
            let name = name
                .split('\0')
                .next()
                .unwrap_or_default()
                .trim()
                .to_ascii_lowercase()
                .replace(['.', '_'], "-");
            name == "-method"
                || name.starts_with("-method[")
                || name.contains("method-override")
                || name == "$httpmethod"
        };
        if names.into_iter().any(|(name, _)| is_override(&name)) {
            return Err(Refusal::invalid(
                "A query may not override the method. Use the method itself.",
            ));
        }
        Ok(Self {
            api: api.name.clone(),
            method: method.clone(),
            path,
            query: query.map(Into::into),
            git: None,
        })
    }

    pub fn target(&self) -> String {
        self.query.iter().fold(self.path.clone(), |path, query| format!("{path}?{query}"))
    }

    /// `headers` have been through [`keep_harmless`].
    pub fn to_http(
        &self,
        api: &Api,
        headers: HeaderMap,
        body: Body,
    ) -> http::Result<HttpRequest<Body>> {
        let mut request =
            HttpRequest::builder().method(self.method.clone()).uri(self.target()).body(body)?;
        let all = request.headers_mut();
        *all = headers;
        all.insert(HOST, api.remote.authority.parse()?);
        // What is compressed cannot be redacted.
        all.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        all.extend(api.headers.get());
        Ok(request)
    }
}

pub fn keep_harmless(all: &mut HeaderMap, api: &Api) {
    headers::remove_hop_by_hop(all);
    let own = api.headers.get();
    let is_dropped = |(name, value): &(&http::HeaderName, &HeaderValue)| {
        // Some servers take `_` or `.` for `-`.
        let plain = name.as_str().replace(['_', '.'], "-");
        (api.git_host.is_some() && !FOR_GIT.contains(&name.as_str()))
            || CREDENTIALS.contains(&&*plain)
            || OVERRIDES.iter().any(|start| plain.starts_with(start))
            || OTHERS.contains(&&*plain)
            || own.keys().any(|own| own.as_str().replace(['_', '.'], "-") == plain)
            || (plain != name.as_str()
                && ["content-length", "transfer-encoding"].contains(&&*plain))
            || Placeholders::appears_in(value.as_bytes())
    };
    let dropped = Vec::from_iter(all.iter().filter(is_dropped).map(|(name, _)| name.clone()));
    headers::remove_all(all, dropped);
}

impl Action for Call {
    fn request(&self) -> Request<'_> {
        let mut all: Vec<Request<'_>> = match &self.git {
            Some(git) => git
                .steps
                .iter()
                .map(|(operation, name)| git.request(&self.api, (operation, name)))
                .collect(),
            None => {
                let written = format!("{} {}", self.method, path::for_rules(&self.path));
                let other = path::other_reading(&written);
                let request = |text: String| {
                    Request::new(&self.api, REQUEST).with(REQUEST, Attribute::Text(text.into()))
                };
                [written].into_iter().chain(other).map(request).collect()
            }
        };
        let also = all.split_off(all.len().min(1));
        // With no attribute, nothing allows it.
        let mut first = all.pop().unwrap_or_else(|| Request::new(&self.api, GIT));
        first.also = also;
        first
    }

    fn audit_name(&self) -> Option<&str> {
        let operations =
            || self.git.iter().flat_map(|git| &git.steps).map(|(operation, _)| *operation);
        operations().find(|it| *it != PUSH).or(operations().next())
    }

    fn asked_name(&self) -> Option<&str> {
        self.audit_name()
    }

    /// A push is charged once, though it takes up to three requests.
    fn is_metered(&self) -> bool {
        let is_preamble = |git: &Git| {
            git.steps.iter().all(|(operation, name)| *operation != FETCH && name.is_empty())
        };
        !self.git.as_ref().is_some_and(is_preamble)
    }

    fn needs_turn(&self) -> bool {
        self.git.as_ref().is_some_and(|git| git.described.is_some())
    }
}
