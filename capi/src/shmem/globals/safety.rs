//! Decides whether a program's variables may move to shared pages without its noticing.
//!
//! A running thread would lose what it writes during the move, and one that sleeps on a variable
//! would never wake, since a futex is named by its page. After the move, `fork` no longer copies
//! the variables, and [`fork`](super::fork) stands in for it. Its handlers must be the oldest, and
//! its copy, unlike the kernel's, is not of one instant if another thread writes meanwhile.

use std::ptr;

use super::elf::{Image, Object};
use super::{early, procfs};

/// Why variables stay private. The codes travel between PEs, where 0 stands for none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hazard {
    NotLinked = 1,
    LoadedLate,
    ForksWithThreads,
    ForksWithoutHandlers,
    NoFile,
    DiscardsPages,
}

impl Hazard {
    pub fn from_code(code: u64) -> Option<Self> {
        use Hazard::*;
        let all = [
            NotLinked,
            LoadedLate,
            ForksWithThreads,
            ForksWithoutHandlers,
            NoFile,
            DiscardsPages,
        ];
        all.into_iter().find(|&hazard| hazard as u64 == code)
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::NotLinked => "the program is not linked to the library",
            Self::LoadedLate => "a thread or a fork handler may be older than the library",
            Self::ForksWithThreads => "the program can both fork and start threads",
            Self::ForksWithoutHandlers => "the program calls _Fork or clone",
            Self::NoFile => "their shared memory could not be made, or was closed or remapped",
            Self::DiscardsPages => "the program calls madvise, which cannot zero shared pages",
        }
    }
}

/// Libraries whose fork handlers touch none of a program's variables. Before glibc 2.34 the first is
/// loaded ahead of this library, and Open MPI brings the others.
const KEEP_TO_THEMSELVES: [&str; 3] = ["libpthread.so", "libopen-pal.so", "libudev.so"];

/// Ways to start a thread. The last is `std::thread`'s, for which libstdc++ always imports the first.
const THREAD_STARTS: [&str; 3] = [
    "pthread_create",
    "thrd_create",
    "_ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE",
];

/// For the library's constructor.
pub(super) fn check(image: Image) -> Result<(), Hazard> {
    if !procfs::has_one_thread() {
        return Err(Hazard::LoadedLate);
    }
    // SAFETY: there is no other thread.
    let objects = unsafe { image.objects() };
    let executable = objects.clone().next().ok_or(Hazard::LoadedLate)?;
    let ours = Object::ours(objects.clone()).ok_or(Hazard::LoadedLate)?;
    let others = objects.filter(|object| !ptr::eq(*object, ours));
    let any_imports = |names: &[&str], exempt: &[&str]| {
        let mut objects = others.clone().filter(|object| !object.is_one_of(exempt));
        objects.any(|object| imports(object, names))
    };

    // With the static library, the executable's imports do not show what the program calls.
    let is_static = ptr::eq(executable, ours);
    let is_openshmem = |name: &[u8]| {
        let prefixes = ["shmem_", "pshmem_", "start_pes"];
        prefixes
            .iter()
            .any(|prefix| name.starts_with(prefix.as_bytes()))
    };
    if !is_static
        && !others
            .clone()
            .any(|object| object.imports().any(is_openshmem))
    {
        return Err(Hazard::NotLinked);
    }

    let may_have_handlers = || {
        executable.has_preinit_array()
            || any_imports(
                &["__register_atfork", "pthread_atfork"],
                &KEEP_TO_THEMSELVES,
            )
    };
    if !early::is_first() && may_have_handlers() {
        return Err(Hazard::LoadedLate);
    }

    if imports(executable, &["_Fork", "clone"]) {
        return Err(Hazard::ForksWithoutHandlers);
    }
    // A program that asks for pointers to peers' variables needs them shared.
    let pointers = [
        "shmem_ptr",
        "shmem_team_ptr",
        "pshmem_ptr",
        "pshmem_team_ptr",
    ];
    if is_static || any_imports(&pointers, &[]) {
        return Ok(());
    }
    if imports(executable, &["fork", "forkpty", "daemon"])
        && any_imports(&THREAD_STARTS, &["libstdc++.so"])
    {
        return Err(Hazard::ForksWithThreads);
    }
    match imports(executable, &["madvise"]) {
        true => Err(Hazard::DiscardsPages),
        false => Ok(()),
    }
}

fn imports(object: &Object, names: &[&str]) -> bool {
    let mut imports = object.imports();
    imports.any(|import| names.iter().any(|name| name.as_bytes() == import))
}
