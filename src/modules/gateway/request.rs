//! The methods that we police, as types. What a server gets is rebuilt from these alone.

use std::borrow::Cow;
use std::sync::Arc;

use super::{
    ARGUMENTS, Listing, LogLevel, PROMPT, RESOURCE, Settings, TOOL, expand, named, subscription,
    templated,
};
use crate::domain::{Code, Refusal};
use crate::engine::Action;
use crate::policy::{self, Attribute, OVERVIEW};
use crate::protocol::mcp::ProtocolVersion::{self, Handshake, Stateless};
use crate::protocol::{Json, JsonBuf, Members, Message, Object, object};

const MAX_URIS: usize = 256;
pub const MAX_INPUTS: usize = 32;
const NO_INPUT: &str = "Send no `inputResponses` or `requestState`. They need the stateless version, and a server with `may_ask`.";

/// What a stateless client adds to a request when it sends it again.
pub struct Continuation {
    /// Our name for the call that waits.
    pub state: Option<String>,
    pub responses: Object,
}

type Parsed = (Request, Option<Box<Continuation>>);

/// `Describe` is `initialize`, with the client's version, or else `server/discover`.
pub enum Request {
    Describe(Option<String>),
    Ping,
    Listen { lists: Vec<Listing>, uris: Vec<String> },
    Unsubscribe(String),
    Upstream(Upstream),
}

#[derive(PartialEq)]
pub enum Upstream {
    List(Listing, Option<String>),
    /// The first member is the operation: a tool, or a prompt.
    Call(&'static str, String, JsonBuf),
    Read(String),
    Subscribe(String),
    Complete(Completion),
    SetLevel(LogLevel),
}

#[derive(PartialEq)]
pub struct Completion {
    pub of: Completed,
    pub argument: String,
    pub value: String,
    /// The other arguments so far.
    pub context: Object,
}

/// What is completed. `narrowed` is the template with the other arguments filled in.
#[derive(PartialEq)]
pub enum Completed {
    Prompt(String),
    Template { template: String, narrowed: String },
}

impl Request {
    /// Returns `None` for a method that we do not police, or that this version does not have.
    pub fn parse(
        message: &Message,
        protocol: ProtocolVersion,
        max_uri: usize,
        takes_input: bool,
    ) -> Result<Option<Parsed>, Refusal> {
        let (method, params) =
            (message.method.as_str(), Params::open("params", message.params(), max_uri)?);
        let continuation = match params.take("inputResponses")?.or(params.take("requestState")?) {
            Some(_) if !takes_input => return Err(Refusal::invalid(NO_INPUT)),
            Some(_) => Some(params.continuation()?.into()),
            None => None,
        };
        let request = match (method, protocol) {
            ("initialize", Handshake) => Self::Describe(Some(params.text("protocolVersion")?)),
            ("server/discover", Stateless) => Self::Describe(None),
            ("ping", Handshake) => Self::Ping,
            ("subscriptions/listen", Stateless) => params.table("notifications")?.listen()?,
            ("resources/unsubscribe", Handshake) => Self::Unsubscribe(params.uri()?),
            ("resources/subscribe", Handshake) => {
                Self::Upstream(Upstream::Subscribe(params.uri()?))
            }
            ("logging/setLevel", Handshake) => Self::Upstream(Upstream::SetLevel(params.level()?)),
            ("tools/call", _) => Self::Upstream(params.call(TOOL)?),
            ("prompts/get", _) => Self::Upstream(params.call(PROMPT)?),
            ("resources/read", _) => Self::Upstream(Upstream::Read(params.uri()?)),
            ("completion/complete", _) => Self::Upstream(Upstream::Complete(params.completion()?)),
            _ => match Listing::ALL.into_iter().find(|listing| listing.method() == method) {
                Some(list) => Self::Upstream(Upstream::List(list, params.optional_text("cursor")?)),
                None => return Ok(None),
            },
        };
        Ok(Some((request, continuation)))
    }
}

struct Params<'a> {
    members: Members<'a>,
    max_uri: usize,
}

fn mistyped(name: &str, kind: &str) -> Refusal {
    Refusal::invalid(format!("`{name}` must be {kind}."))
}

impl<'a> Params<'a> {
    fn open(name: &str, json: Json<'a>, max_uri: usize) -> Result<Self, Refusal> {
        let members = Members::of(json).ok_or_else(|| mistyped(name, "a small object"))?;
        Ok(Self { members, max_uri })
    }

    /// Null counts as absent.
    fn take(&self, name: &str) -> Result<Option<Json<'_>>, Refusal> {
        match self.members.has_variant_of(name) {
            true => Err(Refusal::invalid(format!("Send `{name}` once, in that spelling."))),
            false => Ok(self.members.get(name).filter(|value| !value.is_null())),
        }
    }

    fn optional_text(&self, name: &str) -> Result<Option<String>, Refusal> {
        let read = |value: Json<'_>| value.as_str().map(String::from);
        self.take(name)?.map(|it| read(it).ok_or_else(|| mistyped(name, "a string"))).transpose()
    }

    fn text(&self, name: &str) -> Result<String, Refusal> {
        self.optional_text(name)?.ok_or_else(|| mistyped(name, "a string"))
    }

    fn object(&self, name: &str) -> Result<Json<'_>, Refusal> {
        let value = self.take(name)?.unwrap_or(Json::EMPTY_OBJECT);
        if value.is_object() { Ok(value) } else { Err(mistyped(name, "an object")) }
    }

    fn table(&self, name: &str) -> Result<Params<'_>, Refusal> {
        Params::open(name, self.object(name)?, self.max_uri)
    }

    fn call(&self, kind: &'static str) -> Result<Upstream, Refusal> {
        Ok(Upstream::Call(kind, self.text("name")?, self.object("arguments")?.into()))
    }

    fn continuation(&self) -> Result<Continuation, Refusal> {
        let given = self.object("inputResponses")?;
        if given.members().nth(MAX_INPUTS).is_some()
            || !given.members().all(|(_, it)| it.is_object())
        {
            return Err(mistyped(
                "inputResponses",
                &format!("an object of at most {MAX_INPUTS} objects"),
            ));
        }
        Ok(Continuation {
            state: self.optional_text("requestState")?,
            responses: given.to_object(),
        })
    }

    fn level(&self) -> Result<LogLevel, Refusal> {
        LogLevel::named(&self.text("level")?).ok_or_else(|| mistyped("level", "a log level"))
    }

    fn uri(&self) -> Result<String, Refusal> {
        self.text("uri").and_then(|uri| self.bounded(uri))
    }

    fn bounded(&self, uri: String) -> Result<String, Refusal> {
        if uri.len() <= self.max_uri { Ok(uri) } else { Err(self.too_long()) }
    }

    fn too_long(&self) -> Refusal {
        let message =
            format!("The URI or context is over the limit of {} bytes (max_uri).", self.max_uri);
        Refusal::new(Code::TooLarge, message)
    }

    fn listen(self) -> Result<Request, Refusal> {
        const URIS: &str = "resourceSubscriptions";
        let mut lists = Vec::new();
        for listing in Listing::ANNOUNCED {
            let is_wanted = self.take(&listing.filter_key())?.and_then(Json::as_bool) == Some(true);
            lists.extend(is_wanted.then_some(listing));
        }
        let expected = || mistyped(URIS, &format!("a list of at most {MAX_URIS} URIs"));
        let items = |all| Json::items(all).filter(|uris| uris.clone().count() <= MAX_URIS);
        let given = self.take(URIS)?.map(|all| items(all).ok_or_else(expected)).transpose()?;
        let read = |uri: Json<'_>| self.bounded(uri.as_str().ok_or_else(expected)?.into());
        let uris = given.into_iter().flatten().map(read).collect::<Result<_, _>>()?;
        Ok(Request::Listen { lists, uris })
    }

    fn completion(&self) -> Result<Completion, Refusal> {
        let (reference, argument) = (self.table("ref")?, self.table("argument")?);
        let (name, value) = (argument.text("name")?, argument.text("value")?);
        let given = self.table("context")?;
        let given = given.object("arguments")?;
        let others = || given.members().filter(|(other, _)| *other != name);
        // It is judged again with each suggestion.
        let size: Option<usize> =
            others().map(|(name, value)| Some(name.len() + value.as_str()?.len())).sum();
        if size.ok_or_else(|| mistyped("context.arguments", "all strings"))? > self.max_uri {
            return Err(self.too_long());
        }
        let mut context: Object = others().map(|(name, it)| (name.into(), it.into())).collect();
        let of = match reference.text("type")?.as_str() {
            "ref/prompt" => Completed::Prompt(reference.text("name")?),
            "ref/resource" => {
                let template = reference.uri()?;
                let (narrowed, used) =
                    expand(&template, &context, self.max_uri).ok_or_else(|| self.too_long())?;
                context.retain(|name, _| used.contains(&name.as_str()));
                Completed::Template { template, narrowed }
            }
            _ => return Err(mistyped("type", "ref/prompt or ref/resource")),
        };
        Ok(Completion { of, argument: name, value, context })
    }
}

impl Upstream {
    /// Returns it in the terms of the rules.
    pub fn to_request<'a>(&'a self, target: &'a str) -> policy::Request<'a> {
        match self {
            Self::List(..) | Self::SetLevel(_) => policy::Request::new(target, OVERVIEW),
            Self::Call(kind, name, arguments) => named(target, kind, &**name)
                .with(ARGUMENTS, Attribute::Arguments(Cow::Borrowed(arguments))),
            Self::Read(uri) | Self::Subscribe(uri) => named(target, RESOURCE, &**uri),
            Self::Complete(Completion { of, context, .. }) => match of {
                Completed::Prompt(name) => named(target, PROMPT, &**name)
                    .with(ARGUMENTS, Attribute::PartialArguments(Cow::Owned(context.into()))),
                Completed::Template { narrowed, .. } => templated(target, narrowed),
            },
        }
    }

    pub fn method(&self) -> &'static str {
        match self {
            Self::List(listing, _) => listing.method(),
            Self::Call(TOOL, ..) => "tools/call",
            Self::Call(..) => "prompts/get",
            Self::Read(_) => "resources/read",
            Self::Subscribe(_) => "resources/subscribe",
            Self::Complete(_) => "completion/complete",
            Self::SetLevel(_) => "logging/setLevel",
        }
    }
}

/// A request on its way to the server that has these settings.
pub struct Forward {
    pub(super) settings: Arc<Settings>,
    pub(super) request: Upstream,
    /// Whether the tool's name is the policy's or the server's, and so may be recorded.
    pub(super) is_known_tool: bool,
}

impl Action for Forward {
    fn request(&self) -> policy::Request<'_> {
        self.request.to_request(&self.settings.name)
    }

    fn audit_name(&self) -> Option<&str> {
        Some(match &self.request {
            Upstream::Call(TOOL, name, _) if self.is_known_tool => name,
            request => request.method(),
        })
    }

    fn asked_name(&self) -> Option<&str> {
        self.audit_name()
    }

    fn may_ask(&self) -> bool {
        !matches!(self.request, Upstream::Complete(_))
    }
}

impl Forward {
    /// Returns what the question's `action` does not say already.
    pub(super) fn shown(&self) -> JsonBuf {
        match &self.request {
            Upstream::Call(TOOL, _, arguments) if self.is_known_tool => arguments.clone(),
            _ => self.method_and_params(Handshake).1.to_json(),
        }
    }

    pub(super) fn method_and_params(
        &self,
        protocol: ProtocolVersion,
    ) -> (&'static str, Members<'static>) {
        let params = match &self.request {
            Upstream::List(_, cursor) => object(cursor.as_deref().map(|it| ("cursor", it))),
            Upstream::Call(_, name, arguments) => {
                object([("name", &**name)]).with("arguments", arguments.json())
            }
            Upstream::Read(uri) => object([("uri", &**uri)]),
            Upstream::Subscribe(uri) => return subscription(uri, protocol),
            Upstream::SetLevel(level) => object([("level", level.name())]),
            Upstream::Complete(Completion { of, argument, value, context }) => {
                let reference = match of {
                    Completed::Prompt(name) => [("type", "ref/prompt"), ("name", name)],
                    Completed::Template { template, .. } => {
                        [("type", "ref/resource"), ("uri", template)]
                    }
                };
                let argument = object([("name", &**argument), ("value", value)]);
                let others =
                    (!context.is_empty()).then(|| ("context", object([("arguments", context)])));
                object(
                    [("ref", object(reference)), ("argument", argument)].into_iter().chain(others),
                )
            }
        };
        (self.request.method(), params)
    }
}

/// A request that we answer ourselves. No upstream takes a permit for it.
pub struct Local {
    pub settings: Arc<Settings>,
    pub method: &'static str,
}

impl Action for Local {
    fn request(&self) -> policy::Request<'_> {
        policy::Request::new(&self.settings.name, OVERVIEW)
    }

    fn audit_name(&self) -> Option<&str> {
        Some(self.method)
    }
}
