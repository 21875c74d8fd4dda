//! Starting a server once, to pin it or to compare it with its pin.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::time::{sleep, timeout};

use super::instance::{MAX_FETCHES, SETTLING};
use super::pin::{Pinned, digest_files};
use super::server::Server;
use super::upstream::{Connection, Listing, Trouble};
use crate::protocol::{Json, Object};

pub struct Survey(pub Arc<Server>);

impl Survey {
    /// Returns what the server is now.
    pub async fn pin(&self) -> Result<Pinned, String> {
        self.run(false).await.map(|(pinned, _)| pinned)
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
        let (found, resources) = self.run(with_resources).await?;
        Ok((pinned.changes_to(&found.with_revision(pinned.revision())), resources))
    }

    async fn run(&self, with_resources: bool) -> Result<(Pinned, Object), String> {
        let (settings, changed) = (&self.0.settings, AtomicBool::new(false));
        let cannot = |why| format!("cannot survey {}: {why}", settings.name);
        let files = digest_files(settings, true).await.map_err(cannot)?;
        let (connection, incoming, ends) =
            Connection::new(Arc::clone(settings), Arc::clone(&self.0.services));
        let describe = async {
            let mut description = connection.greet().await?;
            for _ in 0..MAX_FETCHES {
                changed.store(false, Ordering::Relaxed);
                connection.define(&mut description, &Listing::DEFINITIONS).await?;
                sleep(SETTLING).await;
                if !changed.load(Ordering::Relaxed) {
                    break;
                }
            }
            let pinned = Pinned(description.to_pinned().into_iter().chain(files).collect());
            let more: &[_] = if with_resources { &[Listing::Resources] } else { &[] };
            connection.define(&mut description, more).await?;
            let resources = description.definitions.swap_remove(Listing::Resources.member());
            Ok((pinned, resources.and_then(Json::into_object).unwrap_or_default()))
        };
        let limit = settings.start_timeout;
        let talk = async {
            tokio::select! {
                described = timeout(limit.0, describe) => {
                    let late = || format!("it did not answer within {limit} (start_timeout)");
                    described.map_err(|_| late())?.map_err(|trouble: Trouble| trouble.why)
                }
                trouble = connection.receive(incoming, |_| changed.store(true, Ordering::Relaxed)) => Err(trouble.why),
            }
        };
        tokio::join!(talk, self.0.carry(ends)).0.map_err(cannot)
    }
}
