//! A client's filter, checked, and split into parts that each need one kind of tool.

use std::collections::BTreeSet;

use nostr::event::Kind;
use nostr::filter::{Filter, SingleLetterTag};
use serde_json::Value;

use super::request::NostrRequest;
use crate::domain::{ChannelId, Code, PublicKey, Refusal, Token, kind, parse_event_id};
use crate::modules::custody::pages::Position;
use crate::modules::custody::tools::*;
use crate::relay::MAX_ROWS;

const MAX_FILTERS: usize = 10;
/// The limit for one filter. So many ids fill half of Buzz's smallest frame.
const MAX_VALUES: usize = 500;
const MAX_SEARCH: usize = 256;
/// Hermes subscribes to these notices, and takes a refusal for a broken connection.
const MEMBERSHIP_NOTICES: [u16; 2] = [44100, 44101];

pub const E: SingleLetterTag = SingleLetterTag::LOWERCASE_E;
const P: SingleLetterTag = SingleLetterTag::LOWERCASE_P;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Chat,
    Canvases,
    Reactions,
    Profiles,
    Descriptions,
    MemberLists,
}

impl Class {
    fn of(kind: u16) -> Option<Self> {
        Some(match kind {
            kind::EDIT | kind::DELETE_MESSAGE => Self::Chat,
            kind if kind::MESSAGES.contains(&kind) => Self::Chat,
            kind::CANVAS => Self::Canvases,
            kind::REACTION => Self::Reactions,
            kind::PROFILE => Self::Profiles,
            kind::CHANNEL_DESCRIPTION => Self::Descriptions,
            kind::CHANNEL_MEMBERS => Self::MemberLists,
            _ => return None,
        })
    }

    fn channel_tag(self) -> SingleLetterTag {
        match self {
            Self::Descriptions | Self::MemberLists => SingleLetterTag::LOWERCASE_D,
            _ => SingleLetterTag::LOWERCASE_H,
        }
    }
}

pub struct Part {
    pub class: Class,
    /// Any of these will do, each in its own channels.
    pub tools: Vec<&'static str>,
    /// It is `None` if the filter names none.
    pub channels: Option<BTreeSet<ChannelId>>,
    /// It has no channel, and only the kinds of its class.
    pub filter: Filter,
}

impl Part {
    /// Whether new events could match it, if they are dated from this second on.
    pub fn is_followed(&self, since: u64) -> bool {
        let is_over = self.filter.until.is_some_and(|until| until.as_secs() < since);
        matches!(self.class, Class::Chat | Class::Canvases)
            && self.filter.search.is_none()
            && !is_over
    }
}

pub struct CheckedFilter {
    pub parts: Vec<Part>,
    pub limit: usize,
    /// Buzz's `before_id`: only what comes after this event.
    pub after: Option<Position>,
}

impl NostrRequest {
    pub async fn read_filters(&self, filters: &[Value]) -> Result<Vec<CheckedFilter>, Refusal> {
        if !(1..=MAX_FILTERS).contains(&filters.len()) {
            return Err(Refusal::invalid(format!("Send 1 to {MAX_FILTERS} filters.")));
        }
        let mut requests = Vec::new();
        for written in filters {
            requests.push(self.read_filter(written).await?);
        }
        Ok(requests)
    }

    async fn read_filter(&self, written: &Value) -> Result<CheckedFilter, Refusal> {
        let malformed = || Refusal::invalid("A filter has a member of the wrong form.");
        if Token::appears_in(&written.to_string()) {
            return Err(Refusal::secret_in_content());
        }
        let mut members = written.as_object().cloned().ok_or_else(malformed)?;
        let before_id = members.remove("before_id");
        let feeds = members.get("feed_types").and_then(Value::as_array);
        if feeds.is_some_and(|all| all.iter().any(|feed| feed != "mentions")) {
            return Err(Refusal::new(
                Code::Unsupported,
                "The only feed that Keystile serves is `mentions`.",
            ));
        }
        let lists = || members.values().filter_map(Value::as_array);
        let is_too_long = |words: &str| words.len() > MAX_SEARCH;
        if lists().map(Vec::len).sum::<usize>() > MAX_VALUES
            || members.values().filter_map(Value::as_str).any(is_too_long)
        {
            let message = format!(
                "A filter may list {MAX_VALUES} values, and search for {MAX_SEARCH} bytes."
            );
            return Err(Refusal::new(Code::TooLarge, message));
        }
        // To a relay an empty list matches nothing, and to the library, anything.
        let matches_nothing = lists().any(Vec::is_empty);
        let mut filter: Filter = serde_json::from_value(members.into()).map_err(|_| malformed())?;
        self.replace_stand_ins(&mut filter).await;
        filter.search.take_if(|words| words.trim().is_empty());
        let limit = filter.limit.take().unwrap_or(MAX_ROWS).min(MAX_ROWS);
        let parse = |id: Value| id.as_str().and_then(parse_event_id).ok_or_else(malformed);
        let after = before_id.map(parse).transpose()?.zip(filter.until);
        let after = after.map(|(id, until)| Position::at(until.as_secs(), id));
        let parts = if matches_nothing { Vec::new() } else { self.split(&filter)? };
        Ok(CheckedFilter { parts, limit, after })
    }

    async fn replace_stand_ins(&self, filter: &mut Filter) {
        if let Some(keys) = &mut filter.authors
            && keys.remove(&self.stand_in)
        {
            keys.insert(self.custody.key);
        }
        if let Some(keys) = filter.generic_tags.get_mut(&P)
            && keys.remove(&self.stand_in.to_hex())
        {
            keys.insert(self.custody.key.to_hex());
        }
        if let Some(ids) = &mut filter.ids {
            for id in std::mem::take(ids) {
                ids.insert(self.client.aliases.real(id).await);
            }
        }
        if let Some(values) = filter.generic_tags.get_mut(&E) {
            for value in std::mem::take(values) {
                match parse_event_id(&value) {
                    Some(id) => values.insert(self.client.aliases.real(id).await.to_hex()),
                    None => values.insert(value),
                };
            }
        }
    }

    fn split(&self, filter: &Filter) -> Result<Vec<Part>, Refusal> {
        let kinds: Vec<u16> = match &filter.kinds {
            Some(kinds) => kinds.iter().map(Kind::as_u16).collect(),
            None => kind::MESSAGES.into(),
        };
        let mut classes: BTreeSet<Class> = kinds.iter().copied().filter_map(Class::of).collect();
        // A reaction names no channel, so it can be placed only through its message.
        if !filter.generic_tags.contains_key(&E) {
            classes.remove(&Class::Reactions);
        }
        if classes.is_empty() && !kinds.iter().all(|kind| MEMBERSHIP_NOTICES.contains(kind)) {
            let message = "Keystile serves messages, their edits and deletions, reactions by `#e`, \
                canvases, profiles, channels and member lists, and no other kind.";
            return Err(Refusal::new(Code::Unsupported, message));
        }
        let part = |class: Class| {
            let mut filter = filter.clone();
            let own_kinds = kinds.iter().copied().filter(|kind| Class::of(*kind) == Some(class));
            filter.kinds = Some(own_kinds.map(Kind::from_u16).collect());
            let named = filter.generic_tags.remove(&class.channel_tag());
            let channels = named.map(|all| all.iter().filter_map(|it| it.parse().ok()).collect());
            Part { class, tools: tools_for(class, &filter, self.custody.key), channels, filter }
        };
        Ok(classes.into_iter().map(part).collect())
    }
}

fn tools_for(class: Class, filter: &Filter, me: PublicKey) -> Vec<&'static str> {
    let names_events = filter.ids.is_some() || filter.generic_tags.contains_key(&E);
    let mentions_me = filter.generic_tags.get(&P).into_iter().flatten().eq([&me.to_hex()]);
    let is_mine = filter.authors.iter().flatten().eq([&me]);
    let options = match class {
        Class::Chat if filter.search.is_some() => vec![(SEARCH_MESSAGES, true)],
        Class::Chat => {
            vec![(GET_THREAD, names_events), (GET_FEED, mentions_me), (GET_MESSAGES, true)]
        }
        Class::Reactions => {
            vec![
                (GET_THREAD, true),
                (GET_MESSAGES, true),
                (GET_REACTIONS, true),
                (REMOVE_REACTION, is_mine),
            ]
        }
        Class::Canvases => vec![(GET_CANVAS, true)],
        Class::Profiles => vec![(GET_USERS, true)],
        Class::Descriptions => vec![(LIST_CHANNELS, true)],
        Class::MemberLists => vec![(LIST_CHANNEL_MEMBERS, true)],
    };
    options.into_iter().filter(|(_, fits)| *fits).map(|(tool, _)| tool).collect()
}
