//! What a proof is good for, and what it is not.

use rocshmem_bootstrap::SharedKey;
use rocshmem_bootstrap::handshake::{Answered, Challenged, answer, challenge};
use rstest::rstest;

fn key() -> SharedKey {
    SharedKey::of(b"secret")
}

/// Both ends and the answer, when the dialler has this secret and context.
fn start(secret: &str, context: &str) -> (Challenged, Answered, Vec<u8>) {
    let (listener, nonce) = challenge(b"here").unwrap();
    let key = SharedKey::of(secret.as_bytes());
    let (dialler, sent) = answer(&key, context.as_bytes(), &nonce, b"PE 3").unwrap();
    (listener, dialler, sent)
}

#[test]
fn holders_of_one_key_accept_each_other() {
    let (listener, dialler, sent) = start("secret", "here");
    let (claim, proof) = listener.check(&key(), &sent).unwrap();
    assert_eq!(claim, b"PE 3");
    dialler.check(&key(), &proof).unwrap();
}

#[rstest]
#[case::secret("guess", "here")]
#[case::context("secret", "there")]
fn the_dialler_must_have_the_same(#[case] secret: &str, #[case] context: &str) {
    let (listener, _, sent) = start(secret, context);
    assert!(listener.check(&key(), &sent).is_err());
}

#[test]
fn a_changed_or_cut_answer_is_refused() {
    let (listener, _, sent) = start("secret", "here");
    for index in 0..sent.len() {
        let mut changed = sent.clone();
        changed[index] ^= 1;
        assert!(listener.check(&key(), &changed).is_err());
        assert!(listener.check(&key(), &sent[..index]).is_err());
    }
}

#[test]
fn an_answer_serves_one_challenge() {
    let [(_, _, sent), (other, ..)] = [(); 2].map(|()| start("secret", "here"));
    assert!(other.check(&key(), &sent).is_err());
}

#[test]
fn a_listeners_proof_serves_one_answer() {
    let (listener, nonce) = challenge(b"here").unwrap();
    let [(_, sent), (other, _)] = [(); 2].map(|()| answer(&key(), b"here", &nonce, b"").unwrap());
    let (_, proof) = listener.check(&key(), &sent).unwrap();
    assert!(other.check(&key(), &proof).is_err());
}

#[test]
fn a_dialler_refuses_its_own_proof() {
    let (_, dialler, sent) = start("secret", "here");
    assert!(dialler.check(&key(), &sent[sent.len() - 32..]).is_err());
}
