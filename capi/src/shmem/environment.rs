//! OpenSHMEM's environment variables.

use std::env;
use std::io::{self, Write};

use rocshmem::ext::output::without_signals;
use rocshmem::settings::parse_size;
use rocshmem::{Error, Result, World};

use super::setup::VERSION;
use crate::job::{report, say};

const VARIABLES: [(&str, &str); 4] = [
    ("VERSION", "If set, PE 0 prints the library's version."),
    ("INFO", "If set, PE 0 prints this list."),
    (
        "SYMMETRIC_SIZE",
        "The bytes of each PE's heap, such as 20m or .5G. It overrides ROCSHMEM_HEAP_SIZE.",
    ),
    ("DEBUG", "If set, each PE prints how it reaches the others."),
];

/// `SHMEM_name`, or else the deprecated `SMA_name`, and its value.
fn variable(name: &str) -> Option<(String, String)> {
    ["SHMEM", "SMA"].iter().find_map(|prefix| {
        let name = format!("{prefix}_{name}");
        env::var_os(&name).map(|value| (name, value.to_string_lossy().into_owned()))
    })
}

/// The variable that sets the heap's size, if one does, and the bytes.
pub(super) fn symmetric_size() -> Result<Option<(String, u64)>> {
    let parse = |(name, text): (String, String)| match parse_size(&text) {
        Some(bytes) => Ok((name, bytes)),
        None => Err(Error::Invalid(format!(
            "{name}={text:?} is not a number with an optional K, M, G or T"
        ))),
    };
    variable("SYMMETRIC_SIZE").map(parse).transpose()
}

/// Prints what the variables ask for at start-up.
pub(super) fn announce(world: &World) {
    let wants = |name| variable(name).is_some();
    let mut text = String::new();
    if world.my_pe() == 0 && (wants("VERSION") || wants("INFO")) {
        text += &format!(
            "rocshmem-rs {}, OpenSHMEM {}.{}\n",
            env!("CARGO_PKG_VERSION"),
            VERSION[0],
            VERSION[1]
        );
    }
    if world.my_pe() == 0 && wants("INFO") {
        for (name, help) in VARIABLES {
            text += &format!(
                "SHMEM_{name}={}\n    {help}\n",
                variable(name).unwrap_or_default().1
            );
        }
        for row in world.settings().describe() {
            text += &format!("{}={}\n    {}\n", row.name, row.value, row.help);
        }
    }
    if let Err(error) = without_signals(|| io::stdout().write_all(text.as_bytes())) {
        report(format_args!("cannot write to standard output: {error}"));
    }
    if wants("DEBUG") {
        say(format_args!(
            "PE {} of {}: {}",
            world.my_pe(),
            world.n_pes(),
            world.transports()
        ));
    }
}
