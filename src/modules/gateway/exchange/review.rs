//! From a server's reply to what its client gets. For a large reply this runs on a worker.

use tracing::warn;

use super::call::Authorized;
use super::flow::{CallResult, Client};
use crate::domain::{Code, Refusal};
use crate::modules::gateway::{
    Filter, Input, InputKind, MAX_INPUTS, Reply, Upstream, failed, restate, results, unreadable,
    versions,
};
use crate::protocol::mcp::ProtocolVersion::{self, Handshake, Stateless};
use crate::protocol::number::{ELICITATION_REQUIRED, INVALID_PARAMS, RESOURCE_NOT_FOUND};
use crate::protocol::{Json, JsonBuf, Members};
use crate::server::mcp::{Failure, Outcome, OutcomeKind};

const NO_RESOURCE: &str =
    "Resource not found, or not available. Check the URI against the lists and templates.";

pub struct Review {
    pub client: Client,
    pub protocol: ProtocolVersion,
    /// The request asked the server to start a task.
    pub starts_task: bool,
}

pub enum Round {
    Last(Outcome),
    /// The server wants the request again, with responses to these, and with this `requestState`.
    Again(Vec<(String, Input)>, Option<String>),
    /// It has started the task with this id.
    Task(String),
}

/// `kind` is a tool or a prompt, or `None` for a resource.
pub fn not_found(kind: Option<&str>, protocol: ProtocolVersion) -> Failure {
    let message = kind.map_or(NO_RESOURCE.to_owned(), |kind| {
        format!("Unknown {kind}. {kind}s/list shows the ones that this session may use.")
    });
    let has_own_number = kind.is_none() && protocol == Handshake;
    let number = if has_own_number { RESOURCE_NOT_FOUND } else { INVALID_PARAMS };
    Failure::Numbered(number, Refusal::new(Code::NotFound, message))
}

impl Review {
    pub fn reply(&self, reply: Reply, call: &Authorized) -> Result<Round, Failure> {
        let settings = &self.client.server.settings;
        let json = match reply {
            Reply::Result(json) => json,
            Reply::Error(json) => return self.error(json.json()).map(Round::Last),
        };
        let limit = settings.max_small_answer();
        if json.size() > limit && !matches!(call.permit.action().request, Upstream::Read(_)) {
            let message =
                format!("The server's answer is over the profile's limit of {limit} bytes.");
            return Err(Refusal::new(Code::TooLarge, message).into());
        }
        let result = Members::open(json.json(), &results::READ).ok_or_else(unreadable)?;
        if let Some(id) =
            result.get("task").filter(|_| self.starts_task).and_then(|it| it.string("taskId"))
        {
            return Ok(Round::Task(id.into()));
        }
        let inputs = self.inputs(result.get("inputRequests").filter(|it| !it.is_null()))?;
        let kind = result.get("resultType").map(|kind| kind.as_str().unwrap_or_default());
        match kind.as_deref() {
            None | Some("complete") if inputs.is_empty() => {
                let is_call = matches!(call.permit.action().request, Upstream::Call(..));
                if is_call && json.json().get("isError").and_then(Json::as_bool) == Some(true) {
                    self.client.context.note_failure(&settings.name, Code::ToolError);
                }
                Ok(Round::Last(Outcome::result(self.filter(result, call)?.unwrap_or(json))))
            }
            Some("input_required") if settings.profile.is_none() => {
                match result.string("requestState") {
                    None if inputs.is_empty() => Err(versions::wants_input().into()),
                    state => Ok(Round::Again(inputs, state)),
                }
            }
            _ => Err(unreadable().into()),
        }
    }

    fn inputs(&self, requests: Option<Json<'_>>) -> Result<Vec<(String, Input)>, Refusal> {
        let Some(requests) = requests else { return Ok(Vec::new()) };
        let may_ask = self.client.server.settings.may_ask;
        let read = |(key, request): (std::borrow::Cow<'_, str>, _)| {
            Some((key.into(), Input::read(request).filter(|it| may_ask.has(it.kind))?))
        };
        let is_small = Members::of(requests).is_some_and(|all| all.len() <= MAX_INPUTS);
        is_small
            .then(|| requests.members().map(read).collect())
            .flatten()
            .ok_or_else(versions::wants_input)
    }

    pub fn error(&self, json: Json<'_>) -> CallResult {
        let (error, number) = versions::error(json, self.protocol)?;
        let may_elicit = self.client.server.settings.may_ask.has(InputKind::Elicitation)
            && self.protocol == Handshake;
        if number == ELICITATION_REQUIRED && !may_elicit {
            return Err(versions::wants_input().into());
        }
        if self.client.server.settings.profile.is_none() {
            return Ok(Outcome::new(OutcomeKind::Error(number), error));
        }
        let refusal = match (restate(json), versions::error(json, Handshake)?.1) {
            (Some(refusal), _) if refusal.is_final => self.client.server.give_up(&refusal),
            (Some(refusal), _) => refusal,
            (None, RESOURCE_NOT_FOUND) => return Err(not_found(None, self.protocol)),
            (None, INVALID_PARAMS) => Refusal::invalid("The server does not take this request."),
            (None, _) => failed("The server answered with an error."),
        };
        Err(refusal.into())
    }

    /// Returns `None` if the result passes as it is.
    fn filter(
        &self,
        mut result: Members<'_>,
        call: &Authorized,
    ) -> Result<Option<JsonBuf>, Failure> {
        let Client { server, context, .. } = &self.client;
        let request = &call.permit.action().request;
        let mut filter =
            Filter { server, context, authority: context.authority(), withheld: false };
        let mut is_left = true;
        let vetted = match (request, &server.settings.profile) {
            (Upstream::List(listing, _), Some(profile)) => {
                filter.list(*listing, &mut result)?;
                profile.vet_list(*listing, &result).map(Some)
            }
            (Upstream::Call(..), Some(profile)) => profile.vet_call(&result).map(Some),
            (Upstream::Read(uri), Some(profile)) => profile.vet_read(uri, &result).map(|()| None),
            _ => filter.all(request, &mut result).map(|left| is_left = left).map(|()| None),
        };
        let vetted = vetted.inspect_err(|why| warn!(server = server.settings.name, "{why}"))?;
        let mut result = vetted.as_ref().and_then(|it| Members::of(it.json())).unwrap_or(result);
        if filter.withheld {
            context.refuse(&server.settings.name, "withhold", results::withheld());
        }
        if !is_left {
            return Err(not_found(None, self.protocol));
        }
        // A client that followed this cursor would ask for the same page for ever.
        if matches!(request, Upstream::List(_, Some(asked)) if result.string("nextCursor").as_ref() == Some(asked))
        {
            result = result.without("nextCursor");
        }
        if self.protocol == Stateless {
            let is_cacheable = matches!(request, Upstream::List(..) | Upstream::Read(_));
            versions::make_stateless(&mut result, &call.live.description, is_cacheable);
        }
        Ok((vetted.is_some() || result.is_changed()).then(|| result.to_json()))
    }
}
