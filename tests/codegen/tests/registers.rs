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
fn in_a_program(target: Target, source: &str, limits: &[(&str, u32)]) {
    let binary = target.compile_as_a_program(source, &[]).unwrap();
    for &(kernel, most) in limits {
        let registers = binary.usage(kernel, "REG");
        assert!(registers <= most, "{kernel} uses {registers} registers");
        let stack = binary.usage(kernel, "STACK");
        assert!(
            (1..1024).contains(&stack),
            "{kernel} has a stack of {stack}"
        );
    }
}

fn the_network_adds_few_registers_to_an_exchange(target: Target) {
    let limits = [
        ("exchange_thread", 32),
        ("exchange_wave", 32),
        ("exchange_block", 32),
    ];
    in_a_program(target, "exchange.hip", &limits);
}

/// A function that needed more would raise every kernel of its module, the stencil too.
fn no_function_needs_over_32_registers(target: Target) {
    let limits = [
        ("stencil", 32),
        ("by_block", 32),
        ("by_wave", 32),
        ("by_thread", 32),
    ];
    in_a_program(target, "beside_the_network.hip", &limits);
}

fn a_programs_reduction_fits_a_full_block(target: Target) {
    in_a_program(target, "reduction.hip", &[("reduction", 64)]);
}

/// Where a block is 64 threads, 32 registers let the self-test fill every place for a thread.
fn the_self_test_can_fill_a_gpu(target: Target) {
    fits(
        target,
        "../../../cli/kernels/selftest.hip",
        "fill_device",
        32,
    );
}

mod amd {
    use rocshmem_codegen_tests::{Target, test_on};

    fn fits_64(target: Target, source: &str, kernel: &str) {
        let registers = target.compile(source, &[]).metadata(kernel, "vgpr_count");
        assert!(registers <= 64, "{kernel} uses {registers} registers");
    }

    fn the_starter_fits_64_registers_with_the_network(target: Target) {
        fits_64(target, "../../../starter/src/ring.hip", "pass_on");
    }

    fn launch_bounds_hold_the_network_to_64_registers(target: Target) {
        fits_64(target, "bounded.hip", "bounded");
    }

    test_on!([gfx942] {
        the_starter_fits_64_registers_with_the_network,
        launch_bounds_hold_the_network_to_64_registers,
    });
}

test_on!([sm_90] {
    the_self_test_can_fill_a_gpu,
    the_network_adds_few_registers_to_an_exchange,
    no_function_needs_over_32_registers,
    a_programs_reduction_fits_a_full_block,
    a_thread_exchange_fits_32_registers,
    a_wave_exchange_fits_32_registers,
    a_block_exchange_fits_32_registers,
    barrier_reduce_and_alltoall_fit_64_registers,
});
