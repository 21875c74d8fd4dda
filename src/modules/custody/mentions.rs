//! Who a message notifies: keys, `nostr:npub` links and `@Name`s, in that order.

use std::collections::BTreeMap;

use serde::Serialize;

use super::channel_types::ChannelType;
use super::profiles::MAX_NAME;
use super::prose::without_code;
use super::roster::Roster;
use crate::domain::{PublicKey, Refusal, parse_public_key};

/// Buzz's own clients stop here.
pub const MAX_MENTIONS: usize = 50;
/// Bounds the work that one message can ask for.
const MAX_IN_TEXT: usize = 1_000;
const NPUB_LINK: &str = "nostr:npub1";
const NPUB_LINK_LENGTH: usize = NPUB_LINK.len() + 58;

/// An entry of the `mentions` argument.
#[derive(Debug)]
pub enum Mention<'a> {
    Key(PublicKey),
    Name(&'a str),
}

impl<'a> Mention<'a> {
    pub fn parse(entry: &'a str) -> Result<Self, Refusal> {
        let entry = entry.trim();
        let name = entry.strip_prefix('@').unwrap_or(entry);
        if let Some(key) = parse_public_key(name) {
            return Ok(Self::Key(key));
        }
        let meant_as_key = ["npub1", "nsec1", "nostr:"].iter().any(|start| name.starts_with(start))
            || (name.len() >= 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit()));
        if meant_as_key || !(1..=MAX_NAME).contains(&name.len()) {
            let message = "Each of `mentions` must be a valid public key (64 hex digits or an \
                npub), or a member's name.";
            return Err(Refusal::invalid(message));
        }
        Ok(Self::Name(name))
    }
}

/// The `mentions` member of the result.
#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    pub notified: Vec<PublicKey>,
    unresolved: Vec<String>,
    ambiguous: Vec<String>,
    /// For each ambiguous name, the keys to choose from.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    candidates: BTreeMap<String, Vec<PublicKey>>,
}

pub struct Mentions<'a> {
    listed: &'a [Mention<'a>],
    prose: String,
}

impl<'a> Mentions<'a> {
    pub fn find(listed: &'a [Mention<'a>], content: &str) -> Result<Self, Refusal> {
        let found = Self { listed, prose: without_code(content) };
        if found.after_each_at().count() + found.links().count() > MAX_IN_TEXT {
            return Err(Refusal::invalid(format!(
                "The text has over {MAX_IN_TEXT} mentions. Put pasted text in a code block."
            )));
        }
        Ok(found)
    }

    pub fn needs_roster(&self) -> bool {
        self.after_each_at().next().is_some()
            || self.listed.iter().any(|mention| matches!(mention, Mention::Name(_)))
    }

    pub fn resolve(&self, roster: &Roster) -> Result<Report, Refusal> {
        let mut report = Report::default();
        for mention in self.listed {
            match mention {
                Mention::Key(key) => report.notify(*key),
                Mention::Name(name) => report.add_name(name, roster),
            }
        }
        self.links().filter_map(parse_public_key).for_each(|key| report.notify(key));
        for name in self.after_each_at().filter_map(|rest| name_at_start(rest, roster)) {
            report.add_name(name, roster);
        }
        if report.notified.len() > MAX_MENTIONS {
            let message = format!("A message can notify {MAX_MENTIONS} people. Mention fewer.");
            return Err(Refusal::invalid(message));
        }
        Ok(report)
    }

    fn links(&self) -> impl Iterator<Item = &str> {
        let starts = self.prose.match_indices(NPUB_LINK);
        starts.filter_map(|(start, _)| self.prose.get(start..start + NPUB_LINK_LENGTH))
    }

    /// An `@` counts where a word starts, also in emphasis or brackets, but not in an address or a URL.
    fn after_each_at(&self) -> impl Iterator<Item = &str> {
        self.prose.match_indices('@').filter_map(|(at, _)| {
            let (before, after) = (self.prose.get(..at)?, self.prose.get(at + 1..)?);
            let joins = |c: char| {
                c.is_lowercase() || c.is_uppercase() || c.is_numeric() || r"./\@=%+-&#".contains(c)
            };
            let starts_word = !before.trim_end_matches(['_', '~']).ends_with(joins);
            let has_name = after.starts_with(|c: char| !c.is_whitespace() && c != '@');
            (starts_word && has_name).then_some(after)
        })
    }
}

/// Returns the longest member's name that the text starts with, or else its first word.
fn name_at_start<'t>(text: &'t str, roster: &Roster) -> Option<&'t str> {
    let ends_name =
        |rest: &str| !rest.trim_start_matches(['_', '-']).starts_with(char::is_alphanumeric);
    let known = (1..=text.len().min(MAX_NAME))
        .rev()
        .filter_map(|end| text.split_at_checked(end))
        .filter(|(_, rest)| ends_name(rest))
        .find(|(name, _)| roster.named(name).is_some());
    let word = || {
        let start = text.get(..text.floor_char_boundary(MAX_NAME + 1))?;
        let word = start.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).next()?;
        Some(word.trim_end_matches(['.', '_'])).filter(|word| !word.is_empty())
    };
    known.map(|(name, _)| name).or_else(word)
}

impl Report {
    pub fn notify_parties(&mut self, channel: &ChannelType) {
        if let ChannelType::Direct(parties) = channel {
            parties.iter().for_each(|key| self.notify(*key));
        }
    }

    pub fn notify(&mut self, key: PublicKey) {
        if !self.notified.contains(&key) {
            self.notified.push(key);
        }
    }

    fn add_name(&mut self, name: &str, roster: &Roster) {
        let keys = roster.named(name).into_iter().flatten().take(MAX_MENTIONS);
        let keys: Vec<PublicKey> = keys.copied().collect();
        let list = match keys.as_slice() {
            [only] => return self.notify(*only),
            [] => &mut self.unresolved,
            _ => &mut self.ambiguous,
        };
        let lower = name.to_lowercase();
        if list.len() < MAX_MENTIONS && list.iter().all(|seen| seen.to_lowercase() != lower) {
            list.push(name.to_owned());
            self.candidates.extend((!keys.is_empty()).then(|| (name.to_owned(), keys)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nostr::key::Keys;
    use nostr::nips::nip19::ToBech32;
    use proptest::prelude::*;

    const NAMES: [&str; 6] = ["Dana", "Dana Lee", "Zoë", "Sam", "sam", "🐝 Bot"];

    fn key(member: usize) -> PublicKey {
        Keys::parse(&format!("{:064x}", member + 1)).unwrap().public_key()
    }

    fn resolve(content: &str) -> Result<Report, Refusal> {
        let mut roster = Roster::default();
        roster.extend(NAMES.iter().enumerate().map(|(i, name)| (name.to_string(), key(i))));
        Mentions::find(&[], content)?.resolve(&roster)
    }

    #[test]
    fn names_are_matched_longest_first_in_any_case_and_only_in_prose() {
        let link = format!("see nostr:{}.", key(9).to_bech32().unwrap());
        for (content, members) in [
            ("@dana lee, hi", vec![1]),
            ("@Dana Leek", vec![0]),
            ("ask @Dana's team and @ZOË.", vec![0, 2]),
            ("hi @🐝 Bot!", vec![5]),
            ("@Dana @dana", vec![0]),
            ("**@Dana Lee** ready", vec![1]),
            ("(@Dana) _@Zoë_ “@🐝 Bot”", vec![0, 2, 5]),
            ("请@Dana。", vec![0]),
            ("a@Dana a_@Dana https://x.example/@Dana `@Dana` ` @Dana `\n```\n@Dana\n```", vec![]),
            (&link, vec![9]),
            (&format!("`{link}`"), vec![]),
        ] {
            let expected =
                Report { notified: members.into_iter().map(key).collect(), ..Report::default() };
            assert_eq!(resolve(content).unwrap(), expected, "{content}");
        }
    }

    #[test]
    fn doubtful_names_notify_nobody_and_are_reported_once() {
        let report = resolve("@Sam @SAM @Danabelle. @danabelle @ @!").unwrap();
        assert_eq!(report.notified, []);
        assert_eq!(
            (report.ambiguous, report.unresolved),
            (vec!["Sam".into()], vec!["Danabelle".into()])
        );
        assert_eq!(report.candidates["Sam"].len(), 2);
    }

    #[test]
    fn a_flood_of_mentions_is_refused() {
        assert!(resolve(&"@x ".repeat(MAX_IN_TEXT)).is_ok());
        assert!(resolve(&"@x ".repeat(MAX_IN_TEXT + 1)).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn only_someone_named_in_the_text_is_notified(text in "(@|`|~| |\n|Dana|Zoë|İ|🐝|\\.|nostr:npub1){0,40}") {
            for notified in resolve(&text).unwrap().notified {
                let member = (0..NAMES.len()).find(|member| key(*member) == notified).unwrap();
                let mention = format!("@{}", NAMES[member]);
                prop_assert!(text.contains(&mention));
            }
        }
    }
}
