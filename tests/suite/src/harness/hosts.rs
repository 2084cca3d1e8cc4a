//! Jobs that span hosts. Each host runs the same tests in the same order, and starts its share of
//! each job's PEs.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::process::Command;
use std::thread;

use rocshmem::Settings;
use rocshmem::launch::Output;
use rocshmem::settings::names;

use super::job::Ending;
use super::options::OPTIONS;

/// Jobs meet at this many ports, from that of the root address up.
const PORTS: u64 = 1000;

pub struct Host {
    rank: usize,
    count: usize,
}

impl Host {
    /// Reads `RANK/COUNT`.
    pub fn parse(text: &str) -> Option<Self> {
        let (rank, count) = text.split_once('/')?;
        let (rank, count) = (rank.parse().ok()?, count.parse().ok()?);
        (rank < count).then_some(Self { rank, count })
    }

    pub fn share_of(&self, n_pes: usize) -> Range<usize> {
        let first_of = |rank: usize| (rank * n_pes).div_ceil(self.count);
        first_of(self.rank)..first_of(self.rank + 1)
    }

    pub(super) fn run(
        &self,
        command: &[OsString],
        mut env: Vec<(&str, OsString)>,
        test: &str,
        n_pes: usize,
    ) -> Ending {
        let timeout = OPTIONS.timeout_seconds.to_string();
        env.push((names::ROOT_ADDR, root_address(test, n_pes).into()));
        env.push((names::N_PES, n_pes.to_string().into()));
        env.push((names::BOOTSTRAP_TIMEOUT, timeout.into()));
        let run = |pe: usize| {
            let mut process = Command::new(&command[0]);
            process.args(&command[1..]).envs(env.iter().cloned());
            let output = process.env(names::PE, pe.to_string()).output();
            (pe, output.expect("the PE starts"))
        };
        let outputs = thread::scope(|scope| {
            let pes = self.share_of(n_pes).map(|pe| scope.spawn(move || run(pe)));
            let pes = Vec::from_iter(pes).into_iter();
            Vec::from_iter(pes.map(|pe| pe.join().expect("the PE starts")))
        });
        let (mut ending, mut stdout, mut stderr) = (Ok(()), String::new(), String::new());
        for (pe, output) in outputs {
            if !output.status.success() {
                ending = ending.and(Err(format!("PE {pe} ended with {}", output.status)));
            }
            stdout += &String::from_utf8_lossy(&output.stdout);
            stderr += &String::from_utf8_lossy(&output.stderr);
        }
        (ending, Output { stdout, stderr })
    }
}

/// Each job has its own port, since one host may start it while another still ends the last.
fn root_address(test: &str, n_pes: usize) -> String {
    let base = Settings::from_env().expect("valid settings").root_addr;
    let base = base.expect("ROCSHMEM_TEST_HOST needs ROCSHMEM_ROOT_ADDR");
    let (host, port) = base.rsplit_once(':').expect("a valid setting");
    let mut hasher = DefaultHasher::new();
    (test, n_pes).hash(&mut hasher);
    let port = port.parse::<u64>().expect("a valid setting") + hasher.finish() % PORTS;
    format!("{host}:{port}")
}
