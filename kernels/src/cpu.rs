//! Compiles a module into a shared object for the CPU back end.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::process::Command;
use std::sync::LazyLock;

use crate::Error;
use crate::tool::{self, Code, Compilation};

/// What `__global__` expands to while kernels are listed.
const MARKER: &str = "rocshmem_kernel_marker";

pub(crate) fn compile(unit: Compilation<'_>) -> Result<Code, Error> {
    if tool::variable("ROCSHMEM_CXX").is_some_and(|name| name.eq_ignore_ascii_case("none")) {
        return Ok(Code::Missing("it was built with ROCSHMEM_CXX=none".into()));
    }
    let mut listing = compiler()?;
    listing
        .args(unit.flags)
        .args(["-E", "-P"])
        .arg(format!("-D__global__={MARKER}"));
    let preprocessed = tool::run(listing.arg(unit.source))?.stdout;

    let mut entries = String::from("#include <rocshmem/vendor/cpu_entry.hpp>\n");
    for kernel in kernel_names(&String::from_utf8_lossy(&preprocessed)) {
        entries += &format!("ROCSHMEM_CPU_ENTRY({kernel})\n");
    }
    let input = unit.scratch(".entries.cpp");
    tool::write(&input, &entries)?;

    let mut command = compiler()?;
    // Without optimization a spin is too slow even for a debug build.
    let is_debug = std::env::var("OPT_LEVEL").is_ok_and(|level| level == "0");
    command.arg(if is_debug { "-O1" } else { "-O2" });
    // Sources for GPUs are full of `#pragma unroll`, and of casts that their compilers tolerate.
    command.args(["-Wno-unknown-pragmas", "-fno-strict-aliasing"]);
    command.args([
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        "-Wl,--no-undefined",
        "-include",
    ]);
    command.arg(unit.source);
    unit.finish(command, &input)
}

fn compiler() -> Result<Command, Error> {
    // Each search prints dozens of lines, which Cargo shows above a compiler's errors.
    static FOUND: LazyLock<Result<cc::Tool, cc::Error>> = LazyLock::new(|| {
        let mut search = cc::Build::new();
        search.cpp(true).debug(false).warnings(false);
        search.try_get_compiler()
    });
    let found = FOUND.as_ref();
    let usual = (found.map_err(|error| Error(format!("no C++ compiler: {error}")))?).to_command();
    let mut command = Command::new(usual.get_program());
    // Users get the compiler's default warnings. `cc` passes Rust's AddressSanitizer on, but the
    // module would then load a second runtime for it, which ends the process.
    let is_wanted = |&flag: &&OsStr| flag != "-w" && flag != "-fsanitize=address";
    command.args(usual.get_args().filter(is_wanted));
    command.args(["-x", "c++"]);
    Ok(command)
}

/// The name before each marked function's parameter list.
fn kernel_names(preprocessed: &str) -> BTreeSet<&str> {
    preprocessed
        .split(MARKER)
        .skip(1)
        .filter_map(declared_name)
        .collect()
}

fn declared_name(mut declaration: &str) -> Option<&str> {
    loop {
        let (before, after) = declaration.split_once('(')?;
        let name = before
            .trim_end()
            .rsplit(|c: char| !c.is_alphanumeric() && c != '_')
            .next()?;
        if name != "__attribute__" {
            return Some(name);
        }
        let mut depth = 1;
        let close = after.find(|c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth == 0
        })?;
        declaration = &after[close + 1..];
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn kernels_are_found_however_they_are_declared() {
        let source = "extern \"C\" @ void plain(int);\n@ void plain(int x) {}\nvoid helper(int);\n\
                      void @\n  spaced\n  (int);\n@ __attribute__((aligned(8))) void marked();"
            .replace('@', super::MARKER);
        assert_eq!(
            Vec::from_iter(super::kernel_names(&source)),
            ["marked", "plain", "spaced"]
        );
    }
}
