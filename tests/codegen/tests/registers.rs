//! Put-with-signal must leave a kernel at full occupancy, and collectives must fit a full block.

use rocshmem_codegen_tests::{Target, test_on};

fn fits(target: Target, source: &str, kernel: &str, most: u32) {
    let binary = target.compile(source, &["-DROCSHMEM_NETWORK=0"]);
    let registers = binary.usage(kernel, "REG");
    assert!(registers <= most, "{kernel} uses {registers} registers");
    assert_eq!(binary.usage(kernel, "STACK"), 0, "{kernel} spills");
}

fn a_thread_exchange_fits_32_registers(target: Target) {
    fits(target, "exchange.hip", "exchange_thread", 32);
}

fn a_wave_exchange_fits_32_registers(target: Target) {
    fits(target, "exchange.hip", "exchange_wave", 32);
}

fn a_block_exchange_fits_32_registers(target: Target) {
    fits(target, "exchange.hip", "exchange_block", 32);
}

fn barrier_reduce_and_alltoall_fit_64_registers(target: Target) {
    fits(target, "full_block.hip", "three_collectives", 64);
}

/// The network's code needs a stack, which the default limit of 1 KiB must cover.
fn an_exchange_with_the_network_fits_a_full_block(target: Target) {
    let binary = target.compile("exchange.hip", &[]);
    for kernel in ["exchange_thread", "exchange_wave", "exchange_block"] {
        assert!(binary.usage(kernel, "REG") <= 64, "{kernel}");
        assert!(
            (1..768).contains(&binary.usage(kernel, "STACK")),
            "{kernel}"
        );
    }
}

test_on!([sm_90] {
    an_exchange_with_the_network_fits_a_full_block,
    a_thread_exchange_fits_32_registers,
    a_wave_exchange_fits_32_registers,
    a_block_exchange_fits_32_registers,
    barrier_reduce_and_alltoall_fit_64_registers,
});
