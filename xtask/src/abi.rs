//! The files that keep the host and the device library in step.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use walkdir::WalkDir;

use crate::{macros, repository};

const HEADER: &str = "kernels/include/rocshmem/abi.hpp";
const HIDE: &str = "kernels/include/rocshmem/detail/hide_macros.hpp";
const RESTORE: &str = "kernels/include/rocshmem/detail/restore_macros.hpp";
/// What the build helper puts after a source.
const APPENDED: &str = "kernels/src/parameters.hpp";
const HASH: &str = "abi/src/hash.in";
/// The code that is compiled into programs, and that talks to the runtime or to other PEs.
const DEVICE_HEADERS: [&str; 2] = ["kernels/include", "capi/include/rocshmem/compat"];

fn device_headers() -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for folder in DEVICE_HEADERS {
        for entry in WalkDir::new(repository().join(folder)).sort_by_file_name() {
            let path = entry?.into_path();
            let is_generated = [HEADER, HIDE, RESTORE].iter().any(|it| path.ends_with(it));
            if path.extension() == Some("hpp".as_ref()) && !is_generated {
                texts.push(fs::read_to_string(path)?);
            }
        }
    }
    Ok(texts)
}

/// Each generated file, and what it should hold.
fn generated() -> Result<[(PathBuf, String); 4]> {
    let mut headers = device_headers()?;
    let hash = rocshmem_abi::fingerprint(&headers);
    let header = rocshmem_abi::cpp_header(hash);
    headers.extend([
        header.clone(),
        fs::read_to_string(repository().join(APPENDED))?,
    ]);
    let [hide, restore] = macros::guards(&headers);
    Ok([
        (repository().join(HEADER), header),
        (repository().join(HIDE), hide),
        (repository().join(RESTORE), restore),
        (repository().join(HASH), format!("{hash:#018x}\n")),
    ])
}

pub fn write() -> Result<()> {
    for (path, text) in generated()? {
        fs::write(path, text)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rocshmem_abi::fingerprint;

    use super::*;

    #[test]
    fn generated_files_are_current() {
        for (path, text) in generated().unwrap() {
            let is_current = fs::read_to_string(path).unwrap() == text;
            assert!(is_current, "run `cargo xtask abi`");
        }
    }

    /// The program would lose one that a standard header defines between the two guards.
    #[test]
    fn no_hidden_name_is_a_standard_macro() {
        let arguments =
            "-std=c++17 -x c++ -E -dM -include bits/stdc++.h -include unistd.h /dev/null";
        let output = Command::new("g++")
            .args(arguments.split(' '))
            .output()
            .unwrap();
        let macros = String::from_utf8(output.stdout).unwrap();
        assert!(macros.contains("#define CLOCK_MONOTONIC "));
        let hidden = fs::read_to_string(repository().join(HIDE)).unwrap();
        for name in hidden
            .lines()
            .filter_map(|line| line.strip_prefix("#undef "))
        {
            assert!(
                !macros.contains(&format!("#define {name} ")),
                "add {name} to LEFT_ALONE"
            );
        }
    }

    #[test]
    fn the_hash_follows_the_headers_code_but_not_their_comments() {
        let headers = device_headers().unwrap();
        let hash_with = |old: &str, new: &str| {
            assert!(headers.iter().any(|text| text.contains(old)));
            fingerprint(&Vec::from_iter(
                headers.iter().map(|text| text.replace(old, new)),
            ))
        };
        assert_ne!(
            hash_with("HASH_MASK + 1", "HASH_MASK + 2"),
            fingerprint(&headers)
        );
        assert_eq!(hash_with("  // ", "    // Note: "), fingerprint(&headers));
    }
}
