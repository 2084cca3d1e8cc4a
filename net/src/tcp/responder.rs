//! The end of a connection that serves requests.

use std::time::{Duration, Instant};

use super::mover::Mover;
use super::pipe::{Cargo, Dock, Pipe};
use super::requester::WINDOW;
use super::wire::{AWAITED, CONTINUED, DATA, DONE, FENCED, FETCHES, Frame, Header};
use crate::{Inline, Result};

/// An answer costs both ends a system call, so one that nobody awaits is put off this long.
const ANSWER_DELAY: Duration = Duration::from_micros(200);

pub(super) struct Responder {
    pub pipe: Pipe,
    debt: Debt,
}

/// The requests that are done and not yet answered.
#[derive(Default)]
struct Debt {
    count: u64,
    is_awaited: bool,
    since: Option<Instant>,
    /// The last frame was a fence that names no memory.
    owes_fence: bool,
}

impl Responder {
    pub fn new(pipe: Pipe) -> Self {
        Self {
            pipe,
            debt: Debt::default(),
        }
    }

    pub fn has_work(&self) -> bool {
        self.pipe.has_work() || self.debt.count > 0
    }

    pub fn turn(&mut self, dock: &mut Dock) -> Result<()> {
        let debt = &mut self.debt;
        self.pipe.receive(dock, |pipe, mover, frame, flags| {
            serve(pipe, mover, debt, frame, flags)
        })?;
        if debt.count > 0
            && (debt.is_awaited
                || debt.since.get_or_insert_with(Instant::now).elapsed() > ANSWER_DELAY)
        {
            let done = Header {
                kind: DONE,
                offset: std::mem::take(debt).count,
                ..Header::default()
            };
            self.pipe.queue(done, Cargo::Nothing);
        }
        self.pipe.send(dock)
    }
}

fn serve(
    pipe: &mut Pipe,
    mover: &mut Mover,
    debt: &mut Debt,
    frame: Frame,
    flags: u8,
) -> Result<()> {
    // Each request in the window leaves at most its data and its completion here.
    if pipe.queued() > 2 * WINDOW {
        return Err(pipe.broken("it makes requests and reads no answers"));
    }
    let data = |offset, bytes: usize| Header {
        kind: DATA,
        bytes: bytes as u32,
        offset,
        ..Header::default()
    };
    debt.owes_fence |= flags & FENCED != 0;
    match frame {
        Frame::Nop => {}
        Frame::Write(to, payload) => {
            if std::mem::take(&mut debt.owes_fence) {
                mover.fence(to)?;
            }
            // SAFETY: `receive` keeps the payload until the mover has settled.
            unsafe { mover.deliver(to, payload) }?;
        }
        Frame::Read(from, bytes) => pipe.queue(data(from.offset, bytes), Cargo::Range(from)),
        Frame::Atomic(word, atomic) => {
            mover.settle()?;
            let earlier = mover.target.atomic(word, atomic)?.to_le_bytes();
            if flags & FETCHES != 0 {
                let inline = Inline::new(&earlier).expect("a word fits");
                pipe.queue(data(0, earlier.len()), Cargo::Inline(inline));
            }
        }
        Frame::Data(_) | Frame::Done(_) => {
            return Err(pipe.broken("it answered what was not asked"));
        }
    }
    if flags & CONTINUED == 0 {
        debt.count += 1;
        debt.is_awaited |= flags & AWAITED != 0;
    }
    Ok(())
}
