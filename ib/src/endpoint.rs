//! What PEs tell each other in order to connect.

use serde::{Deserialize, Serialize};

use crate::addressing::PortAddress;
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
pub(crate) struct Endpoint {
    pub address: PortAddress,
    /// The sequence number with which its queue pairs start.
    pub first_packet: u32,
    /// Reads and atomics that it allows in flight on a queue pair.
    pub reads: u8,
    pub message_bytes: u32,
    pub keys: Keys,
    /// Its queue pairs' numbers. Each queue set has one for each PE, and the proxy's set is first.
    pub pairs: Vec<u32>,
}

impl Endpoint {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("an endpoint holds only numbers and names")
    }

    /// Decodes the endpoint of a peer that is set up as this PE is.
    pub fn decode_like(&self, bytes: &[u8]) -> Result<Self> {
        let endpoint: Self =
            postcard::from_bytes(bytes).map_err(Error::at("reading its endpoint"))?;
        let (here, there) = (self.pairs.len(), endpoint.pairs.len());
        if here != there {
            return Err(Error(format!(
                "it has {there} queue pairs, and this PE has {here}"
            )));
        }
        Ok(endpoint)
    }
}
