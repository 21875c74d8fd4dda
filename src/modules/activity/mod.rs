//! Activity: neutral reports in, encrypted frames out. It never slows or breaks a turn.

mod aliases;
mod control;
pub mod hooks;
pub mod outbox;
mod publisher;
pub mod report;
pub mod routes;
mod settings;
pub mod turns;
pub mod view;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::{Schema, SchemaGenerator};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use settings::Settings;

use super::Module;
use crate::domain::activity::ToolName;
use crate::domain::{ChannelId, Code, Moment, Refusal, lock, random};
use crate::engine::{Action, Caller, Engine, Permit, Scope, Session, Subject};
use crate::os;
use crate::policy::{BuiltinTools, NO_TOOL, Offer, Table, Target};
use crate::relay::Relay;
use crate::vault::{ACTIVITY, AnswerCancel, Reporter, ShowTurn, Vault};
use outbox::Outbox;
use report::{Report, Start, Step};
use turns::Turns;

pub struct Activity {
    settings: Settings,
    vault: Arc<Vault>,
    reporter: Reporter,
    relay: Arc<dyn Relay>,
    state: Mutex<State>,
    changed: Notify,
    draining: CancellationToken,
    drained: CancellationToken,
}

struct State {
    turns: Turns<Arc<Grant>>,
    outbox: Outbox<Arc<Grant>>,
    answers: VecDeque<Permit<AnswerCancel>>,
}

/// What a turn was started with.
struct Grant {
    permit: Permit<ShowTurn>,
    session: Arc<Session>,
}

/// Any report but a first start. It is decided for its turn's channel, if it has one.
struct FollowUp {
    report: Report,
    channel: Option<ChannelId>,
}

impl Action for FollowUp {
    fn scope(&self) -> Scope<'_> {
        // A rate that refused an end would leave a finished turn working.
        Scope {
            target: ACTIVITY,
            action: self.report.phase(),
            subject: Subject::Builtin { tool: NO_TOOL, channel: self.channel },
            metered: false,
        }
    }
}

impl State {
    fn pass_changes_on(&mut self, now: Moment) {
        for change in self.turns.take_changes() {
            self.outbox.handle_change(change, now.steady);
        }
    }
}

impl Activity {
    pub fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    pub fn new(settings: Settings, vault: Arc<Vault>, relay: Arc<dyn Relay>) -> Option<Self> {
        let reporter = Reporter::new(Arc::clone(&vault), settings.owner)?;
        let turns = Turns::new(random().ok()?, settings.idle_limit.0);
        let outbox = Outbox::new(settings.liveness.0, settings.budget);
        let state = Mutex::new(State { turns, outbox, answers: VecDeque::new() });
        let (changed, draining, drained) = Default::default();
        Some(Self { settings, vault, reporter, relay, state, changed, draining, drained })
    }

    fn start(
        &self,
        turns: &mut Turns<Arc<Grant>>,
        engine: &Engine,
        caller: &Caller,
        start: &Start,
    ) -> Result<(), Refusal> {
        let (session, now) = (Arc::clone(caller.session()), os::now());
        let channel = start.channel.map_or_else(|| default_channel(caller), Ok)?;
        start.trigger.iter().try_for_each(|id| self.vault.screen(&id.to_hex()))?;
        if !turns.has_room_for(&session.id) {
            return Err(Refusal::new(
                Code::Overloaded,
                "Too many turns are open, so this one is not shown.",
            ));
        }
        let alias = turns.fresh_alias();
        let permit = engine.authorize(
            caller,
            ShowTurn { alias, channel, trigger: start.trigger, started: now },
            now,
        )?;
        turns.start(
            &caller.session().id,
            start,
            alias,
            Arc::new(Grant { permit, session }),
            now.steady,
        );
        Ok(())
    }

    fn follow_up(
        &self,
        turns: &mut Turns<Arc<Grant>>,
        engine: &Engine,
        caller: &Caller,
        report: Report,
    ) -> Result<(), Refusal> {
        let (reporter, now) = (&caller.session().id, os::now());
        let channel = match &report {
            Report::Turn(which, _) => {
                turns.find(reporter, which).map(|grant| grant.permit.action().channel)
            }
            Report::Start(repeated) => repeated.channel,
            _ => None,
        };
        match engine.authorize(caller, FollowUp { report, channel }, now)?.into_action().report {
            Report::Turn(which, mut step) => {
                if let Step::ToolStarted { tool, .. } = &mut step
                    && !self.may_show(tool)
                {
                    tool.clear();
                }
                turns.advance(reporter, &which, step, now.steady);
            }
            Report::SessionOpened(session) => turns.open_session(reporter, &session),
            Report::SessionEnded(session) => turns.end_session(reporter, &session),
            Report::Start(_) => {}
        }
        Ok(())
    }

    fn may_show(&self, tool: &str) -> bool {
        ToolName::parse(tool).is_some()
            && self.settings.tool_names.iter().any(|pattern| pattern.matches(tool))
            && self.vault.screen(tool).is_ok()
    }
}

/// The session's `channel` variable, or else the only channel that it may report on.
fn default_channel(caller: &Caller) -> Result<ChannelId, Refusal> {
    if let Some(channel) =
        caller.session().vars().get("channel").and_then(|value| value.parse().ok())
    {
        return Ok(channel);
    }
    let allowed = caller.channels(ACTIVITY, NO_TOOL);
    if allowed.is_empty() {
        let message = "This session may report activity in no channel. Ask your operator.";
        return Err(Refusal::new(Code::Denied, message));
    }
    let message = "This session has several channels. Give `channel`.";
    allowed.sole().ok_or_else(|| Refusal::new(Code::InvalidChannel, message))
}

impl Module for Activity {
    fn schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<settings::Spec>()
    }

    fn targets(_: &Table<'_>) -> Vec<Target> {
        vec![Target { name: ACTIVITY.to_owned(), offer: Offer::Builtin(BuiltinTools::default()) }]
    }

    fn report(&self, engine: &Engine, caller: &Caller, report: Report) -> Result<(), Refusal> {
        let mut state = lock(&self.state);
        match report {
            Report::Start(start) if !state.turns.has_seen(&caller.session().id, &start) => {
                self.start(&mut state.turns, engine, caller, &start)?
            }
            other => self.follow_up(&mut state.turns, engine, caller, other)?,
        }
        state.pass_changes_on(os::now());
        self.changed.notify_one();
        Ok(())
    }

    fn activity(&self) -> Option<&Self> {
        Some(self)
    }

    fn is_ready(&self) -> bool {
        !self.draining.is_cancelled()
    }

    fn drain(&self) -> BoxFuture<'_, ()> {
        self.draining.cancel();
        self.drained.cancelled().boxed()
    }
}
