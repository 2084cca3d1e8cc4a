//! Global variables, shared and private, in programs that are linked in different ways.

use std::path::PathBuf;
use std::sync::LazyLock;

use rstest::rstest;

use super::{CASES, Link, build, job, library, run};

type Program = LazyLock<PathBuf>;

const POINTERS: &str = "-DUSES_POINTERS";
const HAS_EARLY: &str = "-DHAS_EARLY_LIBRARY";

static EARLY: Program = LazyLock::new(|| build("early.so", &["early.c"], &["-shared", "-fPIC"]));

fn globals(name: &str, flags: &[&str], libraries: &[&PathBuf]) -> PathBuf {
    let libraries = libraries.iter().map(|path| path.to_str().unwrap());
    // What the static library needs.
    let system = [
        (true, "-ldl"),
        (true, "-lm"),
        (cfg!(feature = "mpi"), "-lmpi"),
    ];
    let system = system
        .into_iter()
        .filter_map(|(is_needed, flag)| is_needed.then_some(flag));
    let flags = flags.iter().copied().chain(libraries).chain(system);
    build(name, &["globals.c"], &Vec::from_iter(flags))
}

static SHARED: Program = LazyLock::new(|| globals("shared", &[POINTERS], &[&library("so")]));
static PRIVATE: Program = LazyLock::new(|| globals("private", &[], &[&library("so")]));
static FIXED_ADDRESS: Program = LazyLock::new(|| {
    globals(
        "fixed_address",
        &[POINTERS, "-fno-pie", "-no-pie"],
        &[&library("so")],
    )
});
static STATIC: Program = LazyLock::new(|| globals("static", &[POINTERS], &[&library("a")]));
/// The loader runs the constructors of later libraries first.
static SHARED_WITH_EARLY: Program = LazyLock::new(|| {
    globals(
        "shared_early",
        &[POINTERS, HAS_EARLY],
        &[&library("so"), &EARLY],
    )
});
static STATIC_WITH_EARLY: Program =
    LazyLock::new(|| globals("static_early", &[HAS_EARLY], &[&library("a"), &EARLY]));

static PRIVATE_CASES: Program = LazyLock::new(|| {
    let library = library("so");
    let flags = ["-O1", "-DPRIVATE_GLOBALS", library.to_str().unwrap()];
    build(
        "private_cases",
        &["cases.c", "access.c", "together.c"],
        &flags,
    )
});

fn run_case(program: &Program, name: &str, link: Link) {
    run(job(program, 2, link).args([name]), 0);
}

#[rstest]
fn a_program_keeps_its_behaviour(
    #[values(
        "busy_thread",
        "sleeping_threads",
        "own_fork_handlers",
        "fork_beside_thread",
        "untouched_array",
        "guard_page",
        "own_mapping",
        "closed_descriptors",
        "second_job",
        "init_in_child",
        "exit_in_child"
    )]
    name: &str,
    #[values(&SHARED, &PRIVATE, &STATIC)] program: &Program,
) {
    run_case(program, name, Link::SharedMemory);
}

#[rstest]
fn peers_get_pointers_to_shared_globals(
    #[values(&SHARED, &FIXED_ADDRESS, &STATIC, &SHARED_WITH_EARLY)] program: &Program,
) {
    run_case(program, "is_a_pe", Link::SharedMemory);
}

#[rstest]
fn a_second_job_works_over_tcp(#[values(&SHARED, &PRIVATE)] program: &Program) {
    run_case(program, "second_job", Link::Tcp);
}

#[rstest]
fn an_earlier_librarys_fork_handlers_see_the_right_variables(
    #[values(&SHARED_WITH_EARLY, &STATIC_WITH_EARLY)] program: &Program,
) {
    run_case(program, "early_fork_handlers", Link::SharedMemory);
}

#[test]
fn a_child_sees_one_instant_of_a_busy_thread() {
    run(
        job(&PRIVATE, 1, Link::SharedMemory).args(["fork_at_one_instant"]),
        0,
    );
}

/// MPI and HIP bring libraries that start threads.
#[cfg(not(any(feature = "mpi", feature = "hip")))]
#[test]
fn a_program_that_forks_without_threads_keeps_the_fast_path() {
    let program = super::compile(&["forks.c"], &[]);
    assert_eq!(run(job(&program, 2, Link::SharedMemory), 0).1, "");
}

#[cfg(not(any(feature = "mpi", feature = "hip")))]
#[rstest]
#[case::without_threads("unthreaded", "-DTHREADS=0", false)]
#[case::with_a_thread("threaded", "-DTHREADS=1", true)]
fn a_cpp_program_that_forks_is_slowed_only_by_its_own_threads(
    #[case] name: &str,
    #[case] threads: &str,
    #[case] is_private: bool,
) {
    let program = build(
        name,
        &["forks.cpp"],
        &[threads, library("so").to_str().unwrap()],
    );
    let (_, stderr) = run(job(&program, 2, Link::SharedMemory), 0);
    assert_eq!(stderr.contains("both fork and start threads"), is_private);
}

#[test]
fn madvise_zeroes_a_static_array() {
    run(
        job(&super::compile(&["discards.c"], &[]), 2, Link::SharedMemory),
        0,
    );
}

#[cfg(not(any(feature = "mpi", feature = "hip")))]
#[test]
fn a_static_c_library_is_refused() {
    let archive = library("a");
    let flags = ["-static", archive.to_str().unwrap(), "-ldl", "-lm"];
    let program = build("all_static", &["discards.c"], &flags);
    let (_, stderr) = run(job(&program, 1, Link::SharedMemory), 1);
    assert!(stderr.contains("linked with -static"), "{stderr}");
}

#[test]
fn a_library_that_is_loaded_late_asks_owners_and_says_so_once() {
    let program = build("late", &["late.c"], &["-ldl"]);
    let (_, stderr) = run(
        job(&program, 2, Link::SharedMemory).args([library("so")]),
        0,
    );
    assert_eq!(
        stderr.matches("reached through their owners").count(),
        1,
        "{stderr}"
    );
}

#[rstest]
#[case(1, Link::SharedMemory)]
#[case(5, Link::SharedMemory)]
#[case(3, Link::Tcp)]
#[case(4, Link::Mixed)]
fn operations_hold_on_private_globals(#[case] n_pes: usize, #[case] link: Link) {
    run(job(&PRIVATE_CASES, n_pes, link).args(["all"]), 0);
}

#[rstest]
#[case(Link::SharedMemory, "ROCSHMEM_CHECK", "1")]
#[case(Link::Mixed, "ROCSHMEM_CHECK", "1")]
#[case(Link::Tcp, "ROCSHMEM_NET_JITTER", "0.0002")]
fn operations_on_private_globals_hold_when_reordered(
    #[case] link: Link,
    #[case] name: &str,
    #[case] value: &str,
) {
    run(
        job(&PRIVATE_CASES, 2, link).args(["all"]).env(name, value),
        0,
    );
}

#[test]
fn operations_hold_if_one_pe_cannot_share_its_globals() {
    run(
        job(&CASES, 3, Link::Mixed).args(["all_with_one_private"]),
        0,
    );
}

#[rstest]
#[case("bad_pe", "PE 2 is out of range: there are 2 PEs")]
#[case("bad_size", "outside symmetric memory")]
fn a_bad_call_on_a_private_global_ends_the_job(#[case] how: &str, #[case] cause: &str) {
    let (_, stderr) = run(job(&PRIVATE_CASES, 2, Link::SharedMemory).args([how]), 1);
    assert!(
        stderr.contains(cause) && !stderr.contains("panicked"),
        "{stderr}"
    );
}
