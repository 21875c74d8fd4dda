//! Starting a server once, to pin it or to compare it with its pin.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::time::{sleep, timeout};

use super::{Listing, MAX_FETCHES, Pinned, SETTLE_TIME, Server, ServerError, describe_unstarted};
use crate::protocol::Object;

pub struct Survey(pub Arc<Server>);

impl Survey {
    pub async fn pin(&self) -> Result<Pinned, String> {
        let (pinned, _) = self.run(false).await?;
        match self.0.services.secrets.redact(pinned.to_json().json().text()) {
            Some(_) if self.0.settings.login().is_some() => {
                Err("its definitions hold its token, which must not go into a lock".into())
            }
            _ => Ok(pinned),
        }
    }

    /// Returns how it differs from the pin, and its resources if asked for. A server whose files
    /// have changed is not started.
    pub async fn compare(
        &self,
        pinned: &Pinned,
        with_resources: bool,
    ) -> Result<(Vec<String>, Object), String> {
        let differences = pinned.compare_files(&self.0.settings).await;
        if !differences.is_empty() {
            return Ok((differences, Object::new()));
        }
        let (actual, resources) = self.run(with_resources).await?;
        let actual = pinned.comparable(actual).with_revision(pinned.revision().as_deref());
        Ok((pinned.changes_to(&actual), resources))
    }

    async fn run(&self, with_resources: bool) -> Result<(Pinned, Object), String> {
        let (settings, changed) = (&self.0.settings, AtomicBool::new(false));
        let cannot = |why| format!("cannot survey {}: {why}", settings.name);
        let files = describe_unstarted(settings, true).await.map_err(cannot)?;
        let (connection, incoming, transport) = self.0.connect(None);
        let describe = async {
            let mut description = connection.discover().await?;
            for _ in 0..MAX_FETCHES {
                changed.store(false, Ordering::Relaxed);
                connection.define(&mut description, &Listing::DEFINITIONS).await?;
                sleep(SETTLE_TIME).await;
                if !changed.load(Ordering::Relaxed) {
                    break;
                }
            }
            let pinned = Pinned::new(
                description.to_pinned(&settings.redactor).into_iter().chain(files).collect(),
            );
            let more: &[_] = if with_resources { &[Listing::Resources] } else { &[] };
            connection.define(&mut description, more).await?;
            let resources = description.definitions.swap_remove(Listing::Resources.member());
            Ok((pinned, resources.unwrap_or_default()))
        };
        let limit = settings.start_timeout;
        let on_notice = |_| changed.store(true, Ordering::Relaxed);
        let talk = async {
            tokio::select! {
                done = timeout(limit.0, describe) => done.unwrap_or(Err(ServerError::late(limit))),
                error = connection.receive(incoming, on_notice) => Err(error),
            }
        };
        tokio::join!(talk, transport).0.map_err(|error| cannot(error.why))
    }
}
