//! The HIP back end on the real runtime, with every GPU hidden.

#![cfg(feature = "hip")]

use rocshmem_device::{Backend, Choice};

// This file must keep to one test, which changes the environment.
#[test]
fn the_runtime_loads_and_reports_no_device() {
    // SAFETY: no other thread reads the environment, since the runtime has not started yet.
    unsafe { std::env::set_var("HIP_VISIBLE_DEVICES", "-1") };
    let is_loaded = || {
        let mappings = std::fs::read_to_string("/proc/self/maps").unwrap();
        mappings.contains("libamdhip64.so")
    };
    assert!(!is_loaded(), "the program does not link the runtime");
    let driver = Backend::Hip.driver().unwrap();

    let listing = driver.devices().unwrap_err();
    assert!(listing.0.contains("no device"), "{listing}");
    assert_eq!(driver.chosen(), None);
    assert_eq!(driver.open(Choice::ordinal(0), 64).err(), Some(listing));

    assert!(is_loaded());
}
