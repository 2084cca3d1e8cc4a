//! An off policy leaves no code, and misuse does not compile.

use rocshmem_codegen_tests::{Target, test_on};

const IPC_OFF: &str = "-DROCSHMEM_IPC=0";

fn ipc_off_leaves_no_peer_lookup(target: Target) {
    let [on, off] = ["-DROCSHMEM_IPC=1", IPC_OFF]
        .map(|policy| target.compile("peer_lookup.hip", &[policy]).disassemble());
    for marked_address in ["0x5eed0000", "0x7ab1e000"] {
        on.kernel("reach_peer").has(marked_address);
        off.kernel("reach_peer").lacks(marked_address);
    }
}

fn only_the_instrumented_image_counts(target: Target) {
    let addition = match target {
        Target::Cpu => "^lock x?add",
        Target::Nvidia(_) => r"^(ATOM|RED)\S*\.ADD\.64",
        Target::Amd(_) => "atomic_add_x2",
    };
    let [normal, instrumented] = [&[][..], &["-DROCSHMEM_INSTRUMENTED"]]
        .map(|flags| target.compile("counted.hip", flags).disassemble());
    instrumented.kernel("counted").has(addition);
    normal.kernel("counted").lacks(addition);
}

#[track_caller]
fn assert_refused(target: Target, flags: &[&str], message: &str) {
    let result = target.try_compile("misuse.hip", flags);
    let complaint = result.err().expect("a compile error");
    let is_the_error = |line: &str| line.contains("error") && line.contains(message);
    assert!(complaint.lines().any(is_the_error), "{complaint}");
}

fn a_context_needs_the_modules_policy(target: Target) {
    let message = "policies differ from those that the module is compiled with";
    assert_refused(target, &["-DOTHER_POLICY"], message);
}

fn ptr_needs_ipc(target: Target) {
    target.compile("misuse.hip", &["-DPEER_POINTER"]);
    let message = "ptr needs the IpcOn policy";
    assert_refused(target, &["-DPEER_POINTER", IPC_OFF], message);
}

fn an_atomic_needs_32_or_64_bits(target: Target) {
    let message = "atomics take 32-bit and 64-bit numbers";
    assert_refused(target, &["-DNARROW_ATOMIC"], message);
}

fn a_bitwise_atomic_needs_an_integer(target: Target) {
    let message = "this atomic takes integers only";
    assert_refused(target, &["-DBITWISE_FLOAT"], message);
}

fn a_bitwise_reduction_needs_integers(target: Target) {
    let message = "bitwise reductions take integers only";
    assert_refused(target, &["-DBITWISE_FLOAT_REDUCTION"], message);
}

test_on!([cpu, sm_90, gfx942] {
    ipc_off_leaves_no_peer_lookup,
    only_the_instrumented_image_counts,
    a_context_needs_the_modules_policy,
    ptr_needs_ipc,
    an_atomic_needs_32_or_64_bits,
    a_bitwise_atomic_needs_an_integer,
    a_bitwise_reduction_needs_integers,
});
