//! The host side of `<rocshmem/rocshmem.hpp>`, whose `compat/library.hpp` declares these exports.
//! The heap may be a GPU's, so they go through the Rust interface.
//!
//! # Safety
//! Each `unsafe` export needs its local pointers to be what rocSHMEM's routine asks for.

mod buffers;
mod collectives;
mod operations;
mod units;

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::io::{self, Write};

use bytemuck::bytes_of;
use parking_lot::Mutex;
use rocshmem::ext::output::without_signals;
use rocshmem::{Builder, Error, Meeting, RegisteredBuffer, Settings, Sym, UniqueId};
use rocshmem_abi::ContextData;

use crate::Address;
use crate::job::routine;
use crate::job::{
    ERROR, Handle, INVALID, Instance, SUCCESS, Singleton, TeamConfig, WORLD, die, report,
};

struct State {
    job: Instance,
    /// A `ContextData` for each team handle. Kernels find it at the start of the heap.
    teams: Sym<u8>,
    buffers: Mutex<HashMap<Address, RegisteredBuffer>>,
}

static JOB: Singleton<State> = Singleton::new("rocshmem_init");

fn job() -> &'static Instance {
    let job = &JOB.expect().job;
    units::fill_late_ones(job);
    job
}

impl State {
    fn start(meeting: Meeting) -> rocshmem::Result<Self> {
        let job = Instance::new(Builder::new().meeting(meeting).init()?);
        let teams = job
            .world
            .alloc(job.team_capacity() * size_of::<ContextData>())?;
        let start = job.extension.heap_address();
        assert_eq!(
            teams.as_ptr() as u64,
            start,
            "the first allocation starts the heap"
        );
        let invalid = job.extension.kernel_data(&job.world.team_invalid());
        job.world
            .write(&teams, &bytes_of(&invalid).repeat(job.team_capacity()))?;
        let state = Self {
            job,
            teams,
            buffers: Mutex::default(),
        };
        (WORLD..=WORLD + 1).for_each(|team| state.publish(team));
        units::fill_all(&state.job);
        Ok(state)
    }

    fn publish(&self, handle: Handle) {
        if let Some((team, _)) = self.job.entry(handle) {
            let entry = self
                .teams
                .slice(handle * size_of::<ContextData>()..)
                .as_ptr();
            // SAFETY: the table has an entry for each handle, and lasts as long as the world.
            self.job
                .ok(unsafe { self.job.extension.bind(&team, entry as u64) });
        }
    }
}

fn status(outcome: rocshmem::Result<()>) -> c_int {
    outcome.map_err(report).map_or(ERROR, |()| SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_init() {
    routine!("rocshmem_init", {
        JOB.enter(|| State::start(Meeting::Environment))
            .unwrap_or_else(|error| die(error));
    })
}

type IdBytes = [u8; 128];

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_unique_id(dest: Option<&mut IdBytes>) -> c_int {
    routine!("rocshmem_get_uniqueid", {
        let create = || Ok(*UniqueId::new(&Settings::from_env()?)?.as_bytes());
        dest.map_or(ERROR, |dest| status(create().map(|id| *dest = id)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_init_with_id(id: &IdBytes, pe: c_int, n_pes: c_int) -> c_int {
    routine!("rocshmem_init_attr", {
        status(JOB.enter(|| {
            if !(0..n_pes).contains(&pe) {
                return Err(Error::Invalid(format!(
                    "rank {pe} is not one of {n_pes} ranks"
                )));
            }
            State::start(Meeting::UniqueId {
                id: UniqueId::from_bytes(id)?,
                pe: pe as usize,
                n_pes: n_pes as usize,
            })
        }))
    })
}

/// `communicator` points to an `MPI_Comm`, or is null for the world's.
#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_init_with_mpi(communicator: *const c_void) -> c_int {
    routine!("rocshmem_init_attr", {
        // SAFETY: the routine's caller gave a communicator, or null.
        status(JOB.enter(|| State::start(unsafe { over_mpi(communicator) }?)))
    })
}

#[cfg(feature = "mpi")]
unsafe fn over_mpi(communicator: *const c_void) -> rocshmem::Result<Meeting> {
    use rocshmem::mpi::ffi::{MPI_Comm, RSMPI_COMM_SELF, RSMPI_COMM_WORLD};
    use rocshmem::mpi::{raw::FromRaw, topology::SimpleCommunicator};
    // SAFETY: it is null or points to a communicator. The communicator stays the program's, so it is not dropped.
    unsafe {
        Ok(match communicator.cast::<MPI_Comm>().as_ref() {
            Some(&raw) if raw == RSMPI_COMM_SELF => Meeting::mpi(&SimpleCommunicator::self_comm()),
            Some(&raw) if raw != RSMPI_COMM_WORLD => Meeting::mpi(&*std::mem::ManuallyDrop::new(
                SimpleCommunicator::from_raw(raw),
            )),
            _ => Meeting::mpi_world(),
        })
    }
}

#[cfg(not(feature = "mpi"))]
unsafe fn over_mpi(_: *const c_void) -> rocshmem::Result<Meeting> {
    Err(Error::Invalid(
        "ROCSHMEM_INIT_WITH_MPI_COMM needs a library that was installed with `--features mpi`; a unique id needs none".into(),
    ))
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_finalize() {
    routine!("rocshmem_finalize", {
        if let Some(State { job, .. }) = JOB.leave() {
            job.finalize();
            units::clear_all();
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_global_exit(status: c_int) -> ! {
    job().world.global_exit(status)
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_dump_stats() {
    routine!("rocshmem_dump_stats", {
        match job().world.statistics() {
            Ok(statistics) => {
                if let Err(error) = without_signals(|| writeln!(io::stdout(), "{statistics}")) {
                    report(format_args!("cannot write to standard output: {error}"));
                }
            }
            Err(error) => report(error),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_reset_stats() {
    routine!("rocshmem_reset_stats", {
        // Without statistics there is nothing to reset.
        let _ = job().world.reset_statistics();
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_align(alignment: usize, bytes: usize) -> Address {
    routine!("rocshmem_malloc or rocshmem_align", {
        job().align(alignment, bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_calloc(count: usize, size: usize) -> Address {
    routine!("rocshmem_calloc", { job().calloc(count, size) })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_free(address: Address) {
    routine!("rocshmem_free", {
        job().free(address);
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_ptr(address: Address, pe: c_int) -> Address {
    routine!("rocshmem_ptr", {
        let job = job();
        let pointer = job
            .try_slice(address, 1)
            .and_then(|byte| job.world.ptr(byte, pe as usize).ok()?);
        pointer.map_or(0, |pointer| pointer as Address)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_my_pe(team: Handle) -> c_int {
    routine!("rocshmem_team_my_pe", { job().team_my_pe(team) })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_n_pes(team: Handle) -> c_int {
    routine!("rocshmem_team_n_pes", { job().team_n_pes(team) })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_translate_pe(from: Handle, pe: c_int, to: Handle) -> c_int {
    routine!("rocshmem_team_translate_pe", {
        job().translate_pe(from, pe, to)
    })
}

/// Shows new teams to kernels and to the program.
fn deliver<const N: usize>(teams: Option<[Handle; N]>, dests: [&mut Handle; N]) -> c_int {
    for (team, dest) in teams.unwrap_or([INVALID; N]).into_iter().zip(dests) {
        JOB.expect().publish(team);
        *dest = team;
    }
    teams.map_or(ERROR, |_| SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_split_strided(
    parent: Handle,
    start: c_int,
    stride: c_int,
    size: c_int,
    dest: &mut Handle,
) -> c_int {
    routine!("rocshmem_team_split_strided", {
        let team = job().split_strided(parent, [start, stride, size], TeamConfig::default());
        deliver(team.map(|team| [team]), [dest])
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_split_2d(
    parent: Handle,
    width: c_int,
    row: &mut Handle,
    column: &mut Handle,
) -> c_int {
    routine!("rocshmem_team_split_2d", {
        deliver(
            job().split_2d(parent, width, Default::default()),
            [row, column],
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_destroy_team(team: Handle) {
    routine!("rocshmem_team_destroy", {
        job().destroy_team(team);
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_create_context(team: Handle) -> Handle {
    routine!("rocshmem_ctx_create", { job().create_context(team) })
}
