//! A request that goes to the server: checked, sent, and its result screened.

use std::sync::Arc;

use tokio::time::timeout;
use tracing::warn;

use super::{Failure, Flow, Outcome, nothing};
use crate::domain::text::is_plain_name;
use crate::domain::{Code, Refusal, lock};
use crate::engine::{Action, Permit};
use crate::modules::gateway::instance::{Instance, Live};
use crate::modules::gateway::profile::restate;
use crate::modules::gateway::request::{Completed, Completion, Forward, Upstream};
use crate::modules::gateway::results::{self, Screen};
use crate::modules::gateway::upstream::{Asker, Extras, LogLevel, Reply, mirrors, unreadable};
use crate::modules::gateway::versions;
use crate::os;
use crate::policy::{Ask, Callable};
use crate::protocol::Json;
use crate::protocol::mcp::ProtocolVersion;
use crate::protocol::number::{HEADER_MISMATCH, INVALID_PARAMS, RESOURCE_NOT_FOUND};
use crate::protocol::raw::Members;

/// How often a server may ask for the same request again.
const MAX_ROUNDS: usize = 16;
const LONGEST_PROGRESS_TOKEN: usize = 1024;

/// A request that is allowed, and the running server that it is for.
pub(super) struct Cleared<'a> {
    pub permit: Permit<Forward<'a>>,
    pub instance: Arc<Instance>,
    pub live: Arc<Live>,
}

impl Flow {
    pub(super) async fn clear(&self, request: Upstream) -> Result<Cleared<'_>, Failure> {
        let (server, client) = (&self.server, &self.client);
        let (target, session) = (server.settings.name.as_str(), client.caller.session());
        let named = match &request {
            Upstream::Call(kind, name, _) => Some((*kind, name.as_str())),
            Upstream::Complete(Completion { of: Completed::Prompt(name), .. }) => {
                Some((Callable::Prompt, name.as_str()))
            }
            _ => None,
        };
        let is_pinned = server
            .pinned
            .as_ref()
            .zip(named)
            .map(|(pinned, (kind, name))| pinned.definition(kind.into(), name).is_some());
        let (kind, is_visible) = match named {
            Some((kind, name)) => {
                (Some(kind), session.authority().may_yet(target, Ask::Named(kind, name)))
            }
            None => (None, session.authority().may(target, request.ask())),
        };
        if is_pinned == Some(false) {
            let denial = Refusal::new(Code::Denied, "It is not in the lock.");
            client.services.engine.refuse(
                &client.caller,
                target,
                request.method(),
                denial,
                os::now(),
            );
            return Err(self.not_found(kind));
        }

        // Before the decision, so that it is made just before the request is sent. What a session
        // cannot see starts no server.
        let running = async {
            let instance = server.instance(session, &client.services)?;
            Ok::<_, Refusal>((instance.live().await?, instance))
        };
        let running = if is_visible { Some(running.await) } else { None };
        server.fairness.wait(&session.id, self.size).await;
        let mut is_known_tool = false;
        if let Upstream::Call(Callable::Tool, name, arguments) = &request {
            let live = running.iter().flatten().next();
            let tool = live.and_then(|(live, _)| live.description.tool(name));
            let mirrored = self.mirrored.as_ref().filter(|_| tool.is_some());
            if mirrored.is_some_and(|headers| !mirrors::agree(headers, tool, arguments)) {
                let refusal =
                    Refusal::invalid("Each Mcp-Param header must agree with its argument.");
                return Err(Failure::Numbered(HEADER_MISMATCH, refusal));
            }
            let is_listed = tool.is_some() || is_pinned == Some(true);
            is_known_tool = is_plain_name(name)
                && (is_listed || session.authority().role_names_tool(target, name));
        }

        let is_tool_call = matches!(request, Upstream::Call(Callable::Tool, ..));
        let action = Forward { target, request, is_known_tool };
        let (engine, now) = (&client.services.engine, os::now());
        let running = match running.transpose() {
            // Nothing can be sent, so no rate is charged. If the rules refuse it too, they say so.
            Err(down) if session.authority().may(target, action.request.ask()) => {
                return Err(engine
                    .refuse(&client.caller, target, action.scope().action, down, now)
                    .into());
            }
            running => running.ok().flatten(),
        };
        match (engine.authorize(&client.caller, action, now), running) {
            (Ok(permit), Some((live, instance))) => Ok(Cleared { permit, instance, live }),
            (Err(Refusal { code: Code::Denied, .. }), _) if !is_visible => {
                Err(self.not_found(kind))
            }
            (Ok(_), None) => Err(self.not_found(kind)),
            (Err(refusal @ Refusal { code: Code::Denied | Code::RateLimited, .. }), _)
                if is_tool_call =>
            {
                Err(Failure::ForTheModel(refusal))
            }
            (Err(refusal), _) => Err(refusal.into()),
        }
    }

    /// For a tool or a prompt, or else a resource.
    fn not_found(&self, kind: Option<Callable>) -> Failure {
        let (number, message) = match (kind.map(Callable::as_str), self.era) {
            (Some(kind), _) => (
                INVALID_PARAMS,
                format!("Unknown {kind}. {kind}s/list shows the ones that this session may use."),
            ),
            (None, era) => (
                if era == ProtocolVersion::Handshake { RESOURCE_NOT_FOUND } else { INVALID_PARAMS },
                "Resource not found, or not available. Check the URI against the lists and templates.".to_owned(),
            ),
        };
        Failure::Numbered(number, Refusal::new(Code::NotFound, message))
    }

    pub(super) async fn forward(&self, request: Upstream) -> Result<Outcome, Failure> {
        let (progress_token, asked_level) = (self.progress_token()?, self.asked_log_level()?);
        self.take_turn(&request).await?;
        let cleared = self.clear(request).await?;
        let Cleared { permit, instance, live } = &cleared;
        let (key, session) = (self.client.key(), self.client.caller.session());
        if let Upstream::SetLevel(level) = permit.action().request {
            instance.audience.update(&key, session, 0, |one| one.log_level = Some(level))?;
            // One session does not turn up another's logs, and a stateless server is told each time.
            if self.server.settings.is_shared || live.connection.era() == ProtocolVersion::Stateless
            {
                return Ok(nothing());
            }
        }
        let log_level = match self.era {
            ProtocolVersion::Handshake => instance.audience.log_level(&key),
            ProtocolVersion::Stateless => asked_level,
        };
        let (session, notices) = (Arc::clone(session), self.notices.clone());
        let asker = Asker { session, era: self.era, notices, progress_token, log_level };
        self.in_time(self.converse(&cleared, &asker)).await
    }

    async fn take_turn(&self, request: &Upstream) -> Result<(), Failure> {
        let settings = &self.server.settings;
        let (Upstream::Read(uri), Some(profile)) = (request, &settings.profile) else {
            return Ok(());
        };
        if profile.is_large(uri)
            && self.client.caller.session().authority().may(&settings.name, request.ask())
        {
            let wait = timeout(settings.timeout.0, Arc::clone(&self.server.turns).acquire_owned());
            let turn = self.server.given_up.run_until_cancelled(wait).await;
            self.server.check_not_given_up()?;
            let message = format!(
                "Large reads take turns, and this one's did not come within {}.",
                settings.timeout
            );
            let late = || self.timed_out(Refusal::new(Code::UpstreamTimeout, message));
            *lock(&self.turn) = Some(turn.and_then(|turn| turn.ok()?.ok()).ok_or_else(late)?);
        }
        Ok(())
    }

    /// With a profile, a timeout is final.
    fn timed_out(&self, refusal: Refusal) -> Failure {
        if self.server.settings.profile.is_none() {
            return refusal.into();
        }
        warn!(server = self.server.settings.name, "a request timed out, which ends this run");
        self.server.give_up(&refusal).into()
    }

    fn progress_token(&self) -> Result<Option<Json>, Refusal> {
        match &self.progress_token {
            None | Some(Json::Null) => Ok(None),
            Some(token @ (Json::String(text) | Json::Number(text)))
                if text.len() <= LONGEST_PROGRESS_TOKEN =>
            {
                Ok(Some(token.clone()))
            }
            Some(_) => Err(Refusal::invalid("`progressToken` must be a short string or a number.")),
        }
    }

    fn asked_log_level(&self) -> Result<Option<LogLevel>, Refusal> {
        let read = |level: &Json| level.as_str().and_then(LogLevel::named);
        let unknown = || Refusal::invalid("`logLevel` must be one of MCP's log levels.");
        self.log_level.as_ref().map(|level| read(level).ok_or_else(unknown)).transpose()
    }

    pub(super) async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let limit = self.server.settings.timeout;
        timeout(limit.0, work).await.unwrap_or_else(|_| {
            let message = format!(
                "The server did not answer within {limit} (timeout), and was told to stop. The \
                request may have been carried out."
            );
            Err(self.timed_out(Refusal::new(Code::UpstreamTimeout, message)))
        })
    }

    /// A `requestState` could hold anything, so it never passes through the client's hands.
    async fn converse(&self, cleared: &Cleared<'_>, asker: &Asker) -> Result<Outcome, Failure> {
        let Cleared { permit, live, .. } = cleared;
        let tool = match &permit.action().request {
            Upstream::Call(Callable::Tool, name, _) => live.description.tool(name),
            _ => None,
        };
        let mut state: Option<String> = None;
        for _ in 0..MAX_ROUNDS {
            let extras = Extras { asker: Some(asker), tool, state: state.as_deref() };
            let reply = live.connection.send(permit, extras).await?.reply().await;
            self.client.caller.check_session(os::now())?;
            let text = match reply? {
                Reply::Result(text) => text,
                Reply::Error(text) => return self.pass_error(&text),
            };
            let limit = self.server.settings.max_small_answer();
            if text.len() > limit && !matches!(permit.action().request, Upstream::Read(_)) {
                let message =
                    format!("The server's answer is over the profile's limit of {limit} bytes.");
                return Err(Refusal::new(Code::TooLarge, message).into());
            }
            let result = Members::open(&text, &results::READ).ok_or_else(unreadable)?;
            let asks =
                |text: &str| text != "null" && Members::parse(text).is_none_or(|m| !m.is_empty());
            if result.get("inputRequests").is_some_and(asks) {
                return Err(versions::wants_input().into());
            }
            match result
                .get("resultType")
                .map(|_| result.string("resultType").unwrap_or_default())
                .as_deref()
            {
                None | Some("complete") => {
                    return Ok(Outcome::Result(self.screen(result, cleared)?.unwrap_or(text)));
                }
                Some("input_required") if self.server.settings.profile.is_none() => {
                    state = Some(result.string("requestState").ok_or_else(versions::wants_input)?)
                }
                Some(_) => return Err(unreadable().into()),
            }
        }
        let message = "The server keeps asking for the request again. Try later.";
        Err(Refusal::new(Code::UpstreamFailed, message).retryable(false).into())
    }

    pub(super) fn pass_error(&self, text: &str) -> Result<Outcome, Failure> {
        let (error, number) = versions::error(text, self.era)?;
        if self.server.settings.profile.is_none() {
            return Ok(Outcome::Error(error, number));
        }
        let unknown = || {
            Refusal::new(Code::UpstreamFailed, "The server answered with an error.")
                .retryable(false)
        };
        Err(match (restate(text), versions::error(text, ProtocolVersion::Handshake)?.1) {
            (Some(refusal), _) if refusal.is_final => self.server.give_up(&refusal).into(),
            (Some(refusal), _) => refusal.into(),
            (None, RESOURCE_NOT_FOUND) => self.not_found(None),
            (None, INVALID_PARAMS) => {
                Refusal::invalid("The server does not take this request.").into()
            }
            (None, _) => unknown().into(),
        })
    }

    /// Nothing if the result passes as it is.
    fn screen(
        &self,
        mut result: Members<'_>,
        cleared: &Cleared<'_>,
    ) -> Result<Option<String>, Failure> {
        let (server, client, request) =
            (&*self.server, &self.client, &cleared.permit.action().request);
        let mut screen = Screen {
            server,
            services: &client.services,
            session: client.caller.session(),
            withheld: false,
        };
        let mut is_left = true;
        let vetted = match (request, &server.settings.profile) {
            (Upstream::List(listing, _), Some(profile)) => {
                screen.list(*listing, &mut result)?;
                profile.vet_list(*listing, &result).map(Some)
            }
            (Upstream::Call(..), Some(profile)) => profile.vet_call(&result).map(Some),
            (Upstream::Read(uri), Some(profile)) => profile.vet_read(uri, &result).map(|()| None),
            _ => screen.all(request, &mut result).map(|left| is_left = left).map(|()| None),
        };
        let vetted = vetted.inspect_err(|why| warn!(server = server.settings.name, "{why}"))?;
        let mut result = vetted.as_deref().and_then(Members::parse).unwrap_or(result);
        if screen.withheld {
            let target = &server.settings.name;
            client.services.engine.refuse(
                &client.caller,
                target,
                "withhold",
                results::withheld(),
                os::now(),
            );
        }
        if !is_left {
            return Err(self.not_found(None));
        }
        if self.era == ProtocolVersion::Stateless {
            let is_cacheable = matches!(request, Upstream::List(..) | Upstream::Read(_));
            versions::complete_for_stateless(&mut result, &cleared.live.description, is_cacheable);
        }
        Ok((vetted.is_some() || result.is_changed()).then(|| result.to_json()))
    }
}
