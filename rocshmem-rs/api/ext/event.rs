//! Events, which order one stream's work after another's.

use super::Extension;
use crate::{Result, Stream};

/// A point in a stream's work. In a graph that is being captured, a record and a wait join streams.
///
/// # Errors
/// A call fails once the job has, or for another world's stream.
pub struct Event {
    event: Box<dyn rocshmem_device::Event>,
    world: Extension,
}

impl Event {
    /// The point after the work that `stream` has now.
    pub fn new(stream: &Stream) -> Result<Self> {
        stream.runtime.monitor.check()?;
        let event = stream.tracked.stream().create_event()?;
        let event = Self {
            event,
            world: Extension::of(&stream.runtime),
        };
        event.record(stream).map(|()| event)
    }

    /// Moves the point. Streams that already wait keep the earlier one.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        self.world
            .queue(stream, [], |stream| self.event.record(stream))
    }

    /// Holds the later work of `stream` until the point has been reached.
    pub fn hold(&self, stream: &Stream) -> Result<()> {
        self.world
            .queue(stream, [], |stream| self.event.hold(stream))
    }

    /// Whether it has been.
    pub fn has_happened(&self) -> Result<bool> {
        self.world.check_not_forked()?;
        let has_happened = self.event.has_happened()?;
        self.world.check().map(|()| has_happened)
    }
}
