//! The running prompts: when their tokens work, and what the owner is shown of them.

use std::cell::RefCell;
use std::collections::HashSet;
use std::future::pending;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tracing::warn;

use super::{harness::Route, reply_fallback, services::Services};
use crate::domain::activity::{Outcome, ToolEnd};
use crate::domain::{Refusal, random};
use crate::engine::{Minted, Sessions};
use crate::modules::activity::{Id, Report, Start, Step, Which, submit};
use crate::os;
use crate::protocol::{Json, Members};
use crate::vault::BUZZ;

/// The session variable that takes a prompt's channel.
const CHANNEL_VARIABLE: &str = "channel";
pub const CANCEL: &str = "session/cancel";
const TOOL_KINDS: [&str; 9] =
    ["read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode"];
const MAX_CALLS_SHOWN: usize = 4_096;
/// Each report is an audit line, and an agent streams many updates a second.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 256 << 10;

pub struct Turn {
    /// The prompt's id, or null once the agent has acknowledged the prompt.
    request: Value,
    acp_id: String,
    minted: Rc<Minted>,
    route: Route,
    /// The turn's id in activity reports, if the owner is shown it.
    activity_id: Option<Id>,
    calls: HashSet<String>,
    last_report: Instant,
    /// What the agent has said since its last tool call.
    answer: String,
}

pub struct ActiveTurns {
    services: Rc<Services>,
    reports_activity: bool,
    reply_fallback: bool,
    turns: RefCell<Vec<Turn>>,
}

impl ActiveTurns {
    pub fn new(services: Rc<Services>, reports_activity: bool, reply_fallback: bool) -> Self {
        Self { services, reports_activity, reply_fallback, turns: RefCell::default() }
    }

    pub fn begin(
        &self,
        request: Value,
        (minted, is_new): (Rc<Minted>, bool),
        acp_id: String,
        route: Option<Route>,
    ) -> Result<(), Refusal> {
        let route = route.map(|route| pin_channel(&self.services.sessions, &minted, route));
        let route = route.unwrap_or_default();
        let mut turns = self.turns.borrow_mut();
        // A client that gave up on a prompt may send the next one without its answer.
        for abandoned in turns.extract_if(.., |turn| turn.acp_id == acp_id) {
            self.report_step(&abandoned, Step::Finished(Outcome::Cancelled));
        }
        self.services.sessions.begin_turn(&minted.session, os::now());

        let session = Id::try_from(acp_id.clone()).ok();
        let Route { channel, trigger, .. } = route;
        let id = Id::try_from(hex::encode(random::<8>()?)).ok();
        let start = Start { turn: id.clone(), channel, session: session.clone(), trigger };
        let is_shown = self.reports_activity && channel.is_some();
        let activity_id = id.filter(|_| is_shown && self.report(&minted, Report::Start(start)));
        let (calls, last_report, answer) = (HashSet::new(), Instant::now(), String::new());
        let turn = Turn { request, acp_id, minted, route, activity_id, calls, last_report, answer };
        if let Some(session) = session {
            self.report_step(&turn, Step::SessionResolved { session, is_new: Some(is_new) });
        }
        turns.push(turn);
        Ok(())
    }

    /// Returns whether the report was accepted. A refusal is audited, and never disturbs the turn.
    fn report(&self, minted: &Minted, report: Report) -> bool {
        let Services { sessions, pipeline, activity, .. } = &*self.services;
        let caller = sessions.on_behalf_of(&minted.session);
        submit(activity.as_deref(), pipeline, caller.into(), report).is_ok()
    }

    fn report_step(&self, turn: &Turn, step: Step) {
        if let Some(id) = &turn.activity_id {
            self.report(&turn.minted, Report::Turn(Which::Named(id.clone()), step));
        }
    }

    /// Takes a `session/update`, and returns the turn that it ends, if any.
    pub fn handle_update(&self, message: &Members<'_>) -> Option<(Turn, Outcome)> {
        let params = Members::of(message.get("params")?)?;
        let acp_id = params.string("sessionId")?;
        let update = Members::of(params.get("update")?)?;
        let mut turns = self.turns.borrow_mut();
        let (index, turn) = turns.iter_mut().enumerate().find(|(_, turn)| turn.acp_id == acp_id)?;
        let keeps_answer = self.reply_fallback && turn.answer.len() < MAX_ANSWER_BYTES;
        match update.string("sessionUpdate")?.as_str() {
            "tool_call" | "tool_call_update" => self.handle_tool_call(turn, &update),
            "agent_message_chunk" if keeps_answer => {
                let content = update.get("content").and_then(Members::of).unwrap_or_default();
                turn.answer.extend(content.get("text").and_then(Json::as_str_lossy));
            }
            "state_update" if update.string("state")? == "idle" && turn.request.is_null() => {
                let reason = update.string("stopReason").unwrap_or("end_turn".into());
                return Some((turns.remove(index), outcome_of(Some(&reason))));
            }
            _ => {}
        }
        if turn.last_report.elapsed() >= PROGRESS_INTERVAL {
            turn.last_report = Instant::now();
            self.report_step(turn, Step::Progress);
        }
        None
    }

    fn handle_tool_call(&self, turn: &mut Turn, update: &Members<'_>) {
        let Some(name) = update.string("toolCallId") else { return };
        let Ok(call) = Id::try_from(name.clone()) else { return };
        if turn.calls.len() < MAX_CALLS_SHOWN && turn.calls.insert(name) {
            turn.answer.clear();
            let tool = self.tool_name(update).into();
            self.report_step(turn, Step::ToolStarted { call: call.clone(), tool });
        }
        let is_error = || update.get("rawOutput")?.get("isError").filter(|it| it.text() == "true");
        let end = match update.string("status").as_deref() {
            Some("completed") if is_error().is_some() => ToolEnd::Failed,
            Some("completed") => ToolEnd::Completed,
            Some("failed" | "cancelled") => ToolEnd::Failed,
            _ => return,
        };
        self.report_step(turn, Step::ToolFinished { call, end });
    }

    /// Returns a name from a closed list, since a title can hold a command or a path.
    fn tool_name(&self, update: &Members<'_>) -> &'static str {
        let (title, kind) = (update.string("title").unwrap_or_default(), update.string("kind"));
        let is_ours = |prefix: &str| {
            let prefix = prefix.trim_end_matches(['_', '.', '/', ':', ' ']);
            prefix.is_empty() || prefix.ends_with(BUZZ)
        };
        let mut ours = self.services.chat_tools().iter().map(|tool| tool.name);
        ours.find(|tool| title.strip_suffix(tool).is_some_and(is_ours))
            .or(TOOL_KINDS.into_iter().find(|known| kind.as_deref() == Some(known)))
            .unwrap_or("tool")
    }

    /// Takes a response, and returns the turn that it ends, if any. An error's `result` is empty.
    pub fn handle_response(&self, id: &Value, result: &Members<'_>) -> Option<(Turn, Outcome)> {
        let mut turns = self.turns.borrow_mut();
        let index = turns.iter().position(|turn| !id.is_null() && turn.request == *id)?;
        let reason = result.string("stopReason");
        // In ACP's version 2 the response only acknowledges the prompt, and an update ends the turn.
        if reason.is_none() && result.get("messageId").is_some() {
            turns.get_mut(index)?.request = Value::Null;
            return None;
        }
        Some((turns.remove(index), outcome_of(reason.as_deref())))
    }

    pub async fn finish(&self, turn: Turn, outcome: Outcome) {
        let session = &turn.minted.session;
        let was_cancelled = !session.has_turn();
        self.services.sessions.end_turn(session);
        if outcome == Outcome::Success && !was_cancelled && !session.has_spoken() {
            reply_fallback::post(&self.services, &turn.minted, turn.route, &turn.answer).await;
        }
        self.report_step(&turn, Step::Finished(outcome));
    }

    /// Takes the tools from a session's turn, which stays open until the agent ends it.
    pub fn cancel(&self, acp_id: &str) {
        for turn in self.turns.borrow().iter().filter(|turn| turn.acp_id == acp_id) {
            self.services.sessions.stop_turn(&turn.minted.session, os::now());
        }
    }

    /// Cancels turns when the owner asks, with a `session/cancel` for each. It never returns.
    pub async fn handle_owner_cancels(&self, send_to_agent: impl Fn(String)) {
        let activity = self.services.activity.as_ref().filter(|_| self.reports_activity);
        let Some(activity) = activity else { return pending().await };
        let cancel_in = |channel| {
            let turns = self.turns.borrow();
            let in_channel = |turn: &&Turn| turn.route.channel == Some(channel);
            for turn in turns.iter().filter(in_channel) {
                self.services.sessions.stop_turn(&turn.minted.session, os::now());
                let params = json!({ "sessionId": turn.acp_id });
                let line = json!({ "jsonrpc": "2.0", "method": CANCEL, "params": params });
                send_to_agent(line.to_string());
            }
            turns.iter().any(|turn| in_channel(&turn))
        };
        activity.serve_cancel_requests(cancel_in).await;
    }

    /// Revokes every token. A turn that is still open has failed if the agent died.
    pub fn close(&self, agent_died: bool) {
        for turn in self.turns.take().iter().filter(|_| agent_died) {
            turn.minted.session.note_agent_died();
        }
        for session in self.services.sessions.live(os::now()) {
            self.services.sessions.revoke(&session.id, os::now());
        }
    }
}

/// Makes the first channel that a session's prompts name its channel for good.
fn pin_channel(sessions: &Sessions, minted: &Minted, route: Route) -> Route {
    if let Some(channel) = route.channel {
        sessions.settle(&minted.session, CHANNEL_VARIABLE, &channel.to_string());
    }
    let pinned = minted.session.vars().get(CHANNEL_VARIABLE).and_then(|value| value.parse().ok());
    let channel = route.channel.or(pinned);
    if channel.is_none() {
        warn!("a prompt does not name its channel beyond doubt, so its turn has none");
    } else if pinned.is_some() && channel != pinned {
        warn!("a prompt names another channel than its session's, which stays as it was");
    }
    Route { channel, ..route }
}

fn outcome_of(stop_reason: Option<&str>) -> Outcome {
    match stop_reason {
        Some("end_turn") => Outcome::Success,
        Some("cancelled") => Outcome::Cancelled,
        _ => Outcome::Failed,
    }
}
