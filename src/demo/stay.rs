//! `demo --stay`: a real `serve` for the user's own MCP client.

use std::{process::Stdio, time::Duration};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::interval;

use super::{fixture::Fixture, servers::text_at};
use crate::domain::{TOKEN_FILE_VARIABLE, URL_VARIABLE};
use crate::os::console::{Result, say};
use crate::os::signals::{Signals, terminate};

pub async fn stay(fixture: &Fixture, signals: &mut Signals) -> Result {
    let mut serve = fixture.keystile("keystile.toml")?;
    serve.arg("serve").stdin(Stdio::null()).stderr(Stdio::piped());
    // Free ports, which its log then names.
    serve.env("KEYSTILE_LISTEN_AGENT", "127.0.0.1:0").env("KEYSTILE_LISTEN_ADMIN", "127.0.0.1:0");
    serve.env("KEYSTILE_LOG_LEVEL", "info").env("KEYSTILE_LOG_FORMAT", "json");
    let mut sidecar = serve.spawn()?;
    let log = sidecar.stderr.take().ok_or("the sidecar has no log")?;
    let mut log = BufReader::new(log).lines();

    let (mut agent_address, mut shown) = (String::new(), fixture.messages().len());
    let mut ticks = interval(Duration::from_millis(200));
    loop {
        tokio::select! {
            biased;
            _ = signals.next_request() => break,
            line = log.next_line() => {
                let Some(line) = line? else { break };
                let entry: Value = serde_json::from_str(&line).map_err(|_| line)?;
                let field = |path| text_at(&entry, path);
                match field("/door") {
                    "agent" => agent_address = field("/address").to_owned(),
                    "admin" => show_instructions(fixture, &agent_address, field("/address"))?,
                    _ => {}
                }
            }
            _ = ticks.tick() => {
                for message in fixture.messages().iter().skip(shown) {
                    fixture.show_message(message)?;
                    shown += 1;
                }
            }
        }
    }
    terminate(&mut sidecar);
    sidecar.wait().await?.success().then_some(()).ok_or("the sidecar failed".into())
}

fn show_instructions(fixture: &Fixture, agent: &str, admin: &str) -> Result {
    let (url, program) = (format!("http://{agent}"), std::env::current_exe()?);
    let [token_file, policy, owner_key] = ["token", "keystile.toml", "owner.key"]
        .map(|name| json!(fixture.path(name).to_string_lossy()));
    let server = json!({
        "command": program.to_string_lossy(),
        "args": ["connect", "buzz"],
        "env": { URL_VARIABLE: url, TOKEN_FILE_VARIABLE: token_file },
    });
    let (configuration, question) =
        (json!({ "mcpServers": { "buzz": server } }), fixture.question.id);
    say(format!(
        "
A sidecar is running. Give a stdio MCP client this configuration:

{configuration:#}

Or point an HTTP client at {url}/mcp/buzz, with `Authorization: Bearer TOKEN`.
  token file  {token_file}
  policy      {policy}
  metrics     http://{admin}/metrics
  reply to    {question}
  activity    keystile watch -c {policy} --key-file {owner_key}

New messages appear here. Ctrl-C stops the demo and removes its keys."
    ))
}
