//! libFuzzer targets for the decoders that read other processes' bytes. `run.sh` builds and runs
//! them.
//!
//! The decoders are private, so their files are linked into this crate. That also makes it the
//! only one that needs instrumenting.

mod allocator;
mod bootstrap;
mod tcp;

use std::sync::LazyLock;

// What the included files expect at their crate's root.
use rocshmem_bootstrap::{Awaited, Failure, Notice, handshake};
use rocshmem_net::{Atomic, Location, RegionInfo};
#[allow(dead_code, reason = "the decoder needs only its types")]
mod compact;
#[allow(dead_code, reason = "the TCP decoder needs only some of it")]
mod regions;
use regions::Regions;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
        Ok("bootstrap") => bootstrap::decode,
        Ok("tcp") => tcp::decode,
        _ => panic!("set FUZZ_TARGET to bootstrap or tcp"),
    });

/// A panic aborts, which libFuzzer reports with the input.
#[unsafe(export_name = "LLVMFuzzerTestOneInput")]
unsafe extern "C" fn try_input(data: *const u8, bytes: usize) -> i32 {
    // SAFETY: libFuzzer passes its own buffer, which is never null.
    TARGET(unsafe { std::slice::from_raw_parts(data, bytes) });
    0
}
