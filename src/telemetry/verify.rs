//! Checking the chains and signatures of audit files. After a break it goes on with the next line.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::io::{self, BufRead, Read};

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::chain::{SIGNATURE, signed_digest};
use crate::domain::{PublicKey, decode_hex, is_signature, npub};
use crate::os::log_file::MAX_LINE;

/// The target of the lines that are about the trail itself, and their actions.
pub const AUDIT: &str = "audit";
pub const CHECKPOINT: &str = "checkpoint";
pub const ROTATE: &str = "rotate";

/// Other writers can add lines between a writer's look at the file and its first line.
const MAX_RECENT: usize = 1_024;
const MAX_CHAINS: usize = 1 << 20;
/// Lone lines are hashed again at each break. A writer's first line is short.
const MAX_LONE: usize = 8;
const MAX_LONE_LEN: usize = 1_024;

/// A file's name, and a line's number in it.
#[derive(Clone, Copy, PartialEq)]
pub struct Place<'a>(&'a str, u64);

#[derive(Deserialize)]
struct Line {
    target: String,
    action: String,
    chain: Option<String>,
    seq: Option<u64>,
    prev: Option<String>,
    key: Option<String>,
    sig: Option<String>,
}

struct Head<'a> {
    place: Place<'a>,
    seq: u64,
    digest: String,
    unsigned: u64,
}

/// A line that is its chain's only one so far. It would look sound with any id.
struct Lone<'a> {
    place: Place<'a>,
    chain: String,
    text: String,
}

#[derive(Default)]
pub struct Verification<'a> {
    /// With it, a checkpoint by any other key is a fault.
    key: Option<PublicKey>,
    heads: BTreeMap<[u8; 8], Head<'a>>,
    recent: VecDeque<String>,
    lone: VecDeque<Lone<'a>>,
    pub lines: u64,
    /// The lines of a release that wrote no chain.
    pub unchained: u64,
    pub checkpoints: u64,
    pub signers: BTreeSet<PublicKey>,
    /// Where a chain goes on from a file that was not given.
    pub continued: Vec<Place<'a>>,
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0, self.1)
    }
}

impl<'a> Verification<'a> {
    pub fn new(key: Option<PublicKey>) -> Self {
        Self { key, ..Self::default() }
    }

    /// Give the files oldest first.
    pub fn read(
        &mut self,
        name: &'a str,
        mut file: impl BufRead,
        mut report: impl FnMut(String),
    ) -> io::Result<()> {
        let (mut bytes, mut follows_unchained) = (Vec::new(), false);
        for place in (1..).map(|number| Place(name, number)) {
            bytes.clear();
            if (&mut file).take(MAX_LINE).read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            if bytes.pop_if(|last| *last == b'\n').is_none() && file.skip_until(b'\n')? > 0 {
                bytes.clear();
            }
            let digest = hex::encode(Sha256::digest(&bytes));
            let line = serde_json::from_slice::<Line>(&bytes).ok();
            let is_unchained = line
                .as_ref()
                .is_some_and(|it| it.chain.is_none() && it.seq.is_none() && it.sig.is_none());
            let outcome = match line {
                None => Err(format!("{place}: this is not an audit line")),
                Some(_) if is_unchained && self.heads.is_empty() => {
                    self.unchained += 1;
                    Ok(())
                }
                Some(_) if bytes.ends_with(b"\r") => {
                    Err(format!("{place}: this line's ending was changed to Windows's"))
                }
                Some(line) => self.check(place, (&line, &bytes, &digest), follows_unchained),
            };
            outcome.unwrap_or_else(&mut report);
            (self.lines, follows_unchained) = (self.lines + 1, is_unchained);
            self.recent.truncate(MAX_RECENT);
            self.recent.push_front(digest);
        }
        Ok(())
    }

    /// Returns, for each chain that ends in lines which no checkpoint covers, where it ends and how many they are.
    pub fn unsigned(&self) -> impl Iterator<Item = (Place<'a>, u64)> {
        self.heads.values().filter(|it| it.unsigned > 0).map(|it| (it.place, it.unsigned))
    }

    fn check(
        &mut self,
        place: Place<'a>,
        (line, bytes, digest): (&Line, &[u8], &str),
        follows_unchained: bool,
    ) -> Result<(), String> {
        let named = line.chain.as_deref().and_then(decode_hex).zip(line.seq);
        let (chain, seq) = named.ok_or_else(|| {
            format!("{place}: this line has no chain, so it was added or changed")
        })?;
        if self.heads.len() >= MAX_CHAINS && !self.heads.contains_key(&chain) {
            return Err(format!("{place}: there are too many writers to check; give fewer files"));
        }
        let is = |action| line.target == AUDIT && line.action == action;
        let signed = (is(CHECKPOINT) || line.sig.is_some())
            .then(|| self.check_signature(place, line, bytes));
        let earlier = self.heads.get(&chain).map_or(0, |it| it.unsigned);
        let unsigned = if signed == Some(Ok(())) { 0 } else { earlier + 1 };
        let before = self.heads.insert(chain, Head { place, seq, digest: digest.into(), unsigned });
        match &before {
            Some(before) => self.lone.retain(|lone| lone.place != before.place),
            None => self.add_lone(place, line, bytes),
        }
        let linked = match (before, &line.prev) {
            (Some(before), _) if before.seq.checked_add(1) != Some(seq) => Err(format!(
                "{place}: this is its writer's line {seq}, and follows its line {} at {}; lines were removed, added or moved",
                before.seq, before.place
            )),
            (Some(before), prev) if prev.as_ref() != Some(&before.digest) => Err(format!(
                "{}: this line was changed, or its digest at {place} was",
                before.place
            )),
            (Some(_), _) => Ok(()),
            (None, _) if seq > 1 && is(ROTATE) => {
                self.continued.push(place);
                Ok(())
            }
            (None, _) if seq != 1 => Err(format!(
                "{place}: its writer's earlier lines are missing, or this one was changed"
            )),
            (None, Some(prev)) if self.recent.contains(prev) => Ok(()),
            (None, None) if !follows_unchained => Ok(()),
            (None, _) if place.1 == 1 => {
                Err(format!("{place}: the lines before it are missing, or this one was changed"))
            }
            (None, _) => Err(format!(
                "{}: this is not the line that was last in the file when {place} was written",
                Place(place.0, place.1 - 1)
            )),
        };
        let linked = linked.map_err(|fault| match self.renamed_before(line) {
            Some(lone) => format!("{lone}: this line's chain id was changed, as {place} shows"),
            None => fault,
        });
        // A bad signature points at one line, and a bad link at either of two.
        signed.unwrap_or(Ok(())).and(linked)
    }

    fn add_lone(&mut self, place: Place<'a>, line: &Line, bytes: &[u8]) {
        if let Some(chain) = line.chain.clone().filter(|_| bytes.len() <= MAX_LONE_LEN) {
            let text = String::from_utf8_lossy(bytes).into();
            self.lone.push_front(Lone { place, chain, text });
            self.lone.truncate(MAX_LONE);
        }
    }

    /// Finds the lone line that would be the one before this, if it had the same chain id.
    fn renamed_before(&self, line: &Line) -> Option<Place<'a>> {
        let (chain, prev) = line.chain.as_ref().zip(line.prev.as_ref())?;
        let restored = |it: &Lone<'_>| Sha256::digest(it.text.replace(&it.chain, chain));
        let mut others = self.lone.iter().filter(|it| it.chain != *chain);
        others.find(|it| hex::encode(restored(it)) == *prev).map(|it| it.place)
    }

    fn check_signature(
        &mut self,
        place: Place<'_>,
        line: &Line,
        bytes: &[u8],
    ) -> Result<(), String> {
        let verify = || {
            let (key, signature) =
                (PublicKey::from_hex(line.key.as_ref()?).ok()?, decode_hex(line.sig.as_ref()?)?);
            let start = bytes.strip_suffix(SIGNATURE.join(&hex::encode(signature)).as_bytes())?;
            is_signature(signature, &signed_digest(start), &key).then_some(key)
        };
        let key = verify().ok_or_else(|| {
            format!("{place}: this checkpoint does not verify, so it was changed, or the lines before it were written anew")
        })?;
        if self.key.is_some_and(|wanted| wanted != key) {
            return Err(format!(
                "{place}: this checkpoint is signed by another key, {}",
                npub(&key)
            ));
        }
        self.signers.insert(key);
        self.checkpoints += 1;
        Ok(())
    }
}
