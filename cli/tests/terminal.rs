//! `rocshmem run` on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

#[test]
fn a_prompt_shows_before_its_answer() {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut terminal = File::from(openpt(flags).unwrap());
    unlockpt(&terminal).unwrap();
    let end = || ioctl_tiocgptpeer(&terminal, flags).unwrap();
    let script = "printf 'Status? '; read -r -t 20 status && exit $status";
    let mut launcher = Command::new(env!("CARGO_BIN_EXE_rocshmem"))
        .args(["run", "-n", "1", "bash", "-c", script])
        .stdin(end())
        .stdout(end())
        .spawn()
        .unwrap();
    let mut prompt = [0; 8];
    terminal.read_exact(&mut prompt).unwrap();
    let _ = terminal.write_all(b"7\n");
    assert_eq!(
        (&prompt, launcher.wait().unwrap().code()),
        (b"Status? ", Some(7))
    );
}
