//! The job's secret, and the proofs that a peer knows it.

use hmac::{Hmac, Mac};
use rocshmem_settings::Secret;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::wire::Purpose;

pub(crate) type Nonce = [u8; 32];
pub(crate) type Proof = [u8; 32];

pub(crate) fn random() -> std::io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Key(pub [u8; 32]);

/// A digest of what a launcher knows of a job. It tells apart jobs that share a root address and a
/// secret. The default is that of a job whose address is its own.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct JobId(pub [u8; 32]);

impl JobId {
    pub fn of(facts: impl Iterator<Item = String>) -> Self {
        Self(Sha256::digest(Vec::from_iter(facts).join("\0")).into())
    }
}

/// Who gives a proof. It is signed too, so that a proof cannot be played back to its author.
#[derive(Clone, Copy, Serialize)]
pub(crate) enum Prover {
    Pe,
    Hub,
}

/// What both ends of one connection sign.
#[derive(Serialize)]
pub(crate) struct Transcript {
    pub hub_nonce: Nonce,
    pub pe_nonce: Nonce,
    pub purpose: Purpose,
}

/// A key that all PEs of a job hold and that has never travelled, for connections of their own.
#[derive(Clone, Copy)]
pub struct SharedKey(Key);

impl SharedKey {
    /// The key of those who know `secret`.
    pub fn of(secret: &[u8]) -> Self {
        Self(Key(Sha256::digest(secret).into()))
    }

    /// Keeps proofs made with the result apart from those of the bootstrap.
    pub(crate) fn derived_from(key: &Key) -> Self {
        Self(Key(key.sign(b"shared key").finalize().into_bytes().into()))
    }

    /// Bytes that nobody can predict, to make a proof good for one connection only.
    pub fn nonce() -> std::io::Result<[u8; 32]> {
        random()
    }

    /// Shows that the author of `message` holds the key, and does not give it away.
    pub fn prove(&self, message: &[u8]) -> [u8; 32] {
        self.0.sign(message).finalize().into_bytes().into()
    }

    /// Checks a proof, in constant time.
    pub fn accepts(&self, message: &[u8], proof: &[u8]) -> bool {
        self.0.sign(message).verify_slice(proof).is_ok()
    }
}

impl Key {
    pub fn of(secret: &Secret) -> Self {
        Self(Sha256::digest(secret.expose()).into())
    }

    /// A key that is of no use in another job with the same secret.
    pub fn for_job(&self, job: JobId) -> Self {
        Self(self.sign(&job.0).finalize().into_bytes().into())
    }

    pub fn prove(&self, prover: Prover, transcript: &Transcript) -> Proof {
        self.mac(prover, transcript).finalize().into_bytes().into()
    }

    pub fn accepts(&self, prover: Prover, transcript: &Transcript, proof: &Proof) -> bool {
        self.mac(prover, transcript).verify_slice(proof).is_ok()
    }

    fn mac(&self, prover: Prover, transcript: &Transcript) -> Hmac<Sha256> {
        self.sign(&crate::wire::frame(&(prover, transcript)))
    }

    fn sign(&self, message: &[u8]) -> Hmac<Sha256> {
        Hmac::new_from_slice(&self.0)
            .expect("HMAC takes keys of any length")
            .chain_update(message)
    }
}
