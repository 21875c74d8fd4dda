//! The queue of notifications that a client has yet to read.

use std::sync::Arc;

use tokio::sync::mpsc;

use crate::protocol::JsonBuf;
use crate::protocol::budget::{Charged, Share};

const MAX_UNREAD: usize = 256;

pub type Notifications = mpsc::Receiver<Charged<JsonBuf>>;

/// It closes when the client hangs up.
#[derive(Clone)]
pub struct Notifier {
    queue: mpsc::Sender<Charged<JsonBuf>>,
    share: Arc<Share>,
}

impl Notifier {
    pub fn new(share: Share) -> (Self, Notifications) {
        let (queue, notifications) = mpsc::channel(MAX_UNREAD);
        (Self { queue, share: Arc::new(share) }, notifications)
    }

    /// Returns false if it was dropped, since the client has too much unread.
    pub fn send(&self, notification: JsonBuf) -> bool {
        let mut held = self.share.reservation();
        held.try_hold(notification.size())
            && self.queue.try_send(Charged(notification, held)).is_ok()
    }

    pub async fn closed(&self) {
        self.queue.closed().await;
    }

    pub fn is_closed(&self) -> bool {
        self.queue.is_closed()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.share, &other.share)
    }
}
