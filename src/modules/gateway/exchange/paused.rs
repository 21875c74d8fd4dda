//! The calls that wait for a stateless client to come back with its input. The client gets only a
//! random name for one, since a server's own `requestState` could hold anything.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::call::{Call, Wanted};
use crate::domain::{Refusal, SessionId, lock, random};
use crate::engine::Session;
use crate::modules::gateway::{INPUT_TIMEOUT, TICK, Upstream};
use crate::os;
use crate::protocol::budget::Reservation;

/// Clients often do not come back, so past this a session's oldest call is given up.
const MAX_FOR_ONE: usize = 16;

struct Entry {
    session: SessionId,
    call: Call,
    wanted: Wanted,
    _held: (Reservation, AbortOnDropHandle<()>),
}

#[derive(Default)]
pub struct PausedCalls(Mutex<IndexMap<String, Entry>>);

impl PausedCalls {
    /// Returns the call's name. `held` covers its request.
    pub fn add(
        self: &Arc<Self>,
        session: &Arc<Session>,
        (call, wanted): (Call, Wanted),
        held: Reservation,
    ) -> Result<String, Refusal> {
        let (name, mut all) = (hex::encode(random::<16>()?), lock(&self.0));
        let own = Vec::from_iter(
            all.values().zip(0..).filter(|(it, _)| it.session == session.id).map(|(_, at)| at),
        );
        if let Some(oldest) = own.first().filter(|_| own.len() >= MAX_FOR_ONE) {
            all.shift_remove_index(*oldest);
        }
        let (table, key, owner) = (Arc::downgrade(self), name.clone(), Arc::clone(session));
        let expiry = tokio::spawn(async move {
            let deadline = Instant::now() + INPUT_TIMEOUT;
            while Instant::now() < deadline && owner.is_live(os::now()) {
                sleep(TICK).await;
            }
            table.upgrade().inspect(|it| drop(lock(&it.0).shift_remove(&key)));
        });
        let (session, _held) = (session.id.clone(), (held, AbortOnDropHandle::new(expiry)));
        all.insert(name.clone(), Entry { session, call, wanted, _held });
        Ok(name)
    }

    /// A name works once, for the same session and the same request.
    pub fn take(
        &self,
        name: &str,
        session: &Session,
        request: &Upstream,
    ) -> Option<(Call, Wanted)> {
        let mut all = lock(&self.0);
        all.get(name).filter(|it| {
            it.session == session.id && it.call.authorized.permit.action().request == *request
        })?;
        all.shift_remove(name).map(|entry| (entry.call, entry.wanted))
    }
}
