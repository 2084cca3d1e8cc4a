//! A PE 0 whose hub needs more descriptors than its limit gives.

use std::fs::File;
use std::os::fd::AsRawFd;

use rocshmem_bootstrap::UniqueId;
use rustix::process::{Resource, getrlimit};

use crate::support::*;

const N_PES: usize = 48;

/// Runs PE 0 under `ulimit` with these options.
fn root_with_limit(options: &str) -> Process {
    let script = format!(r#"ulimit {options}; exec "$@""#);
    Process::start(&mut this_test_under(&["/bin/sh", "-c", &script, "sh"]))
}

#[test]
fn the_hub_leaves_the_program_its_soft_limit_and_low_descriptors() {
    as_pe(|| {
        let id = UniqueId::new(&settings()).unwrap();
        eprintln!("{}", id.as_bytes().map(|byte| byte.to_string()).join(" "));
        let job = join(id, 0, N_PES, &settings()).unwrap();
        assert_eq!(getrlimit(Resource::Nofile).current, Some(64));
        let files = [(); 16].map(|()| File::open("/").unwrap());
        assert!(files.iter().all(|file| file.as_raw_fd() < 64));
        exercise(&job);
    });
    let mut root = root_with_limit("-Sn 64");
    let line = root.next_line();
    let bytes = Vec::from_iter(line.split_whitespace().map(|byte| byte.parse().unwrap()));
    let id = UniqueId::from_bytes(&bytes).unwrap();
    threads(N_PES - 1, |index| {
        exercise(&join(id, index + 1, N_PES, &settings()).unwrap())
    });
    root.finish();
}

#[test]
fn a_hard_limit_that_is_too_low_is_named_at_once() {
    as_pe(|| {
        let id = UniqueId::new(&settings()).unwrap();
        assert_says(join(id, 0, N_PES, &settings()), "(ulimit -Hn) is 64");
    });
    root_with_limit("-n 64").finish();
}

#[test]
fn a_closed_standard_output_stays_closed() {
    as_pe(|| {
        // SAFETY: nothing owns that number.
        unsafe { libc::close(libc::STDOUT_FILENO) };
        let _job = join(UniqueId::new(&settings()).unwrap(), 0, 1, &settings()).unwrap();
        let _heap = tempfile::tempfile().unwrap();
        let written = rustix::io::write(std::io::stdout(), b"text");
        assert_eq!(written, Err(rustix::io::Errno::BADF));
    });
    Process::start(&mut this_test()).finish();
}
