//! Judging a large request can take our one thread a fifth of a second. So a session's large
//! requests take turns, and other sessions are heard between them.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::sleep;

use crate::domain::{SessionId, lock};

const LARGE: usize = 16 << 10;
/// It need only last until the runtime has next looked at its sockets.
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Fairness(Arc<Mutex<HashSet<SessionId>>>);

impl Fairness {
    pub async fn wait(&self, session: &SessionId, request_size: usize) {
        if request_size < LARGE {
            return;
        }
        while !lock(&self.0).insert(session.clone()) {
            sleep(PAUSE).await;
        }
        let (taken, session) = (Arc::clone(&self.0), session.clone());
        tokio::spawn(async move {
            sleep(PAUSE).await;
            lock(&taken).remove(&session);
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_a_sessions_next_large_request_waits() {
        let fairness = Fairness::default();
        let [greedy, other] = [(); 2].map(|()| SessionId::generate().unwrap());
        let passes = |session, size| fairness.wait(session, size).now_or_never().is_some();
        assert!(passes(&greedy, LARGE));
        assert!(!passes(&greedy, LARGE));
        assert!(passes(&greedy, LARGE - 1));
        assert!(passes(&other, LARGE));
        let turn = tokio::time::timeout(Duration::from_secs(60), fairness.wait(&greedy, LARGE));
        assert!(turn.await.is_ok());
    }
}
