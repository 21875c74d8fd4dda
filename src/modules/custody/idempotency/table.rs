//! The records of all sessions, within limits in bytes. One whose outcome is unknown stays for a day at least.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use indexmap::IndexMap;
use tracing::warn;

use super::record::{Outcome, Record};
use crate::domain::{Code, Moment, Refusal, SessionId};
use crate::engine::Session;
use crate::journal::Journal;

const MAX_KEYS_PER_OWNER: usize = 1_024;
const MAX_BYTES_PER_OWNER: usize = 1 << 20;
const MAX_BYTES: usize = 4 << 20;
/// What a record costs besides its text: its name, and its place in the tables.
const OVERHEAD: usize = 256;
/// Buzz takes no event that is older, so keeping it could settle nothing.
const MAX_EVENT_AGE_SECONDS: u64 = 15 * 60;
/// Nothing can settle an older one, so enough of them would stop all keyed posts for good.
const MAX_UNKNOWN_AGE_SECONDS: u64 = 24 * 60 * 60;
const PREFIX: &str = "key/";

/// Whose keys they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    /// A `[sessions.*]` entry. Its keys outlive its sessions, and go to the journal.
    Entry(String),
    Session(SessionId),
}

/// An owner, and the digest of one of its keys.
pub type Key = (Owner, String);

struct Row {
    text: Arc<[u8]>,
    outcome: Outcome,
    signed_at: u64,
    has_event: bool,
}

impl Row {
    fn new(record: &Record) -> Self {
        let (signed_at, has_event) = (record.signed_at, record.event.is_some());
        Self { text: record.to_text().into(), outcome: record.outcome, signed_at, has_event }
    }

    fn cost(&self) -> usize {
        self.text.len() + OVERHEAD
    }
}

#[derive(Default)]
struct Rows {
    session: Weak<Session>,
    bytes: usize,
    oldest_first: IndexMap<String, Row>,
}

impl Rows {
    fn with(&self, outcome: Outcome) -> impl Iterator<Item = (&String, &Row)> {
        self.oldest_first.iter().filter(move |(_, row)| row.outcome == outcome)
    }

    fn unknown_bytes(&self) -> usize {
        self.with(Outcome::Unknown).map(|(_, row)| row.cost()).sum()
    }

    /// Returns the key that can best be forgotten.
    fn spare(&self) -> Option<&String> {
        self.with(Outcome::Refused).chain(self.with(Outcome::Stored)).next().map(|(key, _)| key)
    }
}

pub struct Table {
    owners: HashMap<Owner, Rows>,
    bytes: usize,
    journal: Journal,
}

impl Table {
    pub fn new(journal: Journal) -> Self {
        Self { owners: HashMap::new(), bytes: 0, journal }
    }

    /// Takes in what an earlier process left in the journal.
    pub fn restore(&mut self) {
        let mut found = Vec::new();
        for (name, text) in self.journal.read(PREFIX) {
            let Some(((entry, digest), record)) = name.split_once('/').zip(Record::parse(&text))
            else {
                warn!("passing over an idempotency key in the journal that cannot be read");
                continue;
            };
            let key = (Owner::Entry(entry.to_owned()), digest.to_owned());
            found.push((record.signed_at, key, Row { text, ..Row::new(&record) }));
        }
        found.sort_by_key(|(signed_at, ..)| *signed_at);
        found.into_iter().for_each(|(_, key, row)| self.hold(&key, row));
    }

    pub fn get(&self, (owner, digest): &Key) -> Option<Record> {
        Record::parse(&self.owners.get(owner)?.oldest_first.get(digest)?.text)
    }

    /// Adds a record, or replaces the key's with one that is no larger.
    pub fn put(
        &mut self,
        key: &Key,
        record: &Record,
        session: &Arc<Session>,
        now: Moment,
    ) -> Result<(), Refusal> {
        let (row, (owner, digest)) = (Row::new(record), key);
        if !self.owners.get(owner).is_some_and(|rows| rows.oldest_first.contains_key(digest)) {
            self.make_room(owner, row.cost(), now)?;
        }
        self.write(key, row)?;
        self.owners.entry(owner.clone()).or_default().session = Arc::downgrade(session);
        Ok(())
    }

    pub fn remove(&mut self, key @ (owner, digest): &Key) {
        let Some(rows) = self.owners.get_mut(owner) else { return };
        let freed = rows.oldest_first.shift_remove(digest).map_or(0, |row| row.cost());
        rows.bytes -= freed;
        self.bytes -= freed;
        // The room for rows that have gone is not counted, so it must not pile up.
        rows.oldest_first.shrink_to(2 * rows.oldest_first.len());
        if rows.oldest_first.is_empty() {
            self.owners.remove(owner);
        }
        if let Some(name) = name_in_journal(key) {
            self.journal.remove(&name);
        }
    }

    fn write(&mut self, key: &Key, row: Row) -> Result<(), Refusal> {
        if let Some(name) = name_in_journal(key) {
            self.journal.put(&name, Arc::clone(&row.text)).map_err(|_| full())?;
        }
        self.hold(key, row);
        Ok(())
    }

    fn hold(&mut self, (owner, digest): &Key, row: Row) {
        let (rows, added) = (self.owners.entry(owner.clone()).or_default(), row.cost());
        let freed = rows.oldest_first.insert(digest.clone(), row).map_or(0, |old| old.cost());
        rows.bytes = rows.bytes + added - freed;
        self.bytes = self.bytes + added - freed;
    }

    fn make_room(&mut self, owner: &Owner, cost: usize, now: Moment) -> Result<(), Refusal> {
        if cost > MAX_BYTES_PER_OWNER {
            let message = "The message is too large to be kept for a retry. Send it in parts.";
            return Err(Refusal::new(Code::ContentTooLarge, message));
        }
        if self.exceeds_own_limit(owner, cost) || self.bytes + cost > MAX_BYTES {
            self.drop_ended_sessions(now);
            self.drop_old_events(now);
            // No key is forgotten for a post that would be refused anyway.
            let own = self.owners.get(owner).map_or(0, Rows::unknown_bytes);
            let all: usize = self.owners.values().map(Rows::unknown_bytes).sum();
            if own + cost > MAX_BYTES_PER_OWNER || all + cost > MAX_BYTES {
                return Err(full());
            }
        }
        while self.exceeds_own_limit(owner, cost) {
            let spare = self.owners.get(owner).and_then(Rows::spare).ok_or_else(full)?;
            self.remove(&(owner.clone(), spare.clone()));
        }
        while self.bytes + cost > MAX_BYTES {
            self.remove(&self.spare_of_largest(owner).ok_or_else(full)?);
        }
        Ok(())
    }

    fn exceeds_own_limit(&self, owner: &Owner, cost: usize) -> bool {
        self.owners.get(owner).is_some_and(|rows| {
            rows.oldest_first.len() >= MAX_KEYS_PER_OWNER || rows.bytes + cost > MAX_BYTES_PER_OWNER
        })
    }

    /// An owner never takes room from one that holds less than it does.
    fn spare_of_largest(&self, taker: &Owner) -> Option<Key> {
        let held = self.owners.get(taker).map_or(0, |rows| rows.bytes);
        let can_give = |rows: &Rows| {
            rows.bytes >= held
                && rows.oldest_first.values().any(|it| it.outcome != Outcome::Unknown)
        };
        let givers = self.owners.iter().filter(|(_, rows)| can_give(rows));
        let (owner, rows) = givers.max_by_key(|(_, rows)| rows.bytes)?;
        Some((owner.clone(), rows.spare()?.clone()))
    }

    fn drop_ended_sessions(&mut self, now: Moment) {
        let has_ended = |owner: &Owner, rows: &mut Rows| {
            matches!(owner, Owner::Session(_))
                && !rows.session.upgrade().is_some_and(|session| session.is_live(now))
        };
        let freed: usize = self.owners.extract_if(has_ended).map(|(_, rows)| rows.bytes).sum();
        self.bytes -= freed;
    }

    /// For a day the key stays without its event, so a retry still posts nothing.
    fn drop_old_events(&mut self, now: Moment) {
        let unknown_older_than = |table: &Self, seconds: u64, needs_event: bool| {
            let is_old = |row: &Row| now.unix_seconds().saturating_sub(row.signed_at) > seconds;
            let mut keys = Vec::new();
            for (owner, rows) in &table.owners {
                let old = rows
                    .with(Outcome::Unknown)
                    .filter(|(_, it)| is_old(it) && (it.has_event || !needs_event));
                keys.extend(old.map(|(digest, _)| (owner.clone(), digest.clone())));
            }
            keys
        };
        unknown_older_than(self, MAX_UNKNOWN_AGE_SECONDS, false)
            .iter()
            .for_each(|key| self.remove(key));
        for key in unknown_older_than(self, MAX_EVENT_AGE_SECONDS, true) {
            let Some(record) = self.get(&key) else { continue };
            // A smaller record always fits.
            let _ = self.write(&key, Row::new(&Record { event: None, ..record }));
        }
    }
}

fn name_in_journal((owner, digest): &Key) -> Option<String> {
    match owner {
        Owner::Entry(name) => Some(format!("{PREFIX}{name}/{digest}")),
        Owner::Session(_) => None,
    }
}

fn full() -> Refusal {
    let message = "Too many posts with an idempotency_key are unconfirmed, so this one was not \
        sent. Repeat the calls that ended in outcome_unknown, and then this one. Those that cannot be settled make way after a day.";
    Refusal::new(Code::Overloaded, message)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::value::to_raw_value;

    use super::*;
    use crate::domain::EventId;
    use crate::os;

    fn key(owner: usize, number: usize) -> Key {
        (Owner::Entry(owner.to_string()), number.to_string())
    }

    fn add(table: &mut Table, key: &Key, outcome: Outcome, now: Moment) -> Result<(), Refusal> {
        let row = Row::new(&Record {
            fingerprint: String::new(),
            id: EventId::from_byte_array([0; 32]),
            signed_at: now.unix_seconds(),
            result: ().into(),
            outcome,
            event: (outcome != Outcome::Stored).then(|| to_raw_value(&"x".repeat(64_000)).unwrap()),
        });
        table.make_room(&key.0, row.cost(), now).and_then(|()| table.write(key, row))
    }

    #[test]
    fn a_flood_stays_within_the_limits_and_spares_an_owner_that_holds_little() {
        let (mut table, now) = (Table::new(Journal::default()), os::now());
        (0..20).for_each(|n| add(&mut table, &key(0, n), Outcome::Stored, now).unwrap());
        for n in 0..300 {
            add(&mut table, &key(1 + n / 30, n), Outcome::Refused, now).unwrap();
            let held = |rows: &Rows| rows.oldest_first.values().map(Row::cost).sum::<usize>();
            assert!(table.owners.values().all(|rows| held(rows) <= MAX_BYTES_PER_OWNER));
            assert_eq!(table.owners.values().map(held).sum::<usize>(), table.bytes);
            assert!(table.bytes <= MAX_BYTES);
        }
        assert!((0..20).all(|n| table.get(&key(0, n)).is_some()));
    }

    #[test]
    fn an_old_unknown_outcome_gives_up_its_event_and_keeps_its_key() {
        let (mut table, now) = (Table::new(Journal::default()), os::now());
        add(&mut table, &key(0, 99), Outcome::Stored, now).unwrap();
        let fits = |n: &usize| add(&mut table, &key(0, *n), Outcome::Unknown, now).is_ok();
        assert_eq!((0..20).take_while(fits).count(), 16);
        assert!(table.get(&key(0, 99)).is_some());

        let later = now + Duration::from_secs(MAX_EVENT_AGE_SECONDS + 1);
        add(&mut table, &key(0, 16), Outcome::Unknown, later).unwrap();
        let kept = table.get(&key(0, 0)).unwrap();
        assert_eq!((kept.outcome, kept.event.is_none()), (Outcome::Unknown, true));
    }

    #[test]
    fn unknown_outcomes_that_nothing_can_settle_make_way_after_a_day() {
        let (mut table, now) = (Table::new(Journal::default()), os::now());
        let record = Record {
            fingerprint: String::new(),
            id: EventId::from_byte_array([0; 32]),
            signed_at: now.unix_seconds(),
            result: ().into(),
            outcome: Outcome::Unknown,
            event: None,
        };
        (0..MAX_KEYS_PER_OWNER).for_each(|n| table.hold(&key(0, n), Row::new(&record)));
        let mut add_after = |seconds| {
            add(&mut table, &key(0, 9_999), Outcome::Stored, now + Duration::from_secs(seconds))
        };
        assert!(add_after(MAX_UNKNOWN_AGE_SECONDS).is_err());
        assert!(add_after(MAX_UNKNOWN_AGE_SECONDS + 1).is_ok());
    }
}
