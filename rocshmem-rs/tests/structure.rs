//! The shape of the crate.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

// Here `crate::` has the public API alone, so this compiles only while the blocks use nothing else.
pub use rocshmem::*;
#[path = "../blocks/mod.rs"]
#[allow(dead_code, unused_imports, hidden_glob_reexports)]
mod blocks;

fn source_of(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .map(|entry| source_of(&entry.unwrap().path()))
            .collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn no_modules_import_each_other_in_a_cycle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("rocshmem-rs");
    let paths = fs::read_dir(root)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let named = paths.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), path));
    let modules = BTreeMap::from_iter(named.filter(|(name, _)| name != "lib" && name != "tests"));
    let mut imports = BTreeMap::new();
    for (name, path) in &modules {
        let source = source_of(path);
        let code = Vec::from_iter(source.lines().filter(|line| !line.trim().starts_with("//")));
        let is_used = |other: &&String| {
            *other != name
                && code
                    .iter()
                    .any(|line| line.contains(&format!("crate::{other}::")))
        };
        imports.insert(name, BTreeSet::from_iter(modules.keys().filter(is_used)));
    }
    assert!(imports.values().map(BTreeSet::len).sum::<usize>() > modules.len());
    // Takes away modules that import none of the rest, until only cycles could be left.
    while let Some((&lowest, _)) = imports.iter().find(|(_, used)| used.is_empty()) {
        imports.remove(lowest);
        imports
            .values_mut()
            .for_each(|used| _ = used.remove(lowest));
    }
    assert!(imports.is_empty(), "{imports:#?}");
}
