//! An order across a device's streams, made of events.
//!
//! Each piece of work waits for an event, and records it again. A stream that is being captured
//! cannot share an event with one that is not, so each capture has an event of its own. Where the
//! driver allows, its graph also waits for the common event and records it at every launch.
//!
//! A record takes a GPU 3 µs. So work that follows the last on the same stream is offered a ticket, a
//! number that it can show by itself as it ends. Work on other streams then waits for that.

use std::collections::VecDeque;

use crate::{Event, Result, Stream};

/// The captures that may be under way at once. No driver says when one has ended.
const CAPTURES: usize = 16;

/// Makes pieces of work run one after another, whichever streams they are queued on. A graph that
/// has captured some of them must not be launched once this is dropped.
pub struct StreamOrder {
    common: Box<dyn Event>,
    /// The identity of the stream with the last work. There is none after any capture, since a
    /// graph's launch may then come at any time.
    last_stream: Option<u64>,
    ticket_word: u64,
    last_ticket: u64,
    /// Whether the last work outside a capture has taken that ticket, and so has left no record.
    is_ticket_due: bool,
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
    /// One for `stream` and the other streams of its device, whose work shows tickets at that word.
    ///
    /// # Safety
    /// It is an aligned word of 8 bytes that the device reaches for as long as work is appended.
    pub unsafe fn new(stream: &dyn Stream, ticket_word: u64) -> Result<Self> {
        Ok(Self {
            common: stream.create_event()?,
            last_stream: None,
            ticket_word,
            last_ticket: 0,
            is_ticket_due: false,
            captures: VecDeque::new(),
        })
    }

    /// The last that any work has taken, or 0.
    pub fn last_ticket(&self) -> u64 {
        self.last_ticket
    }

    /// Makes what `queue` puts on `stream` start after the work before it has ended. It may be given
    /// a ticket, and says whether its work will show that.
    pub fn append(
        &mut self,
        stream: &dyn Stream,
        queue: impl FnOnce(Option<u64>) -> Result<bool>,
    ) -> Result<()> {
        let (common, captures) = (&self.common, &mut self.captures);
        // SAFETY: whoever made this has vouched for the word.
        let await_ticket = || unsafe { stream.await_word(self.ticket_word, self.last_ticket) };
        let Some(number) = common.capture_of(stream)? else {
            let own = captures.is_empty().then(|| stream.identity()).flatten();
            let follows_itself = own.is_some() && own == self.last_stream;
            if !follows_itself {
                if self.is_ticket_due {
                    await_ticket()?;
                }
                common.hold(stream)?;
            }
            self.is_ticket_due = queue(follows_itself.then_some(self.last_ticket + 1))?;
            self.last_stream = own;
            self.last_ticket += u64::from(self.is_ticket_due);
            return if self.is_ticket_due {
                Ok(())
            } else {
                common.record(stream)
            };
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
                // Even if it is not due, so that all graphs of the same calls have one shape.
                if self.last_ticket > 0 {
                    await_ticket()?;
                }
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
        queue(None)?;
        capture.last_stream = stream.raw();
        capture.event.record(stream)?;
        common.record_in_launches(stream, &mut capture.record_node)
    }
}
