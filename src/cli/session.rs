//! `keystile session`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{Method, Request};
use serde_json::{Value, json};

use super::arguments::SessionArgs;
use crate::app;
use crate::domain::{Address, Code, SessionId, text::printable};
use crate::os::console::{Failure, Result, note, say, usage};
use crate::protocol::http::{Client, Connector};
use crate::server::control::{SESSIONS, SessionRequest};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE: usize = 256 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// The control socket, instead of the one that the policy names
    #[arg(long, global = true, value_name = "PATH")]
    control: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Mint a session and print its token
    #[command(after_help = "Example: keystile session new --var channel=UUID --ttl 15m")]
    New {
        #[command(flatten)]
        session: SessionArgs,
        /// How long it lasts. At most the role's `ttl`, which is the default
        #[arg(long, value_name = "DURATION")]
        ttl: Option<String>,
    },
    /// List the live sessions
    #[command(after_help = "Example: keystile session list --json")]
    List,
    /// End a session at once
    #[command(after_help = "Example: keystile session revoke ses_0123456789abcdef")]
    Revoke { id: SessionId },
}

pub async fn session(policy: &Path, options: Options) -> Result {
    let socket = match options.control {
        Some(path) => path,
        None => app::control_socket(policy).map_err(Failure::Report)?,
    };
    let (mut answer, text): (Value, fn(&Value) -> String) = match options.action {
        Action::New { session: SessionArgs { role, vars }, ttl } => {
            let request = json!(SessionRequest { role, vars, ttl }).to_string();
            (call(socket, Method::POST, SESSIONS, request).await?, |new| field(new, "token").into())
        }
        Action::List => (call(socket, Method::GET, SESSIONS, String::new()).await?, table),
        Action::Revoke { id } => {
            let route = format!("{SESSIONS}/{}", id.as_str());
            let text = |ended: &Value| format!("revoked {}", field(ended, "id"));
            let entry = entry_of(socket.clone(), &id).await;
            let ended = call(socket, Method::DELETE, &route, String::new()).await?;
            if let Some(name) = entry {
                note(format!(
                    "note: a restart brings this session back, with the same stand-in key if it \
                    has one; for a new key, raise `generation` under [sessions.{name}]"
                ));
            }
            (ended, text)
        }
    };
    let unset = answer.as_object_mut().and_then(|members| members.remove("unset"));
    for name in unset.iter().filter_map(Value::as_array).flatten() {
        note(format!("warning: variable {name} is unset, so no `allow` that uses it matches"));
    }
    if options.json { say(answer) } else { say(text(&answer)) }
}

/// Returns the name of the session's `[sessions.*]` entry. No failure here may stop a revocation.
async fn entry_of(socket: PathBuf, id: &SessionId) -> Option<String> {
    let all = call(socket, Method::GET, SESSIONS, String::new()).await.ok()?;
    let session = all.as_array()?.iter().find(|session| field(session, "id") == id.as_str())?;
    session.get("name")?.as_str().map(printable)
}

async fn call(socket: PathBuf, method: Method, route: &str, body: String) -> Result<Value> {
    let address = Address::Unix(socket);
    let request = Request::builder().method(method).uri(route).body(body);
    let client = Client::new(Connector::Listener(address.clone()));
    let cannot = |error| format!("no answer at {address}: {error}; is `keystile serve` running?");
    let response = client.fetch(request?, MAX_RESPONSE, TIMEOUT).await.map_err(cannot)?;
    let answer: Value = serde_json::from_slice(response.body())
        .map_err(|_| format!("{address} is not a control socket of this version"))?;
    let Some(error) = answer.get("error") else { return Ok(answer) };
    let message = field(error, "message");
    if field(error, "code") == Code::InvalidRequest.as_str() {
        usage(message)
    } else {
        Err(message.into())
    }
}

fn field<'a>(object: &'a Value, name: &str) -> &'a str {
    object.get(name).and_then(Value::as_str).unwrap_or("-")
}

fn table(sessions: &Value) -> String {
    let row = |[id, role, name, expires, vars]: [&str; 5]| {
        format!("{id:20}  {role:12}  {name:12}  {expires:24}  {vars}").trim_end().to_owned()
    };
    let rows = sessions.as_array().into_iter().flatten().map(|session| {
        let vars = session.get("vars").and_then(Value::as_object).into_iter().flatten();
        let vars =
            vars.map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default()));
        let [id, role, name, expires] =
            ["id", "role", "name", "expires_at"].map(|n| field(session, n));
        printable(&row([id, role, name, expires, &vars.collect::<Vec<_>>().join(" ")]))
    });
    rows.fold(row(["ID", "ROLE", "NAME", "EXPIRES", "VARS"]), |table, row| table + "\n" + &row)
}
