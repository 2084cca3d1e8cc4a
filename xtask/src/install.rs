//! Fills a prefix. No installed file names the prefix, so it can be moved.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::repository;

/// What Rust's standard library needs, when ours is linked statically.
const SYSTEM_LIBRARIES: &str = "-lpthread -ldl -lm";
const FEATURE_LIBRARIES: [(&str, &str); 2] = [("mpi", " -lmpi"), ("hip", " -lamdhip64")];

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
    let has = |feature: &str| options.features.iter().any(|other| other == feature);
    let extra = FEATURE_LIBRARIES.iter().filter(|(feature, _)| has(feature));
    let libraries = String::from_iter([SYSTEM_LIBRARIES].into_iter().chain(extra.map(|row| row.1)));
    for (folder, name) in [
        ("lib/pkgconfig", "rocshmem-rs.pc"),
        ("lib/cmake/rocshmem-rs", "rocshmem-rs-config.cmake"),
        ("lib/cmake/rocshmem-rs", "rocshmem-rs-config-version.cmake"),
    ] {
        let dest = prefix.join(folder).join(name);
        install(&templates.join(name), &dest)?;
        let text = fs::read_to_string(&dest)?.replace("@VERSION@", env!("CARGO_PKG_VERSION"));
        fs::write(&dest, text.replace("@LIBRARIES@", &libraries))?;
    }
    eprintln!("installed in {}", prefix.display());
    Ok(())
}

fn build(options: &Options) -> Result<()> {
    let status = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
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
        ])
        .status()
        .context("starting cargo")?;
    ensure!(status.success(), "the build failed");
    Ok(())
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
