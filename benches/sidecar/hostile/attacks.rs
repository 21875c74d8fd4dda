//! The attacks. Each has a session of its own, and repeats until the soak is over.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use keystile::domain::Address;
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;

use super::MISSING_CHANNEL;
use super::wire::{UPGRADE, discard, frame, post, rpc, send, tool};
use crate::client::Client;
use crate::process::{CHANNEL, Sidecar};

pub const SESSIONS: usize = 17;
const SECOND: Duration = Duration::from_secs(1);

/// What a client does once it has sent its bytes.
#[derive(Clone, Copy)]
enum Then {
    Read,
    /// It reads nothing for this many seconds, and hangs up.
    Ignore(u32),
    /// It waits until it is closed, and comes back a second later.
    Linger,
}

/// Its name, its listener, how many clients it has, what each sends, and what it does then.
type Attack<'a> = (&'static str, &'a Address, usize, Vec<u8>, Then);

fn table<'a>(
    sidecar: &'a Sidecar,
    tokens: &mut impl Iterator<Item = &'a String>,
) -> Vec<Attack<'a>> {
    let (agent, admin) = (&sidecar.agent, &sidecar.admin);
    let item = format!("{}0{}", r#"{"a":"#.repeat(50), "}".repeat(50));
    let nested = format!(r#"{{"x":[{}]}}"#, vec![item; 3_400].join(","));
    let result = json!({ "output": ("word ".repeat(16) + "\n").repeat(730_000), "exit_code": 1 })
        .to_string();
    let hook =
        json!({ "hook_event_name": "post_tool_call", "extra": { "result": result } }).to_string();
    let progress =
        rpc("tools/call", json!({ "name": "progress", "_meta": { "progressToken": 1 } }));
    let pipelined = |route: &str, more: &str| {
        format!("GET {route} HTTP/1.1\r\nhost: localhost\r\n{more}\r\n").repeat(2_000).into_bytes()
    };
    let bearer = format!("authorization: Bearer {}\r\n", tokens.next().unwrap());
    let mut post = |route, body: &str| post(route, tokens.next().unwrap(), body);
    let mut stalled = post("/v1/hooks/claude", &" ".repeat(1 << 20));
    stalled.truncate(100_000);
    let large_frame = [UPGRADE.as_bytes(), &frame(&nested)].concat();
    vec![
        (
            "nested at our tools",
            agent,
            4,
            post("/mcp/buzz", &tool("send_message", &nested)),
            Then::Read,
        ),
        ("nested at activity", agent, 16, post("/v1/activity", &nested), Then::Read),
        ("nested, waiting", agent, 64, post("/mcp/s", &tool("wait", &nested)), Then::Read),
        (
            "unread",
            agent,
            64,
            post("/mcp/s", &rpc("resources/read", json!({ "uri": "blob://size/16000000" }))),
            Then::Ignore(20),
        ),
        ("unread after progress", agent, 160, post("/mcp/s", &progress), Then::Ignore(20)),
        ("links", agent, 1, post("/mcp/s", &tool("links", "{}")), Then::Read),
        ("percent", agent, 1, post("/mcp/s", &tool("percent", "{}")), Then::Read),
        ("table", agent, 2, post("/mcp/s", &tool("rows", "{}")), Then::Read),
        (
            "regex",
            agent,
            2,
            post("/mcp/s", &tool("echo", json!({ "sql": "drop ".repeat(200_000) }))),
            Then::Read,
        ),
        (
            "globs",
            agent,
            8,
            post("/mcp/s", &tool("echo", json!({ "paths": vec!["a"; 200_000] }))),
            Then::Read,
        ),
        ("stderr", agent, 1, post("/mcp/s", &tool("noise", "{}")), Then::Read),
        (
            "get_messages",
            agent,
            8,
            post("/mcp/buzz", &tool("get_messages", json!({ "channel": CHANNEL, "limit": 120 }))),
            Then::Read,
        ),
        ("large hook", agent, 1, post("/v1/hooks/hermes", &hook), Then::Read),
        ("stalled hooks", agent, 4, stalled, Then::Read),
        ("frames before sign-in", agent, 64, large_frame, Then::Linger),
        ("sockets that never sign in", agent, 512, UPGRADE.into(), Then::Linger),
        ("silent", agent, 512, Vec::new(), Then::Linger),
        ("silent at admin", admin, 512, Vec::new(), Then::Linger),
        ("pipelined", agent, 256, pipelined("/v1/session", &bearer), Then::Ignore(5)),
        ("pipelined, no token", agent, 256, pipelined("/", ""), Then::Ignore(5)),
        ("pipelined at admin", admin, 512, pipelined("/metrics", ""), Then::Ignore(5)),
    ]
}

/// Returns how often each attack's bytes were sent.
pub async fn run(
    sidecar: &Sidecar,
    tokens: &[String],
    is_over: &(dyn Fn() -> bool + Sync),
) -> BTreeMap<&'static str, usize> {
    let mut tokens = tokens.iter();
    let (attacks, rounds) = (table(sidecar, &mut tokens), RefCell::new(BTreeMap::new()));
    let count = |name, more| *rounds.borrow_mut().entry(name).or_default() += more;
    let (denied, poster) = (tokens.next().unwrap(), tokens.next().unwrap());
    let calls = async |name, route, token, request: &dyn Fn(usize) -> String| {
        // An attack that never runs must show as 0.
        count(name, 0);
        let mut client = Client::connect(&sidecar.agent, token).await?;
        loop {
            let number = rounds.borrow().get(name).copied().unwrap_or(0);
            client.send("POST", route, request(number)).await?;
            count(name, 1);
        }
    };
    let refused_post = |number: usize| {
        let post = json!({ "channel": MISSING_CHANNEL, "content": "word ".repeat(12_800), "idempotency_key": number.to_string() });
        tool("send_message", post)
    };
    let mut clients = FuturesUnordered::<LocalBoxFuture<'_, ()>>::new();
    for (name, address, number, bytes, then) in &attacks {
        count(*name, 0);
        let once = async move || {
            let mut stream = send(address, &[]).await?;
            count(*name, 1);
            stream.write_all(bytes).await?;
            match then {
                Then::Ignore(seconds) => sleep(SECOND * *seconds).await,
                Then::Read => discard(stream).await?,
                Then::Linger => {
                    while stream.read(&mut [0; 512]).await? > 0 {}
                    sleep(SECOND).await;
                }
            }
            Ok(())
        };
        // They arrive over a second. In one instant, they would measure the kernel's queue.
        let arrival = |client: usize| sleep(SECOND.mul_f64(client as f64 / *number as f64));
        let client = |client| arrival(client).then(move |()| repeat(once)).boxed_local();
        clients.extend((0..*number).map(client));
    }
    clients.push(
        repeat(async || calls("denied", "/mcp/s", denied, &|_| tool("other", "{}")).await)
            .boxed_local(),
    );
    clients.push(
        repeat(async || calls("refused posts", "/mcp/buzz", poster, &refused_post).await)
            .boxed_local(),
    );
    let counted = |done: &io::Result<()>| count("reloads", done.is_ok().into());
    clients.push(repeat(async move || reload(sidecar).inspect(counted).await).boxed_local());
    let end = async {
        while !is_over() {
            sleep(SECOND / 10).await;
        }
    };
    tokio::select! {
        _ = clients.next() => {}
        () = end => {}
    }
    drop(clients);
    rounds.take()
}

async fn repeat(once: impl AsyncFn() -> io::Result<()>) {
    loop {
        if once().await.is_err() {
            sleep(SECOND).await;
        }
    }
}

/// Ends a session, whose token is then remembered, and reloads.
async fn reload(sidecar: &Sidecar) -> io::Result<()> {
    let mut control =
        Client::connect(&Address::Unix(sidecar.folder.path().join("control")), "").await?;
    let minted: serde_json::Value =
        serde_json::from_slice(&control.send("POST", "/v1/sessions", "{}".into()).await?)?;
    control
        .send(
            "DELETE",
            &format!("/v1/sessions/{}", minted["id"].as_str().unwrap_or_default()),
            String::new(),
        )
        .await?;
    sidecar.process.signal(Signal::HUP);
    sleep(SECOND / 20).await;
    Ok(())
}
