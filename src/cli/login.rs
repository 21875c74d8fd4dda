//! `keystile login` and `keystile logout`.

use std::error::Error;
use std::io::IsTerminal;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::BufReader;
use tokio::time::timeout;

use crate::app::LockedServer;
use crate::domain::text::printable;
use crate::modules::gateway::PendingLogin;
use crate::os::console::{Failure, Result, note, say};
use crate::os::{Hardened, URL_OPENER};
use crate::protocol::{Line, Lines};

const TIMEOUT: Duration = Duration::from_secs(10 * 60);
const MAX_URL: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    server: Named,
    /// Only print the address of the page
    #[arg(long)]
    no_browser: bool,
}

#[derive(clap::Args)]
pub struct Named {
    /// The name of a server that has `oauth`
    server: String,
}

fn lacks_oauth(server: &str) -> Failure {
    Failure::Usage(format!(
        "{server} has no login; give [servers.{server}] a `url` and `oauth = true`"
    ))
}

pub async fn login(
    path: &Path,
    Options { server: Named { server }, no_browser }: Options,
    _: &Hardened,
) -> Result {
    let locked = LockedServer::prepare(path, Some(&server)).map_err(Failure::Report)?;
    let login = locked.settings.login().ok_or_else(|| lacks_oauth(&server))?;
    let cannot = |error: Box<dyn Error + Send + Sync>| {
        let causes = std::iter::successors(Some(&*error as &dyn Error), |it| (*it).source());
        format!(
            "cannot log in to {server}: {}",
            Vec::from_iter(causes.map(ToString::to_string)).join(": ")
        )
    };
    let pending = PendingLogin::begin(login).await.map_err(cannot)?;
    note(format!("The login will be handed to {}.", printable(pending.token_endpoint())));
    note(format!("To log in to {server}, open this page in a browser:"));
    say(pending.url.as_str())?;
    note(
        "If the browser is on another machine, it ends at a page that does not load. Paste that page's address here.",
    );
    if !no_browser {
        open_browser(pending.url.as_str());
    }
    timeout(TIMEOUT, pending.finish(pasted()))
        .await
        .map_err(|_| "no answer came within 10 minutes")?
        .map_err(cannot)?;
    say(format!("logged in to {server}"))
}

fn open_browser(url: &str) {
    let chosen = std::env::var_os("BROWSER").filter(|it| !it.is_empty());
    if let Some(program) =
        chosen.or_else(|| std::io::stdin().is_terminal().then(|| URL_OPENER.into()))
    {
        let started = Command::new(&program)
            .arg(url)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        if let Err(error) = started {
            note(format!("warning: cannot start {program:?}, so open the page yourself: {error}"));
        }
    }
}

/// If stdin ends, only the browser can answer.
async fn pasted() -> String {
    match Lines::new(BufReader::new(tokio::io::stdin()), MAX_URL).next().await {
        Ok(Some(Line::Whole(line))) => String::from_utf8_lossy(line.trim_ascii()).into(),
        _ => std::future::pending().await,
    }
}

pub async fn logout(path: &Path, Named { server }: Named, _: &Hardened) -> Result {
    let locked = LockedServer::prepare(path, Some(&server)).map_err(Failure::Report)?;
    match locked.settings.login().ok_or_else(|| lacks_oauth(&server))?.forget().await? {
        true => say(format!(
            "logged out of {server}; to end the grant there too, revoke it in your account"
        )),
        false => say(format!("there was no login for {server}")),
    }
}
