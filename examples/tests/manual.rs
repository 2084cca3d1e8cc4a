//! The manual shows the starter project, which CI builds.

use std::fs;

use rstest::rstest;

#[rstest]
fn the_first_program_is_the_starter_project(
    #[values("build.rs", "src/ring.hip", "src/main.rs")] file: &str,
) {
    let read = |path: &str| {
        fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    assert!(
        read("docs/first-program.md").contains(&read(&format!("starter/{file}"))),
        "{file} differs"
    );
}
