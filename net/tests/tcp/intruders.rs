//! Bad input on the engine's port, from outside the job and from inside it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use rocshmem_bootstrap::SharedKey;

use crate::support::*;

const WRITE: u8 = 2;
const READ: u8 = 3;
const ATOMIC: u8 = 4;

fn frame(kind: u8, region: u8, bytes: u32, offset: u64, payload: usize) -> Vec<u8> {
    const SWAP: u8 = 2;
    let header = [
        &[kind, 0, region, SWAP][..],
        &bytes.to_le_bytes(),
        &offset.to_le_bytes(),
    ];
    [header.concat(), vec![0xff; payload]].concat()
}

fn call(pe: &Pe) -> TcpStream {
    let socket = TcpStream::connect(pe.address).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    socket
}

/// What PE 0 would say on this connection, if the secret were the job's.
fn proof(pe: &Pe, socket: &mut TcpStream, secret: &[u8]) -> Vec<u8> {
    const DIALLER: u8 = 1;
    let mut nonce = [0; 32];
    socket.read_exact(&mut nonce).unwrap();
    let claim = [0; 40];
    let signed = [
        &[DIALLER][..],
        pe.address.to_string().as_bytes(),
        &nonce,
        &claim,
    ]
    .concat();
    [&claim[..], &SharedKey::of(secret).prove(&signed)].concat()
}

fn join(pe: &Pe) -> (TcpStream, Vec<u8>) {
    let mut socket = call(pe);
    let proof = proof(pe, &mut socket, SECRET);
    socket.write_all(&proof).unwrap();
    socket.read_exact(&mut [0; 32]).unwrap();
    (socket, proof)
}

/// Sends a write after `proof`, and waits until the engine hangs up.
fn assert_turned_away(mut socket: TcpStream, proof: &[u8]) {
    socket
        .write_all(&[proof, &frame(WRITE, 0, 8, 0, 8)].concat())
        .unwrap();
    let mut answer = Vec::new();
    let outcome = socket.read_to_end(&mut answer);
    assert!(
        outcome.is_ok()
            || outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
    );
    assert!(answer.len() <= 32, "it got more than a nonce");
}

/// Why `pe` fails after a member has written to the start of `region`.
pub fn failure_after_write(pe: &Pe, region: u8) -> String {
    let (mut socket, _) = join(pe);
    socket.write_all(&frame(WRITE, region, 8, 0, 8)).unwrap();
    eventually(|| pe.memory.failure())
}

#[test]
fn the_frames_of_these_tests_work_for_a_member() {
    let [_, second] = &job();
    let (mut socket, _) = join(second);
    socket.write_all(&frame(WRITE, 0, 8, 0, 8)).unwrap();
    eventually(|| (!second.memory.is_blank()).then_some(()));
    assert_eq!(second.memory.failure(), None);
}

#[test]
fn strangers_change_nothing_and_hold_up_nobody() {
    let pes = job();
    let target = &pes[1];
    assert_turned_away(call(target), &[0xff; 72]);
    assert_turned_away(call(target), &frame(WRITE, 0, u32::MAX, 0, 256));

    let mut guesser = call(target);
    let guess = proof(target, &mut guesser, b"another secret");
    assert_turned_away(guesser, &guess);

    let (_member, overheard) = join(target);
    assert_turned_away(call(target), &overheard);

    let mut silent = Vec::from_iter((0..200).map(|_| call(target)));
    silent[199].write_all(&[1; 71]).unwrap();
    assert_eq!(
        silent[0].read_to_end(&mut Vec::new()).unwrap(),
        32,
        "the oldest makes room"
    );
    assert!(target.memory.is_blank());
    assert_works(&pes);
}

#[test]
fn a_pe_with_another_secret_is_told_so() {
    let [first, second] = &job_with([b"another secret", SECRET]);
    first
        .proxy
        .write(1, heap(0), &[1], &mut keep_waiting())
        .unwrap();
    let failure = eventually(|| first.memory.failure());
    assert!(
        failure.contains("PE 1") && failure.contains("secret"),
        "{failure}"
    );
    assert!(second.memory.is_blank());
    assert_eq!(second.memory.failure(), None);
}

#[test]
fn a_members_bad_frame_changes_nothing_and_fails_the_job() {
    let end = HEAP_BYTES as u64;
    for (frame, cause) in [
        (frame(WRITE, 0, 64, 0, 56), "in the middle of a frame"),
        (frame(WRITE, 0, u32::MAX, 0, 64), "oversized"),
        (frame(WRITE, 0, 16, end - 8, 16), "outside symmetric memory"),
        (
            frame(WRITE, 0, 16, u64::MAX - 7, 16),
            "outside symmetric memory",
        ),
        (frame(WRITE, 2, 8, 0, 8), "outside symmetric memory"),
        (frame(READ, 0, 8, end, 0), "outside symmetric memory"),
        (frame(ATOMIC, 0, 8, 4, 16), "misaligned"),
        (frame(0, 0, 8, 0, 8), "unknown kind"),
    ] {
        let [_, second] = &job();
        let (mut socket, _) = join(second);
        socket.write_all(&frame).unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        let failure = eventually(|| second.memory.failure());
        assert!(
            failure.contains("PE 0") && failure.contains(cause),
            "{failure}"
        );
        assert!(second.memory.is_blank(), "{cause}");
    }
}
