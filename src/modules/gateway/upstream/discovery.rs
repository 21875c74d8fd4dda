//! Finding out what a server is: its protocol, its identity and its definitions.

use std::sync::Arc;

use super::outgoing::Revision;
use super::{Connection, Description, Listing, Reply, ServerError, Upkeep};
use crate::domain::lock;
use crate::modules::gateway::profile::restate;
use crate::protocol::mcp::{HANDSHAKE_VERSIONS, STATELESS_VERSION, meta};
use crate::protocol::number::METHOD_NOT_FOUND;
use crate::protocol::{Json, JsonBuf, Object, parse_strict};

const MAX_PAGES: usize = 100;
/// Each item is indexed, which takes more than a tiny one's text.
const MAX_ITEMS: usize = 20_000;

fn malformed(why: &str) -> ServerError {
    ServerError { is_malformed: true, ..ServerError::failed(why) }
}

impl Connection {
    async fn fetch(
        self: &Arc<Self>,
        work: Upkeep,
        budget: &mut usize,
    ) -> Result<JsonBuf, ServerError> {
        let reply = async { self.start(work).await?.reply().await }.await;
        match reply.map_err(|refusal| ServerError::failed(refusal.message))? {
            Reply::Result(text) => {
                let left = budget.checked_sub(text.size());
                *budget = left.ok_or_else(|| malformed("its answer is too large"))?;
                let (size, max_depth) = (text.size(), self.settings.max_depth);
                let parse = move || parse_strict(text.json().text().as_bytes(), max_depth);
                self.share
                    .scan(size, parse)
                    .await
                    .map_err(|_| malformed("its answer repeats a key, or is not plain JSON"))
            }
            Reply::Error(text) => {
                if let Some(it) = restate(text.json()).filter(|_| self.settings.profile.is_some()) {
                    return Err(ServerError::new(it.code, it.message.trim_end_matches('.')));
                }
                let number = text.json().get("code").and_then(|code| code.text().parse().ok());
                let why = format!("it answered error {}", number.unwrap_or(0));
                Err(ServerError { number, ..ServerError::failed(why) })
            }
        }
    }

    /// `initialize` comes first: some servers of those versions exit on any other first message.
    pub async fn discover(self: &Arc<Self>) -> Result<Description, ServerError> {
        let budget = &mut self.settings.max_small_answer();
        let speak = |version| lock(&self.calls).revision = Revision(Some(version));
        let (result, version, identity) = match self.fetch(Upkeep::Initialize, budget).await {
            Ok(result) => {
                let offered = result.json().string("protocolVersion");
                let version =
                    HANDSHAKE_VERSIONS.into_iter().find(|known| Some(*known) == offered.as_deref());
                let version = version
                    .ok_or_else(|| malformed("it speaks a protocol version that we do not know"))?;
                speak(version);
                self.notify(Upkeep::Initialized);
                let identity = result.json().get("serverInfo").map(JsonBuf::from);
                (result, version, identity)
            }
            Err(first) if self.settings.profile.is_some() => return Err(first),
            Err(first) => {
                speak(STATELESS_VERSION);
                let result = self.fetch(Upkeep::Discover, budget).await.map_err(|second| {
                    let why = format!("initialize: {}; server/discover: {}", first.why, second.why);
                    if first.why == second.why { first } else { ServerError { why, ..first } }
                })?;
                let identity = result
                    .json()
                    .get("_meta")
                    .and_then(|m| m.get(meta::SERVER_INFO))
                    .map(JsonBuf::from);
                (result, STATELESS_VERSION, identity)
            }
        };
        let instructions = result.json().get("instructions").filter(|it| it.as_str().is_some());
        let capabilities = result.json().get("capabilities").unwrap_or(Json::EMPTY_OBJECT).into();
        let (instructions, definitions) = (instructions.map(JsonBuf::from), Default::default());
        Ok(Description { version, identity, instructions, capabilities, definitions })
    }

    /// Fetches every page of these lists. One that the server does not declare is empty.
    pub async fn define(
        self: &Arc<Self>,
        description: &mut Description,
        listings: &[Listing],
    ) -> Result<(), ServerError> {
        for listing in listings {
            let is_declared = description.capabilities.json().get(listing.capability()).is_some();
            let listed = if is_declared { self.list(*listing).await } else { Ok(Object::new()) };
            let items = listed.or_else(|mut error| {
                error.why = format!("{}: {}", listing.method(), error.why);
                if error.number == Some(METHOD_NOT_FOUND) { Ok(Object::new()) } else { Err(error) }
            })?;
            description.definitions.insert(listing.member(), items);
        }
        Ok(())
    }

    async fn list(self: &Arc<Self>, listing: Listing) -> Result<Object, ServerError> {
        let (mut all, mut cursor, mut budget) =
            (Object::new(), None, self.settings.max_small_answer());
        let mut asked = std::collections::HashSet::new();
        for _ in 0..MAX_PAGES {
            let page = self.fetch(Upkeep::List(listing, cursor), &mut budget).await?;
            let items = page.json().get(listing.member()).and_then(Json::items);
            for item in items.ok_or_else(|| malformed("it is not a list"))? {
                let name =
                    item.string(listing.key()).ok_or_else(|| malformed("an item has no name"))?;
                if all.insert(name.into(), item.into()).is_some_and(|other| other.json() != item) {
                    return Err(malformed("two items have the same name"));
                } else if all.len() > MAX_ITEMS {
                    return Err(malformed(&format!("it has more than {MAX_ITEMS} items")));
                }
            }
            // A server that means "no more" may give a cursor that leads to the same page.
            let next = page.json().string("nextCursor").map(String::from);
            cursor = next.filter(|next| asked.insert(next.clone()));
            if cursor.is_none() {
                // Resources come in an order that means something.
                if listing != Listing::Resources {
                    all.sort_keys();
                }
                return Ok(all);
            }
        }
        Err(malformed(&format!("it has more than {MAX_PAGES} pages")))
    }
}
