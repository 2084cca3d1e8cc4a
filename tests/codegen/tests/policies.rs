//! An off policy leaves no code, and misuse does not compile.

use rocshmem_codegen_tests::{Target, test_on};

const IPC_OFF: &str = "-DROCSHMEM_IPC=0";

fn an_off_policy_leaves_no_code(target: Target) {
    for (ipc, network) in [(1, 1), (1, 0), (0, 1), (0, 0)] {
        let flags = [("IPC", ipc), ("NETWORK", network)]
            .map(|(policy, is_on)| format!("-DROCSHMEM_{policy}={is_on}"));
        let binary = target.compile("peer_lookup.hip", &[&flags[0], &flags[1]]);
        let listing = binary.disassemble();
        let kernel = listing.kernel("reach_peer");
        for (marker, is_on) in [
            ("0x5eed0000", ipc),
            ("0x7ab1e000", ipc),
            ("0x1a9e0", network),
        ] {
            if is_on == 1 {
                kernel.has(marker);
            } else if !(target == Target::Cpu && network == 1) {
                // Around the network's calls, g++ stores the whole context, read or not.
                kernel.lacks(marker);
            }
        }
        let code = std::fs::read(binary.file()).expect("it has just been compiled");
        let namespace = b"8rocshmem3net";
        let has_functions = code
            .windows(namespace.len())
            .any(|bytes| bytes == namespace);
        assert_eq!(has_functions, network == 1, "{flags:?}");
    }
}

fn only_the_instrumented_image_counts(target: Target) {
    let addition = match target {
        Target::Cpu => "^lock x?add",
        Target::Nvidia(_) => r"^(ATOM|RED)\S*\.ADD\.64",
        Target::Amd(_) => "atomic_add_x2",
    };
    let [normal, instrumented] = [&[][..], &["-DROCSHMEM_INSTRUMENTED"]].map(|flags| {
        target
            .compile("counted.hip", &[flags, &["-DROCSHMEM_NETWORK=0"]].concat())
            .disassemble()
    });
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
    an_off_policy_leaves_no_code,
    only_the_instrumented_image_counts,
    a_context_needs_the_modules_policy,
    ptr_needs_ipc,
    an_atomic_needs_32_or_64_bits,
    a_bitwise_atomic_needs_an_integer,
    a_bitwise_reduction_needs_integers,
});
