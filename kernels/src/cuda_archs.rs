//! Which NVIDIA architectures a module is compiled for.

use std::path::Path;
use std::process::Command;

use crate::tool;

/// A build often runs on other GPUs than its host has, so these are always there.
const ALWAYS: [u32; 2] = [80, 90];
const BLACKWELL: [u32; 2] = [100, 120];

pub(crate) fn defaults(nvcc: &Path) -> Vec<String> {
    let output = |command: &mut Command| {
        let output = tool::run(command).map(|output| output.stdout);
        String::from_utf8_lossy(&output.unwrap_or_default()).into_owned()
    };
    let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
    choose(
        &output(Command::new(nvcc).arg("--list-gpu-code")),
        &output(Command::new("nvidia-smi").args(query)),
    )
}

/// `known` lists the compiler's targets, and `present` the capabilities of this host's GPUs. Each
/// target costs build time, so later ones are added only if they are present, or if no GPU is.
fn choose(known: &str, present: &str) -> Vec<String> {
    // A major version's code also runs on its later minor versions.
    let family = |capability: &str| Some(10 * capability.split_once('.')?.0.parse::<u32>().ok()?);
    let mut later = Vec::from_iter(present.split_whitespace().filter_map(family));
    if later.is_empty() {
        later = BLACKWELL.into();
    }
    later.sort_unstable();
    later.dedup();
    let name = |number: u32| format!("sm_{number}");
    let is_known = |number| known.split_whitespace().any(|known| known == name(number));
    later.retain(|&number| number >= BLACKWELL[0] && is_known(number));
    ALWAYS.into_iter().chain(later).map(name).collect()
}

/// nvcc's flags for code for each of `archs`, and for PTX of the highest, which later GPUs compile
/// when the module is loaded.
pub(crate) fn flags(archs: &[String]) -> Vec<String> {
    let numbers = archs
        .iter()
        .map(|arch| arch.trim_start_matches("sm_").replace('.', ""));
    let rank = |number: &String| {
        number
            .trim_end_matches(char::is_alphabetic)
            .parse::<u32>()
            .ok()
    };
    let flag =
        |number: String, code| format!("-gencode=arch=compute_{number},code={code}_{number}");
    let ptx = numbers
        .clone()
        .max_by_key(rank)
        .map(|number| flag(number, "compute"));
    numbers
        .map(|number| flag(number, "sm"))
        .chain(ptx)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CUDA_12_0: &str = "sm_75\nsm_80\nsm_90\n";
    const CUDA_13_0: &str = "sm_75\nsm_80\nsm_90\nsm_100\nsm_103\nsm_120\n";

    #[test]
    fn blackwell_is_added_unless_the_host_has_other_gpus_or_the_compiler_is_older() {
        let chosen = |known, present| choose(known, present).join(" ");
        assert_eq!(chosen(CUDA_13_0, ""), "sm_80 sm_90 sm_100 sm_120");
        assert_eq!(chosen(CUDA_13_0, "10.3\n10.3\n"), "sm_80 sm_90 sm_100");
        assert_eq!(chosen(CUDA_13_0, "9.0\n7.5\n"), "sm_80 sm_90");
        assert_eq!(chosen(CUDA_12_0, "12.0\n"), "sm_80 sm_90");
    }

    #[test]
    fn ptx_is_for_the_highest_target_wherever_it_is_named() {
        let flags = flags(&["9.0", "sm_100", "sm_80"].map(String::from));
        assert_eq!(flags[0], "-gencode=arch=compute_90,code=sm_90");
        assert_eq!(flags[3..], ["-gencode=arch=compute_100,code=compute_100"]);
    }
}
