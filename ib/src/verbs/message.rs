//! The messages that carry 32-bit atomics, which no NIC does, to the word's owner and back.
//!
//! Each is an inline send. The owner's proxy answers requests in their order, so an answer needs no
//! identifier.

use bytemuck::{Pod, Zeroable};
use rocshmem_abi::AtomicOp;
use rocshmem_net::{Atomic, Location};

/// The atomic messages that a PE may have unanswered at one peer.
pub(super) const MESSAGE_WINDOW: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AtomicMessage {
    Request(Location, Atomic),
    /// What the oldest unanswered atomic message found in its word.
    Answer(u32),
}

/// A message as it travels.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Packed {
    /// An [`AtomicOp`], or [`ANSWER`].
    kind: u32,
    region: u32,
    offset: u64,
    value: u32,
    compare: u32,
}

const ANSWER: u32 = u32::MAX;

impl AtomicMessage {
    pub fn pack(self) -> Packed {
        match self {
            Self::Request(word, atomic) => Packed {
                kind: atomic.op as u32,
                region: word.region,
                offset: word.offset,
                value: atomic.operand as u32,
                compare: atomic.compare as u32,
            },
            Self::Answer(value) => Packed {
                kind: ANSWER,
                value,
                ..Packed::zeroed()
            },
        }
    }
}

impl Packed {
    pub fn unpack(self) -> Option<AtomicMessage> {
        if self.kind == ANSWER {
            return Some(AtomicMessage::Answer(self.value));
        }
        let word = Location {
            region: self.region,
            offset: self.offset,
        };
        let atomic = Atomic {
            op: AtomicOp::from_code(self.kind)?,
            width: size_of::<u32>(),
            operand: self.value.into(),
            compare: self.compare.into(),
        };
        Some(AtomicMessage::Request(word, atomic))
    }
}
