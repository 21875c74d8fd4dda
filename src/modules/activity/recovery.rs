//! Turns in the journal: each is kept from its start until the relay has its end.
//!
//! Nothing here waits for the disk, so a crash may lose the last moment's changes.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::domain::Moment;
use crate::domain::activity::{Alias, Outcome};
use crate::journal::Journal;
use crate::vault::ShowTurn;

const PREFIX: &str = "turn/";

#[derive(Deserialize, Serialize)]
struct Record {
    channel: String,
    started_ms: u64,
    session: Option<String>,
    /// `None` while the turn is open.
    outcome: Option<Outcome>,
}

/// A turn whose end an earlier process still owed.
pub struct Unfinished {
    pub turn: ShowTurn,
    pub session: Option<Alias>,
    pub outcome: Outcome,
}

pub fn save(journal: &Journal, turn: &ShowTurn, session: Option<Alias>, outcome: Option<Outcome>) {
    let started = turn.started.wall.duration_since(UNIX_EPOCH).unwrap_or_default();
    let record = Record {
        channel: turn.channel.to_string(),
        started_ms: u64::try_from(started.as_millis()).unwrap_or_default(),
        session: session.map(|alias| alias.to_string()),
        outcome,
    };
    let text = serde_json::to_vec(&record).unwrap_or_default();
    // A full journal must not stop a turn.
    let _ = journal.put(&format!("{PREFIX}{}", turn.alias), text.into());
}

pub fn forget(journal: &Journal, turn: Alias) {
    journal.remove(&format!("{PREFIX}{turn}"));
}

/// Returns them oldest first. A turn that was still open has failed.
pub fn unfinished(journal: &Journal, now: Moment) -> Vec<Unfinished> {
    let mut turns = Vec::new();
    for (name, text) in journal.read(PREFIX) {
        match parse(&name, &text, now) {
            Some(turn) => turns.push(turn),
            None => warn!("passing over a turn in the journal that cannot be read"),
        }
    }
    turns.sort_by_key(|it| it.turn.started.wall);
    turns
}

fn parse(name: &str, text: &[u8], now: Moment) -> Option<Unfinished> {
    let alias = |hex: &str| u128::from_str_radix(hex, 16).ok().map(|it| Alias(it.to_be_bytes()));
    let record: Record = serde_json::from_slice(text).ok()?;
    let wall = UNIX_EPOCH.checked_add(Duration::from_millis(record.started_ms))?;
    let (channel, started) = (record.channel.parse().ok()?, Moment { wall, ..now });
    Some(Unfinished {
        turn: ShowTurn { alias: alias(name)?, channel, trigger: None, started },
        session: record.session.as_deref().and_then(alias),
        outcome: record.outcome.unwrap_or(Outcome::Failed),
    })
}
