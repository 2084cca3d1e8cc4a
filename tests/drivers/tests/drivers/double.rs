//! Running a test on the doubles. A process finds its libraries by the path that it started with,
//! so the test starts its own binary again, once for each PE.

use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use libloading::Library;
use rocshmem_bootstrap::{Bootstrap, Meeting, UniqueId, prepare};
use rocshmem_settings::Settings;

const PE: &str = "DOUBLE_PE";
const LIBRARIES: [&str; 3] = ["libcuda.so", "libnvidia-ml.so.1", "libamdhip64.so"];

/// Runs `body` in one process, on a machine in the words of the doubles' `machine.rs`.
pub fn on_machine(machine: &str, body: impl FnOnce()) {
    on_pes(&[machine], |_| body());
}

/// Runs `body` in a job, each of whose PEs sees its own machine. A test can do so once.
pub fn on_pes(machines: &[impl AsRef<str>], body: impl FnOnce(&dyn Bootstrap)) {
    let Ok(pe) = env::var(PE) else {
        return start_pes(machines);
    };
    // As a vendor's driver does, the doubles stay loaded.
    let _library = library();
    let bootstrap = meet(pe.parse().unwrap(), machines.len());
    body(&*bootstrap);
    bootstrap.finalize().unwrap();
    assert_eq!(count("double_misuses"), 0, "no call is forbidden");
    assert_eq!(count("double_live_objects"), 0, "everything is released");
}

fn start_pes(machines: &[impl AsRef<str>]) {
    let (program, folder) = (env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    let doubles = program.with_file_name("librocshmem_driver_doubles.so");
    for name in LIBRARIES {
        symlink(&doubles, folder.path().join(name)).unwrap();
    }
    let start = |(pe, machine): (usize, &str)| {
        Command::new(&program)
            .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
            .current_dir(&folder)
            .env("LD_LIBRARY_PATH", folder.path())
            .env("DOUBLE_MACHINE", machine)
            .env(PE, pe.to_string())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let pes = Vec::from_iter(machines.iter().map(AsRef::as_ref).enumerate().map(start));
    let mut failures = String::new();
    for (pe, process) in pes.into_iter().enumerate() {
        let output = process.wait_with_output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if !(output.status.success() && text.contains("1 passed")) {
            failures += &format!("PE {pe}, {}:\n{text}", output.status);
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

fn meet(pe: usize, n_pes: usize) -> Box<dyn Bootstrap> {
    let (settings, started) = (Settings::default(), Instant::now());
    if pe == 0 {
        fs::write("draft", UniqueId::new(&settings).unwrap().as_bytes()).unwrap();
        fs::rename("draft", "id").unwrap();
    }
    while !fs::exists("id").unwrap() {
        assert!(started.elapsed().as_secs() < 60, "PE 0 has not started");
        thread::sleep(Duration::from_millis(2));
    }
    let id = UniqueId::from_bytes(&fs::read("id").unwrap()).unwrap();
    let pending = prepare(Meeting::UniqueId { id, pe, n_pes }, &settings);
    pending.unwrap().connect().unwrap()
}

fn library() -> Library {
    // SAFETY: the doubles have no initializers.
    unsafe { Library::new(LIBRARIES[0]) }.unwrap()
}

/// Calls a function of the doubles, as the program would. It must succeed.
///
/// # Safety
/// The function takes no more than those integers or pointers, and they are valid for it.
pub unsafe fn call(name: &str, [first, second]: [usize; 2]) {
    type Function = unsafe extern "C" fn(usize, usize) -> u32;
    // SAFETY: the caller matches the arguments, and the C ABI ignores spare ones.
    let status = unsafe { library().get::<Function>(name).unwrap()(first, second) };
    assert_eq!(status, 0, "{name}");
}

/// The result of a function whose one parameter receives an integer.
pub fn count(name: &str) -> usize {
    let mut count = 0;
    // SAFETY: the tests name only such functions. The hosts are little-endian.
    unsafe { call(name, [&raw mut count as usize, 0]) };
    count
}
