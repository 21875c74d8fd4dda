//! Keeping a live token in the file of a `[sessions.*]` entry.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use crate::domain::Token;
use crate::engine::{Engine, Minted, NewSession, Session};
use crate::os::{self, files};
use crate::policy::StandingSession;

/// Timers stop while the machine sleeps, so the token's age is looked at this often at least.
const LONGEST_NAP: Duration = Duration::from_secs(5);

pub(super) struct TokenFile {
    engine: Arc<Engine>,
    session: Arc<Session>,
    path: PathBuf,
    mode: u32,
}

impl TokenFile {
    pub fn create(engine: Arc<Engine>, entry: &StandingSession) -> Result<Self, String> {
        let (path, mode) = (entry.token_file.get_ref().clone(), entry.token_file_mode);
        let cannot = |why: String| format!("cannot write the token file {}: {why}", path.display());
        if holds_something_else(&path) {
            return Err(cannot("it holds something that is not a token; remove it first".into()));
        }
        let (role, vars) = (Arc::clone(&entry.role), entry.vars.clone());
        let new = NewSession { role, vars, ttl: None, standing: Some(entry.name.clone()) };
        let Minted { session, token } =
            engine.mint(new, os::now()).map_err(|e| cannot(e.to_string()))?;
        files::replace(&path, token.expose(), mode).map_err(|error| cannot(error.to_string()))?;
        Ok(Self { engine, session, path, mode })
    }

    /// Replaces the token halfway through its life. Removes the file at the end.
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
            match unwritten.as_ref().map(|token| self.write(token)) {
                Some(Err(error)) => error!(name, %error, "cannot renew the token file; retrying"),
                _ => unwritten = None,
            }
        }
        let _ = fs::remove_file(&self.path);
    }

    fn write(&self, token: &Token) -> io::Result<()> {
        files::replace(&self.path, token.expose(), self.mode)
    }
}

fn holds_something_else(path: &Path) -> bool {
    let is_ours = |text: &str| text.trim().is_empty() || Token::parse(text).is_some();
    // Not opened unless it is a plain file: a FIFO would block the start.
    fs::symlink_metadata(path).is_ok_and(|existing| {
        !existing.is_file() || !files::read_text(path, 1024).is_ok_and(|text| is_ours(&text))
    })
}
