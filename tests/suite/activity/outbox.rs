//! The turn logic and the outbox together, stepped through simulated time.

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use keystile::domain::{Moment, SessionId};
use keystile::modules::activity::outbox::{MAX_RETAINED, OK_TIMEOUT, Outbox, RETRY_DELAY, Reply};
use keystile::modules::activity::report::Report;
use keystile::modules::activity::turns::Turns;
use keystile::vault::ShowTurn;
use serde_json::{Value, json};

use super::summary;
use crate::support::GENERAL;

const SECOND: Duration = Duration::from_secs(1);

pub struct Rig {
    pub turns: Turns<Arc<ShowTurn>>,
    pub outbox: Outbox<Arc<ShowTurn>>,
    pub now: Moment,
    reporter: SessionId,
}

impl Rig {
    pub fn new(budget: &str, idle_limit: Duration) -> Self {
        Self {
            turns: Turns::new([1; 32], idle_limit),
            outbox: Outbox::new(10 * SECOND, budget.parse().unwrap()),
            now: Moment { steady: Instant::now(), wall: UNIX_EPOCH + 1_800_000_000 * SECOND },
            reporter: "ses_0000000000000001".parse().unwrap(),
        }
    }

    /// Returns the alias that a start was offered.
    pub fn report(&mut self, event: Value) -> String {
        let (reporter, now, alias) = (&self.reporter, self.now, self.turns.fresh_alias());
        match Report::from_lifecycle(&event).unwrap() {
            Report::Start(start) => {
                let channel = start.channel.unwrap_or(GENERAL.parse().unwrap());
                let turn = ShowTurn { alias, channel, trigger: None, started: now };
                self.turns.start(reporter, &start, alias, Arc::new(turn), now.steady);
            }
            Report::Turn(which, step) => self.turns.advance(reporter, &which, step, now.steady),
            other => panic!("{other:?}"),
        }
        self.pass_changes_on();
        alias.to_string()
    }

    fn pass_changes_on(&mut self) {
        self.turns
            .take_changes()
            .into_iter()
            .for_each(|change| self.outbox.handle_change(change, self.now.steady));
    }

    pub fn transmit(&mut self) -> Option<Value> {
        self.turns.sweep(self.now.steady, |_| None);
        self.pass_changes_on();
        self.outbox.poll_transmit(self.now).map(|(turn, frame)| frame.plaintext(&turn))
    }

    pub fn connect(&mut self) {
        self.outbox.handle_connected(self.now.steady);
    }

    pub fn disconnect(&mut self) {
        self.outbox.handle_disconnected(self.now.steady);
    }

    pub fn reply(&mut self, reply: Reply) {
        self.outbox.handle_reply(reply, self.now.steady);
    }

    pub fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
    }

    fn online() -> Self {
        let mut rig = Self::new("30/min", 1800 * SECOND);
        rig.connect();
        rig
    }

    fn start(&mut self, turn: &str) -> String {
        self.report(json!({ "phase": "turn_started", "turn": turn }))
    }

    fn finish(&mut self, turn: &str, outcome: &str) {
        self.report(json!({ "phase": "turn_finished", "turn": turn, "outcome": outcome }));
    }

    fn start_tool(&mut self, call: &str) {
        self.report(json!({ "phase": "tool_started", "turn": "t", "call": call, "tool": call }));
    }

    fn finish_tool(&mut self, call: &str) {
        self.report(
            json!({ "phase": "tool_finished", "turn": "t", "call": call, "status": "completed" }),
        );
    }

    /// Everything that is sent in this much time, if each frame gets this reply.
    fn run(&mut self, time: Duration, reply: Reply) -> Vec<Value> {
        let (end, mut sent) = (self.now.steady + time, Vec::new());
        loop {
            while let Some(frame) = self.transmit() {
                sent.push(frame);
                self.reply(reply);
            }
            let timers = [self.outbox.poll_timeout(), self.turns.poll_timeout()];
            let Some(next) = timers.into_iter().flatten().min().filter(|next| *next <= end) else {
                break;
            };
            assert!(next > self.now.steady, "a hot loop");
            self.wait(next - self.now.steady);
        }
        self.wait(end - self.now.steady);
        sent
    }

    fn story(&mut self, seconds: u32) -> Vec<String> {
        self.run(seconds * SECOND, Reply::Accepted).iter().map(summary).collect()
    }

    /// A turn that the owner has seen start, and whose terminal is next.
    fn ending(outcome: &str) -> Self {
        let mut rig = Self::online();
        rig.start("t");
        assert_eq!(rig.story(0), ["started"]);
        rig.finish("t", outcome);
        rig
    }
}

#[test]
fn liveness_ticks_during_a_turn_and_nothing_follows_its_terminal() {
    let mut rig = Rig::online();
    rig.start("t");
    assert_eq!(rig.story(25), ["started", "alive", "alive"]);
    rig.finish("t", "success");
    rig.start_tool("late");
    assert_eq!(rig.story(600), ["success"]);
    assert_eq!(rig.outbox.poll_timeout(), None);
}

#[test]
fn one_frame_is_on_the_wire_at_a_time() {
    let mut rig = Rig::online();
    rig.start("t");
    rig.finish("t", "success");
    assert_eq!([rig.transmit().is_some(), rig.transmit().is_some()], [true, false]);
    rig.reply(Reply::Accepted);
    assert_eq!(rig.story(0), ["success"]);
}

#[test]
fn a_terminal_gets_one_retry_a_second_later_and_then_waits_for_the_next_connection() {
    for reply in [Reply::Refused, Reply::None] {
        let mut rig = Rig::ending("failed");
        let first = rig.run(RETRY_DELAY - Duration::from_millis(1), reply);
        assert_eq!(first.len(), 1);
        // The very same plaintext: it is a duplicate to the owner, and holds no retry count.
        assert_eq!(rig.run(Duration::from_millis(1), reply), first);
        assert_eq!(rig.run(3600 * SECOND, reply), [] as [Value; 0]);
        assert_eq!(rig.outbox.retained(), 1);

        rig.connect();
        assert_eq!(rig.run(60 * SECOND, Reply::Accepted), first);
        assert_eq!(rig.outbox.retained(), 0);
    }
}

#[test]
fn a_wait_for_ok_ends_at_its_deadline_and_a_late_one_is_ignored() {
    let mut rig = Rig::ending("success");
    let first = rig.transmit();
    assert_eq!(rig.outbox.poll_timeout(), Some(rig.now.steady + OK_TIMEOUT));
    rig.wait(OK_TIMEOUT);
    assert_eq!(rig.transmit(), None);
    rig.reply(Reply::Accepted);
    assert_eq!((rig.outbox.retained(), rig.outbox.take_losses().unanswered), (1, 1));
    rig.wait(RETRY_DELAY);
    assert_eq!(rig.transmit(), first);
}

#[test]
fn refused_terminals_do_not_set_each_other_off() {
    let mut rig = Rig::online();
    ["a", "b", "c"].iter().for_each(|turn| drop(rig.start(turn)));
    rig.story(0);
    rig.finish("a", "failed");
    rig.finish("b", "failed");
    assert_eq!(rig.run(5 * SECOND, Reply::Refused).len(), 4);
    assert_eq!(rig.story(30), ["alive"; 3]);
}

#[test]
fn an_error_that_may_have_been_overtaken_is_repeated_as_it_was_and_then_cleared() {
    for (reply, expected) in
        [(Reply::None, &["failed", "success"][..]), (Reply::Refused, &["failed"])]
    {
        let mut rig = Rig::ending("failed");
        let first = rig.run(Duration::ZERO, reply).remove(0);
        rig.start("other");
        rig.story(0);
        let retried = rig.run(SECOND, Reply::Accepted);
        assert_eq!(retried.iter().map(summary).collect::<Vec<_>>(), expected);
        assert_eq!(retried[0] == first, reply == Reply::None);
        assert_eq!(retried.last().unwrap()["seq"], 4);
    }
}

#[test]
fn a_disconnect_drops_what_was_queued_and_keeps_only_the_terminal() {
    let mut rig = Rig::online();
    rig.start("t");
    rig.transmit();
    rig.start_tool("queued");
    rig.disconnect();
    assert_eq!((rig.outbox.poll_timeout(), rig.outbox.awaits_reply()), (None, false));
    assert_eq!(rig.story(60), [] as [&str; 0]);
    rig.finish("t", "success");
    rig.start("all offline");
    rig.finish("all offline", "cancelled");
    rig.connect();
    assert_eq!(rig.story(60), ["success", "cancelled"]);
}

#[test]
fn a_terminal_on_the_wire_at_a_disconnect_goes_once_on_each_socket() {
    let mut rig = Rig::ending("success");
    let first = rig.transmit();
    for _socket in 0..2 {
        rig.disconnect();
        rig.connect();
        assert_eq!([rig.transmit(), rig.transmit()], [first.clone(), None]);
    }
}

#[test]
fn open_turns_are_announced_after_a_reconnect_and_their_rows_closed() {
    let mut rig = Rig::online();
    rig.start("t");
    rig.start_tool("shown");
    rig.story(0);
    rig.disconnect();
    rig.finish_tool("shown");
    rig.start_tool("never_shown");
    rig.start("began offline");
    rig.connect();
    assert_eq!(rig.story(0), ["started", "shown completed", "started"]);
}

#[test]
fn a_start_that_was_not_confirmed_takes_the_place_of_liveness() {
    let mut rig = Rig::online();
    rig.start("t");
    assert_eq!(rig.run(9 * SECOND, Reply::Refused).len(), 1);
    assert_eq!(rig.story(11), ["started", "alive"]);
    rig.run(10 * SECOND, Reply::Refused);
    assert_eq!(rig.story(10), ["started"]);
}

#[test]
fn retention_keeps_the_newest_turns() {
    let mut rig = Rig::new("30/min", 1800 * SECOND);
    let end_one = |n: usize| {
        let alias = rig.start(&n.to_string());
        rig.finish(&n.to_string(), "success");
        alias
    };
    let aliases: Vec<String> = (0..MAX_RETAINED + 5).map(end_one).collect();
    rig.connect();
    let sent = rig.run(600 * SECOND, Reply::Accepted);
    assert_eq!(
        sent.iter().map(|frame| frame["turnId"].as_str().unwrap()).collect::<Vec<_>>(),
        aliases[5..]
    );
}

#[test]
fn above_the_budget_whole_tool_calls_are_shed_and_nothing_else() {
    let mut rig = Rig::new("6/min", 1800 * SECOND);
    rig.connect();
    rig.start("t");
    let calls = ["a", "b", "c", "d"];
    calls.iter().for_each(|call| rig.start_tool(call));
    calls.iter().for_each(|call| rig.finish_tool(call));
    let shown =
        ["started", "a executing", "b executing", "a completed", "b completed", "alive", "alive"];
    assert_eq!(rig.story(20), shown);
    assert_eq!(rig.outbox.take_losses().shed, 4);
    rig.finish("t", "success");
    assert_eq!(rig.story(1), ["success"]);
}

#[test]
fn the_relays_wait_is_honoured_across_connections_and_a_short_one_is_lengthened() {
    let mut rig = Rig::ending("success");
    rig.run(Duration::ZERO, Reply::OverQuota(40 * SECOND));
    rig.connect();
    assert_eq!((rig.story(39).len(), rig.story(1).len()), (0, 1));

    rig.start("u");
    assert!(rig.run(120 * SECOND, Reply::OverQuota(SECOND)).len() <= 12);
}

#[test]
fn a_row_whose_close_met_the_quota_is_still_closed_before_the_terminal() {
    let mut rig = Rig::online();
    rig.start("t");
    rig.start_tool("a");
    rig.story(0);
    rig.finish("t", "cancelled");
    rig.run(Duration::ZERO, Reply::OverQuota(SECOND));
    assert_eq!(rig.story(1), ["a failed", "cancelled"]);
}

#[test]
fn any_report_puts_off_the_idle_limit_and_our_own_liveness_does_not() {
    let mut rig = Rig::new("30/min", 25 * SECOND);
    rig.connect();
    rig.start("t");
    rig.story(20);
    rig.report(json!({ "phase": "progress", "turn": "t" }));
    assert_eq!(rig.story(24), ["alive", "alive"]);
    assert_eq!(rig.story(1), ["timed_out"]);
    rig.finish("t", "failed");
    assert_eq!(rig.story(60), [] as [&str; 0]);
}

#[test]
fn stamps_keep_their_order_when_the_clock_is_set_back() {
    let mut rig = Rig::online();
    rig.start("t");
    let start = rig.run(Duration::ZERO, Reply::Accepted).remove(0);
    rig.now.wall -= 60 * SECOND;
    rig.finish("t", "success");
    let end = rig.transmit().unwrap();
    assert_eq!((&end["timestamp"], &end["seq"]), (&start["timestamp"], &json!(2)));
}

#[test]
fn no_stamp_outlasts_a_clock_that_was_an_hour_off() {
    for (is_ahead, reply) in [(true, Reply::Refused), (true, Reply::None), (false, Reply::Refused)]
    {
        let mut rig = Rig::online();
        rig.start("t");
        rig.run(Duration::ZERO, Reply::Accepted);
        let (right, hour) = (rig.now.wall, 3600 * SECOND);
        rig.now.wall = if is_ahead { right + hour } else { right - hour };
        rig.start("u");
        rig.finish("t", "failed");
        assert_eq!(rig.run(Duration::ZERO, reply).len(), 2);

        rig.now.wall = right;
        rig.wait(RETRY_DELAY);
        rig.finish("u", "success");
        let sent = rig.run(Duration::ZERO, Reply::Accepted);
        assert_eq!(sent.iter().map(summary).collect::<Vec<_>>(), ["success", "failed"]);
        for frame in sent {
            assert_eq!(frame["timestamp"], rig.now.rfc3339());
            assert!(frame["startedAt"].as_str() <= frame["timestamp"].as_str());
        }
    }
}

#[test]
fn a_session_with_too_many_open_turns_loses_its_oldest() {
    let mut rig = Rig::online();
    let aliases: Vec<String> = (0..33).map(|n| rig.start(&n.to_string())).collect();
    let sent = rig.run(5 * SECOND, Reply::Accepted);
    let ends: Vec<_> = sent.iter().filter(|frame| frame["kind"] == "turn_error").collect();
    assert_eq!((ends.len(), &ends[0]["turnId"]), (1, &json!(aliases[0])));
}

#[test]
fn a_refused_close_is_retried_once_before_the_terminal() {
    let mut rig = Rig::online();
    rig.start("t");
    rig.start_tool("a");
    rig.story(0);
    rig.finish("t", "success");
    let sent = rig.run(Duration::ZERO, Reply::Refused);
    assert_eq!(sent.iter().map(summary).collect::<Vec<_>>(), ["a failed", "a failed", "success"]);
}

#[test]
fn a_backlog_does_not_hold_up_liveness() {
    let mut rig = Rig::online();
    rig.start("long");
    rig.story(0);
    for turn in (0..100).map(|n| n.to_string()) {
        rig.start(&turn);
        rig.finish(&turn, "success");
    }
    assert_eq!(rig.story(21).iter().filter(|told| *told == "alive").count(), 2);
    assert!(rig.outbox.retained() > 0, "there was no backlog");
}
