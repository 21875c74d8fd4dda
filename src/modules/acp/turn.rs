//! A running prompt: its authority, what its owner is shown, and the answer of last resort.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::warn;

use super::Wrapper;
use crate::domain::activity::{Outcome, ToolEnd};
use crate::domain::{ChannelId, Code, Refusal, random};
use crate::engine::Minted;
use crate::modules::CallError;
use crate::modules::acp::harness::{CHANNEL_VARIABLE, Route};
use crate::modules::activity::report::{Id, Report, Start, Step, Which};
use crate::modules::custody::tools::SEND_MESSAGE;
use crate::os;
use crate::protocol::raw::{self, Members};
use crate::vault::BUZZ;

const TOOL_KINDS: [&str; 9] =
    ["read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode"];
const MAX_CALLS_SHOWN: usize = 4_096;
/// Each report is an audit line, and an agent streams many updates a second.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_ANSWER: usize = 256 << 10;
/// It fits Buzz's smallest frame even if JSON doubles it.
const LONGEST_PART: usize = 30_000;

pub(super) struct Turn {
    request: Value,
    pub conversation: String,
    pub seat: Rc<Minted>,
    route: Route,
    /// Its name in activity reports, if the owner is shown it.
    shown_as: Option<Id>,
    calls: HashSet<String>,
    last_report: Instant,
    /// What the agent has said since its last tool call.
    answer: String,
}

impl Wrapper {
    pub(super) fn begin_turn(
        &self,
        request: &Value,
        conversation: String,
        route: Option<Route>,
    ) -> Result<(), Refusal> {
        let (seat, is_new) = self.seats.borrow_mut().take(&conversation)?;
        let route = route.map(|route| settle_channel(&seat, route)).unwrap_or_default();
        // A client that gave up on a prompt may send the next one without its answer.
        let abandoned: Vec<Turn> = self
            .turns
            .borrow_mut()
            .extract_if(.., |turn| turn.conversation == conversation)
            .collect();
        abandoned.iter().for_each(|turn| self.report(turn, Step::Finished(Outcome::Cancelled)));
        self.inside.engine.begin_turn(&seat.session, os::now());

        let session = Id::try_from(conversation.clone()).ok();
        let mut shown_as = Id::try_from(hex::encode(random::<8>()?)).ok();
        shown_as.take_if(|turn| {
            let start = Start {
                turn: Some(turn.clone()),
                channel: route.channel,
                session: session.clone(),
                trigger: route.trigger,
            };
            !(self.settings.reports_activity
                && route.channel.is_some()
                && self.tell(&seat, Report::Start(start)))
        });
        let (request, (calls, answer)) = (request.clone(), Default::default());
        let turn = Turn {
            request,
            conversation,
            seat,
            route,
            shown_as,
            calls,
            last_report: Instant::now(),
            answer,
        };
        if let Some(session) = session {
            self.report(&turn, Step::SessionResolved { session, is_new: Some(is_new) });
        }
        self.turns.borrow_mut().push(turn);
        Ok(())
    }

    /// A refusal is on record, and never disturbs the turn.
    fn tell(&self, seat: &Minted, report: Report) -> bool {
        self.inside.dispatcher.report(&self.inside.engine.on_behalf_of(seat), report).is_ok()
    }

    fn report(&self, turn: &Turn, step: Step) {
        if let Some(id) = &turn.shown_as {
            self.tell(&turn.seat, Report::Turn(Which::Named(id.clone()), step));
        }
    }

    /// Gives the turn that this ends, if it does.
    pub(super) fn handle_update(&self, message: &Members<'_>) -> Option<(Turn, Outcome)> {
        let params = Members::parse(message.get("params")?)?;
        let (conversation, update) =
            (params.string("sessionId")?, Members::parse(params.get("update")?)?);
        let mut turns = self.turns.borrow_mut();
        let index = turns.iter().position(|turn| turn.conversation == conversation)?;
        let turn = turns.get_mut(index)?;
        match update.string("sessionUpdate")?.as_str() {
            "tool_call" | "tool_call_update" => self.handle_tool_call(turn, &update),
            "agent_message_chunk"
                if self.settings.reply_fallback && turn.answer.len() < LONGEST_ANSWER =>
            {
                let content = update.get("content").and_then(Members::parse).unwrap_or_default();
                turn.answer.extend(content.get("text").and_then(raw::lossy_string));
            }
            "state_update" if update.string("state")? == "idle" && turn.request.is_null() => {
                let reason = update.string("stopReason").unwrap_or("end_turn".into());
                return Some((turns.remove(index), outcome_of(Some(&reason))));
            }
            _ => {}
        }
        if turn.last_report.elapsed() >= PROGRESS_INTERVAL {
            turn.last_report = Instant::now();
            self.report(turn, Step::Progress);
        }
        None
    }

    fn handle_tool_call(&self, turn: &mut Turn, update: &Members<'_>) {
        let Some(name) = update.string("toolCallId") else { return };
        let Ok(call) = Id::try_from(name.clone()) else { return };
        if turn.calls.len() < MAX_CALLS_SHOWN && turn.calls.insert(name) {
            turn.answer.clear();
            self.report(
                turn,
                Step::ToolStarted { call: call.clone(), tool: self.tool_name(update).into() },
            );
        }
        let end = match update.string("status").as_deref() {
            Some("completed") => ToolEnd::Completed,
            Some("failed" | "cancelled") => ToolEnd::Failed,
            _ => return,
        };
        self.report(turn, Step::ToolFinished { call, end });
    }

    /// A title can hold a command or a path, so the name comes from a closed list.
    fn tool_name(&self, update: &Members<'_>) -> &'static str {
        let (title, kind) = (update.string("title").unwrap_or_default(), update.string("kind"));
        let is_named = |tool: &&str| {
            let prefix = title
                .strip_suffix(tool)
                .map(|prefix| prefix.trim_end_matches(['_', '.', '/', ':', ' ']));
            prefix.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with(BUZZ))
        };
        let ours =
            self.inside.dispatcher.all_tools(BUZZ).iter().map(|tool| tool.name).find(is_named);
        ours.or(TOOL_KINDS.into_iter().find(|known| kind.as_deref() == Some(known)))
            .unwrap_or("tool")
    }

    /// Gives the turn that this ends, if it does. An error has no members.
    pub(super) fn handle_answer(
        &self,
        request: &Value,
        result: &Members<'_>,
    ) -> Option<(Turn, Outcome)> {
        let mut turns = self.turns.borrow_mut();
        let index = turns.iter().position(|turn| !request.is_null() && turn.request == *request)?;
        let reason = result.string("stopReason");
        // In ACP's version 2 the answer only acknowledges the prompt, and an update ends the turn.
        if reason.is_none() && result.get("messageId").is_some() {
            turns.get_mut(index)?.request = Value::Null;
            return None;
        }
        Some((turns.remove(index), outcome_of(reason.as_deref())))
    }

    pub(super) async fn finish_turn(&self, turn: Turn, outcome: Outcome) {
        let session = &turn.seat.session;
        let was_cancelled = !session.has_turn();
        self.inside.engine.end_turn(session);
        if outcome == Outcome::Success
            && !was_cancelled
            && !session.has_spoken()
            && let Err(CallError::Refused(refusal) | CallError::UnknownTool(refusal)) =
                self.post_answer(&turn).await
        {
            warn!(code = refusal.code.as_str(), "reply_fallback could not post the agent's answer");
        }
        self.report(&turn, Step::Finished(outcome));
    }

    async fn post_answer(&self, turn: &Turn) -> Result<(), CallError> {
        let Route { channel: Some(channel), mut reply_to, .. } = turn.route else { return Ok(()) };
        let mut rest = turn.answer.trim();
        while !rest.is_empty() {
            let (fitting, beyond) = rest.split_at(rest.floor_char_boundary(LONGEST_PART));
            let line_end =
                fitting.rfind('\n').filter(|end| !beyond.is_empty() && *end > LONGEST_PART / 2);
            let (part, later) = rest.split_at(line_end.unwrap_or(fitting.len()));
            let arguments = [
                ("channel", json!(channel)),
                ("reply_to", json!(reply_to)),
                ("content", json!(part)),
            ];
            let arguments =
                arguments.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
            let caller = Arc::new(self.inside.engine.on_behalf_of(&turn.seat));
            match self
                .inside
                .dispatcher
                .call(caller, BUZZ, SEND_MESSAGE, arguments, Default::default())
                .await
            {
                // The question may have been deleted since.
                Err(CallError::Refused(refusal))
                    if refusal.code == Code::NotFound && reply_to.take().is_some() =>
                {
                    continue;
                }
                sent => sent?,
            };
            rest = later.trim_start();
            if !rest.is_empty() {
                // Within a second, messages have no order.
                sleep(Duration::from_secs(1)).await;
            }
        }
        Ok(())
    }

    /// Ends the authority of the channel's turns, and gives the lines that tell the agent.
    pub(super) fn cancel_in(&self, channel: ChannelId) -> Vec<String> {
        let cancel = |turn: &Turn| {
            self.inside.engine.end_turn(&turn.seat.session);
            let params = json!({ "sessionId": turn.conversation });
            json!({ "jsonrpc": "2.0", "method": "session/cancel", "params": params }).to_string()
        };
        self.turns
            .borrow()
            .iter()
            .filter(|turn| turn.route.channel == Some(channel))
            .map(cancel)
            .collect()
    }
}

/// The first channel that a session's prompts name is its channel for good.
fn settle_channel(seat: &Minted, route: Route) -> Route {
    if let Some(channel) = route.channel {
        seat.session.settle(CHANNEL_VARIABLE, &channel.to_string());
    }
    let settled = seat.session.vars().get(CHANNEL_VARIABLE).and_then(|value| value.parse().ok());
    match (route.channel, settled) {
        (None, None) => {
            warn!("a prompt does not name its channel beyond doubt, so its turn has none")
        }
        (Some(named), Some(settled)) if named != settled => {
            warn!("a prompt names another channel than its session's, which stays as it was");
        }
        _ => {}
    }
    Route { channel: route.channel.or(settled), ..route }
}

fn outcome_of(stop_reason: Option<&str>) -> Outcome {
    match stop_reason {
        Some("end_turn") => Outcome::Success,
        Some("cancelled") => Outcome::Cancelled,
        _ => Outcome::Failed,
    }
}
