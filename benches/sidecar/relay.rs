//! A mock relay that keeps only what a soak must account for, and fails on a schedule.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use keystile::demo::relay::{Behaviour, ClientId, Hub, Output};
use keystile::os::net::{Access, Listener};
use nostr::key::Keys;
use nostr::nips::nip44;
use serde_json::{Value, json};

pub struct MockRelay {
    owner: Keys,
    pub is_faulty: bool,
    events: u64,
    pub faults: u64,
    /// The ids under which each text was stored.
    pub posts: HashMap<String, HashSet<String>>,
    pub ended_turns: HashSet<String>,
}

/// Gives its URL too.
pub async fn start(owner: &Keys) -> (Arc<Hub<MockRelay>>, String) {
    let listener = Listener::bind(&"127.0.0.1:0".parse().unwrap(), Access::Anyone).await.unwrap();
    let url = format!("ws://{}", listener.address().unwrap());
    let (posts, ended_turns) = Default::default();
    let hub = Hub::new(MockRelay {
        owner: owner.clone(),
        is_faulty: false,
        events: 0,
        faults: 0,
        posts,
        ended_turns,
    });
    tokio::spawn(Arc::clone(&hub).serve(listener));
    (hub, url)
}

impl MockRelay {
    fn store(&mut self, event: &Value) {
        let text = |name| event[name].as_str().unwrap();
        if event["kind"] == 9 {
            self.posts.entry(text("content").into()).or_default().insert(text("id").into());
            return;
        }
        let frame = nip44::decrypt(
            self.owner.secret_key(),
            &text("pubkey").parse().unwrap(),
            text("content"),
        );
        let frame: Value = serde_json::from_str(&frame.unwrap()).unwrap();
        if frame["kind"] == "turn_completed" {
            self.ended_turns.insert(frame["turnId"].to_string());
        }
    }
}

impl Behaviour for MockRelay {
    fn information(&self) -> Option<Value> {
        None
    }

    fn connect(&mut self, client: ClientId, challenge: &str) -> Vec<Output> {
        vec![Output::Frame(client, json!(["AUTH", challenge]))]
    }

    fn handle(&mut self, client: ClientId, text: &str, _: u64) -> Vec<Output> {
        let frame: Value = serde_json::from_str(text).unwrap();
        let answer = |accepted, why| {
            vec![Output::Frame(client, json!(["OK", frame[1]["id"], accepted, why]))]
        };
        if frame[0] == "REQ" {
            return vec![Output::Frame(client, json!(["EOSE", frame[1]]))];
        }
        if frame[0] != "EVENT" {
            return answer(true, "");
        }
        self.events += u64::from(self.is_faulty);
        let every = |period| self.is_faulty && self.events % period == period - 1;
        let (is_stored, outputs) = match () {
            () if every(4_001) => (true, vec![Output::Close(client)]),
            () if every(6_007) => (false, vec![Output::Close(client)]),
            () if every(1_009) => (true, Vec::new()),
            () if every(97) => (false, answer(false, "error: internal server error")),
            () if every(193) => (false, answer(false, "restricted: not a channel member")),
            () if every(2_003) => {
                (false, answer(false, "rate-limited: quota exceeded; retry in 1s"))
            }
            () => (true, answer(true, "")),
        };
        self.faults += u64::from(outputs != answer(true, ""));
        if is_stored {
            self.store(&frame[1]);
        }
        outputs
    }

    fn disconnect(&mut self, _: ClientId) {}
}
