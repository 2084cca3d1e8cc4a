//! The messages between a PE and the hub. A frame is a 32-bit length and a postcard body.
//!
//! Every connection starts with the [handshake](crate::handshake): the hub sends a [`Challenge`],
//! the PE an [`Answer`], and the hub a [`Verdict`]. The context is the job's id, and the claim is a
//! [`Purpose`]. After that the PE sends [`ToHub`] and the hub sends [`ToPe`].

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_bytes::ByteBuf;

use crate::compact::{PeSet, Portions};
use crate::handshake::{Nonce, Proof};
use crate::{Awaited, Failure, Notice};

/// Changes whenever a message does.
pub(crate) const PROTOCOL: [u8; 12] = *b"rocshmem-rs8";
/// The longest frame from a peer that has not proved itself.
pub(crate) const HANDSHAKE_LIMIT: usize = 256;
/// The most bytes that one all-gather may return.
pub(crate) const GATHER_LIMIT: usize = 1 << 30;
pub(crate) const FRAME_LIMIT: usize = GATHER_LIMIT + (1 << 26);

const HEADER: usize = size_of::<u32>();

/// The first message of a connection.
#[derive(Serialize, Deserialize)]
pub(crate) struct Challenge {
    pub protocol: [u8; 12],
    pub nonce: Nonce,
    /// The hub's `JobId`. A PE of another job hangs up, and tries again later.
    pub job: [u8; 32],
}

/// The handshake's answer. Its claim is an encoded [`Purpose`].
pub(crate) type Answer = ByteBuf;

#[derive(Serialize, Deserialize)]
pub(crate) enum Verdict {
    /// With the hub's proof, and its number for the connection.
    Accepted(Proof, usize),
    WrongSecret,
}

/// What a connection is for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// All-gathers. `meeting` tells apart the worlds that meet at one address.
    Data { meeting: u64 },
    /// News of failure. Opening it registers the PE in a world.
    Liveness(Registration),
    /// Ties a world that met elsewhere to the launcher, which knows this process as `pe`.
    Supervision { pe: usize },
}

/// Who a PE is, and which world it joins.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Registration {
    pub meeting: u64,
    pub pe: usize,
    pub n_pes: usize,
    /// The hub's number for the PE's data connection.
    pub data_id: usize,
}

/// Identifies an all-gather, or the team of a [`Notice`]. A PE has at most one in progress for
/// each value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct GatherId {
    pub tag: u64,
    pub members: PeSet,
}

impl GatherId {
    /// The meeting itself, which is awaited like an all-gather.
    pub const MEETING: Self = Self {
        tag: 0,
        members: PeSet::EMPTY,
    };

    pub fn new(tag: u64, members: Vec<usize>) -> Self {
        let members = PeSet::of(members);
        Self { tag, members }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Contribution {
    pub what: String,
    /// Whether the call is `finalize`, which must not pair with another all-gather.
    pub finalizes: bool,
    pub bytes: ByteBuf,
    /// In an all-to-all, what each member gets in place of `bytes`.
    pub parts: Option<Portions>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ToHub {
    /// The hub answers with [`ToPe::Gathered`] once all members have sent theirs.
    Gather(GatherId, Contribution),
    /// The hub answers with [`ToPe::Missing`].
    WhoIsMissing(GatherId),
    Fail(Failure),
    /// The close that follows is not this PE's fault.
    Goodbye,
    /// The hub answers with [`ToPe::Missing`].
    Waiting(GatherId, Notice),
    /// The hub passes the first of these on, as [`ToPe::Leaving`].
    Leaving,
    /// After that, a PE has been in a wait for so long.
    StillWaiting(Duration, Awaited),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToPe {
    Gathered(GatherId, Portions),
    Missing(GatherId, PeSet),
    Failed(Failure),
    /// All PEs have finalized, so the close that follows is no failure.
    Finalized,
    Leaving(usize),
}

pub(crate) fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut frame =
        postcard::to_extend(message, vec![0; HEADER]).expect("our messages always serialize");
    let length = u32::try_from(frame.len() - HEADER).expect("senders keep to GATHER_LIMIT");
    frame[..HEADER].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Cuts a byte stream into messages. It holds only bytes that have arrived, whatever a length
/// claims.
#[derive(Default)]
pub(crate) struct Decoder {
    buffer: Vec<u8>,
}

impl Decoder {
    /// Reads until a message is whole. After `WouldBlock` it can be called again.
    pub fn read<T: DeserializeOwned>(
        &mut self,
        mut from: impl Read,
        limit: usize,
    ) -> io::Result<T> {
        let mut chunk = [0; 16 << 10];
        loop {
            if let Some(message) = self.take(limit)? {
                return Ok(message);
            }
            match from.read(&mut chunk) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => self.buffer.extend_from_slice(&chunk[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn take<T: DeserializeOwned>(&mut self, limit: usize) -> io::Result<Option<T>> {
        let Some((header, rest)) = self.buffer.split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(*header) as usize;
        if length > limit {
            return Err(io::Error::new(ErrorKind::InvalidData, "oversized frame"));
        }
        let Some((body, rest)) = rest.split_at_checked(length) else {
            return Ok(None);
        };
        let Ok((message, [])) = postcard::take_from_bytes(body) else {
            return Err(io::Error::new(ErrorKind::InvalidData, "malformed frame"));
        };
        self.buffer = rest.to_vec();
        Ok(Some(message))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn gather() -> impl Strategy<Value = ToHub> {
        (
            any::<u64>(),
            vec(0..usize::MAX, 0..9),
            any::<bool>(),
            vec(any::<u8>(), 0..300),
            vec(vec(any::<u8>(), 0..9).prop_map(ByteBuf::from), 0..3),
        )
            .prop_map(|(tag, members, finalizes, bytes, parts)| {
                let (what, bytes) = ("é".to_owned(), bytes.into());
                ToHub::Gather(
                    GatherId::new(tag, members),
                    Contribution {
                        what,
                        finalizes,
                        bytes,
                        parts: (!parts.is_empty()).then(|| Portions::of(&parts)),
                    },
                )
            })
    }

    proptest! {
        #[test]
        fn messages_survive_any_cuts(sent in vec(gather(), 0..5), chunk in 1..400usize) {
            let stream: Vec<u8> = sent.iter().flat_map(frame).collect();
            let (mut decoder, mut received) = (Decoder::default(), Vec::<ToHub>::new());
            for mut chunk in stream.chunks(chunk) {
                while let Ok(message) = decoder.read(&mut chunk, FRAME_LIMIT) {
                    received.push(message);
                }
            }
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn a_cut_frame_is_no_message(sent in gather(), cut: prop::sample::Index) {
            let frame = frame(&sent);
            let cut = &frame[..cut.index(frame.len())];
            let error = Decoder::default().read::<ToHub>(cut, FRAME_LIMIT).unwrap_err();
            prop_assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
        }

        #[test]
        fn an_oversized_frame_is_refused_by_its_header(length in HANDSHAKE_LIMIT as u32 + 1..) {
            let header = &length.to_le_bytes()[..];
            let error = Decoder::default().read::<ToHub>(header, HANDSHAKE_LIMIT).unwrap_err();
            prop_assert_eq!(error.kind(), ErrorKind::InvalidData);
        }

        #[test]
        fn any_body_is_a_message_or_an_error(tag in 0..5u8, rest in vec(any::<u8>(), 0..40)) {
            let stream = [&(rest.len() as u32 + 1).to_le_bytes()[..], &[tag], &rest].concat();
            match Decoder::default().read::<ToHub>(&stream[..], FRAME_LIMIT) {
                Ok(message) => prop_assert!(frame(&message).len() <= stream.len()),
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidData),
            }
        }
    }
}
