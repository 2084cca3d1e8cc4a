//! The PEs' process group.
//!
//! A group of their own keeps Ctrl-C from killing PEs before their kernels have drained, and lets a
//! signal reach what a wrapper script started. A small shell leads it, and outlives a killed
//! launcher.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

/// Dropping it kills whatever is left in the group.
pub(crate) struct Group {
    /// While it is unreaped, the group's id cannot be reused.
    leader: Child,
    running: BTreeMap<usize, Pid>,
}

impl Group {
    pub fn new(grace: Duration) -> io::Result<Self> {
        let leader = Command::new("/bin/sh")
            .args(["-c", include_str!("group.sh"), "rocshmem-group"])
            .arg(grace.as_secs_f64().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self {
            leader,
            running: BTreeMap::new(),
        })
    }

    pub fn spawn(&mut self, pe: usize, mut command: Command) -> io::Result<Child> {
        if pe != 0 {
            command.stdin(Stdio::null());
        }
        // A background group may read a terminal only if it is not its controlling one.
        let reads_terminal = pe == 0 && io::stdin().is_terminal();
        let prepare = move || {
            if reads_terminal {
                // SAFETY: this request takes no argument. It fails if there is nothing to give up.
                unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCNOTTY) };
            }
            Ok(())
        };
        // With a closure, every PE starts by `fork`. Unlike `posix_spawn`, that waits while the hub
        // has the descriptor limit raised.
        // SAFETY: the closure makes one system call, which is allowed after a fork.
        unsafe { command.pre_exec(prepare) };
        let child = command
            .process_group(self.leader.id().cast_signed())
            .spawn()?;
        self.running.insert(pe, Pid::from_child(&child));
        self.tell_leader();
        Ok(child)
    }

    pub fn remove(&mut self, pe: usize) {
        self.running.remove(&pe);
        self.tell_leader();
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Also reaches PEs that made groups of their own, as `timeout` and `setsid` do.
    pub fn signal(&self, signal: Signal) {
        for &group in self
            .running
            .values()
            .chain([&Pid::from_child(&self.leader)])
        {
            let _ = kill_process_group(group, signal);
        }
    }

    /// Gives the leader the running PEs' ids, which it signals if the launcher dies.
    fn tell_leader(&mut self) {
        let pids: Vec<_> = self
            .running
            .values()
            .map(|pid| pid.as_raw_nonzero().to_string())
            .collect();
        if let Some(input) = &mut self.leader.stdin {
            // SIGKILL to the group ends the leader too, and then nothing is left to guard.
            let _ = input.write_all((pids.join(" ") + "\n").as_bytes());
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.leader.wait();
    }
}
