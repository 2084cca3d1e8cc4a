//! Keys that are made from a job's secret.

use std::io;

use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256};

use crate::Error;

pub(crate) fn random_bytes() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

/// A digest of what a launcher knows of a job. It tells apart jobs that share a root address and a
/// secret. The default is for a job whose address no other job shares.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct JobId(pub [u8; 32]);

impl JobId {
    pub fn of(facts: impl Iterator<Item = String>) -> Self {
        Self(Sha256::digest(Vec::from_iter(facts).join("\0")).into())
    }
}

/// An HMAC-SHA-256 key that all PEs of a job hold, for a [handshake](crate::handshake).
#[derive(Clone, Copy)]
pub struct SharedKey(pub(crate) [u8; 32]);

impl SharedKey {
    /// The key of those who know `secret`.
    pub fn of(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }

    pub(crate) fn random() -> Result<Self, Error> {
        random_bytes().map(Self).map_err(Error::io("draw a secret"))
    }

    /// A key whose proofs are of no use under any other `label`. A label is shorter than the two
    /// nonces of a transcript, so no handshake can reveal the derived key as its proof.
    pub(crate) fn derive(&self, label: &[u8]) -> Self {
        Self(self.prove(label))
    }

    /// Shows that the author of `message` holds the key, and does not give it away.
    pub fn prove(&self, message: &[u8]) -> [u8; 32] {
        self.mac(message).finalize().into_bytes().into()
    }

    /// Checks a proof, in constant time.
    pub(crate) fn accepts(&self, message: &[u8], proof: &[u8]) -> bool {
        self.mac(message).verify_slice(proof).is_ok()
    }

    fn mac(&self, message: &[u8]) -> Hmac<Sha256> {
        Hmac::new_from_slice(&self.0)
            .expect("HMAC takes keys of any length")
            .chain_update(message)
    }
}
