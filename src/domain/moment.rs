//! Time as a value, so that the code that decides never reads a clock.

use std::ops::Add;
use std::time::{Duration, Instant, SystemTime};

/// Both clocks at once. The steady one stops while the machine sleeps and the wall clock can be
/// set back, so a deadline has passed as soon as either says so.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub steady: Instant,
    pub wall: SystemTime,
}

impl Moment {
    /// The time left until `deadline`; zero once it has passed.
    pub fn until(self, deadline: Self) -> Duration {
        let by_wall = deadline.wall.duration_since(self.wall).unwrap_or_default();
        deadline.steady.saturating_duration_since(self.steady).min(by_wall)
    }

    pub fn has_reached(self, deadline: Self) -> bool {
        self.until(deadline).is_zero()
    }

    pub fn unix_seconds(self) -> u64 {
        self.wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }

    pub fn rfc3339(self) -> String {
        humantime::format_rfc3339_millis(self.wall.max(SystemTime::UNIX_EPOCH)).to_string()
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, wait: Duration) -> Self {
        Self { steady: self.steady + wait, wall: self.wall + wait }
    }
}
