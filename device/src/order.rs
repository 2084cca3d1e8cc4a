//! An order across a device's streams, made of events.
//!
//! Each piece of work waits for an event, and records it again. A stream that is being captured
//! cannot share an event with one that is not, so each capture has an event of its own. Where the
//! driver allows, its graph also waits for the common event and records it at every launch.

use std::collections::VecDeque;

use crate::{Event, Result, Stream};

/// The captures that may be under way at once. No driver says when one has ended.
const CAPTURES: usize = 16;

/// Makes pieces of work run one after another, whichever streams they are queued on. A graph that
/// has captured some of them must not be launched once this is dropped.
pub struct StreamOrder {
    common: Box<dyn Event>,
    /// The oldest first.
    captures: VecDeque<Capture>,
}

struct Capture {
    number: u64,
    event: Box<dyn Event>,
    last_stream: usize,
    record_node: Option<usize>,
}

impl StreamOrder {
    /// One for `stream` and the other streams of its device.
    pub fn new(stream: &dyn Stream) -> Result<Self> {
        Ok(Self {
            common: stream.create_event()?,
            captures: VecDeque::new(),
        })
    }

    /// Makes what `queue` puts on `stream` start after the work before it has ended.
    pub fn append(
        &mut self,
        stream: &dyn Stream,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (common, captures) = (&self.common, &mut self.captures);
        let Some(number) = common.capture_of(stream)? else {
            common.hold(stream)?;
            queue()?;
            return common.record(stream);
        };
        let capture = match captures.iter().position(|known| known.number == number) {
            Some(index) => {
                // ROCm takes a stream that waits for its own event for one that has forked.
                if captures[index].last_stream != stream.raw() {
                    captures[index].event.hold(stream)?;
                }
                &mut captures[index]
            }
            None => {
                common.hold_launches(stream)?;
                if captures.len() == CAPTURES {
                    captures.pop_front();
                }
                captures.push_back(Capture {
                    number,
                    event: stream.create_event()?,
                    last_stream: stream.raw(),
                    record_node: None,
                });
                captures.back_mut().expect("just added")
            }
        };
        queue()?;
        capture.last_stream = stream.raw();
        capture.event.record(stream)?;
        common.record_in_launches(stream, &mut capture.record_node)
    }
}
