//! A process of a test's job. It talks to the others through files, so that it needs no world.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, io, process, thread};

use rocshmem::settings::names;
use rocshmem::{Backend, Builder, Meeting, Settings, UniqueId};

use super::Checked;
use super::options::OPTIONS;

/// Names the job's folder, and so tells a process that it is a PE.
pub(super) const FOLDER: &str = "ROCSHMEM_TEST_FOLDER";

pub struct Process {
    pub rank: usize,
    pub size: usize,
    /// Shared by the job's processes, and removed after them.
    pub folder: PathBuf,
    exchanges: AtomicUsize,
}

static CURRENT: LazyLock<Option<Process>> = LazyLock::new(|| {
    let number = |names: [&str; 3]| {
        let mut values = names.into_iter().filter_map(|name| env::var(name).ok());
        let value = values.next().and_then(|value| value.parse().ok());
        value.expect("the launcher numbers its processes")
    };
    Some(Process {
        folder: env::var_os(FOLDER)?.into(),
        rank: number([names::PE, "OMPI_COMM_WORLD_RANK", "PMI_RANK"]),
        size: number([names::N_PES, "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"]),
        exchanges: AtomicUsize::new(0),
    })
});

fn finish_mark(folder: &Path, pe: usize) -> PathBuf {
    folder.join(format!("finished.{pe}"))
}

pub(super) fn has_finished(folder: &Path, pe: usize) -> bool {
    finish_mark(folder, pe).exists()
}

/// The exit handlers of HIP 6.3 and 6.4 crash on any thread but the main one, which a test is not.
/// MPI needs its own.
fn exit(status: i32) -> ! {
    if !Backend::Hip.has_device_node() || OPTIONS.uses_mpirun {
        process::exit(status);
    }
    let _ = io::stdout().flush();
    // SAFETY: it takes any status, and runs none of the program's code.
    unsafe { libc::_exit(status) }
}

impl Process {
    pub(super) fn current() -> Option<&'static Self> {
        CURRENT.as_ref()
    }

    pub(super) fn run_and_exit(&self, body: impl FnOnce(&Self) -> Checked) -> ! {
        let (rank, report_panic) = (self.rank, std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            eprint!("PE {rank}:");
            report_panic(panic);
        }));
        if let Err(failed) = body(self) {
            eprintln!("PE {rank}: {}", failed.0);
            exit(1);
        }
        self.mark_finished();
        exit(0)
    }

    /// Tells the harness that this PE has made all its checks.
    pub fn mark_finished(&self) {
        fs::write(finish_mark(&self.folder, self.rank), "").expect("the job's folder is writable");
    }

    /// Every process's `bytes`. All of them call it.
    pub fn exchange(&self, bytes: &[u8]) -> Checked<Vec<Vec<u8>>> {
        let exchange = self.exchanges.fetch_add(1, Ordering::Relaxed);
        let file = |rank: usize| self.folder.join(format!("exchange.{exchange}.{rank}"));
        let draft = self.folder.join(format!("draft.{}", self.rank));
        fs::write(&draft, bytes)?;
        fs::rename(draft, file(self.rank))?;
        let deadline = Instant::now() + Duration::from_secs(OPTIONS.timeout_seconds as u64);
        let read = |rank| {
            while !file(rank).exists() {
                assert!(Instant::now() < deadline, "PE {rank} did not arrive");
                thread::sleep(Duration::from_millis(1));
            }
            Ok(fs::read(file(rank))?)
        };
        (0..self.size).map(read).collect()
    }

    /// Waits for all processes.
    pub fn meet(&self) -> Checked {
        self.exchange(&[]).map(drop)
    }

    /// The way into a further world of all processes. Neither the launcher nor other worlds learn
    /// of its failure, so one job can try many.
    pub fn side_world(&self) -> Checked<Builder> {
        Ok(self.side_world_of(self.size)?.expect("a member"))
    }

    /// The same for the first `n_pes` processes. All call it.
    pub fn side_world_of(&self, n_pes: usize) -> Checked<Option<Builder>> {
        let make_id = || UniqueId::new(&Settings::default());
        let own = (self.rank == 0).then(make_id).transpose()?;
        let ids = self.exchange(own.as_ref().map_or(&[], |id| id.as_bytes()))?;
        let (id, pe) = (UniqueId::from_bytes(&ids[0])?, self.rank);
        Ok((pe < n_pes).then(|| Builder::new().meeting(Meeting::UniqueId { id, pe, n_pes })))
    }
}

/// This process's resident memory, without what it shares.
pub fn private_kib() -> Checked<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"));
    let kib = line.and_then(|line| line.trim().strip_suffix(" kB"));
    Ok(kib.unwrap_or("0").parse()?)
}
