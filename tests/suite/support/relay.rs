//! The embedded relay, with faults on cue and a record of all that it was sent.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{Request, StatusCode};
use keystile::demo::relay::{Behaviour, ClientId, Hub, Output, Relay};
use keystile::os::net::Stream;
use nostr::event::Event;
use nostr::key::{Keys, PublicKey};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;

/// What to do with the next EVENT or REQ, instead of handling it.
#[derive(Clone, Debug)]
pub enum Fault {
    Ignore,
    StoreSilently,
    StoreAndHangUp,
    HangUp,
    StoreAndRefuse(&'static str),
    Refuse(&'static str),
    NoticeOnly(&'static str),
    /// Answer a REQ with these events, whatever it asked for.
    Return(Vec<Value>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Auth {
    AtOnce,
    /// No challenge; every client counts as this key.
    Never(PublicKey),
    /// A challenge only after the first request has been refused.
    Late,
    /// Every request is refused for want of AUTH, and no challenge is ever sent.
    Withheld,
}

pub struct Script {
    pub buzz: Relay,
    pub auth: Auth,
    pub has_information: bool,
    pub refuses_connections: bool,
    pub on_event: VecDeque<Fault>,
    pub on_req: VecDeque<Fault>,
    pub connections: u64,
    pub frames: Vec<(ClientId, String)>,
    /// The requests for files and git.
    pub requests: Vec<Request<Bytes>>,
    /// It answers those with this status, and repeats their credential.
    pub http_fault: Option<StatusCode>,
    pub quota: Option<Quota>,
    unsent_challenge: Vec<Output>,
}

/// The quota of newer Buzz relays: 50 frames in each fixed window of 5 s.
#[derive(Default)]
pub struct Quota {
    began: u64,
    used: u32,
    is_used_up: bool,
    pub refused: u32,
}

impl Quota {
    /// The next frame begins a window that is full.
    pub fn use_up(&mut self) {
        self.is_used_up = true;
    }

    fn refusal(&mut self, now: u64) -> Option<String> {
        if now >= self.began + 5 {
            (self.began, self.used) = (now, 0);
        }
        if std::mem::take(&mut self.is_used_up) {
            (self.began, self.used) = (now, 50);
        }
        self.used += 1;
        self.refused += u32::from(self.used > 50);
        let wait = self.began + 5 - now;
        (self.used > 50).then(|| format!("rate-limited: quota exceeded; retry in {wait}s"))
    }
}

impl Behaviour for Script {
    fn information(&self) -> Option<Value> {
        self.buzz.information().filter(|_| self.has_information && self.auth == Auth::AtOnce)
    }

    fn connect(&mut self, client: ClientId, challenge: &str) -> Vec<Output> {
        self.connections += 1;
        let challenge = self.buzz.connect(client, challenge);
        match self.auth {
            Auth::AtOnce => return challenge,
            Auth::Never(key) => self.buzz.sign_in(client, key),
            Auth::Late => self.unsent_challenge = challenge,
            Auth::Withheld => {}
        }
        Vec::new()
    }

    fn handle(&mut self, client: ClientId, text: &str, now: u64) -> Vec<Output> {
        self.frames.push((client, text.to_owned()));
        let frame: Value = serde_json::from_str(text).unwrap();
        let counted = self.quota.as_mut().filter(|_| frame[0] == "EVENT" || frame[0] == "REQ");
        if let Some(why) = counted.and_then(|it| it.refusal(now)) {
            let refusal = match frame[1].get("id") {
                Some(id) => json!(["OK", id, false, why]),
                None => json!(["CLOSED", frame[1], why]),
            };
            return vec![Output::Frame(client, refusal)];
        }
        let (fault, is_event) = match frame[0].as_str() {
            Some("EVENT") => (self.on_event.pop_front(), true),
            Some("REQ") => (self.on_req.pop_front(), false),
            _ => (None, false),
        };
        let say = |frame| Output::Frame(client, frame);
        if matches!(
            fault,
            Some(Fault::StoreSilently | Fault::StoreAndHangUp | Fault::StoreAndRefuse(_))
        ) {
            self.buzz.handle(client, text, now);
        }
        match fault {
            None => {
                [self.buzz.handle(client, text, now), std::mem::take(&mut self.unsent_challenge)]
                    .concat()
            }
            Some(Fault::Ignore | Fault::StoreSilently) => Vec::new(),
            Some(Fault::HangUp | Fault::StoreAndHangUp) => vec![Output::Close(client)],
            Some(Fault::Refuse(why) | Fault::StoreAndRefuse(why)) if is_event => {
                vec![say(json!(["OK", frame[1]["id"], false, why]))]
            }
            Some(Fault::Refuse(why) | Fault::StoreAndRefuse(why)) => {
                vec![say(json!(["CLOSED", frame[1], why]))]
            }
            Some(Fault::NoticeOnly(why)) => vec![say(json!(["NOTICE", why]))],
            Some(Fault::Return(events)) => {
                let events = events.iter().map(|event| json!(["EVENT", frame[1], event]));
                events.chain([json!(["EOSE", frame[1]])]).map(say).collect()
            }
        }
    }

    fn handle_http(&mut self, request: Request<Bytes>, now: u64) -> Response {
        self.requests.push(request.clone());
        match self.http_fault.zip(request.headers().get("authorization").cloned()) {
            Some((status, it)) => {
                (status, [("x-echo", it.clone())], it.as_bytes().to_vec()).into_response()
            }
            None => self.buzz.handle_http(request, now),
        }
    }

    fn disconnect(&mut self, client: ClientId) {
        self.buzz.disconnect(client);
    }
}

pub struct TestRelay {
    pub url: String,
    pub port: u16,
    hub: Arc<Hub<Script>>,
    freeze: Arc<Notify>,
}

impl TestRelay {
    /// With `tls`, the relay's own URL is `wss://` under that name.
    pub async fn start(tls: Option<(&str, TlsAcceptor)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (name, acceptor) = tls.unzip();
        let url = name.map_or(format!("ws://127.0.0.1:{port}"), |name| format!("wss://{name}"));
        let hub = Hub::new(Script {
            buzz: Relay::new(&url, Keys::generate()),
            auth: Auth::AtOnce,
            has_information: true,
            refuses_connections: false,
            on_event: VecDeque::new(),
            on_req: VecDeque::new(),
            connections: 0,
            frames: Vec::new(),
            requests: Vec::new(),
            http_fault: None,
            quota: None,
            unsent_challenge: Vec::new(),
        });
        let freeze = Arc::new(Notify::new());
        tokio::spawn(accept(listener, acceptor, hub.clone(), freeze.clone()));
        Self { url, port, hub, freeze }
    }

    pub fn with<T>(&self, use_it: impl FnOnce(&mut Script) -> T) -> T {
        self.hub.with(use_it)
    }

    pub fn on_events(&self, faults: impl IntoIterator<Item = Fault>) {
        self.with(|script| script.on_event = faults.into_iter().collect());
    }

    pub fn on_requests(&self, faults: impl IntoIterator<Item = Fault>) {
        self.with(|script| script.on_req = faults.into_iter().collect());
    }

    /// The second member of each frame received with this verb.
    pub fn received(&self, verb: &str) -> Vec<Value> {
        let texts = self.with(|script| script.frames.clone());
        let frames = texts.iter().map(|(_, text)| serde_json::from_str::<Value>(text).unwrap());
        frames.filter(|frame| frame[0] == verb).map(|frame| frame[1].clone()).collect()
    }

    /// Takes the requests for files and git since the last call, as their methods and paths.
    pub fn take_requests(&self) -> Vec<String> {
        let line = |it: Request<Bytes>| format!("{} {}", it.method(), it.uri().path());
        self.with(|script| script.requests.drain(..).map(line).collect())
    }

    pub fn connections(&self) -> u64 {
        self.with(|script| script.connections)
    }

    pub fn push(&self, frame: Value) {
        self.hub
            .deliver((0..self.connections()).map(|id| Output::Frame(id, frame.clone())).collect());
    }

    /// Stores an event, and passes it on to subscribers.
    pub fn publish(&self, event: &Event) {
        self.hub.deliver(self.with(|script| {
            let stored = script.buzz.ingest(event, super::unix_now()).unwrap();
            stored.iter().flat_map(|event| script.buzz.fan_out(event)).collect()
        }));
    }

    pub fn go_down(&self) {
        self.with(|script| script.refuses_connections = true);
        self.hub.deliver((0..self.connections()).map(Output::Close).collect());
    }

    pub fn come_back(&self) {
        self.with(|script| script.refuses_connections = false);
    }

    /// The open sockets stay open, and nothing on them is read or answered again.
    pub fn freeze(&self) {
        self.freeze.notify_waiters();
    }
}

async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    hub: Arc<Hub<Script>>,
    freeze: Arc<Notify>,
) {
    while let Ok((tcp, _)) = listener.accept().await {
        if hub.with(|script| script.refuses_connections) {
            continue;
        }
        tcp.set_nodelay(true).unwrap();
        let (tls, hub, freeze) = (tls.clone(), hub.clone(), freeze.clone());
        tokio::spawn(async move {
            let stream: Stream = match tls {
                Some(tls) => Box::new(tls.accept(tcp).await.ok()?),
                None => Box::new(tcp),
            };
            let mut serving = pin!(hub.serve_connection(stream));
            tokio::select! {
                biased;
                () = freeze.notified() => std::future::pending().await,
                () = &mut serving => Some(()),
            }
        });
    }
}
