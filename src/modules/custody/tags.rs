//! Reading an event's tags.

use nostr::event::Event;

/// Returns the members that follow the name, for each tag of that name.
pub fn tags<'e>(event: &'e Event, name: &'e str) -> impl DoubleEndedIterator<Item = &'e [String]> {
    let split = event.tags.iter().filter_map(|tag| tag.as_slice().split_first());
    split.filter(move |(first, _)| *first == name).map(|(_, rest)| rest)
}

pub fn first_value<'e>(event: &'e Event, name: &'e str) -> Option<&'e str> {
    tags(event, name).next()?.first().map(String::as_str)
}
