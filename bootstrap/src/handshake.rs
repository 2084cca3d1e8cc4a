//! The challenge-response in which both ends of a connection prove that they hold a [`SharedKey`].
//!
//! It does no I/O: the bootstrap and the TCP engine each carry its three messages in their own way.
//!
//! 1. The listener sends a nonce: the *challenge*.
//! 2. The dialler sends a *claim* of who it is, a nonce of its own, and its proof: the *answer*.
//! 3. The listener checks that proof, and only then sends its own.
//!
//! A proof is the HMAC of its author's role and the *transcript*: a context that both ends know,
//! the challenge, the claim and the dialler's nonce. The nonces make it good for one connection,
//! the context for one listener, and the role keeps it from being reflected to its author. Under
//! one key, either all contexts or all claims have one length, so a transcript has only one
//! reading.

use std::io::{self, ErrorKind};

use crate::key::{SharedKey, random_bytes};

/// Bytes that nobody can predict.
pub type Nonce = [u8; 32];
/// An HMAC-SHA-256.
pub type Proof = [u8; 32];

/// The bytes that an answer has after its claim.
pub const ANSWER_TAIL: usize = size_of::<Nonce>() + size_of::<Proof>();

const DIALLER: &[u8] = &[1];
const LISTENER: &[u8] = &[2];

/// A listener that has sent its challenge. It holds the transcript so far.
pub struct Challenged(Vec<u8>);

/// A dialler that has sent its answer. It holds the transcript.
pub struct Answered(Vec<u8>);

/// Step 1: gives the challenge to send.
pub fn challenge(context: &[u8]) -> io::Result<(Challenged, Nonce)> {
    let nonce = random_bytes()?;
    Ok((Challenged([context, &nonce].concat()), nonce))
}

/// Step 2: gives the answer to send.
pub fn answer(
    key: &SharedKey,
    context: &[u8],
    challenge: &[u8],
    claim: &[u8],
) -> io::Result<(Answered, Vec<u8>)> {
    let nonce = random_bytes()?;
    let transcript = [context, challenge, claim, &nonce].concat();
    let proof = key.prove(&[DIALLER, &transcript].concat());
    Ok((Answered(transcript), [claim, &nonce, &proof].concat()))
}

impl Challenged {
    /// Step 3: gives the dialler's claim, and the proof to send.
    ///
    /// # Errors
    /// [`ErrorKind::PermissionDenied`] unless `answer` proves the claim.
    pub fn check<'a>(&self, key: &SharedKey, answer: &'a [u8]) -> io::Result<(&'a [u8], Proof)> {
        let claim_bytes = answer.len().checked_sub(ANSWER_TAIL).ok_or_else(denied)?;
        let (signed, proof) = answer.split_at(claim_bytes + size_of::<Nonce>());
        verify(key, &[DIALLER, &self.0, signed].concat(), proof)?;
        let own = key.prove(&[LISTENER, &self.0, signed].concat());
        Ok((&answer[..claim_bytes], own))
    }
}

impl Answered {
    /// Checks the listener's proof.
    ///
    /// # Errors
    /// [`ErrorKind::PermissionDenied`] if it is wrong.
    pub fn check(&self, key: &SharedKey, proof: &[u8]) -> io::Result<()> {
        verify(key, &[LISTENER, &self.0].concat(), proof)
    }
}

fn verify(key: &SharedKey, message: &[u8], proof: &[u8]) -> io::Result<()> {
    key.accepts(message, proof).then_some(()).ok_or_else(denied)
}

fn denied() -> io::Error {
    let problem = "it does not know the job's secret";
    io::Error::new(ErrorKind::PermissionDenied, problem)
}
