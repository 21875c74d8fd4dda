//! Putting a changed policy's roles, sessions, servers and APIs in force.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::{task::spawn_blocking, time::sleep};
use tracing::{error, info, warn};

use super::load::Baseline;
use super::rebuild::{Checked, check};
use super::{session_files::SessionFiles, sidecar::Sidecar};
use crate::domain::text::printable;
use crate::os;
use crate::policy::{SessionEntry, Source};

const RETRY_DELAY: Duration = Duration::from_secs(2);

/// It holds the `[sessions.*]` entries, so dropping it removes their files.
pub struct Reloader<'a> {
    sidecar: &'a Sidecar,
    baseline: Baseline,
    sessions: BTreeMap<String, SessionFiles>,
    unstarted: Vec<SessionEntry>,
    /// Entries whose session was revoked. No edit brings one back.
    revoked: BTreeSet<String>,
}

impl<'a> Reloader<'a> {
    pub fn start(
        sidecar: &'a Sidecar,
        baseline: Baseline,
        entries: &[SessionEntry],
    ) -> Result<Self, String> {
        let (sessions, unstarted, revoked) = Default::default();
        let mut reloader = Self { sidecar, baseline, sessions, unstarted, revoked };
        entries.iter().try_for_each(|entry| reloader.start_session(entry))?;
        Ok(reloader)
    }

    pub fn reopen_audit(&self) {
        if let Err(error) = self.sidecar.parts.recorder.reopen() {
            error!(%error, "cannot reopen the audit file; requests are refused until it works");
        }
    }

    pub async fn reload(&mut self, source: Result<Source, String>) {
        // A large policy takes a second to read, and requests go on meanwhile.
        let (parts, baseline, running) =
            (Arc::clone(&self.sidecar.parts), self.baseline.clone(), self.sidecar.running());
        let checked = spawn_blocking(move || check(&source?, &parts, &baseline, running)).await;
        let outcome =
            checked.unwrap_or(Err("reading it crashed".into())).and_then(|it| self.apply(it));
        let metrics = &self.sidecar.state.metrics;
        metrics.count_reload(outcome.is_ok());
        let waiting = match outcome.map_err(|why| printable(&why)) {
            Ok(waiting) => waiting,
            Err(why) => {
                return error!(why, "the policy was refused, and the old one stays in force");
            }
        };
        metrics.restart_required.set((!waiting.is_empty()).into());
        if !waiting.is_empty() {
            warn!(
                tables = waiting.join(", "),
                "these have changed, and wait for a restart; until then the new rules apply to the old ones"
            );
        }
        info!("reloaded the policy");
    }

    /// Returns the tables that wait for a restart.
    fn apply(
        &mut self,
        Checked { policy, digest, warnings, waiting, schemas, running, changes, protection }: Checked,
    ) -> Result<Vec<String>, String> {
        let mut new: Vec<&SessionEntry> = policy.sessions.iter().collect();
        new.retain(|entry| !self.sessions.values().any(|old| entry.is_same_as(&old.entry)));
        new.iter().try_for_each(|entry| SessionFiles::check_files(entry))?;

        warnings.warnings().for_each(|warning| warn!("{}", printable(warning)));
        let (sessions, now) = (self.sidecar.parts.sessions(), os::now());
        self.sessions.retain(|name, old| {
            let stays = policy.sessions.iter().any(|entry| entry.is_same_as(&old.entry));
            if !stays && !sessions.revoke(&old.session.id, now) {
                self.revoked.insert(name.clone());
            }
            stays
        });
        sessions.rebind(policy.roles.clone(), now);
        self.sidecar.switch_to(running, schemas, changes);
        let metrics = &self.sidecar.state.metrics;
        metrics.set_policy(&digest);
        if let Some((level, has_way_out)) = protection {
            metrics.set_protection_level(level);
            metrics.network_fence_missing.set(has_way_out.into());
        }
        self.unstarted.clear();
        for entry in new {
            if let Err(why) = self.start_session(entry) {
                error!(why = printable(&why), "a session did not start; retrying");
                self.unstarted.push(entry.clone());
            }
        }
        Ok(waiting)
    }

    /// Never returns. It starts the sessions that a reload could not, once it can.
    pub async fn retry_unstarted(&mut self) -> Infallible {
        while !self.unstarted.is_empty() {
            sleep(RETRY_DELAY).await;
            let mut unstarted = std::mem::take(&mut self.unstarted);
            unstarted.retain(|entry| self.start_session(entry).is_err());
            self.unstarted = unstarted;
        }
        std::future::pending().await
    }

    fn start_session(&mut self, entry: &SessionEntry) -> Result<(), String> {
        if self.revoked.contains(&entry.name) {
            warn!(name = entry.name, "this session was revoked, and stays so until a restart");
            return Ok(());
        }
        let parts = &self.sidecar.parts;
        let files = SessionFiles::create(&parts.sessions(), entry, parts.vault.as_deref())?;
        self.sessions.insert(entry.name.clone(), files);
        Ok(())
    }
}
