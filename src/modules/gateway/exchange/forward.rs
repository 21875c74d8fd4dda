//! A request that goes to the server: checked, sent, and its result filtered.

use std::sync::Arc;

use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::time::timeout;
use tracing::warn;

use super::flow::{Authorized, CallResult, Client, Flow};
use super::review::{Review, Round, not_found};
use crate::domain::text::is_plain_name;
use crate::domain::{Code, Period, Refusal};
use crate::engine::{Action, LeaseError};
use crate::modules::gateway::request::Completed::Prompt;
use crate::modules::gateway::{
    Completion, Extras, Forward, Listing, LogLevel, PROMPT, Reply, Requester, TOOL, Upstream,
    failed, mirrors, named,
};
use crate::os;
use crate::policy::Rule;
use crate::protocol::JsonBuf;
use crate::protocol::mcp::ProtocolVersion::{Handshake, Stateless};
use crate::protocol::number::HEADER_MISMATCH;
use crate::server::mcp::{Failure, Outcome};

/// How often a server may ask for the same request again.
const MAX_ROUNDS: usize = 16;
const MAX_TOKEN_BYTES: usize = 1024;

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
            return Err(not_found(kind, self.protocol));
        }
        let is_visible = match callable {
            Some((kind, name)) => server.lists(&context.authority(), &named(target, kind, name)),
            None => context.authority().allows(&request.to_request(target)),
        };

        // The server starts before the decision, so that the decision is made just before the
        // request is sent. What a session cannot see starts no server.
        let start = || async {
            let instance = self.client.instance()?;
            Ok::<_, Refusal>((instance.live().await?, instance))
        };
        let mut running = if is_visible { Some(start().await) } else { None };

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
        if let Upstream::Call(_, _, arguments) = &request {
            context.note_arguments(|name| arguments.json().get(name).map(Into::into));
        }
        let action = Forward { settings: Arc::clone(&server.settings), request, is_known_tool };
        let (must_ask, action) = match running {
            Some(Ok(_)) => context.must_ask_about(self.size, action).await,
            _ => (false, action),
        };
        if must_ask {
            let approved =
                context.await_approval(action.shown(), self.notifications.closed()).await;
            approved
                .map_err(|it| if is_tool_call { Failure::ForTheModel(it) } else { it.into() })?;
            // The server may have been restarted meanwhile.
            running = Some(start().await);
        }
        let (running, down) = match running.transpose() {
            Ok(running) => (running, None),
            Err(down) => (None, Some(down)),
        };
        let (own, protocol) = (context.clone(), self.protocol);
        let decide = move || {
            // Nothing can be sent, so no rate is charged. If the rules refuse it too, they say so.
            if let Some(down) = down.filter(|_| own.authority().allows(&action.request())) {
                let name = action.audit_name().unwrap_or_default();
                return Err(own.refuse(&action.settings.name, name, down).into());
            }
            own.authorize(action).map_err(|refusal| match refusal.code {
                Code::Denied if !is_visible => not_found(kind, protocol),
                Code::Denied | Code::RateLimited if is_tool_call => Failure::ForTheModel(refusal),
                _ => refusal.into(),
            })
        };
        let permit = context.share().judge(self.size, decide).await?;
        let (live, instance) = running.ok_or_else(|| not_found(kind, self.protocol))?;
        Ok(Authorized { permit: permit.into(), instance, live })
    }

    pub async fn forward(&self, request: Upstream) -> CallResult {
        let (progress_token, asked_level) = (self.progress_token()?, self.asked_log_level()?);
        let turn = self.take_turn(&request).await?;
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
        let is_renewed = self.settings().max_timeout.0 > self.settings().timeout.0;
        let requester = Requester {
            progressed: is_renewed.then(Arc::default),
            session,
            protocol: self.protocol,
            notifications,
            progress_token,
            log_level,
        };
        let sending = self.send_rounds(&authorized, &requester);
        let outcome = match &requester.progressed {
            Some(progressed) => Box::pin(self.while_it_progresses(sending, progressed)).await,
            None => self.in_time(sending).await,
        };
        Ok(Outcome { turn, ..outcome? })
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
        timeout(limit.0, work).await.unwrap_or_else(|_| Err(self.too_slow(limit, "timeout")))
    }

    async fn while_it_progresses(
        &self,
        work: impl Future<Output = CallResult>,
        progressed: &Notify,
    ) -> CallResult {
        let (silence, longest) = (self.settings().timeout, self.settings().max_timeout);
        let silent = async { while timeout(silence.0, progressed.notified()).await.is_ok() {} };
        tokio::select! {
            done = timeout(longest.0, work) => done.unwrap_or_else(|_| Err(self.too_slow(longest, "max_timeout"))),
            () = silent => Err(self.too_slow(silence, "timeout")),
        }
    }

    fn too_slow(&self, limit: Period, key: &str) -> Failure {
        self.timed_out(format!(
            "The server did not answer within {limit} ({key}), and was told to stop. The request \
            may have been carried out."
        ))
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
            let mut sent = live.connection.send(permit, extras).await?;
            let reply = sent.reply().await;
            // A call that has been sent finishes, but a session that has ended gets no answer.
            if !self.client.session().is_live(os::now()) {
                return Err(Refusal::from(LeaseError::SessionEnded).into());
            }
            let (reply, call) = (reply?, authorized.clone());
            let (Reply::Result(json) | Reply::Error(json)) = &reply;
            let size = json.size();
            let review = Review { client: self.client.clone(), protocol: self.protocol };
            match self
                .client
                .context
                .share()
                .judge(size, move || review.reply(reply, &call))
                .await?
            {
                Round::Last(outcome) => return Ok(Outcome { held: sent.held.take(), ..outcome }),
                Round::Again(next) => state = Some(next),
            }
        }
        Err(failed("The server keeps asking for the request again. Try later.").into())
    }
}
