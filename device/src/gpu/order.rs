//! An order across a GPU's streams, made of events.
//!
//! Each piece of work waits for an event, and records it again. A stream that is being captured
//! cannot share an event with one that is not, so each capture has an event of its own. Where the
//! driver allows, its graph also waits for the common event and records it at every launch.

use std::collections::VecDeque;

use crate::{Result, Stream, StreamOrder};

/// The captures that may be under way at once. No driver says when one has ended.
const CAPTURES: usize = 16;

/// A vendor's event. Streams are that vendor's handles.
pub(crate) trait Event: Send + Sized {
    /// Another of the same device.
    fn sibling(&self) -> Result<Self>;

    /// The number of the capture that `stream` is in, if any.
    fn capture_of(&self, stream: usize) -> Result<Option<u64>>;

    fn record(&self, stream: usize) -> Result<()>;

    /// Holds `stream` until the last record has happened. It does nothing before the first.
    fn hold(&self, stream: usize) -> Result<()>;

    /// The same for every launch of the graph that `stream` is capturing.
    fn hold_launches(&self, _stream: usize) -> Result<()> {
        Ok(())
    }

    /// Makes every launch of that graph record this event, after what `stream` has captured so
    /// far. One `node` does that for the whole capture, and is made on the first call.
    fn record_in_launches(&self, _stream: usize, _node: &mut Option<usize>) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct EventOrder<E> {
    common: E,
    /// The oldest first.
    captures: VecDeque<Capture<E>>,
}

struct Capture<E> {
    number: u64,
    event: E,
    last_stream: usize,
    record_node: Option<usize>,
}

impl<E> EventOrder<E> {
    pub fn new(common: E) -> Self {
        Self {
            common,
            captures: VecDeque::new(),
        }
    }
}

impl<E: Event> StreamOrder for EventOrder<E> {
    fn append(&mut self, stream: &dyn Stream, queue: &dyn Fn() -> Result<()>) -> Result<()> {
        let (common, captures, stream) = (&self.common, &mut self.captures, stream.raw());
        let Some(number) = common.capture_of(stream)? else {
            common.hold(stream)?;
            queue()?;
            return common.record(stream);
        };
        let capture = match captures.iter().position(|known| known.number == number) {
            Some(index) => {
                // ROCm takes a stream that waits for its own event for one that has forked.
                if captures[index].last_stream != stream {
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
                    event: common.sibling()?,
                    last_stream: stream,
                    record_node: None,
                });
                captures.back_mut().expect("just added")
            }
        };
        queue()?;
        capture.last_stream = stream;
        capture.event.record(stream)?;
        common.record_in_launches(stream, &mut capture.record_node)
    }
}
