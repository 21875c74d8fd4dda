//! Seeded schedules of a bad relay, in simulated time, judged by the model of Desktop.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use keystile::modules::activity::outbox::Reply;
use serde_json::json;

use super::desktop::{Desktop, Seen, Version};
use super::outbox::Rig;
use crate::support::random::Random;
use crate::support::{GENERAL, OTHER};

const SCHEDULES: u64 = 10_000;
const BUDGET: usize = 16;
/// All in milliseconds.
const TROUBLE: u64 = 45_000;
const LONGEST_QUOTA_WAIT: u64 = 30_000;
const EPOCH: u64 = 1_800_000_000_000;

enum Happening {
    Agent,
    Connect,
    Disconnect,
    Deliver(Seen),
    /// For the frame with this number, if it is still awaited.
    Reply(usize, Reply),
}

#[derive(Default)]
struct Turn {
    alias: String,
    outcome: Option<&'static str>,
    /// The connection on which it ended; 0 is none.
    ended_on: u32,
    terminal_was_sent: bool,
}

struct Simulation {
    rig: Rig,
    origin: Instant,
    seed: u64,
    random: Random,
    agenda: BTreeMap<(u64, u64), Happening>,
    desktops: Vec<Desktop>,
    turns: Vec<Turn>,
    connections: u32,
    is_up: bool,
    /// By each call's unique name: the connection on which it was reported.
    calls: HashMap<String, u32>,
    closes_lost: Vec<String>,
    sent: Vec<(u64, Seen)>,
    terminals_here: HashMap<(String, String), u32>,
    quiet_until: u64,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let rig = Rig::new(&format!("{BUDGET}/min"), Duration::from_secs(1800));
        let versions = [Version::June, Version::Later];
        let desktops = versions
            .iter()
            .flat_map(|v| [true, false].map(|expires| Desktop::new(*v, expires, EPOCH)));
        let (agenda, turns, calls, closes_lost, sent, terminals_here) = Default::default();
        Self {
            origin: rig.now.steady,
            rig,
            seed,
            random: Random::new(seed),
            agenda,
            desktops: desktops.collect(),
            turns,
            connections: 0,
            is_up: false,
            calls,
            closes_lost,
            sent,
            terminals_here,
            quiet_until: 0,
        }
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.random.next() % limit
    }

    fn time(&self) -> u64 {
        (self.rig.now.steady - self.origin).as_millis() as u64
    }

    fn connection(&self) -> u32 {
        if self.is_up { self.connections } else { 0 }
    }

    fn plan(&mut self, after: u64, happening: Happening) {
        let key = (self.time() + after, self.below(u64::MAX));
        self.agenda.insert(key, happening);
    }

    fn run_until(&mut self, end: u64) {
        while self.time() < end {
            while let Some(frame) = self.rig.transmit() {
                let frame = Seen::from(&frame);
                self.check_send(&frame);
                self.relay(frame);
            }
            let timer =
                self.rig.outbox.poll_timeout().map(|at| (at - self.origin).as_millis() as u64);
            assert!(timer.is_none_or(|at| at > self.time()), "seed {}: a hot loop", self.seed);
            let planned = self.agenda.keys().next().map(|(at, _)| *at);
            let next = [timer, planned].into_iter().flatten().fold(end, u64::min);
            self.rig.wait(Duration::from_millis(next - self.time()));
            if planned == Some(next) {
                let (_, happening) = self.agenda.pop_first().unwrap();
                self.happen(happening);
            }
        }
    }

    fn happen(&mut self, happening: Happening) {
        let (now, in_trouble) = (self.time(), self.time() < TROUBLE);
        match happening {
            Happening::Agent if in_trouble => {
                self.act();
                let pause = if self.below(3) == 0 { 9_000 } else { 400 };
                let pause = self.below(pause);
                self.plan(pause, Happening::Agent);
            }
            Happening::Connect if in_trouble => self.connect(),
            Happening::Disconnect if in_trouble && self.is_up => {
                self.is_up = false;
                self.rig.disconnect();
                let outage = if self.below(4) == 0 { 35_000 } else { 2_000 };
                let outage = self.below(outage);
                self.plan(outage, Happening::Connect);
            }
            Happening::Deliver(frame) => {
                self.desktops.iter_mut().for_each(|d| d.receive(&frame, EPOCH + now))
            }
            Happening::Reply(number, reply)
                if number == self.sent.len() && self.rig.outbox.awaits_reply() =>
            {
                if let Reply::OverQuota(wait) = reply {
                    self.quiet_until = now + wait.as_millis() as u64;
                }
                self.rig.reply(reply);
            }
            _ => {}
        }
    }

    fn connect(&mut self) {
        (self.connections, self.is_up) = (self.connections + 1, true);
        self.terminals_here.clear();
        self.rig.connect();
    }

    /// The agent reports something, sensible or not. Every turn uses the same few call ids.
    fn act(&mut self) {
        let open = self.turns.iter().filter(|turn| turn.outcome.is_none()).count();
        if open == 0 || (open < 3 && self.below(4) == 0) {
            let channel = [GENERAL, OTHER][self.below(2) as usize];
            let start = json!({ "phase": "turn_started", "turn": self.turns.len().to_string(), "channel": channel });
            let alias = self.rig.report(start);
            return self.turns.push(Turn { alias, ..Turn::default() });
        }
        let index = self.turns.len() - 1 - self.below(self.turns.len().min(4) as u64) as usize;
        let (turn, call) = (index.to_string(), self.below(2).to_string());
        let event = match self.below(8) {
            0..=2 => {
                let tool = format!("t{}", self.calls.len());
                self.calls.insert(tool.clone(), self.connection());
                json!({ "phase": "tool_started", "turn": turn, "call": call, "tool": tool })
            }
            3 | 4 => {
                json!({ "phase": "tool_finished", "turn": turn, "call": call, "status": "completed" })
            }
            5 => json!({ "phase": "turn_started", "turn": turn }),
            _ => {
                let outcome =
                    ["success", "failed", "cancelled", "timed_out"][self.below(4) as usize];
                if self.turns[index].outcome.is_none() {
                    (self.turns[index].outcome, self.turns[index].ended_on) =
                        (Some(outcome), self.connection());
                }
                json!({ "phase": "turn_finished", "turn": turn, "outcome": outcome })
            }
        };
        self.rig.report(event);
    }

    /// Each frame takes its own time, so any two that are sent together may swap.
    fn relay(&mut self, frame: Seen) {
        let (latency, very_late) = (1 + self.below(80), 5_000 + self.below(8_000));
        let longest = if self.below(4) == 0 { LONGEST_QUOTA_WAIT } else { 3_000 };
        let quota = Reply::OverQuota(Duration::from_millis(1_000 + self.below(longest - 1_000)));
        let roll = if self.time() < TROUBLE { self.below(24) } else { 99 };
        let (delivery, reply) = match roll {
            0 | 1 => (None, Some(Reply::Refused)),
            2 => (None, Some(quota)),
            3 | 4 => (Some(latency), None),
            5 | 6 => (None, None),
            7 => (Some(very_late), None),
            _ => (Some(latency), Some(Reply::Accepted)),
        };
        if matches!(roll, 4 | 6 | 8) {
            let when = self.below(200);
            self.plan(when, Happening::Disconnect);
        }
        if let (Some([_, name, status]), None) = (&frame.tool, delivery)
            && status != "executing"
            && reply != Some(quota)
        {
            self.closes_lost.push(name.clone());
        }
        self.sent.push((self.time(), frame.clone()));
        delivery.into_iter().for_each(|after| self.plan(after, Happening::Deliver(frame.clone())));
        reply
            .into_iter()
            .for_each(|reply| self.plan(latency + 1, Happening::Reply(self.sent.len(), reply)));
    }

    fn check_send(&mut self, frame: &Seen) {
        let (seed, now, connection) = (self.seed, self.time(), self.connection());
        assert!(self.is_up && now >= self.quiet_until, "seed {seed}: sent while it should wait");
        let turn = self.turns.iter_mut().find(|turn| turn.alias == frame.turn).unwrap();
        if matches!(frame.kind.as_str(), "turn_completed" | "turn_error") {
            turn.terminal_was_sent = true;
            let tries =
                self.terminals_here.entry((frame.turn.clone(), frame.kind.clone())).or_default();
            *tries += 1;
            assert!(*tries <= 2 && turn.outcome.is_some(), "seed {seed}: a terminal too many");
        } else {
            assert!(!turn.terminal_was_sent, "seed {seed}: {} after the terminal", frame.kind);
            let is_late = turn.outcome.is_some() && turn.ended_on != connection;
            assert!(!is_late || frame.tool.is_some(), "seed {seed}: a late {}", frame.kind);
        }
        let within =
            |span| self.sent.iter().filter(move |(at, _)| at + span > now).map(|(_, frame)| frame);
        let opens_row =
            |frame: &Seen| frame.tool.as_ref().is_some_and(|[.., status]| status == "executing");
        if opens_row(frame) {
            assert_eq!(
                self.calls[&frame.tool.as_ref().unwrap()[1]],
                connection,
                "seed {seed}: a stale frame"
            );
            assert!(
                within(60_000).filter(|sent| opens_row(sent)).count() < BUDGET / 2 + 3,
                "seed {seed}"
            );
        }
        assert!(
            within(60_000).count() < BUDGET || within(200).count() == 0,
            "seed {seed}: not paced"
        );
    }

    fn judge(&mut self) {
        let (seed, now) = (self.seed, EPOCH + self.time());
        let open = self.turns.iter().filter(|turn| turn.outcome.is_none());
        let open: BTreeSet<String> = open.map(|turn| turn.alias.clone()).collect();
        for desktop in &mut self.desktops {
            assert_eq!(desktop.badges(now), open, "seed {seed}");
        }
        let desktop = &self.desktops[0];
        for turn in &self.turns {
            let error = turn.outcome.filter(|outcome| *outcome != "success");
            assert_eq!(desktop.errors(&turn.alias), error.as_slice(), "seed {seed}");
        }
        let rows = desktop.tool_rows();
        for (_, frame) in self.sent.iter().filter(|(_, frame)| !open.contains(&frame.turn)) {
            if let Some([_, name, _]) = frame.tool.as_ref().filter(|[_, name, _]| {
                self.closes_lost.iter().filter(|lost| *lost == name).count() < 2
            }) {
                assert_ne!(rows[name], "executing", "seed {seed}: a row was left running");
            }
        }
        assert_eq!(self.rig.outbox.retained(), 0, "seed {seed}");
    }
}

#[test]
fn after_any_schedule_of_faults_the_next_healthy_connection_shows_the_truth() {
    let (mut frames, mut errors_cleared, mut open_at_end) = (0, 0, 0);
    for seed in 0..SCHEDULES {
        let mut simulation = Simulation::new(seed);
        let delay = simulation.below(1_000);
        simulation.plan(delay, Happening::Connect);
        simulation.plan(500, Happening::Agent);
        simulation.run_until(TROUBLE);
        simulation.connect();
        simulation.run_until(TROUBLE + LONGEST_QUOTA_WAIT + 10_000);
        simulation.judge();

        let is_cleared = |turn: &&Turn| {
            let was_cleared =
                |(_, f): &(u64, Seen)| f.turn == turn.alias && f.kind == "turn_completed";
            turn.outcome != Some("success") && simulation.sent.iter().any(was_cleared)
        };
        frames += simulation.sent.len();
        errors_cleared += simulation.turns.iter().filter(is_cleared).count();
        open_at_end += simulation.turns.iter().filter(|turn| turn.outcome.is_none()).count();
    }
    // The schedules reach the hard cases.
    assert!(
        frames > 150_000 && errors_cleared > 500 && open_at_end > 5_000,
        "{frames} {errors_cleared} {open_at_end}"
    );
}
