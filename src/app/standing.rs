//! Keeping a `[sessions.*]` entry's credentials in their files: a live token, and a stand-in key.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use crate::domain::Token;
use crate::engine::{Engine, Minted, NewSession, Session};
use crate::os::{self, files};
use crate::policy::StandingSession;
use crate::vault::Vault;

/// Timers stop while the machine sleeps, so the token's age is looked at this often at least.
const LONGEST_NAP: Duration = Duration::from_secs(5);
/// Only a file with this is written over. Another that has an `nsec` may hold a real key.
const STAND_IN_NOTE: &str = "A Keystile stand-in. It works only there, until its session ends.";

pub(super) struct Standing {
    engine: Arc<Engine>,
    session: Arc<Session>,
    token_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    mode: u32,
}

impl Standing {
    pub fn create(
        engine: Arc<Engine>,
        entry: &StandingSession,
        vault: Option<&Vault>,
    ) -> Result<Self, String> {
        let [token_file, key_file] = [&entry.token_file, &entry.stand_in_key_file]
            .map(|path| path.as_ref().map(|path| path.get_ref().clone()));
        let has_note = |text: &str| {
            serde_json::from_str(text)
                .is_ok_and(|it: Value| it.get("note") == Some(&STAND_IN_NOTE.into()))
        };
        check_is_ours(token_file.as_deref(), "token", |text| Token::parse(text).is_some())?;
        check_is_ours(key_file.as_deref(), "stand-in key", has_note)?;

        let (role, vars) = (Arc::clone(&entry.role), entry.vars.clone());
        let new = NewSession { role, vars, ttl: None, standing: Some(entry.name.clone()) };
        let Minted { session, token } = engine
            .mint(new, os::now())
            .map_err(|why| format!("cannot start the session `{}`: {why}", entry.name))?;
        let standing = Self { engine, session, token_file, key_file, mode: entry.token_file_mode };
        standing.write_token(&token)?;
        if let Some((path, vault)) = standing.key_file.as_ref().zip(vault) {
            let (nsec, key) = vault.make_stand_in();
            standing.engine.add_stand_in(key, &standing.session);
            let text = json!({ "nsec": *nsec, "note": STAND_IN_NOTE }).to_string();
            files::replace(path, &text, standing.mode)
                .map_err(|error| cannot_write("stand-in key", path, error))?;
        }
        Ok(standing)
    }

    /// Replaces the token halfway through its life. Removes the files at the end.
    pub async fn keep_fresh(self, until: CancellationToken) {
        let (ttl, name) = (self.session.ttl.0, self.session.standing.as_deref());
        let mut unwritten: Option<Token> = None;
        while until.run_until_cancelled(sleep(LONGEST_NAP.min(ttl / 8))).await.is_some() {
            let now = os::now();
            if !self.session.is_live(now) {
                // The dead token stays, so that the agent is told `session_expired`.
                info!(name, "session revoked; its token file is no longer renewed");
                until.cancelled().await;
                break;
            }
            if now.until(self.session.expires()) <= ttl / 2 {
                unwritten = self.engine.rotate(&self.session, now).ok();
            }
            match unwritten.as_ref().map(|token| self.write_token(token)) {
                Some(Err(error)) => error!(name, error, "cannot renew the token file; retrying"),
                _ => unwritten = None,
            }
        }
        self.token_file.iter().chain(&self.key_file).for_each(|path| _ = fs::remove_file(path));
    }

    fn write_token(&self, token: &Token) -> Result<(), String> {
        let Some(path) = &self.token_file else { return Ok(()) };
        files::replace(path, token.expose(), self.mode)
            .map_err(|error| cannot_write("token", path, error))
    }
}

fn check_is_ours(
    path: Option<&Path>,
    what: &str,
    is_ours: impl Fn(&str) -> bool,
) -> Result<(), String> {
    let Some((path, Ok(existing))) = path.map(|path| (path, fs::symlink_metadata(path))) else {
        return Ok(());
    };
    // Not opened unless it is a plain file: a FIFO would block the start.
    if existing.is_file()
        && files::read_text(path, 1024).is_ok_and(|text| text.trim().is_empty() || is_ours(&text))
    {
        return Ok(());
    }
    Err(cannot_write(
        what,
        path,
        io::Error::other(format!("it holds something that is not a {what}; remove it first")),
    ))
}

fn cannot_write(what: &str, path: &Path, error: io::Error) -> String {
    format!("cannot write the {what} file {}: {error}", path.display())
}
