//! Each translation unit with kernels has its own copy of the default context, and registers a
//! function that fills it. That is what makes relocatable device code unnecessary.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs};

use parking_lot::Mutex;
use rocshmem_abi::ContextData;

use super::{JOB, job};
use crate::job::Instance;

/// Copies the context to the device, and gives its address there, or 0 if it could not.
type Setter = extern "C" fn(&ContextData) -> u64;

struct Unit {
    setter: Setter,
    /// The ABI that it was compiled for, and whether with the network.
    terms: (u64, bool),
    /// Whether it has strict mode's code.
    is_checked: bool,
    /// Of its context, once that is filled, and otherwise 0.
    address: u64,
}

static UNITS: Mutex<Vec<Unit>> = Mutex::new(Vec::new());
/// Whether a unit registered during the job, before its GPU runtime knew of it.
static ANY_LATE: AtomicBool = AtomicBool::new(false);

impl Unit {
    fn fill(&mut self, job: &Instance) {
        let context = context_for(job, self.terms);
        if job.world.settings().check && !self.is_checked {
            job.fail("ROCSHMEM_CHECK is set, but a part of the program was compiled without -DROCSHMEM_CHECK");
        }
        self.address = (self.setter)(&context);
        if self.address != 0 {
            // SAFETY: that is the unit's variable, and the unit unregisters before it is unloaded.
            job.ok(unsafe { job.extension.bind(&job.world, self.address) });
        }
    }
}

fn context_for(job: &Instance, (hash, has_network): (u64, bool)) -> ContextData {
    let context = job.extension.kernel_data(&job.world);
    if hash != rocshmem_abi::HASH {
        job.fail("the program was compiled with the headers of another version; compile it again");
    }
    if context.uses_network != 0 && !has_network {
        job.fail("the job needs a network, but the program was compiled with ROCSHMEM_NETWORK=0");
    }
    context
}

pub(super) fn fill_all(job: &Instance) {
    UNITS.lock().iter_mut().for_each(|unit| unit.address = 0);
    fill_the_rest(job);
}

/// Leaves no kernel with the addresses of a job that has ended.
pub(super) fn clear_all() {
    for unit in UNITS.lock().iter().filter(|unit| unit.address != 0) {
        (unit.setter)(&ContextData::default());
    }
}

/// CUDA loads a kernel at its first launch, and waits for all running kernels to do so. One of them
/// may be a wait that this launch is to end. The driver reads this variable when it starts.
fn load_kernels_eagerly() {
    const MODE: &str = "CUDA_MODULE_LOADING";
    let is_alone = || fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1);
    if env::var_os(MODE).is_none() && is_alone() {
        // SAFETY: the process has no other thread.
        unsafe { env::set_var(MODE, "EAGER") };
    }
}

pub(super) fn fill_late_ones(job: &Instance) {
    if ANY_LATE.load(Ordering::Relaxed) && ANY_LATE.swap(false, Ordering::Relaxed) {
        fill_the_rest(job);
    }
}

fn fill_the_rest(job: &Instance) {
    for unit in UNITS.lock().iter_mut().filter(|unit| unit.address == 0) {
        if job.world.device().backend == rocshmem::Backend::Cpu {
            job.fail("the program has GPU kernels, but the job runs on the CPU back end; `rocshmem info` says why");
        }
        unit.fill(job);
        if unit.address == 0 {
            job.fail("cannot give the context to the program's kernels: were they compiled for this GPU?");
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_register_unit(
    setter: Setter,
    hash: u64,
    has_network: bool,
    is_checked: bool,
) {
    load_kernels_eagerly();
    let mut unit = Unit {
        setter,
        terms: (hash, has_network),
        is_checked,
        address: 0,
    };
    if let Some(state) = JOB.get() {
        unit.fill(&state.job);
    }
    let is_late = unit.address == 0 && JOB.get().is_some();
    UNITS.lock().push(unit);
    ANY_LATE.fetch_or(is_late, Ordering::Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_unregister_unit(setter: Setter) {
    let is_it = |unit: &mut Unit| std::ptr::fn_addr_eq(unit.setter, setter);
    for unit in UNITS.lock().extract_if(.., is_it) {
        JOB.get()
            .inspect(|state| state.job.extension.unbind(unit.address));
    }
}

/// The context for a module that the program has loaded itself.
#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_module_context(hash: u64, has_network: bool) -> ContextData {
    context_for(job(), (hash, has_network))
}
