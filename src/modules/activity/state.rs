//! Taking reports: each is decided, and then moves the turns and the outbox on.

use std::collections::VecDeque;
use std::future::ready;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::outbox::Outbox;
use super::recovery::{self, Unfinished};
use super::report::{Report, Start, Step};
use super::settings::Settings;
use super::turns::Change;
use crate::domain::activity::{ToolName, Update};
use crate::domain::{ChannelId, Code, Moment, Refusal, lock, random};
use crate::engine::{Action, Caller, Permit, Session, SystemPermit, SystemPermits};
use crate::journal::Journal;
use crate::os;
use crate::policy::{Request, Vars};
use crate::relay::Relay;
use crate::server::{Pipeline, RequestContext};
use crate::vault::{
    ACTIVITY, AnswerCancel, CHANNEL, EndTurn, Reporter, ShowTurn, Vault, WatchFrames, report_in,
};

type Turns = super::turns::Turns<Arc<ShownTurn>>;

/// The handles for following the owner's requests, and answering them.
type ControlPermits = (SystemPermits<WatchFrames>, SystemPermits<AnswerCancel>);

pub struct Activity {
    settings: Settings,
    pub(super) vault: Arc<Vault>,
    pub(super) reporter: Reporter,
    pub(super) relay: Arc<Relay>,
    pub(super) permits: ControlPermits,
    pub(super) state: Mutex<State>,
    pub(super) changed: Notify,
    pub(super) draining: CancellationToken,
    pub(super) drained: CancellationToken,
}

pub(super) struct State {
    pub turns: Turns,
    pub outbox: Outbox<FramePermit>,
    pub answers: VecDeque<SystemPermit<AnswerCancel>>,
    pub journal: Journal,
}

/// What a turn's frames are signed under.
#[derive(Clone)]
pub(super) enum FramePermit {
    Start(Arc<ShownTurn>),
    /// The turn is an earlier process's, and only its end is owed.
    End(Arc<SystemPermit<EndTurn>>),
}

/// What a turn was started with.
pub(super) struct ShownTurn {
    pub permit: Permit<ShowTurn>,
    pub session: Arc<Session>,
}

/// Any report but a first start. It is decided for its turn's channel, if it has one.
struct FollowUp(&'static str, Option<ChannelId>);

impl Action for FollowUp {
    fn request(&self) -> Request<'_> {
        report_in(self.1)
    }

    fn audit_name(&self) -> Option<&str> {
        Some(self.0)
    }

    /// A rate that refused an end would leave a finished turn working.
    fn is_metered(&self) -> bool {
        false
    }
}

/// Takes a report through the pipeline. It is not async, so it cannot keep the agent waiting.
pub fn submit(
    activity: Option<&Activity>,
    pipeline: &Arc<Pipeline>,
    caller: Arc<Caller>,
    report: Report,
) -> Result<(), Refusal> {
    let off =
        || Refusal::new(Code::Denied, "The policy has no [activity] table. Tell your operator.");
    // Only a trigger leaves as it came. Ids leave as aliases, and a tool's name only if it is clean.
    let trigger = if let Report::Start(start) = &report { start.trigger } else { None };
    let input = json!(trigger).into();
    let phase = report.phase();
    let handle = |context: RequestContext, _| {
        let taken = activity.ok_or_else(off).and_then(|activity| activity.take(&context, report));
        ready(taken.map(|()| Value::Null).map_err(|why| context.refuse(ACTIVITY, phase, why)))
    };
    pipeline.run_as(caller, (ACTIVITY, phase), input, handle).now_or_never().transpose().map(drop)
}

impl State {
    pub fn pass_changes_on(&mut self, now: Moment) {
        for Change { turn, alias, session, update } in self.turns.take_changes() {
            let save =
                |outcome| recovery::save(&self.journal, turn.permit.action(), session, outcome);
            match update {
                Update::Started | Update::SessionResolved { .. } => save(None),
                Update::Ended(outcome) => save(Some(outcome)),
                Update::Alive | Update::Tool { .. } => {}
            }
            let turn = FramePermit::Start(turn);
            self.outbox.handle_change(Change { turn, alias, session, update }, now.steady);
        }
        self.outbox.take_closed().into_iter().for_each(|it| recovery::forget(&self.journal, it));
    }

    /// Takes on the ends that the journal says are still owed.
    pub fn resume(&mut self, permits: &SystemPermits<EndTurn>, now: Moment) {
        for Unfinished { turn, session, outcome } in recovery::unfinished(&self.journal, now) {
            let (alias, permit) = (turn.alias, permits.grant(EndTurn(turn)));
            self.outbox.resume_end(FramePermit::End(permit.into()), alias, session, outcome);
        }
    }
}

impl Activity {
    pub(super) fn new(
        settings: Settings,
        vault: Arc<Vault>,
        relay: Arc<Relay>,
        permits: ControlPermits,
        journal: Journal,
    ) -> Option<Self> {
        let reporter = Reporter::new(Arc::clone(&vault), settings.owner)?;
        let turns = Turns::new(random().ok()?, settings.idle_limit.0);
        let outbox = Outbox::new(settings.liveness.0, settings.budget);
        let state = Mutex::new(State { turns, outbox, answers: VecDeque::new(), journal });
        let (changed, draining, drained) = Default::default();
        Some(Self { settings, vault, reporter, relay, permits, state, changed, draining, drained })
    }

    fn take(&self, context: &RequestContext, report: Report) -> Result<(), Refusal> {
        let mut state = lock(&self.state);
        match report {
            Report::Start(start) if !state.turns.has_seen(&context.session().id, &start) => {
                start_turn(&mut state.turns, context, &start)?;
            }
            other => self.follow_up(&mut state.turns, context, other)?,
        }
        state.pass_changes_on(os::now());
        self.changed.notify_one();
        Ok(())
    }

    fn follow_up(
        &self,
        turns: &mut Turns,
        context: &RequestContext,
        report: Report,
    ) -> Result<(), Refusal> {
        let reporter = &context.session().id;
        let channel = match &report {
            Report::Turn(which, _) => {
                turns.find(reporter, which).map(|it| it.permit.action().channel)
            }
            Report::Start(repeated) => repeated.channel,
            _ => None,
        };
        // The frames go out under the permit of the turn's start.
        drop(context.authorize(FollowUp(report.phase(), channel))?);
        match report {
            Report::Turn(which, mut step) => {
                if let Step::ToolStarted { tool, .. } = &mut step
                    && !self.may_show(tool, context.pipeline())
                {
                    tool.clear();
                }
                turns.advance(reporter, &which, step, os::now().steady);
            }
            Report::SessionOpened(session) => turns.open_session(reporter, &session),
            Report::SessionEnded(session) => turns.end_session(reporter, &session),
            Report::Start(_) => {}
        }
        Ok(())
    }

    fn may_show(&self, tool: &str, pipeline: &Pipeline) -> bool {
        ToolName::parse(tool).is_some()
            && self.settings.tool_names.iter().any(|glob| glob.matches(tool, &Vars::new()))
            && pipeline.redact(tool).is_none()
    }
}

fn start_turn(turns: &mut Turns, context: &RequestContext, start: &Start) -> Result<(), Refusal> {
    let (session, now) = (context.session(), os::now());
    let channel = start.channel.map_or_else(|| default_channel(context), Ok)?;
    if !turns.has_room_for(&session.id) {
        let message = "Too many turns are open, so this one is not shown.";
        return Err(Refusal::new(Code::Overloaded, message));
    }
    let alias = turns.fresh_alias();
    let permit =
        context.authorize(ShowTurn { alias, channel, trigger: start.trigger, started: now })?;
    let shown = Arc::new(ShownTurn { permit, session: Arc::clone(session) });
    turns.start(&session.id, start, alias, shown, now.steady);
    Ok(())
}

/// Returns the session's `channel` variable, or else the only channel that it may report on.
fn default_channel(context: &RequestContext) -> Result<ChannelId, Refusal> {
    if let Some(channel) = context.session().vars().get(CHANNEL).and_then(|it| it.parse().ok()) {
        return Ok(channel);
    }
    let allowed = context.authority().allowed_uuids(&report_in(None));
    if allowed.is_empty() {
        let message = "This session may report activity in no channel. Ask your operator.";
        return Err(Refusal::new(Code::Denied, message));
    }
    let message = "This session has several channels. Give `channel`.";
    allowed.sole().ok_or_else(|| Refusal::new(Code::InvalidChannel, message))
}
