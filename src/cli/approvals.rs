//! `keystile approvals`, `approve` and `reject`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{Method, Request, StatusCode};

use crate::app;
use crate::domain::text::printable;
use crate::domain::{Address, ApprovalId};
use crate::engine::Answer;
use crate::os::console::{Failure, Result, note, say};
use crate::protocol::http::{Client, Connector};
use crate::protocol::{Json, JsonBuf};
use crate::server::approvals::APPROVALS;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE: usize = 32 << 20;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);
const NO_SIDECAR: &str = "no sidecar that takes answers is running; if its policy has `state` or `listen.control`, name that policy with -c";

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    sidecars: Sidecars,
    /// Print them as a JSON array, or with --follow as one object a line
    #[arg(long)]
    json: bool,
    /// Keep running, and print each new one
    #[arg(long)]
    follow: bool,
}

#[derive(clap::Args)]
pub struct One {
    #[command(flatten)]
    sidecars: Sidecars,
    /// The call's id, from `keystile approvals`
    id: ApprovalId,
}

#[derive(clap::Args)]
struct Sidecars {
    /// The control socket of `serve`, instead of the one that the policy names
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
}

impl Sidecars {
    /// Returns the answer of each that takes the request. The socket of a process that was killed gives none.
    async fn call(
        &self,
        policy: Option<&Path>,
        method: Method,
        route: &str,
    ) -> Result<Vec<(StatusCode, JsonBuf)>> {
        let sockets = match &self.control {
            Some(path) => vec![path.clone()],
            None => app::approval_sockets(policy).map_err(Failure::Report)?,
        };
        let mut answers = Vec::new();
        for socket in sockets {
            let request = Request::builder().method(method.clone()).uri(route).body("")?;
            let client = Client::new(Connector::Listener(Address::Unix(socket)));
            let Ok(response) = client.fetch(request, MAX_RESPONSE, TIMEOUT).await else { continue };
            let json = JsonBuf::parse(String::from_utf8_lossy(response.body()).into());
            answers.extend(json.ok().map(|json| (response.status(), json)));
        }
        Ok(answers)
    }
}

pub async fn list(policy: Option<&Path>, List { sidecars, json, follow }: List) -> Result {
    let mut seen = HashSet::new();
    loop {
        let answers = sidecars.call(policy, Method::GET, APPROVALS).await?;
        let all = Vec::from_iter(answers.iter().filter_map(|(_, it)| it.json().items()).flatten());
        if !follow && answers.is_empty() {
            return Err(NO_SIDECAR.into());
        } else if !follow && json {
            return say(JsonBuf::from_iter(all));
        } else if !follow && all.is_empty() {
            note("no call waits for an answer");
        }
        for question in all.iter().filter(|it| !seen.contains(&field(**it, "id"))) {
            say(if json { question.text().into() } else { describe(*question) })?;
        }
        if !follow {
            return Ok(());
        }
        seen = all.into_iter().map(|it| field(it, "id")).collect();
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}

pub async fn answer(policy: Option<&Path>, One { sidecars, id }: One, answer: Answer) -> Result {
    let answers = sidecars
        .call(policy, Method::POST, &format!("{APPROVALS}/{id}/{}", answer.as_str()))
        .await?;
    // At most one of them knows the id.
    let (status, json) = answers
        .iter()
        .min_by_key(|(status, _)| *status == StatusCode::NOT_FOUND)
        .ok_or(NO_SIDECAR)?;
    if let Some(error) = json.json().get("error").filter(|_| !status.is_success()) {
        return Err(field(error, "message").into());
    }
    let [action, target] = ["action", "target"].map(|name| field(json.json(), name));
    say(format!(
        "{} {id}: {action} at {target}",
        if answer == Answer::Approve { "approved" } else { "rejected" }
    ))
}

fn field(object: Json<'_>, name: &str) -> String {
    printable(&object.string(name).unwrap_or_default())
}

/// The sidecar has escaped the arguments, so they are printed as they came.
fn describe(question: Json<'_>) -> String {
    let [id, role, session, action, target, expires] =
        ["id", "role", "session", "action", "target", "expires_at"]
            .map(|name| field(question, name));
    let arguments = question.get("arguments").into_iter().flat_map(Json::shown_members);
    let lines = arguments.map(|line| format!("\n    {line}"));
    format!(
        "{id}  {action} at {target}, by {role} ({session}), until {expires}{}",
        String::from_iter(lines)
    )
}
