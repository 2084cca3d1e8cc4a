//! The kernels' half of flushing a NIC's writes. `net/src/host/proxy_tests.rs` has the proxy's.

use rocshmem::settings::names;
use rocshmem::{Shape, include_image};

use crate::harness::Job;

#[test]
fn whatever_acquires_waits_for_a_flush() {
    Job::exactly(2).env(names::DISABLE_IPC, "1").run(|pe| {
        let word = pe.alloc_zeroed::<u64>(1)?;
        let kernel = pe.kernel(include_image!("flushes"), "count_flushes")?;
        pe.run(&kernel, Shape::new(1, 1), &[&word])
    });
}
