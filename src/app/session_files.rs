//! Keeping a `[sessions.*]` entry's credentials in their files: a live token, and a stand-in key.

use std::path::{Path, PathBuf};
use std::{fs, io, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use toml::Spanned;
use tracing::{error, info};

use crate::domain::Token;
use crate::engine::{Minted, NewSession, Session, SessionKind, Sessions};
use crate::os::{self, files};
use crate::policy::SessionEntry;
use crate::vault::{StandIn, Vault};

/// Timers stop while the machine sleeps, so the token's age is looked at this often at least.
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// Only a file with this is written over. Another that has an `nsec` may hold a real key.
const STAND_IN_NOTE: &str = "A Keystile stand-in. It works only there, until its session ends.";

/// Dropping it removes the files.
pub struct SessionFiles {
    pub entry: SessionEntry,
    pub session: Arc<Session>,
    stand_in: Option<StandIn>,
    _renewing: AbortOnDropHandle<()>,
}

impl SessionFiles {
    /// Checks that its files could be written, without writing over anything else.
    pub fn check_files(entry: &SessionEntry) -> Result<(), String> {
        let note_in = |text: &str| serde_json::from_str::<Value>(text).ok()?.get("note").cloned();
        let has_note = |text: &str| note_in(text).is_some_and(|note| note == STAND_IN_NOTE);
        check_file(entry.token_file.as_ref(), "token", |text| Token::parse(text).is_some())?;
        check_file(entry.stand_in_key_file.as_ref(), "stand-in key", has_note)
    }

    /// Writes the credentials now, and keeps the token live from then on.
    pub fn create(
        sessions: &Sessions,
        entry: &SessionEntry,
        vault: Option<&Vault>,
    ) -> Result<Self, String> {
        Self::check_files(entry)?;
        let (role, vars) = (Arc::clone(&entry.role), entry.vars.clone());
        let kind = SessionKind::Configured(entry.name.clone());
        let Minted { session, token } = sessions
            .mint(NewSession { role, vars, ttl: None, kind }, os::now())
            .map_err(|why| format!("cannot start the session `{}`: {why}", entry.name))?;
        let renewing = tokio::spawn(renew(sessions.clone(), Arc::clone(&session), entry.clone()));
        let _renewing = AbortOnDropHandle::new(renewing);
        let mut created = Self { entry: entry.clone(), session, stand_in: None, _renewing };
        let written =
            write_token(entry, &token).and_then(|()| created.write_stand_in(sessions, vault));
        written.inspect_err(|_| _ = sessions.revoke(&created.session.id, os::now()))?;
        Ok(created)
    }

    fn write_stand_in(&mut self, sessions: &Sessions, vault: Option<&Vault>) -> Result<(), String> {
        let Some((path, vault)) = self.entry.stand_in_key_file.as_ref().zip(vault) else {
            return Ok(());
        };
        let underived = || format!("raise `generation` of the session `{}`", self.entry.name);
        let (stand_in, nsec) = vault.derive_stand_in(&self.entry).ok_or_else(underived)?;
        sessions.add_stand_in(stand_in.public_key, &self.session);
        self.stand_in = Some(stand_in);
        let text = json!({ "nsec": *nsec, "note": STAND_IN_NOTE }).to_string();
        files::replace(path.get_ref(), &text, self.entry.token_file_mode)
            .map_err(|error| cannot_write("stand-in key", path.get_ref(), error))
    }
}

impl Drop for SessionFiles {
    fn drop(&mut self) {
        self.entry.files().for_each(|path| _ = fs::remove_file(path.get_ref()));
        // At shutdown the session is still live, and the last replies must not reveal its key.
        if let Some(stand_in) = self.stand_in.take_if(|_| !self.session.is_live(os::now())) {
            stand_in.retire();
        }
    }
}

/// Replaces the token halfway through its life, and at once if a reload has shortened that.
async fn renew(sessions: Sessions, session: Arc<Session>, entry: SessionEntry) {
    let (name, mut unwritten) = (&entry.name, None);
    loop {
        sleep(MAX_CHECK_INTERVAL.min(session.ttl().0 / 8)).await;
        let (now, ttl) = (os::now(), session.ttl().0);
        if !session.is_live(now) {
            // The dead token stays, so that the agent is told `session_expired`.
            return info!(name, "session revoked; its token file is no longer renewed");
        }
        if !(ttl / 2..=ttl).contains(&now.until(session.expires())) {
            unwritten = sessions.rotate(&session, now).ok();
        }
        match unwritten.as_ref().map(|token| write_token(&entry, token)) {
            Some(Err(error)) => error!(name, error, "cannot renew the token file; retrying"),
            _ => unwritten = None,
        }
    }
}

fn write_token(entry: &SessionEntry, token: &Token) -> Result<(), String> {
    let Some(path) = entry.token_file.as_ref().map(Spanned::get_ref) else { return Ok(()) };
    files::replace(path, token.expose(), entry.token_file_mode)
        .map_err(|error| cannot_write("token", path, error))
}

fn check_file(
    path: Option<&Spanned<PathBuf>>,
    what: &str,
    is_ours: impl Fn(&str) -> bool,
) -> Result<(), String> {
    let Some(path) = path.map(Spanned::get_ref) else { return Ok(()) };
    // Not opened unless it is a plain file: a FIFO would block the start.
    let is_replaceable = |existing: fs::Metadata| {
        existing.is_file()
            && files::read_text(path, 1024).is_ok_and(|it| it.trim().is_empty() || is_ours(&it))
    };
    if let Ok(false) = fs::symlink_metadata(path).map(is_replaceable) {
        let why = format!("it holds something that is not a {what}; remove it first");
        return Err(cannot_write(what, path, io::Error::other(why)));
    }
    files::check_creatable(path).map_err(|error| cannot_write(what, path, error))
}

fn cannot_write(what: &str, path: &Path, error: io::Error) -> String {
    format!("cannot write the {what} file {}: {error}", path.display())
}
