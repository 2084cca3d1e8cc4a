//! Meetings with latecomers, strangers and mistakes.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::{thread, time::Duration};

use rocshmem_bootstrap::{Error, Failure, Meeting, Pending, UniqueId, prepare};
use rocshmem_settings::{Secret, Settings};
use rstest::rstest;
use sha2::{Digest, Sha256};

use crate::support::*;

fn at(root: SocketAddr, secret: &str, pe: usize, n_pes: usize) -> Result<Pending, Error> {
    let settings = Settings {
        root_addr: Some(root.to_string()),
        job_secret: Some(Secret::new(format!("{secret}{root}"))),
        pe: Some(pe),
        n_pes: Some(n_pes),
        ..settings()
    };
    prepare(Meeting::Environment, &settings)
}

pub fn dial(root: SocketAddr) -> TcpStream {
    let pause = |_: &_| thread::sleep(Duration::from_millis(10));
    (0..500)
        .find_map(|_| TcpStream::connect(root).inspect_err(pause).ok())
        .expect("the root listens")
}

#[rstest]
fn pes_come_late_and_out_of_order(#[values(true, false)] by_id: bool) {
    let (id, root) = (UniqueId::new(&settings()).unwrap(), free_address());
    let id = UniqueId::from_bytes(id.as_bytes()).unwrap();
    threads(4, |pe| {
        thread::sleep(Duration::from_millis([150, 50, 250, 0][pe]));
        let job = match by_id {
            true => join(id, pe, 4, &settings()),
            false => at(root, "s", pe, 4).unwrap().connect(),
        };
        exercise(&job.unwrap());
    });
}

#[test]
fn one_address_serves_meeting_after_meeting() {
    let root = free_address();
    threads(3, |pe| {
        (0..30).for_each(|_| exercise(&at(root, "s", pe, 3).unwrap().connect().unwrap()))
    });
}

#[test]
fn meetings_in_the_background_pair_up_in_order() {
    let root = free_address();
    threads(3, |pe| {
        let background = |round| {
            let pending = at(root, "s", pe, 3).unwrap();
            thread::spawn(move || exchange(&pending.connect().unwrap(), 0, &[0, 1, 2], round))
        };
        for thread in [0, 1, 2, 3].map(background) {
            thread.join().unwrap();
        }
    });
}

#[test]
fn strangers_neither_stall_nor_end_a_meeting() {
    let root = free_address();
    let host = thread::spawn(move || exercise(&at(root, "s", 0, 2).unwrap().connect().unwrap()));
    let _silent: Vec<_> = (0..300).map(|_| dial(root)).collect();
    let mut cut = dial(root);
    cut.write_all(&[40, 0, 0, 0, 1]).unwrap();
    for nonsense in [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        &[255; 4],
        &[1, 1, 0, 0],
        &[1, 0, 0, 0, 7],
    ] {
        let mut stranger = dial(root);
        stranger
            .set_read_timeout(Some(Duration::from_secs(5)))
            .unwrap();
        stranger.write_all(nonsense).unwrap();
        stranger
            .read_to_end(&mut Vec::new())
            .expect("the hub hangs up");
    }
    assert_says(
        at(root, "wrong", 1, 2).unwrap().connect(),
        "different secret",
    );
    within_two_seconds(|| exercise(&at(root, "s", 1, 2).unwrap().connect().unwrap()));
    host.join().unwrap();
}

#[test]
fn a_root_must_prove_itself_too() {
    let impostor = TcpListener::bind("127.0.0.1:0").unwrap();
    let pending = at(impostor.local_addr().unwrap(), "swordfish", 1, 2).unwrap();
    let pe = thread::spawn(|| pending.connect());
    let (mut stream, _) = impostor.accept().unwrap();
    // No launcher has told this job anything.
    let job = Sha256::digest([]);
    let challenge = [&[76, 0, 0, 0][..], b"rocshmem-rs8", &[0; 32], &job].concat();
    let accepted = [&[34, 0, 0, 0][..], &[0; 34]].concat();
    stream.write_all(&[challenge, accepted].concat()).unwrap();
    assert_says(pe.join().unwrap(), "different secret");
    let mut heard = Vec::new();
    stream.read_to_end(&mut heard).unwrap();
    assert!(heard.len() > 64 && !String::from_utf8_lossy(&heard).contains("swordfish"));
}

#[rstest]
#[case::duplicate([(0, 4), (1, 4), (1, 4), (3, 4)], "two processes claim to be PE 1")]
#[case::sizes([(0, 4), (1, 4), (2, 3), (3, 4)], " PEs, but PE ")]
fn all_hear_of_a_mistake_even_if_late(#[case] claims: [(usize, usize); 4], #[case] words: &str) {
    let id = UniqueId::new(&settings()).unwrap();
    threads(4, |index| {
        thread::sleep(Duration::from_millis([0, 0, 100, 400][index]));
        let (pe, n_pes) = claims[index];
        assert_says(join(id, pe, n_pes, &settings()), words);
    });
}

#[rstest]
#[case::guests(&[0, 2], "PEs 1, 3-5")]
#[case::root(&[1], "PE 0 at 127.0.0.1")]
fn a_timeout_names_the_missing(#[case] present: &[usize], #[case] words: &str) {
    let settings = Settings {
        bootstrap_timeout: Duration::from_millis(500),
        ..settings()
    };
    let id = UniqueId::new(&settings).unwrap();
    threads(present.len(), |index| {
        let words = format!("(ROCSHMEM_BOOTSTRAP_TIMEOUT), waiting for {words}");
        assert_says(join(id, present[index], 6, &settings), &words);
    });
}

#[test]
fn an_id_serves_one_meeting() {
    let id = UniqueId::new(&settings()).unwrap();
    exercise(&join(id, 0, 1, &settings()).unwrap());
    assert_says(join(id, 0, 2, &settings()), "an id serves one meeting");
    assert_eq!(
        failure(join(id, 1, 2, &settings())),
        Failure::Lost { pe: 0 }
    );
}

#[test]
fn bad_arguments_are_named() {
    assert_says(UniqueId::from_bytes(&[0; 5]), "128 bytes, not 5");
    assert_says(UniqueId::from_bytes(&[0; 128]), "not a unique id");
    assert_says(at(free_address(), "s", 2, 2), "PE 2 is out of range");
    let on = |name: &str| {
        UniqueId::new(&Settings {
            bootstrap_socket_ifname: Some(name.into()),
            ..settings()
        })
    };
    assert_says(on("nowhere"), "ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME to one of");
    assert!(format!("{:?}", on("lo").unwrap()).contains("127.0.0.1"));

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    assert_says(
        at(taken.local_addr().unwrap(), "s", 0, 2)
            .unwrap()
            .connect(),
        "cannot listen on",
    );
}
