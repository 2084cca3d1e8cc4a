//! What PEs tell each other in order to connect.

use serde::{Deserialize, Serialize};

use crate::addressing::Address;
use crate::registration::Key;
use crate::{Error, Result};

/// The memory that a PE opens to its peers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Keys {
    /// The address of its heap's reservation. Each piece has an rkey of its own.
    pub heap: u64,
    /// The word that is non-zero once its job has failed.
    pub abort_flag: Key,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Card {
    pub address: Address,
    /// The sequence number with which its queue pairs start.
    pub first_packet: u32,
    /// Reads and atomics that it allows in flight on a queue pair.
    pub reads: u8,
    pub message_bytes: u32,
    pub keys: Keys,
    /// Its queue pairs' numbers. Each lane has one for each PE, and the proxy's lane is first.
    pub pairs: Vec<u32>,
}

impl Card {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a card holds only numbers and names")
    }

    /// Reads the card of a peer that is set up as this PE is.
    pub fn decode_like(&self, bytes: &[u8]) -> Result<Self> {
        let card: Self = postcard::from_bytes(bytes).map_err(Error::at("reading its card"))?;
        let (here, there) = (self.pairs.len(), card.pairs.len());
        if here != there {
            return Err(Error(format!(
                "it has {there} queue pairs, and this PE has {here}"
            )));
        }
        Ok(card)
    }
}
