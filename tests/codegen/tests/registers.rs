//! Put-with-signal must leave a kernel at full occupancy.

use rocshmem_codegen_tests::{Target, test_on};

fn fits_32_registers(target: Target, kernel: &str) {
    let binary = target.compile("exchange.hip", &[]);
    let registers = binary.usage(kernel, "REG");
    assert!(registers <= 32, "{kernel} uses {registers} registers");
    assert_eq!(binary.usage(kernel, "STACK"), 0, "{kernel} spills");
}

fn a_thread_exchange_fits_32_registers(target: Target) {
    fits_32_registers(target, "exchange_thread");
}

fn a_wave_exchange_fits_32_registers(target: Target) {
    fits_32_registers(target, "exchange_wave");
}

fn a_block_exchange_fits_32_registers(target: Target) {
    fits_32_registers(target, "exchange_block");
}

test_on!([sm_90] {
    a_thread_exchange_fits_32_registers,
    a_wave_exchange_fits_32_registers,
    a_block_exchange_fits_32_registers,
});
