//! Running a test on the double. The library is loaded when a process starts, so the test starts
//! its own binary again.

use std::ffi::c_int;
use std::path::Path;
use std::process::Command;
use std::sync::Once;
use std::{env, thread};

use libloading::Library;
use rdma_mummy_sys::{ibv_event_type, ibv_qp_attr};

const FABRIC: &str = "VERBS_DOUBLE_FABRIC";

/// Runs `body` on a host with those NICs. A test can do so once.
pub fn on_double(nics: &str, body: impl FnOnce()) {
    if env::var_os(FABRIC).is_some() {
        body();
        assert_eq!(live_objects(), 0, "every object is destroyed");
        return;
    }
    static BUILT: Once = Once::new();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("verbs-double");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/double/build.sh");
    BUILT.call_once(|| drop(output_of(Command::new(script).arg(&folder))));

    let fabric = tempfile::NamedTempFile::new().unwrap();
    let output = output_of(
        Command::new(env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
            .env("LD_LIBRARY_PATH", folder)
            .env("VERBS_DOUBLE_NICS", nics)
            .env(FABRIC, fabric.path()),
    );
    assert!(output.contains("1 passed"), "{output}");
}

/// What a command prints. It must succeed.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{}\n{text}", output.status);
    text
}

/// # Safety
/// The double has a function of that name and type.
unsafe fn function<F: Copy>(name: &str) -> F {
    // SAFETY: the caller names the function's type. The double is loaded already, and stays so.
    unsafe { *Library::new("libibverbs.so.1").unwrap().get(name).unwrap() }
}

pub fn live_objects() -> c_int {
    // SAFETY: control.cpp defines it so.
    unsafe { function::<extern "C" fn() -> c_int>("verbs_double_live_objects")() }
}

/// After `count` more objects, the next one cannot be created.
pub fn refuse_after(count: c_int) {
    // SAFETY: control.cpp defines it so.
    unsafe { function::<extern "C" fn(c_int)>("verbs_double_refuse_after")(count) }
}

/// The next `count` lookups of a peer's Ethernet address time out.
pub fn lose_lookups(count: c_int) {
    // SAFETY: control.cpp defines it so.
    unsafe { function::<extern "C" fn(c_int)>("verbs_double_lose_lookups")(count) }
}

/// All that has been set on the newest queue pair.
pub fn newest_pair() -> ibv_qp_attr {
    // SAFETY: control.cpp defines it so, and the struct holds only integers.
    unsafe {
        let mut attributes = std::mem::zeroed();
        function::<extern "C" fn(&mut ibv_qp_attr)>("verbs_double_newest_pair")(&mut attributes);
        attributes
    }
}

/// Raises an asynchronous event of the newest queue pair, or of its port or NIC.
pub fn raise_event(kind: ibv_event_type) {
    // SAFETY: control.cpp defines it so.
    unsafe { function::<extern "C" fn(ibv_event_type)>("verbs_double_raise_event")(kind) }
}
