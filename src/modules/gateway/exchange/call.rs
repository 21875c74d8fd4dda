//! A request that has been allowed, for as long as the server works on it. That can take several
//! rounds, and in the stateless version several requests of its client.

use std::sync::Arc;

use tokio::sync::mpsc;

use crate::engine::Permit;
use crate::modules::gateway::{
    Connection, Forward, Input, Instance, Live, Sent, ServerRequest, Upkeep,
};
use crate::protocol::Object;
use crate::protocol::budget::Reservation;

/// A request that is allowed, and the running server that it is for.
#[derive(Clone)]
pub struct Authorized {
    pub permit: Arc<Permit<Forward>>,
    pub instance: Arc<Instance>,
    pub live: Arc<Live>,
}

pub struct Call {
    pub authorized: Authorized,
    /// The round that is under way.
    pub sent: Option<Sent>,
    /// With `may_ask`, the queue for what a handshake server asks meanwhile.
    pub inputs: Option<(mpsc::Sender<ServerRequest>, mpsc::Receiver<ServerRequest>)>,
    /// How often the server has asked for input.
    pub questions: usize,
    pub task: Option<RunningTask>,
}

/// What the server needs before it goes on.
pub enum Wanted {
    /// A stateless server has answered with these, each under its key, and with its `requestState`.
    Round(Vec<(String, Input)>, Option<String>, Reservation),
    /// A handshake server has sent this, and the call is still open.
    Request(ServerRequest),
}

impl Wanted {
    pub fn inputs(&self) -> Vec<(&str, &Input)> {
        match self {
            Self::Round(inputs, ..) => inputs.iter().map(|(key, input)| (&**key, input)).collect(),
            Self::Request(request) => vec![(request.input.kind.name(), &request.input)],
        }
    }
}

/// What is added to a request when it is sent again.
#[derive(Default)]
pub struct Retry {
    pub state: Option<String>,
    pub responses: Option<Object>,
}

/// A task of the server's. Dropping it cancels the task, unless `is_over`.
pub struct RunningTask {
    pub id: String,
    pub is_over: bool,
    pub connection: Arc<Connection>,
}

impl Drop for RunningTask {
    fn drop(&mut self) {
        if !self.is_over {
            let (connection, cancel) =
                (Arc::clone(&self.connection), Upkeep::CancelTask(std::mem::take(&mut self.id)));
            tokio::spawn(async move { drop(connection.attempt(cancel).await) });
        }
    }
}
