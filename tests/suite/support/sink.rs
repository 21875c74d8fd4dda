//! An audit sink for tests that call the engine directly.

use keystile::engine::{Record, Sink, Unrecorded};

pub struct NoRecord;

impl Sink for NoRecord {
    fn decided(&self, _: &Record<'_>) -> Result<(), Unrecorded> {
        Ok(())
    }

    fn ended(&self, _: &Record<'_>) {}
}
