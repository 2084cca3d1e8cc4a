//! Joining and leaving the job, and queries about the library.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::{process, ptr};

use rocshmem::Builder;
use rocshmem::settings::DeviceChoice;

use super::collectives::Among;
use super::globals::{self, Globals};
use super::{JOB, State, environment, job, strict, sync};
use crate::job::{ERROR, Job, SUCCESS, WORLD, die, report};

pub(super) const THREAD_MULTIPLE: c_int = 3;
pub(super) const VERSION: [c_int; 2] = [1, 6];
const NAME: &CStr = c"rocshmem-rs";

/// The process that joined the job. A child that it forks is no PE.
static MEMBER: AtomicU32 = AtomicU32::new(0);
static IS_EXITING_WELL: AtomicBool = AtomicBool::new(false);
/// Whether the program began with `start_pes`, and so owes no finalize.
static IS_FINALIZE_IMPLIED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

fn start() -> rocshmem::Result<State> {
    let heap_size = environment::symmetric_size()?;
    let (plan, builder) = globals::Plan::new(Builder::new())?;
    let builder = builder.settings(|settings| {
        // The CPU back end never opens a GPU.
        settings.device = DeviceChoice::Cpu;
        let wanted = heap_size
            .as_ref()
            .map_or(settings.heap_size, |(_, bytes)| *bytes);
        settings.heap_size = wanted.saturating_add(plan.heap_bytes() as u64);
    });
    let mut job = Job::new(builder.init()?);
    job.size_variable = heap_size.map(|(name, _)| name);
    let globals = job.ok(Globals::new(plan, &job));
    environment::announce(&job.world);

    MEMBER.store(process::id(), Ordering::Relaxed);
    static HANDLERS: Once = Once::new();
    // SAFETY: the library is linked so that it is never unloaded.
    HANDLERS.call_once(|| unsafe {
        on_exit(note_exit, ptr::null_mut());
        // A static link keeps only the parts of the library that something refers to.
        std::hint::black_box(&FINALIZE_LAST);
    });
    // SAFETY: a view names its side's state, whose address of the flag never changes.
    let abort = unsafe { (*(job.view(WORLD).state as *const rocshmem_abi::State)).abort } as _;
    Ok(State {
        globals,
        job,
        abort,
    })
}

/// Runs after every `atexit` handler and every destructor of the program, which may still
/// communicate. The lowest priority runs last.
#[used]
#[unsafe(link_section = ".fini_array.00100")]
static FINALIZE_LAST: extern "C" fn() = finalize_at_exit;

/// A PE that exits with an error does not wait for the others, which then end too.
extern "C" fn note_exit(status: c_int, _: *mut c_void) {
    IS_EXITING_WELL.store(status == 0 && is_member(), Ordering::Relaxed);
}

extern "C" fn finalize_at_exit() {
    while IS_EXITING_WELL.load(Ordering::Relaxed) && JOB.get().is_some() {
        if !IS_FINALIZE_IMPLIED.load(Ordering::Relaxed) {
            // The waits that this PE has answered must end before the news comes.
            strict::quiet_all();
            sync::quiet(WORLD);
            job().world.announce_leaving();
        }
        finalize();
    }
}

fn is_member() -> bool {
    MEMBER.load(Ordering::Relaxed) == process::id()
}

pub(super) fn init() {
    JOB.enter(start).unwrap_or_else(|error| die(error));
}

/// Unlike `shmem_init`, it is not counted.
pub(super) fn start_pes() {
    if JOB.get().is_none() {
        init();
        IS_FINALIZE_IMPLIED.store(true, Ordering::Relaxed);
    }
}

/// Every level is served by the highest.
pub(super) unsafe fn init_thread(_requested: c_int, provided: *mut c_int) -> c_int {
    if let Err(error) = JOB.enter(start) {
        report(error);
        return ERROR;
    }
    // SAFETY: the caller's promise.
    if let Some(provided) = unsafe { provided.as_mut() } {
        *provided = THREAD_MULTIPLE;
    }
    SUCCESS
}

pub(super) fn finalize() {
    // A forked child inherits `atexit(shmem_finalize)`, and is no PE.
    if JOB.get().is_some() && !is_member() {
        return;
    }
    // No PE may still ask for a global when its owner stops answering.
    strict::quiet_all();
    Among::Team(WORLD).barrier();
    if let Some(State { globals, job, .. }) = JOB.leave() {
        drop(globals);
        job.finalize();
        globals::release_heap();
    }
}

pub(super) fn is_pe(pe: c_int) -> bool {
    (0..job().team_n_pes(WORLD)).contains(&pe)
}

pub(super) unsafe fn version(major: *mut c_int, minor: *mut c_int) {
    // SAFETY: the caller's promise.
    unsafe { [*major, *minor] = VERSION };
}

pub(super) unsafe fn name(dest: *mut c_char) {
    // SAFETY: the caller has room for `SHMEM_MAX_NAME_LEN` characters.
    unsafe { ptr::copy_nonoverlapping(NAME.as_ptr(), dest, NAME.count_bytes() + 1) };
}
