//! Reading from a prompt where its turn takes place.
//!
//! Messages, memory and a channel's name are in it unescaped, so any of them can imitate a header.

use std::collections::BTreeSet;
use std::ops::Range;

use super::commands::REPLY_FLAG;
use super::preamble::{first_line_of, line_starts, up_to};
use crate::domain::{ChannelId, EventId, kind, parse_event_id};

const TAGGED: &str = "<context>\n";
const BRACKETED: &str = "[Context]\n";
const EVENT_ID: &str = "Event ID: ";
const ONE_EVENT: [&str; 2] = ["[Buzz event: ", "<buzz-event "];
const SEVERAL_EVENTS: [&str; 3] = ["[Buzz events", "[Previous request", "[New "];

type Tags = Vec<Vec<String>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The channel, or `None` if the prompt can be read in two ways.
    pub channel: Option<ChannelId>,
    pub trigger: Option<EventId>,
    /// The message to answer: `None` at the top of a direct conversation, or for other events.
    pub reply_to: Option<EventId>,
}

pub struct Context {
    pub block: usize,
    pub header_start: usize,
    /// The section's lines after the channel's name.
    pub hints: Range<usize>,
    pub names_reply_target: bool,
    pub is_direct: bool,
    pub route: Route,
}

impl Context {
    pub fn find(blocks: &[String], persona: Option<&str>) -> Option<Self> {
        let (block, header_start, body) = locate(blocks, persona)?;
        let text = blocks.get(block)?;
        let later = blocks.get(block + 1..)?.iter().rfind(|later| later.contains(EVENT_ID));
        let events = later.map_or(text.get(body.end..)?, String::as_str);
        let section = text.get(body.clone())?;

        let named: BTreeSet<ChannelId> = section.lines().filter_map(channel_ending).collect();
        let channel = match text.starts_with(TAGGED) && named.len() == 1 {
            true => named.first().copied(),
            false => last_events_channel(events).filter(|channel| named.contains(channel)),
        };
        let is_channel_line = |line: &&str| {
            channel_ending(line.trim_end()).is_some_and(|named| channel.is_none_or(|c| c == named))
        };
        let mut lines = section.split_inclusive('\n');
        let name_length: usize =
            lines.by_ref().take_while(|line| !is_channel_line(line)).map(str::len).sum();
        let hints = up_to(section, name_length, "\n").end;

        let named_target = section.get(hints..)?.lines().rev().find_map(reply_target_in);
        let (trigger, is_message) = trigger_in(events).unzip();
        let is_direct = section.starts_with("Scope: dm");
        let reply_to = named_target.or(trigger.filter(|_| !is_direct && is_message == Some(true)));
        let route = Route { channel, trigger, reply_to };
        let (hints, names_reply_target) = (body.start + hints..body.end, named_target.is_some());
        Some(Self { block, header_start, hints, names_reply_target, is_direct, route })
    }
}

/// Returns the context section's block, its header's offset there, and the range of its body.
fn locate(blocks: &[String], persona: Option<&str>) -> Option<(usize, usize, Range<usize>)> {
    let framed = || blocks.iter().enumerate();
    if let Some((block, text)) = framed().find(|(_, text)| text.starts_with(TAGGED)) {
        let end = text.rfind("\n</context>").filter(|end| *end >= TAGGED.len());
        return Some((block, 0, TAGGED.len()..end.unwrap_or(text.len())));
    }
    // Any other block is tagged, or is a slash command, which is the sender's own text.
    let bracketed = framed().filter(|(_, text)| text.starts_with('['));
    let theirs = persona.map(|persona| format!("[System]\n{}", persona.trim_end()));
    let at_start = bracketed.clone().filter(|(_, text)| text.starts_with(BRACKETED));
    at_start.chain(bracketed).find_map(|(block, text)| {
        let first = text.find(BRACKETED)?;
        let end_of =
            |theirs: &str| Some(text.find(theirs).filter(|at| *at < first)? + theirs.len());
        let persona_end = theirs.as_deref().and_then(end_of);
        let start = line_starts(text, BRACKETED).find(|start| {
            let mut first_lines = text.split_at(*start).1.lines().take(4);
            Some(*start) >= persona_end && first_lines.any(|line| line.starts_with("Channel: "))
        })?;
        Some((block, start, up_to(text, start + BRACKETED.len(), "\n\n[")))
    })
}

/// Reads `Channel: UUID`, or any line that ends in `(#UUID)`, since a name can hold a line break.
fn channel_ending(line: &str) -> Option<ChannelId> {
    let named = line.strip_suffix(')').and_then(|line| line.rsplit_once("(#")).map(|(_, id)| id);
    named.or(line.strip_prefix("Channel: "))?.parse().ok()
}

fn reply_target_in(line: &str) -> Option<EventId> {
    let (_, after) = line.strip_prefix("IMPORTANT: ")?.split_once(REPLY_FLAG)?;
    parse_event_id(after.trim_start().get(..64)?)
}

/// Returns the `h` tag of the last `Tags:` line, which the harness writes after the sender's text.
fn last_events_channel(events: &str) -> Option<ChannelId> {
    let lines = events.split('\n').filter_map(|line| line.strip_prefix("Tags: "));
    let lists: Vec<Tags> = lines.map(|it| serde_json::from_str(it).unwrap_or_default()).collect();
    let channel_in = |tags: &Tags| -> Option<ChannelId> {
        tags.iter().find(|tag| tag.first().is_some_and(|name| name == "h"))?.get(1)?.parse().ok()
    };
    let channel = channel_in(lists.last()?)?;
    // The harness goes on to print some tags' values unescaped, so a list with a line break in one
    // may be the real one, and all that follows it forged.
    let is_conflicting = |tags: &Tags| {
        channel_in(tags).is_some_and(|its| its != channel)
            && tags.iter().flatten().any(|value| value.contains('\n'))
    };
    (!lists.iter().any(is_conflicting)).then_some(channel)
}

/// Returns the triggering event, and whether it can be replied to. A sender who imitates a header
/// here can at worst have the answer put in another thread.
fn trigger_in(events: &str) -> Option<(EventId, bool)> {
    let is_in_batch = events.starts_with('<') && !events.starts_with("<buzz-event ");
    let is_first = |one: &usize| first_line_of(events, &SEVERAL_EVENTS).is_none_or(|it| *one < it);
    let one = first_line_of(events, &ONE_EVENT).filter(|one| !is_in_batch && is_first(one));
    let header = one.or_else(|| line_starts(events, "--- Event ").last())?;
    let mut fields = events.split_at(header).1.lines().skip(1);
    let id = parse_event_id(fields.next()?.strip_prefix(EVENT_ID)?)?;
    let its_kind = fields.find_map(|line| line.strip_prefix("Kind: ")?.parse().ok());
    Some((id, its_kind.is_none_or(|its| its == kind::EDIT || kind::MESSAGES.contains(&its))))
}
