//! Reading what a server sends, and handing each message to the one caller that it is for.

use serde_json::Value;
use tokio::sync::mpsc;
use tracing::warn;

use super::outgoing::Outgoing;
use super::{
    Asker, Connection, Incoming, Listing, LogLevel, Reply, Trouble, notification, unreadable,
};
use crate::domain::{Code, Refusal, lock};
use crate::os;
use crate::protocol::mcp::meta;
use crate::protocol::raw::{self, Members};
use crate::protocol::{salvage_id, salvage_last_id, tokens};

/// Queues of notifications are bounded by count, so each must be small.
const LARGEST_NOTIFICATION: usize = 64 << 10;

/// A notification that belongs to no request.
pub enum Notice {
    ListChanged(Listing),
    Updated(String),
    /// Only from a server that one session has to itself.
    Log(LogLevel, String),
}

impl Connection {
    /// Runs until the server is lost, and says why.
    pub async fn receive(
        &self,
        mut incoming: mpsc::Receiver<Incoming>,
        told: impl Fn(Notice),
    ) -> Trouble {
        loop {
            match incoming.recv().await {
                Some(Incoming::Message { bytes, during }) => self.read(bytes, during).map(&told),
                Some(Incoming::Oversized(start)) => {
                    self.count_dropped("too_large");
                    self.overflowed(self.answered_by(&start, true))
                }
                Some(Incoming::OversizedEnd(tail)) => {
                    self.overflowed(salvage_last_id(&tail).as_u64())
                }
                Some(Incoming::Overflowed(id)) => self.overflowed(Some(id)),
                Some(Incoming::Over(id, refusal)) => self.fail(Some(id), refusal),
                Some(Incoming::Reopened) => Some(Notice::ListChanged(Listing::Tools)).map(&told),
                Some(Incoming::Lost(code, why)) => return Trouble::new(code, why),
                None => return Trouble::new(Code::UpstreamFailed, "its connection ended"),
            };
        }
    }

    fn fail(&self, id: Option<u64>, refusal: Refusal) -> Option<()> {
        self.settle(id?, Err(refusal)).then_some(())
    }

    fn overflowed(&self, id: Option<u64>) -> Option<()> {
        let limit = self.settings.max_response;
        let message = format!(
            "The server's answer is over the limit of {limit} bytes (max_response). The request \
            was carried out; ask for less."
        );
        self.fail(id, Refusal::new(Code::TooLarge, message))
    }

    /// The request that a message is the answer to, when it cannot be read whole.
    fn answered_by(&self, bytes: &[u8], may_guess: bool) -> Option<u64> {
        let has = |key: &str| memchr::memmem::find(bytes, key.as_bytes());
        let answer = has(r#""result""#).into_iter().chain(has(r#""error""#)).min()?;
        if has(r#""method""#).is_some_and(|method| method < answer) {
            return None;
        }
        let calls = lock(&self.calls);
        let mut waiting = calls.pending.iter().filter(|(_, one)| one.answer.is_some());
        let only = waiting
            .next()
            .filter(|_| may_guess && !calls.has_abandoned && waiting.next().is_none());
        salvage_id(bytes).as_u64().or(only.map(|(id, _)| *id))
    }

    fn count_dropped(&self, reason: &'static str) {
        let dropped = &self.services.messages_dropped;
        dropped.with_label_values(&[self.settings.name.as_str(), reason]).inc();
    }

    fn skip(&self, bytes: &[u8]) -> Option<Notice> {
        self.count_dropped("unreadable");
        if !std::mem::replace(&mut lock(&self.calls).has_skipped, true) {
            let server = &self.settings.name;
            warn!(
                server,
                "it wrote something that is not one JSON-RPC message, such as a banner or NaN; that is skipped, and from now on only counted"
            );
        }
        if memchr::memmem::find(bytes, br#""jsonrpc""#).is_some() {
            self.fail(self.answered_by(bytes, false), unreadable());
        }
        None
    }

    fn read(&self, bytes: Vec<u8>, during: Option<u64>) -> Option<Notice> {
        let text = match String::from_utf8(bytes) {
            Ok(text) => text,
            Err(error) => return self.skip(error.as_bytes()),
        };
        let message = Members::parse(text.trim_start_matches('\u{feff}'));
        let Some(message) = message.filter(|m| m.string("jsonrpc").is_some_and(|v| v == "2.0"))
        else {
            return self.skip(text.as_bytes());
        };
        let (reply, json): (fn(String) -> Reply, _) =
            match (message.string("method"), message.get("result"), message.get("error")) {
                (Some(method), None, None) => return self.read_call(&method, &message, during),
                (None, Some(result), None | Some("null")) => (Reply::Result, result),
                (None, None | Some("null"), Some(error)) => (Reply::Error, error),
                _ => return self.skip(text.as_bytes()),
            };
        let (id, place) =
            (message.get("id").and_then(|id| id.parse().ok()), raw::place_in(&text, json));
        drop(message);
        let limit = self.settings.max_depth;
        let outcome = match tokens::nests_deeper(&text, limit) {
            true => Err(Refusal::new(
                Code::TooLarge,
                format!(
                    "The server's answer nests deeper than the limit of {limit} levels (max_depth)."
                ),
            )),
            false => Ok(reply(raw::on_one_line(raw::narrow(text, place)))),
        };
        if !id.is_some_and(|id| during.is_none_or(|asked| asked == id) && self.settle(id, outcome))
        {
            self.count_dropped("unowned");
        }
        None
    }

    fn read_call(
        &self,
        method: &str,
        message: &Members<'_>,
        during: Option<u64>,
    ) -> Option<Notice> {
        if let Some(id) = message.get("id") {
            if method != "ping" {
                self.count_dropped("refused");
            }
            let id = serde_json::from_str(id)
                .ok()
                .filter(|id: &Value| id.is_string() || id.is_number())?;
            let answer = Outgoing::answer(&id, method == "ping", &lock(&self.calls).revision);
            let _ = self.outgoing.try_send(answer);
            return None;
        }
        let params = message.get("params").filter(|params| *params != "null").unwrap_or("{}");
        let params =
            (params.len() <= LARGEST_NOTIFICATION).then(|| raw::on_one_line(params.to_owned()));
        let params =
            params.as_deref().and_then(|text| Members::open(text, &["progressToken", "uri"]));
        let changed = Listing::ANNOUNCED.into_iter().find(|list| list.changed_method() == method);
        let routed = match (method, params, changed) {
            (_, _, Some(listing)) => return Some(Notice::ListChanged(listing)),
            _ if self.settings.profile.is_some() => None,
            ("notifications/resources/updated", Some(params), _) => {
                return params.string("uri").map(Notice::Updated);
            }
            ("notifications/message", Some(params), _) => return self.route_log(&params, during),
            ("notifications/progress", Some(params), _) => self.route_progress(params),
            ("notifications/subscriptions/acknowledged", Some(params), _) => {
                self.acknowledge(&params)
            }
            _ => None,
        };
        if routed.is_none() {
            self.count_dropped("unowned");
        }
        None
    }

    fn tell(&self, asker: &Asker, text: String) {
        if asker.session.is_live(os::now()) && asker.notifications.try_send(text).is_err() {
            self.count_dropped("unread");
        }
    }

    fn route_progress(&self, mut params: Members<'_>) -> Option<()> {
        let id: u64 = params.get("progressToken")?.parse().ok()?;
        let asker = lock(&self.calls).pending.get(&id)?.asker.clone()?;
        params.set("progressToken", asker.progress_token.as_ref()?.to_string());
        self.tell(&asker, notification("notifications/progress", &params));
        Some(())
    }

    /// Over stdio nothing says whose a log message is, so a shared server's go to nobody.
    fn route_log(&self, params: &Members<'_>, during: Option<u64>) -> Option<Notice> {
        let level = params.string("level").and_then(|level| LogLevel::named(&level));
        let Some(level) = level.filter(|_| during.is_some() || !self.settings.is_shared) else {
            self.count_dropped("unowned");
            return None;
        };
        let text = notification("notifications/message", params);
        let calls = lock(&self.calls);
        let theirs =
            calls.pending.iter().rev().filter(|(id, _)| during.is_none_or(|asked| asked == **id));
        match theirs.filter_map(|(_, one)| one.asker.as_ref()).find(|asker| asker.wants_log(level))
        {
            Some(asker) => self.tell(asker, text),
            None if during.is_none() => return Some(Notice::Log(level, text)),
            None => {}
        }
        None
    }

    fn acknowledge(&self, params: &Members<'_>) -> Option<()> {
        let id: u64 =
            Members::parse(params.get("_meta")?)?.get(meta::SUBSCRIPTION)?.parse().ok()?;
        let answer = lock(&self.calls)
            .pending
            .get_mut(&id)
            .filter(|one| one.asker.is_none())?
            .answer
            .take()?;
        answer.send(Ok(Reply::Result("{}".into()))).ok()
    }
}
