//! How many connections each listener takes, so that together they fit our descriptors.

use std::time::Duration;

use crate::os;
use crate::policy::Limits;

/// About a quarter of the descriptors is left for servers, the relay and files.
pub struct Capacity {
    pub agent: Room,
    pub admin: Room,
    pub control: Room,
    /// WebSockets that have signed in.
    pub upgraded: usize,
}

#[derive(Clone, Copy)]
pub struct Room {
    pub connections: usize,
    /// How long a new connection has to send its request, before it may have to make way.
    pub grace: Duration,
    /// So many over the limit are told why. More are just closed.
    pub turned_away: usize,
    /// Whether a connection stays while its request is under way.
    pub keeps_requests: bool,
}

impl Capacity {
    pub fn of(limits: &Limits) -> Self {
        let part = |fraction: usize| (os::max_descriptors() / fraction).max(1);
        let within = |fraction| limits.max_connections.get().min(part(fraction));
        let room = |connections, millis| Room {
            connections,
            grace: Duration::from_millis(millis),
            turned_away: part(128).min(32),
            keeps_requests: true,
        };
        // With fewer places, each must come free sooner, or a flood would back up.
        Self {
            agent: room(within(2), 25),
            // Its requests change nothing, and anybody can send them.
            admin: Room { keeps_requests: false, ..room(within(16).min(64), 5) },
            control: room(within(32).min(64), 10),
            upgraded: within(8),
        }
    }
}
