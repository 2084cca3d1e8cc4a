//! Fills a prefix. No installed file names the prefix, so it can be moved.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::repository;

/// What Rust's standard library needs, when ours is linked statically.
const SYSTEM_LIBRARIES: &str = "-lpthread -ldl -lm";

/// Files of `capi/install`, and their places. The folders `nvshmem` and `rocshmem` are laid out as
/// those libraries' prefixes are, for builds that were written for them.
const TEMPLATES: [(&str, &str); 10] = [
    ("rocshmem-rs.pc", "lib/pkgconfig/rocshmem-rs.pc"),
    (
        "rocshmem-rs-config.cmake",
        "lib/cmake/rocshmem-rs/rocshmem-rs-config.cmake",
    ),
    (
        "rocshmem-rs-config-version.cmake",
        "lib/cmake/rocshmem-rs/rocshmem-rs-config-version.cmake",
    ),
    ("nvshmem/nvshmem.h", "nvshmem/include/nvshmem.h"),
    ("nvshmem/nvshmem.h", "nvshmem/include/nvshmemx.h"),
    ("nvshmem/libnvshmem.ld", "nvshmem/lib/libnvshmem.so"),
    (
        "nvshmem/nvshmem-config.cmake",
        "nvshmem/lib/cmake/nvshmem/nvshmem-config.cmake",
    ),
    (
        "peer-version.cmake",
        "nvshmem/lib/cmake/nvshmem/nvshmem-config-version.cmake",
    ),
    (
        "rocshmem/rocshmem-config.cmake",
        "rocshmem/lib/cmake/rocshmem/rocshmem-config.cmake",
    ),
    (
        "peer-version.cmake",
        "rocshmem/lib/cmake/rocshmem/rocshmem-config-version.cmake",
    ),
];
const STATIC: &str = "../../lib/librocshmem_rs.a";
const SHARED: &str = "../../lib/librocshmem_rs.so";
/// Symbolic links, and their targets. The loader looks for the shared library by its own name.
const LINKS: [(&str, &str); 6] = [
    ("nvshmem/lib/libnvshmem.a", STATIC),
    ("nvshmem/lib/libnvshmem_host.so", SHARED),
    ("nvshmem/lib/libnvshmem_host.so.3", SHARED),
    ("nvshmem/lib/librocshmem_rs.so", SHARED),
    ("rocshmem/lib/librocshmem.a", STATIC),
    ("rocshmem/include", "../include"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Where to install
    #[arg(long)]
    prefix: PathBuf,
    /// Features besides the default ones: hip, ib, mpi
    #[arg(long, value_delimiter = ',')]
    features: Vec<String>,
    /// Cargo's profile
    #[arg(long, default_value = "release")]
    profile: String,
    /// Install what an earlier build with these features has left in the target folder
    #[arg(long)]
    no_build: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if !options.no_build {
        build(options)?;
    }
    let (built, prefix) = (output_folder(&options.profile)?, &options.prefix);
    install(&built.join("rocshmem"), &prefix.join("bin/rocshmem"))?;
    for library in ["librocshmem_rs.so", "librocshmem_rs.a"] {
        // Cargo copies a library out of `deps` only if it was asked for by itself.
        install(
            &built.join("deps").join(library),
            &prefix.join("lib").join(library),
        )?;
    }
    let include = prefix.join("include");
    rocshmem_capi_generator::write_headers(&include)
        .with_context(|| format!("writing the headers to {}", include.display()))?;

    let templates = repository().join("capi/install");
    for (script, name) in [
        ("oshcc", "oshcc"),
        ("oshcc", "oshc++"),
        ("oshrun", "oshrun"),
    ] {
        install(&templates.join(script), &prefix.join("bin").join(name))?;
    }
    let has_mpi = options.features.iter().any(|feature| feature == "mpi");
    let libraries = [SYSTEM_LIBRARIES, if has_mpi { " -lmpi" } else { "" }].concat();
    for (template, path) in TEMPLATES {
        let dest = prefix.join(path);
        install(&templates.join(template), &dest)?;
        let text = fs::read_to_string(&dest)?.replace("@VERSION@", env!("CARGO_PKG_VERSION"));
        fs::write(&dest, text.replace("@LIBRARIES@", &libraries))?;
    }
    write_empty_archive(&prefix.join("nvshmem/lib/libnvshmem_device.a"), &built)?;
    for (path, target) in LINKS {
        let link = prefix.join(path);
        let _ = fs::remove_file(&link);
        symlink(target, &link).with_context(|| format!("linking {}", link.display()))?;
    }
    eprintln!("installed in {}", prefix.display());
    Ok(())
}

/// Device code is in the headers. nvlink warns of an archive with no object, so this has an empty one.
fn write_empty_archive(path: &Path, scratch: &Path) -> Result<()> {
    let object = scratch.join("empty.o");
    succeed(
        Command::new("cc")
            .args(["-c", "-x", "c", "/dev/null", "-o"])
            .arg(&object),
    )?;
    succeed(Command::new("ar").arg("rcs").args([path, &object]))
}

fn succeed(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command
        .status()
        .with_context(|| format!("starting {program}"))?;
    ensure!(status.success(), "{program} failed");
    Ok(())
}

fn build(options: &Options) -> Result<()> {
    succeed(
        Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
            .args([
                "build",
                "--package",
                "rocshmem-capi",
                "--package",
                "rocshmem-cli",
            ])
            .arg("--manifest-path")
            .arg(repository().join("Cargo.toml"))
            .args([
                "--profile",
                &options.profile,
                "--features",
                &options.features.join(","),
            ]),
    )
}

/// This program is in a profile's folder of the same target folder.
fn output_folder(profile: &str) -> Result<PathBuf> {
    let mut folder = env::current_exe()?;
    folder.pop();
    folder.set_file_name(if profile == "dev" { "debug" } else { profile });
    Ok(folder)
}

/// Replaces the file and does not overwrite it, which would crash the programs that use it.
fn install(source: &Path, dest: &Path) -> Result<()> {
    let copy = || {
        fs::create_dir_all(dest.parent().expect("inside the prefix"))?;
        let _ = fs::remove_file(dest);
        fs::copy(source, dest).map(drop)
    };
    copy().with_context(|| format!("copying {} to {}", source.display(), dest.display()))
}
