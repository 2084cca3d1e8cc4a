//! What both interfaces keep between init and finalize: a world, its allocations and its teams.

mod memory;
mod routine;
mod singleton;
mod teams;

use std::collections::HashMap;
use std::ffi::c_int;
use std::fmt::Display;
use std::ptr;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use rocshmem::ext::{Extension, ForeignStreams};
use rocshmem::{Sym, World};

pub(crate) use self::routine::routine;
pub(crate) use self::singleton::Singleton;
pub(crate) use self::teams::{
    ACROSS_NODES, Handle, INVALID, NODE, SHARED, TeamConfig, WORLD, team_of,
};
use crate::Address;
pub(crate) use rocshmem::ext::output::report as say;

pub(crate) const SUCCESS: c_int = 0;
pub(crate) const ERROR: c_int = 1;

/// The library as one of the C interfaces has started it: a world, and the handles into it.
pub(crate) struct Instance {
    pub extension: Extension,
    pub foreign_streams: ForeignStreams,
    /// The variable that has overridden `ROCSHMEM_HEAP_SIZE`.
    pub size_variable: Option<String>,
    allocations: Mutex<HashMap<Address, Sym<u8>>>,
    teams: teams::Table,
    contexts_created: AtomicUsize,
    pub world: World,
}

impl Instance {
    pub fn new(world: World) -> Self {
        let extension = world.extension();
        let teams = teams::Table::new(world.settings().max_num_teams + extension.spare_teams());
        let job = Self {
            foreign_streams: ForeignStreams::new(extension.clone()),
            extension,
            size_variable: None,
            allocations: Mutex::default(),
            teams,
            contexts_created: AtomicUsize::new(0),
            world,
        };
        job.predefine_team(WORLD, job.world.team_world());
        job.predefine_team(SHARED, job.world.team_shared());
        job
    }

    /// The value, or else the end of the job.
    #[inline]
    pub fn ok<T>(&self, result: rocshmem::Result<T>) -> T {
        result.unwrap_or_else(|error| self.fail(error))
    }

    /// Tells the other PEs and the user why the job ends, lets kernels drain, and exits.
    #[cold]
    pub fn fail(&self, cause: impl Display) -> ! {
        let error = self.extension.fail(&cause.to_string());
        report_on(self.world.my_pe(), error);
        let _ = self.extension.drain();
        exit()
    }

    pub fn finalize(self) {
        let pe = self.world.my_pe();
        if let Err(error) = self.world.finalize() {
            report_on(pe, error);
            exit();
        }
    }

    /// The variant of an enumeration that a C constant stands for.
    #[inline]
    pub fn decode<T>(&self, from_code: fn(u32) -> Option<T>, code: c_int, what: &str) -> T {
        from_code(code as u32).unwrap_or_else(|| self.fail(format_args!("{code} is not {what}")))
    }
}

/// Prints an error after the name of the routine that has met it.
pub(crate) fn report(error: impl Display) {
    say(in_routine(error));
}

fn report_on(pe: usize, error: impl Display) {
    say(format_args!("PE {pe}: {}", in_routine(error)));
}

fn in_routine(error: impl Display) -> String {
    routine::current().map_or_else(|| error.to_string(), |name| format!("{name}: {error}"))
}

/// Ends a process that is in no job.
#[cold]
pub(crate) fn die(cause: impl Display) -> ! {
    report(cause);
    exit()
}

pub(crate) fn exit() -> ! {
    // SAFETY: a null stream means all of C's streams. `exit` would run the program's handlers,
    // which may call back into a job that has failed.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(1)
    }
}
