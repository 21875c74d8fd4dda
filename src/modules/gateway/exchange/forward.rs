//! A request that goes to the server: checked, sent, and its result filtered.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tracing::warn;

use super::flow::{CallResult, Client, Flow};
use crate::domain::text::is_plain_name;
use crate::domain::{Code, Refusal};
use crate::engine::{Action, LeaseError, Permit};
use crate::modules::gateway::request::Completed::Prompt;
use crate::modules::gateway::{
    Completion, Extras, Filter, Forward, Instance, Listing, Live, LogLevel, PROMPT, Reply,
    Requester, TOOL, Upstream, failed, mirrors, named, restate, results, unreadable, versions,
};
use crate::os;
use crate::policy::Rule;
use crate::protocol::mcp::ProtocolVersion::{Handshake, Stateless};
use crate::protocol::number::{HEADER_MISMATCH, INVALID_PARAMS, RESOURCE_NOT_FOUND};
use crate::protocol::{Json, JsonBuf, Members};
use crate::server::mcp::{Failure, Outcome, OutcomeKind};

/// How often a server may ask for the same request again.
const MAX_ROUNDS: usize = 16;
const MAX_TOKEN_BYTES: usize = 1024;
const NO_RESOURCE: &str =
    "Resource not found, or not available. Check the URI against the lists and templates.";

/// A request that is allowed, and the running server that it is for.
pub struct Authorized {
    pub permit: Arc<Permit<Forward>>,
    pub instance: Arc<Instance>,
    pub live: Arc<Live>,
}

impl Flow {
    pub async fn authorize(&self, request: Upstream) -> Result<Authorized, Failure> {
        let Client { server, context, .. } = &self.client;
        let target = server.settings.name.as_str();
        let callable = match &request {
            Upstream::Call(kind, name, _) => Some((*kind, name.as_str())),
            Upstream::Complete(Completion { of: Prompt(name), .. }) => Some((PROMPT, &**name)),
            _ => None,
        };
        let kind = callable.map(|(kind, _)| kind);
        let is_pinned = server.pinned.as_ref().zip(callable).map(|(pinned, (kind, name))| {
            let listing = if kind == TOOL { Listing::Tools } else { Listing::Prompts };
            pinned.definition(listing, name).is_some()
        });
        if is_pinned == Some(false) {
            let unpinned = Refusal::new(Code::Denied, "It is not in the lock.");
            context.refuse(target, request.method(), unpinned);
            return Err(self.not_found(kind));
        }
        let is_visible = match callable {
            Some((kind, name)) => server.lists(&context.authority(), &named(target, kind, name)),
            None => context.authority().allows(&request.to_request(target)),
        };

        // The server starts before the decision, so that the decision is made just before the
        // request is sent. What a session cannot see starts no server.
        let running = async {
            let instance = self.client.instance()?;
            Ok::<_, Refusal>((instance.live().await?, instance))
        };
        let running = if is_visible { Some(running.await) } else { None };
        server.fairness.wait(&context.session().id, self.size).await;
        let mut is_known_tool = false;
        if let Upstream::Call(TOOL, name, arguments) = &request {
            let live = running.iter().flatten().next();
            let tool = live.and_then(|(live, _)| live.description.tool(name));
            let mirrored = self.mirrored.as_ref().filter(|_| tool.is_some());
            if mirrored.is_some_and(|headers| !mirrors::agree(headers, tool, arguments.json())) {
                let message = "Each Mcp-Param header must agree with its argument.";
                return Err(Failure::Numbered(HEADER_MISMATCH, Refusal::invalid(message)));
            }
            let is_listed = tool.is_some() || is_pinned == Some(true);
            let names_it =
                |rule: &Rule| rule.patterns(TOOL).iter().any(|(it, _)| it.get_ref() == name);
            let is_in_rules =
                || context.authority().role.candidates(&named(target, TOOL, &**name)).any(names_it);
            is_known_tool = is_plain_name(name) && (is_listed || is_in_rules());
        }

        let is_tool_call = matches!(request, Upstream::Call(TOOL, ..));
        let action = Forward { settings: Arc::clone(&server.settings), request, is_known_tool };
        let running = match running.transpose() {
            // Nothing can be sent, so no rate is charged. If the rules refuse it too, they say so.
            Err(down) if context.authority().allows(&action.request()) => {
                let name = action.audit_name().unwrap_or_default();
                return Err(context.refuse(target, name, down).into());
            }
            running => running.ok().flatten(),
        };
        let permit = context.authorize(action).map_err(|refusal| match refusal.code {
            Code::Denied if !is_visible => self.not_found(kind),
            Code::Denied | Code::RateLimited if is_tool_call => Failure::ForTheModel(refusal),
            _ => refusal.into(),
        })?;
        let (live, instance) = running.ok_or_else(|| self.not_found(kind))?;
        Ok(Authorized { permit: permit.into(), instance, live })
    }

    /// `kind` is a tool or a prompt, or `None` for a resource.
    fn not_found(&self, kind: Option<&str>) -> Failure {
        let message = kind.map_or(NO_RESOURCE.to_owned(), |kind| {
            format!("Unknown {kind}. {kind}s/list shows the ones that this session may use.")
        });
        let has_own_number = kind.is_none() && self.protocol == Handshake;
        let number = if has_own_number { RESOURCE_NOT_FOUND } else { INVALID_PARAMS };
        Failure::Numbered(number, Refusal::new(Code::NotFound, message))
    }

    pub async fn forward(&self, request: Upstream) -> CallResult {
        let (progress_token, asked_level) = (self.progress_token()?, self.asked_log_level()?);
        let held = self.take_turn(&request).await?;
        let authorized = self.authorize(request).await?;
        let Authorized { permit, instance, live } = &authorized;
        let (key, session) = (&self.client.key, self.client.session());
        if let Upstream::SetLevel(level) = permit.action().request {
            instance.listeners.update(key, session, 0, |one| one.log_level = Some(level))?;
            // One session does not turn up another's logs, and a stateless server is told each time.
            if self.settings().is_shared || live.connection.protocol() == Stateless {
                return Ok(Outcome::empty());
            }
        }
        let log_level = match self.protocol {
            Handshake => instance.listeners.log_level(key),
            Stateless => asked_level,
        };
        let (session, notifications) = (Arc::clone(session), self.notifications.clone());
        let requester = Requester {
            session,
            protocol: self.protocol,
            notifications,
            progress_token,
            log_level,
        };
        Ok(Outcome { held, ..self.in_time(self.send_rounds(&authorized, &requester)).await? })
    }

    /// A large read waits until the last one has been sent.
    async fn take_turn(&self, request: &Upstream) -> Result<Option<OwnedSemaphorePermit>, Failure> {
        let (Client { server, context, .. }, settings) = (&self.client, self.settings());
        let is_large = |uri| settings.profile.as_ref().is_some_and(|profile| profile.is_large(uri));
        let is_allowed = || context.authority().allows(&request.to_request(&settings.name));
        if !matches!(request, Upstream::Read(uri) if is_large(uri) && is_allowed()) {
            return Ok(None);
        }
        let limit = settings.timeout;
        let wait = timeout(limit.0, Arc::clone(&server.large_reads).acquire_owned());
        let turn = server.given_up.run_until_cancelled(wait).await;
        server.check_not_given_up()?;
        let late = format!("Large reads take turns, and this one's did not come within {limit}.");
        turn.and_then(|turn| turn.ok()?.ok()).map(Some).ok_or_else(|| self.timed_out(late))
    }

    /// With a profile, a timeout is final.
    fn timed_out(&self, message: String) -> Failure {
        let refusal = Refusal::new(Code::UpstreamTimeout, message);
        if self.settings().profile.is_none() {
            return refusal.into();
        }
        warn!(server = self.settings().name, "a request timed out, which ends this run");
        self.client.server.give_up(&refusal).into()
    }

    fn progress_token(&self) -> Result<Option<JsonBuf>, Refusal> {
        let given = self.progress_token.as_ref().map(JsonBuf::json).filter(|it| !it.is_null());
        let Some(token) = given else { return Ok(None) };
        match token.as_str().as_deref().or(token.as_number()) {
            Some(text) if text.len() <= MAX_TOKEN_BYTES => Ok(Some(token.into())),
            _ => Err(Refusal::invalid("`progressToken` must be a short string or a number.")),
        }
    }

    fn asked_log_level(&self) -> Result<Option<LogLevel>, Refusal> {
        let read = |level: &JsonBuf| LogLevel::named(&level.json().as_str()?);
        let unknown = || Refusal::invalid("`logLevel` must be one of MCP's log levels.");
        self.log_level.as_ref().map(|level| read(level).ok_or_else(unknown)).transpose()
    }

    pub async fn in_time(&self, work: impl Future<Output = CallResult>) -> CallResult {
        let limit = self.settings().timeout;
        timeout(limit.0, work).await.unwrap_or_else(|_| {
            Err(self.timed_out(format!(
                "The server did not answer within {limit} (timeout), and was told to stop. The \
                request may have been carried out."
            )))
        })
    }

    /// A `requestState` could hold anything, so it never passes through the client's hands.
    async fn send_rounds(&self, authorized: &Authorized, requester: &Requester) -> CallResult {
        let Authorized { permit, live, .. } = authorized;
        let tool = match &permit.action().request {
            Upstream::Call(TOOL, name, _) => live.description.tool(name),
            _ => None,
        };
        let mut state: Option<String> = None;
        for _ in 0..MAX_ROUNDS {
            let extras = Extras { requester: Some(requester), tool, state: state.as_deref() };
            let reply = live.connection.send(permit, extras).await?.reply().await;
            // A call that has been sent finishes, but a session that has ended gets no answer.
            if !self.client.session().is_live(os::now()) {
                return Err(Refusal::from(LeaseError::SessionEnded).into());
            }
            let text = match reply? {
                Reply::Result(text) => text,
                Reply::Error(text) => return self.pass_error(text.json()),
            };
            let limit = self.settings().max_small_answer();
            if text.json().text().len() > limit
                && !matches!(permit.action().request, Upstream::Read(_))
            {
                let message =
                    format!("The server's answer is over the profile's limit of {limit} bytes.");
                return Err(Refusal::new(Code::TooLarge, message).into());
            }
            let result = Members::open(text.json(), &results::READ).ok_or_else(unreadable)?;
            let asks =
                |it: Json<'_>| !it.is_null() && Members::of(it).is_none_or(|m| !m.is_empty());
            if result.get("inputRequests").is_some_and(asks) {
                return Err(versions::wants_input().into());
            }
            let kind = result.get("resultType").map(|kind| kind.as_str().unwrap_or_default());
            match kind.as_deref() {
                None | Some("complete") => {
                    return Ok(Outcome::result(self.filter(result, authorized)?.unwrap_or(text)));
                }
                Some("input_required") if self.settings().profile.is_none() => {
                    state = Some(result.string("requestState").ok_or_else(versions::wants_input)?)
                }
                Some(_) => return Err(unreadable().into()),
            }
        }
        Err(failed("The server keeps asking for the request again. Try later.").into())
    }

    pub fn pass_error(&self, text: Json<'_>) -> CallResult {
        let (error, number) = versions::error(text, self.protocol)?;
        if self.settings().profile.is_none() {
            return Ok(Outcome::new(OutcomeKind::Error(number), error));
        }
        let refusal = match (restate(text), versions::error(text, Handshake)?.1) {
            (Some(refusal), _) if refusal.is_final => self.client.server.give_up(&refusal),
            (Some(refusal), _) => refusal,
            (None, RESOURCE_NOT_FOUND) => return Err(self.not_found(None)),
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
        let mut filter = Filter { server, authority: context.authority(), withheld: false };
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
            return Err(self.not_found(None));
        }
        if self.protocol == Stateless {
            let is_cacheable = matches!(request, Upstream::List(..) | Upstream::Read(_));
            versions::make_stateless(&mut result, &call.live.description, is_cacheable);
        }
        Ok((vetted.is_some() || result.is_changed()).then(|| result.to_json()))
    }
}
