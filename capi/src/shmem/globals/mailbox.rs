//! How a PE reaches variables that no transport can: it asks a thread of the PE that owns them.
//!
//! Requests travel through a mailbox in each heap, as puts with signals, so they work over every
//! transport, and the owner's thread answers whatever its program does. A PE has one request
//! under way at a time:
//!
//! 1. The caller packs a put's data into its own caller's buffer. It puts the [`Request`] into its
//!    slot on the owner, with a signal that sets its sequence word there to a new number.
//! 2. The owner sees that word change. It gets a put's data into its owner's buffer, and lets the
//!    core do the operation between that buffer and the variables.
//! 3. The owner puts any result into the caller's buffer, with a signal that sets the caller's
//!    answer word to the request's number.
//!
//! So every operation is complete on return. A request goes on the caller's context, which orders
//! it after what the program has fenced. All atomics on a variable are the owner's CPU's.

use crate::Address;

/// What every heap sets aside. It is enough for 7,000 PEs.
pub(super) const MAILBOX_BYTES: usize = 1 << 20;
pub(super) const BUFFER_BYTES: usize = 256 << 10;
const LINE_BYTES: usize = 128;
pub(super) const WORD_BYTES: usize = size_of::<u64>();

/// Its last word is free.
pub(super) fn mailbox_bytes(n_pes: usize) -> usize {
    MAILBOX_BYTES.max(Mailbox { start: 0, n_pes }.slot(n_pes) + WORD_BYTES)
}

/// The parts of a mailbox, in their order.
#[derive(Clone, Copy)]
pub(super) struct Mailbox {
    pub start: Address,
    pub n_pes: usize,
}

impl Mailbox {
    pub fn callers_buffer(self) -> Address {
        self.start
    }

    pub fn owners_buffer(self) -> Address {
        self.start + BUFFER_BYTES
    }

    pub fn answer(self) -> Address {
        self.start + 2 * BUFFER_BYTES
    }

    pub fn sequence(self, caller: usize) -> Address {
        self.answer() + LINE_BYTES + caller * WORD_BYTES
    }

    pub fn slot(self, caller: usize) -> Address {
        self.sequence(self.n_pes).next_multiple_of(LINE_BYTES) + caller * size_of::<Request>()
    }
}

pub(super) const PUT: u32 = 0;
pub(super) const GET: u32 = 1;
pub(super) const ATOMIC: u32 = 2;

/// An operation on `count` runs of the owner's variables, which lie side by side in a buffer.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Request {
    pub kind: u32,
    pub op: u32,
    /// Of the first run, in the image.
    pub offset: usize,
    pub stride: usize,
    pub run: usize,
    pub count: usize,
    /// An atomic's, or the data of a put that fits.
    pub operand: u64,
    pub compare: u64,
}

impl Request {
    pub fn bytes(&self) -> usize {
        self.run.saturating_mul(self.count)
    }

    pub fn is_inline(&self) -> bool {
        self.kind == PUT && self.bytes() <= WORD_BYTES
    }
}
