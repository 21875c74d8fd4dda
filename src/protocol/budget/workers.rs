//! Sharing the one thread that serves all sessions, and taking long work off it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::yield_now;
use tokio::time::sleep;

use super::pool::{SMALL, Share, WORKERS};
use crate::os;

/// One pass over a text is this many times as quick as judging it.
const SCAN_SPEED: usize = 8;
/// Work on up to so many bytes is done at once.
const TINY: usize = SMALL / SCAN_SPEED;
/// A session begins at most so many requests before the others' sockets are looked at.
const BURST: usize = 16;
const MAX_PAUSE: Duration = Duration::from_millis(8);

/// These threads are for nothing else, since what they start would inherit their low priority.
static THREADS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder.max_blocking_threads(WORKERS).on_thread_start(os::lower_thread_priority).build()
});

/// Returns once the sockets have been looked at. A plain `yield_now` would not do in a request's
/// handler, which hyper polls again at once.
pub async fn let_others_run() {
    let _ = tokio::spawn(yield_now()).await;
}

impl Share {
    /// Waits behind the owner's earlier requests, so that its flood cannot fill the thread.
    pub async fn begin_request(&self) {
        let _turn = self.budget.request_turns.wait(self.owner).await;
        if self.budget.requests.fetch_add(1, Relaxed).is_multiple_of(BURST) {
            let_others_run().await;
        }
    }

    /// Call it before a step that may take a millisecond. Owners take turns at such steps. While
    /// several want them, they get half of the thread's time, so that a small call fits between two.
    pub async fn make_way(&self) {
        let (_turn, asked) = (self.budget.step_turns.wait(self.owner).await, Instant::now());
        let mut last_step = self.budget.last_step.lock().await;
        match last_step.filter(|began| *began > asked) {
            Some(began) => sleep(began.elapsed().min(MAX_PAUSE)).await,
            None => let_others_run().await,
        }
        *last_step = Some(Instant::now());
    }

    /// Does work that asks the rules about so many bytes. If they are many, it waits for the
    /// owner's earlier work and then for a worker thread, so that owners take turns.
    pub async fn judge<T: Send + 'static>(
        &self,
        size: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if size <= TINY { work() } else { Box::pin(self.in_turn(size, work)).await }
    }

    /// The same for work that only reads the bytes through a few times.
    pub fn scan<T: Send + 'static>(
        &self,
        size: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> {
        self.judge(size / SCAN_SPEED, work)
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        size: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if size <= SMALL {
            self.make_way().await;
            return work();
        }
        self.on_worker(work).await
    }

    async fn on_worker<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.budget.worker_turns.wait(self.owner).await;
        let worker = Arc::clone(&self.budget.workers).acquire_owned().await;
        let threads = THREADS.as_ref().map_or_else(|_| Handle::current(), |it| it.handle().clone());
        // A worker would keep the allocator locked while it waits for a core.
        if self.budget.used() > self.budget.pool / 8 {
            os::return_freed_memory_above(self.budget.pool.saturating_add(self.budget.pool / 2));
        }
        // The work keeps its place even if nobody waits for it any more.
        let done = threads.spawn_blocking(move || (work(), turn, worker).0).await;
        match done.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(output) => output,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The process is exiting.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}
