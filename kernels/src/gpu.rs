//! Finds the GPU compilers, and compiles a module with them.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Error;
use crate::tool::{self, Code, Job};

const CUDA_ARCHS: [&str; 3] = ["sm_75", "sm_80", "sm_90"];
const HIP_ARCHS: [&str; 4] = ["gfx90a", "gfx942", "gfx950", "gfx1100"];

pub(crate) fn compile_cuda(job: Job<'_>) -> Result<Code, Error> {
    let roots = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(tool::variable);
    let usual = roots.map(|root| format!("{root}/bin/nvcc"));
    let usual = usual.chain(["nvcc", "/usr/local/cuda/bin/nvcc"].map(String::from));
    let Some(nvcc) = candidates("ROCSHMEM_NVCC", usual)?.into_iter().next() else {
        return Ok(Code::Missing(
            "the build found no nvcc; install the CUDA toolkit, set ROCSHMEM_NVCC to its nvcc, \
             and build again"
                .into(),
        ));
    };
    let archs = list("ROCSHMEM_CUDA_ARCHS").unwrap_or(CUDA_ARCHS.map(String::from).into());
    let mut command = Command::new(nvcc);
    command.args(["-x", "cu", "-O3", "-fatbin", "--threads", "0"]);
    for (index, arch) in archs.iter().enumerate() {
        let number = arch.trim_start_matches("sm_").replace('.', "");
        command.arg(format!("-gencode=arch=compute_{number},code=sm_{number}"));
        // Later GPUs compile the PTX when the module is loaded.
        if index + 1 == archs.len() {
            command.arg(format!(
                "-gencode=arch=compute_{number},code=compute_{number}"
            ));
        }
    }
    let source = job.source;
    job.finish(command, source)
}

pub(crate) fn compile_hip(job: Job<'_>) -> Result<Code, Error> {
    let usual = tool::variable("ROCM_PATH")
        .map(|root| format!("{root}/bin/hipcc"))
        .into_iter();
    let usual = usual.chain(["/opt/rocm/bin/hipcc", "hipcc"].map(String::from));
    let usual = usual.chain((19..40).rev().map(|version| format!("clang++-{version}")));
    let chosen_archs = list("ROCSHMEM_HIP_ARCHS");
    for compiler in candidates("ROCSHMEM_HIPCC", usual.chain(["clang++".into()]))? {
        let known = known_archs(&compiler, &job)?;
        // A compiler that knows no current accelerator also lacks builtins that the library uses.
        if known.iter().any(|arch| arch == "gfx942") {
            let command = hip_command(&compiler, chosen_archs.as_ref().unwrap_or(&known));
            let source = job.source;
            return job.finish(command, source);
        }
    }
    Ok(Code::Missing(
        "the build found no hipcc or clang++ that can compile for gfx942; install ROCm, set \
         ROCSHMEM_HIPCC to its hipcc, and build again"
            .into(),
    ))
}

fn hip_command(compiler: &Path, archs: &[String]) -> Command {
    let mut command = Command::new(compiler);
    command.args([
        "-x",
        "hip",
        "-O3",
        "-mcode-object-version=5",
        "--cuda-device-only",
    ]);
    command.args(archs.iter().map(|arch| format!("--offload-arch={arch}")));
    if !compiler
        .file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with("hipcc"))
    {
        command.args(["-nogpuinc", "-nogpulib", "-DROCSHMEM_NO_HIP_RUNTIME"]);
    }
    command
}

/// The default targets for which `compiler` can compile and link an empty file.
fn known_archs(compiler: &Path, job: &Job<'_>) -> Result<Vec<String>, Error> {
    let empty = job.scratch(".probe.hip");
    tool::write(&empty, "")?;
    let works = |arch: &String| {
        let mut command = hip_command(compiler, std::slice::from_ref(arch));
        tool::run(command.arg(&empty).arg("-o").arg(job.scratch(".probe"))).is_ok()
    };
    Ok(HIP_ARCHS
        .map(String::from)
        .into_iter()
        .filter(works)
        .collect())
}

/// The compiler that `setting` names, or else those of `usual` that exist.
fn candidates(setting: &str, usual: impl Iterator<Item = String>) -> Result<Vec<PathBuf>, Error> {
    match tool::variable(setting) {
        None => Ok(usual.filter_map(|name| which::which(name).ok()).collect()),
        Some(name) if name.eq_ignore_ascii_case("none") => Ok(Vec::new()),
        Some(name) => match which::which(&name) {
            Ok(compiler) => Ok(vec![compiler]),
            Err(error) => Err(Error(format!("{setting}={name}: {error}"))),
        },
    }
}

fn list(setting: &str) -> Option<Vec<String>> {
    let text = tool::variable(setting)?.to_lowercase();
    Some(
        text.split([',', ';', ' '])
            .filter(|item| !item.is_empty())
            .map(String::from)
            .collect(),
    )
}
