//! What launchers tell a process about its place in the job.

use std::env;

use rocshmem_settings::{Settings, names};

use crate::Error;

/// Slurm's batch, external and interactive steps have numbers from here up.
const FIRST_SLURM_PSEUDO_STEP: u32 = 0xffff_fff0;

struct Convention {
    launcher: &'static str,
    rank: &'static str,
    size: &'static str,
    /// The number of PEs on this host. Slurm lists every host's, which is a number only for one.
    local_size: &'static str,
}

/// Inner launchers come first: torchrun and mpirun often run inside a Slurm step.
const CONVENTIONS: [Convention; 4] = [
    Convention {
        launcher: "torchrun",
        rank: "RANK",
        size: "WORLD_SIZE",
        local_size: "LOCAL_WORLD_SIZE",
    },
    Convention {
        launcher: "mpirun",
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
    },
    Convention {
        launcher: "a PMI launcher",
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_size: "MPI_LOCALNRANKS",
    },
    Convention {
        launcher: "srun",
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_size: "SLURM_STEP_TASKS_PER_NODE",
    },
];

/// Whether this process is a PE that `rocshmem run`, torchrun, srun or mpirun started.
pub fn launched() -> bool {
    variable(names::PE).is_some() || convention().is_some()
}

fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn convention() -> Option<&'static Convention> {
    let step = variable("SLURM_STEP_ID").and_then(|step| step.parse::<u32>().ok());
    let pseudo_step = step.is_some_and(|step| step >= FIRST_SLURM_PSEUDO_STEP);
    CONVENTIONS
        .iter()
        .filter(|convention| !(pseudo_step && convention.launcher == "srun"))
        .find(|convention| {
            variable(convention.rank)
                .and(variable(convention.size))
                .is_some()
        })
}

/// A process's place in its job.
pub(crate) struct Rank {
    pub launcher: &'static str,
    pub pe: usize,
    pub n_pes: usize,
    /// All PEs are known to be on this host.
    pub one_host: bool,
}

impl Rank {
    pub fn of(settings: &Settings) -> Result<Option<Self>, Error> {
        match (settings.pe, settings.n_pes) {
            (Some(pe), Some(n_pes)) => Ok(Some(Self {
                launcher: "a launcher",
                pe,
                n_pes,
                one_host: false,
            })),
            (None, None) if variable(names::PE).is_none() => Self::of_foreign_launcher(),
            _ => Err(Error::Meeting(format!(
                "{} and {} must both be whole numbers, or both be unset",
                names::PE,
                names::N_PES
            ))),
        }
    }

    pub fn of_foreign_launcher() -> Result<Option<Self>, Error> {
        let Some(convention) = convention() else {
            return Ok(None);
        };
        let number = |name| {
            let value = variable(name).unwrap_or_default();
            let error = |_| Error::Meeting(format!("{name}={value:?} is not a whole number"));
            value.parse::<usize>().map_err(error)
        };
        let (pe, n_pes) = (number(convention.rank)?, number(convention.size)?);
        let one_host = number(convention.local_size).is_ok_and(|local| local == n_pes);
        Ok(Some(Self {
            launcher: convention.launcher,
            pe,
            n_pes,
            one_host,
        }))
    }

    /// Whether the launcher offers what `MPI_Init` needs.
    pub fn could_use_mpi(&self) -> bool {
        let offered = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"];
        self.launcher != "torchrun" && offered.into_iter().any(|name| variable(name).is_some())
    }
}

/// Adds what the launcher set to `settings`, which need not have been read from the environment.
pub(crate) fn complete(settings: &Settings) -> Settings {
    let (found, _) = Settings::read();
    let settings = settings.clone();
    if settings.pe.is_some() {
        return settings;
    }
    Settings {
        pe: found.pe,
        n_pes: settings.n_pes.or(found.n_pes),
        launcher_addr: settings.launcher_addr.or(found.launcher_addr),
        root_addr: settings.root_addr.or(found.root_addr),
        job_secret: settings.job_secret.or(found.job_secret),
        ..settings
    }
}
