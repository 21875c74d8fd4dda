//! A model of what Buzz Desktop makes of one agent's frames. It is the judge of these tests.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::UNIX_EPOCH;

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    /// One watermark; four turns; only a start makes a badge.
    June,
    /// A watermark for each channel; 32 turns; any refresh can make a badge.
    Later,
}

/// Milliseconds of the timestamp, then `seq`.
type Order = (u64, u64);

/// What a client reads of a frame.
#[derive(Clone, Debug)]
pub struct Seen {
    order: Order,
    pub kind: String,
    channel: String,
    pub turn: String,
    outcome: Option<String>,
    /// The id, name and status of a tool call.
    pub tool: Option<[String; 3]>,
}

impl From<&Value> for Seen {
    fn from(frame: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let time = humantime::parse_rfc3339(frame["timestamp"].as_str().unwrap()).unwrap();
        let millis = time.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
        let update = frame["payload"]["params"].get("update");
        Self {
            order: (millis, frame["seq"].as_u64().unwrap()),
            kind: text(&frame["kind"]),
            channel: text(&frame["channelId"]),
            turn: text(&frame["turnId"]),
            outcome: frame["payload"].get("outcome").map(text),
            tool: update
                .map(|update| ["toolCallId", "title", "status"].map(|name| text(&update[name]))),
        }
    }
}

struct Badge {
    started: u64,
    refreshed: u64,
}

pub struct Desktop {
    version: Version,
    /// Without expiry, a badge that is left on stays on, and so cannot be missed.
    expires: bool,
    frames: BTreeMap<Order, Seen>,
    watermarks: HashMap<String, Order>,
    badges: BTreeMap<String, Badge>,
    ended: HashMap<String, u64>,
    next_check: u64,
}

impl Desktop {
    pub fn new(version: Version, expires: bool, now: u64) -> Self {
        let (frames, watermarks, badges, ended) = Default::default();
        Self { version, expires, frames, watermarks, badges, ended, next_check: now }
    }

    pub fn receive(&mut self, frame: &Seen, now: u64) {
        self.pass_time(now);
        if self.frames.insert(frame.order, frame.clone()).is_some() {
            return;
        }
        let is_later = self.version == Version::Later;
        let watermark = self
            .watermarks
            .entry(if is_later { frame.channel.clone() } else { String::new() })
            .or_default();
        if frame.order <= *watermark {
            return;
        }
        *watermark = frame.order;
        let (turn, time) = (&frame.turn, frame.order.0);
        match frame.kind.as_str() {
            "turn_started" => self.show(turn, time),
            "turn_completed" | "turn_error" => {
                self.badges.remove(turn);
                self.ended.insert(turn.clone(), time);
            }
            "turn_liveness" | "acp_read" => match self.badges.get_mut(turn) {
                Some(badge) => badge.refreshed = now,
                None if is_later && self.ended.get(turn).is_none_or(|end| time > *end) => {
                    self.show(turn, now)
                }
                None => {}
            },
            _ => {}
        }
    }

    fn show(&mut self, turn: &str, time: u64) {
        let most = if self.version == Version::June { 4 } else { 32 };
        if self.badges.len() >= most && !self.badges.contains_key(turn) {
            let oldest =
                self.badges.iter().min_by_key(|(_, badge)| badge.started).unwrap().0.clone();
            self.badges.remove(&oldest);
        }
        self.badges.insert(turn.to_owned(), Badge { started: time, refreshed: time });
    }

    fn pass_time(&mut self, now: u64) {
        while self.expires && self.next_check <= now {
            let at = self.next_check;
            let silence = |badge: &Badge| at.saturating_sub(badge.refreshed);
            let all_silent = self.badges.values().all(|badge| silence(badge) > 20_000);
            let limit = if self.version == Version::Later && all_silent { 180_000 } else { 25_000 };
            self.badges.retain(|_, badge| silence(badge) <= limit);
            self.next_check += 5_000;
        }
    }

    /// The turns that show as working.
    pub fn badges(&mut self, now: u64) -> BTreeSet<String> {
        self.pass_time(now);
        self.badges.keys().cloned().collect()
    }

    /// What a turn's error row says: one entry for each time that text was added to it.
    pub fn errors(&self, turn: &str) -> Vec<&str> {
        self.frames
            .values()
            .filter(|frame| frame.turn == turn)
            .filter_map(|f| f.outcome.as_deref())
            .collect()
    }

    /// Each tool row's name and status. It panics if two calls wrote to one row.
    pub fn tool_rows(&self) -> BTreeMap<String, String> {
        let mut rows = HashMap::new();
        for (frame, [id, name, status]) in
            self.frames.values().filter_map(|f| Some((f, f.tool.as_ref()?)))
        {
            if let Some((turn, old_name, old_status)) =
                rows.insert((&frame.channel, id), (&frame.turn, name, status))
            {
                assert_eq!((turn, old_name), (&frame.turn, name), "a tool row was overwritten");
                assert!(old_status == "executing" || old_status == status, "a closed row changed");
            }
        }
        rows.into_values().map(|(_, name, status)| (name.clone(), status.clone())).collect()
    }
}
