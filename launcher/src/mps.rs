//! NVIDIA's Multi-Process Service, which lets the kernels of several PEs run on one GPU at once.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::{ffi::OsStrExt, process::CommandExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::Job;

const CONNECTIONS: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
/// The hardware queues that the clients of one GPU share.
const CONNECTIONS_PER_GPU: usize = 96;
/// A PE may open a second CUDA context, whose work does not queue behind the program's streams.
const CONTEXTS_PER_PE: usize = 2;
/// CUDA's default for one process.
const USUAL_CONNECTIONS: usize = 8;

/// A job's use of a daemon. Dropping it stops a private one.
pub(crate) struct Mps {
    /// The shell that runs `mps.sh`.
    script: Child,
    private_directory: Option<PathBuf>,
    connections: Option<usize>,
}

impl Mps {
    /// `None` if the job needs no daemon, or can have none. The reason for that goes to `warnings`.
    pub fn start(job: &Job, warnings: &mut dyn Write) -> io::Result<Option<Self>> {
        if job.nvidia_gpus == 0 || job.n_pes <= job.nvidia_gpus {
            return Ok(None);
        }
        let pes_per_gpu = job.n_pes.div_ceil(job.nvidia_gpus);
        // `CUDA_MPS_ACTIVE_THREAD_PERCENTAGE` stays unset: it would reserve nothing, and could keep
        // a PE's blocks from free multiprocessors. A collective launch counts each PE's share
        // instead.
        let connections = (!job.sets(CONNECTIONS)).then(|| {
            (CONNECTIONS_PER_GPU / (CONTEXTS_PER_PE * pes_per_gpu)).clamp(1, USUAL_CONNECTIONS)
        });
        let script = Command::new("/bin/sh")
            .args(["-c", include_str!("mps.sh"), "rocshmem-mps"])
            .envs(&job.env)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let mut mps = Self {
            script,
            private_directory: None,
            connections,
        };

        let mut line = Vec::new();
        let report = mps.script.stdout.take().expect("stdout is piped");
        BufReader::new(report).read_until(b'\n', &mut line)?;
        let line = line.trim_ascii_end();
        if let Some(directory) = line.strip_prefix(b"private ") {
            mps.private_directory = Some(OsStr::from_bytes(directory).into());
        } else if line != b"running" {
            let _ = writeln!(
                warnings,
                "rocshmem: {pes_per_gpu} PEs share a GPU without MPS ({}). They take turns on it, \
                 so a round trip takes milliseconds instead of under a microsecond.",
                String::from_utf8_lossy(line),
            );
            return Ok(None);
        }
        Ok(Some(mps))
    }

    /// Makes a PE a client of the daemon.
    pub fn configure(&self, pe: &mut Command) {
        pe.envs(
            self.connections
                .map(|count| (CONNECTIONS, count.to_string())),
        );
        if let Some(directory) = &self.private_directory {
            pe.env("CUDA_MPS_PIPE_DIRECTORY", directory.join("pipe"))
                .env("CUDA_MPS_LOG_DIRECTORY", directory.join("log"))
                // The daemon has applied this choice, and numbers the chosen GPUs from 0.
                .env_remove("CUDA_VISIBLE_DEVICES");
        }
    }
}

impl Drop for Mps {
    fn drop(&mut self) {
        // Waiting closes the script's input first.
        let _ = self.script.wait();
    }
}
