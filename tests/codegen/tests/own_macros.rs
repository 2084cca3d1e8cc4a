//! A program's macros may have names that the library's headers use.

use rocshmem_codegen_tests::{Target, test_on};
use rocshmem_kernels::{RunTimeBuild, Variant, include_dir};

#[test]
fn a_programs_macros_stay_out_of_the_library_on_the_cpu() {
    let build = RunTimeBuild {
        source: "kernels/own_macros.hip".into(),
        include_dir: include_dir(),
        target: rocshmem_kernels::Target::Cpu,
        architecture: String::new(),
        variant: Variant::Instrumented,
        flags: vec![],
    };
    let compiled = build.compile(tempfile::tempdir().unwrap().path()).unwrap();
    assert!(String::from_utf8_lossy(&compiled.code).contains("put_tile"));
}

fn a_programs_macros_stay_out_of_the_library(target: Target) {
    let binary = target.compile("own_macros.hip", &[]);
    binary
        .disassemble()
        .kernel("put_tile")
        .has("^STG|^global_store");
}

test_on!([sm_90, gfx942] { a_programs_macros_stay_out_of_the_library });
