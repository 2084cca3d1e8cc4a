//! The files that keep the host and the device library in step.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use walkdir::WalkDir;

use crate::repository;

const HEADER: &str = "kernels/include/rocshmem/abi.hpp";
const HASH: &str = "abi/src/hash.in";
/// The code that is compiled into programs, and that talks to the runtime or to other PEs.
const DEVICE_HEADERS: [&str; 2] = ["kernels/include", "capi/include/rocshmem/compat"];

fn device_headers() -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for folder in DEVICE_HEADERS {
        for entry in WalkDir::new(repository().join(folder)).sort_by_file_name() {
            let path = entry?.into_path();
            if path.extension() == Some("hpp".as_ref()) && !path.ends_with(HEADER) {
                texts.push(fs::read_to_string(path)?);
            }
        }
    }
    Ok(texts)
}

/// Each generated file, and what it should hold.
fn generated() -> Result<[(PathBuf, String); 2]> {
    let hash = rocshmem_abi::fingerprint(&device_headers()?);
    Ok([
        (repository().join(HEADER), rocshmem_abi::cpp_header(hash)),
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
    use rocshmem_abi::fingerprint;

    use super::*;

    #[test]
    fn generated_files_are_current() {
        for (path, text) in generated().unwrap() {
            let is_current = fs::read_to_string(path).unwrap() == text;
            assert!(is_current, "run `cargo xtask abi`");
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
