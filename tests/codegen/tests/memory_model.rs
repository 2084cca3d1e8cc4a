//! The instructions that the memory model and the copies' speed depend on.

use std::sync::{Mutex, OnceLock};

use rocshmem_codegen_tests::{Dialect, Kernel, Listing, Target, test_on};

const GROUPS: [&str; 3] = ["thread", "wave", "block"];
const LEAN_GROUPS: [&str; 2] = ["lean_thread", "lean_block"];
const COPIES: [&[&str]; 3] = [&GROUPS, &LEAN_GROUPS, &["span", "skewed_span"]];
const STORE_OF_8_BYTES: &str = r"^STG?\.\S*64|_store_(dwordx2|b64)";

/// Compiles once for all tests of a target.
fn listing(target: Target) -> &'static Listing {
    static LISTINGS: Mutex<Vec<(Target, &OnceLock<Listing>)>> = Mutex::new(Vec::new());
    let mut listings = LISTINGS.lock().unwrap();
    let known = listings.iter().find(|(made, _)| *made == target);
    let cell = known.map(|(_, cell)| *cell).unwrap_or_else(|| {
        let cell = Box::leak(Box::default());
        listings.push((target, cell));
        cell
    });
    drop(listings);
    cell.get_or_init(|| target.compile("fast_paths.hip", &[]).disassemble())
}

fn kernel(target: Target, name: &str) -> Kernel<'_> {
    listing(target).kernel(name)
}

fn atomics_are_at_system_scope_and_relaxed(target: Target) {
    let isa = Dialect::of(target);
    for name in ["relaxed_atomics", "bitwise_atomics"] {
        kernel(target, name)
            .each_is(isa.atomic, isa.system_atomic)
            .lacks(isa.any_fence);
    }
}

fn an_ordered_atomic_releases_and_acquires(target: Target) {
    let isa = Dialect::of(target);
    kernel(target, "ordered_atomic")
        .each_follows(isa.atomic, isa.release, isa.access)
        .each_precedes(isa.atomic, isa.acquire, isa.access);
}

fn a_signal_releases(target: Target) {
    let isa = Dialect::of(target);
    kernel(target, "set_signal")
        .each_is(STORE_OF_8_BYTES, isa.system_store)
        .each_follows(STORE_OF_8_BYTES, isa.release, isa.access);
    kernel(target, "add_signal")
        .each_is(isa.atomic, isa.system_atomic)
        .each_follows(isa.atomic, isa.release, isa.access);
}

fn a_signal_releases_its_payload(target: Target) {
    let isa = Dialect::of(target);
    for group in [&GROUPS[..], &LEAN_GROUPS].concat() {
        kernel(target, &format!("put_signal_{group}"))
            .has(isa.wide_store)
            .each_follows(isa.atomic, isa.release, isa.store);
    }
}

fn a_wait_acquires(target: Target) {
    let isa = Dialect::of(target);
    for group in GROUPS {
        kernel(target, &format!("wait_{group}"))
            .each_is(isa.load, isa.system_load)
            .each_precedes(isa.load, isa.acquire, isa.access);
    }
}

fn fence_releases(target: Target) {
    let isa = Dialect::of(target);
    kernel(target, "fence_then_put").each_follows(STORE_OF_8_BYTES, isa.release, isa.access);
}

fn quiet_is_a_full_fence(target: Target) {
    let isa = Dialect::of(target);
    kernel(target, "put_then_quiet").each_precedes(STORE_OF_8_BYTES, isa.full_fence, isa.access);
}

fn a_message_bypasses_caches_without_a_fence(target: Target) {
    let isa = Dialect::of(target);
    kernel(target, "send_message")
        .each_is(isa.store, isa.wide_store)
        .each_is(isa.store, isa.system_store)
        .lacks(isa.any_fence);
    kernel(target, "receive_message")
        .each_is(isa.load, isa.wide_load)
        .each_is(isa.load, isa.system_load)
        .lacks(isa.any_fence);
}

fn one_value_bypasses_caches_without_a_fence(target: Target) {
    let isa = Dialect::of(target);
    kernel(target, "put_value")
        .each_is(isa.store, isa.system_store)
        .lacks(isa.any_fence);
    kernel(target, "get_value")
        .each_is(isa.load, isa.system_load)
        .lacks(isa.any_fence);
}

fn put_moves_16_bytes_and_stores_past_the_caches(target: Target) {
    let isa = Dialect::of(target);
    for group in COPIES.concat() {
        kernel(target, &format!("put_{group}"))
            .has(isa.wide_load)
            .has(isa.wide_store)
            .each_is(isa.store, isa.system_store);
    }
}

fn get_moves_16_bytes_and_loads_past_the_caches(target: Target) {
    let isa = Dialect::of(target);
    for group in COPIES.concat() {
        kernel(target, &format!("get_{group}"))
            .has(isa.wide_load)
            .has(isa.wide_store)
            .each_is(isa.load, isa.system_load);
    }
}

test_on!([sm_80, sm_90, gfx90a, gfx942, gfx950, gfx1100, gfx1201] {
    atomics_are_at_system_scope_and_relaxed,
    an_ordered_atomic_releases_and_acquires,
    a_signal_releases,
    a_signal_releases_its_payload,
    a_wait_acquires,
    fence_releases,
    quiet_is_a_full_fence,
    a_message_bypasses_caches_without_a_fence,
    one_value_bypasses_caches_without_a_fence,
    put_moves_16_bytes_and_stores_past_the_caches,
    get_moves_16_bytes_and_loads_past_the_caches,
});

mod nvidia {
    use super::*;

    fn a_warm_span_reads_the_cache_only_after_an_acquire(target: Target) {
        let isa = Dialect::of(target);
        kernel(target, "put_warm_span").each_is(isa.store, isa.system_store);
        kernel(target, "get_warm_span").each_follows(isa.wide_load, isa.acquire, "STRONG.SYS");
    }

    test_on!([sm_80, sm_90] { a_warm_span_reads_the_cache_only_after_an_acquire });
}

mod host_heap {
    use super::*;

    /// A heap may be in host memory, where many GPUs have no atomics of system scope.
    fn collectives_need_only_the_devices_atomics(target: Target) {
        let builtin = "../../../kernels/builtin/builtin.hip";
        let on_streams = "rocshmem_float_sum rocshmem_short_float_sum rocshmem_staged";
        for (source, names) in [
            ("full_block.hip", "three_collectives"),
            (builtin, on_streams),
        ] {
            let listing = target
                .compile(source, &["-DROCSHMEM_NETWORK=0"])
                .disassemble();
            for name in names.split(' ') {
                listing
                    .kernel(name)
                    .each_is(Dialect::of(target).atomic, r"\.STRONG\.GPU");
            }
        }
    }

    // CI's wheel has these kernels for sm_90, so this shows that they compile for sm_80.
    test_on!([sm_80] { collectives_need_only_the_devices_atomics });
}

mod amd {
    use super::*;

    fn atomics_are_those_that_pcie_carries(target: Target) {
        for name in ["relaxed_atomics", "bitwise_atomics"] {
            let carried = "_atomic_(add(_x2|_u32|_u64)? |swap|cmpswap)";
            kernel(target, name).each_is(Dialect::of(target).atomic, carried);
        }
    }

    test_on!([gfx90a, gfx942, gfx950, gfx1100, gfx1201] { atomics_are_those_that_pcie_carries });
}

mod matrix_cores {
    use super::*;

    fn a_store_waits_for_the_product(target: Target) {
        kernel(target, "store_matrix_product").each_precedes(
            "^v_mfma",
            &["^s_nop"],
            Dialect::of(target).store,
        );
    }

    test_on!([gfx90a, gfx942, gfx950] { a_store_waits_for_the_product });
}
