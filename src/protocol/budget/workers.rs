//! Taking long work off the one thread that serves all sessions.

use std::sync::Arc;

use super::pool::{SMALL, Share};

/// One pass over a text is this many times as quick as judging it.
const SCAN_SPEED: usize = 8;

impl Share {
    /// Does work that asks the rules about so many bytes. Unless they are few, it waits for the
    /// owner's earlier work and then for a worker thread, so that owners take turns.
    pub async fn judge<T: Send + 'static>(
        &self,
        size: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if size <= SMALL { work() } else { Box::pin(self.on_worker(work)).await }
    }

    /// The same for work that only reads the bytes through a few times.
    pub fn scan<T: Send + 'static>(
        &self,
        size: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> {
        self.judge(size / SCAN_SPEED, work)
    }

    async fn on_worker<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.budget.worker_turns.wait(self.owner).await;
        let worker = Arc::clone(&self.budget.workers).acquire_owned().await;
        // The work keeps its place even if nobody waits for it any more.
        let done = tokio::task::spawn_blocking(move || (work(), turn, worker).0).await;
        match done.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(output) => output,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The process is exiting.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}
