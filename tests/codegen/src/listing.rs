//! Disassembled kernels, and assertions about them. Patterns are regular expressions that match
//! within one instruction.

use std::collections::BTreeMap;

use regex_lite::Regex;

pub(crate) fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

/// The functions of one binary.
pub struct Listing(BTreeMap<String, Vec<String>>);

impl Listing {
    pub(crate) fn from_sass(text: &str) -> Self {
        // An instruction follows its address and its predicate.
        let instruction = r"^\s+/\*[0-9a-f]+\*/\s+(?:@\S+ )?([^;]+);";
        Self::parse(text, r"Function : (\S+)", instruction)
    }

    pub(crate) fn from_objdump(text: &str) -> Self {
        // GNU's puts the address before an instruction, and LLVM's in a comment after it.
        Self::parse(text, r"^[0-9a-f]+ <(.+)>:$", r"^(?: *[0-9a-f]+:)?\t([^/]+)")
    }

    fn parse(text: &str, heading: &str, instruction: &str) -> Self {
        let (heading, instruction) = (regex(heading), regex(instruction));
        let mut functions: Vec<(String, Vec<String>)> = Vec::new();
        for line in text.lines() {
            if let Some(found) = heading.captures(line) {
                functions.push((found[1].into(), Vec::new()));
            } else if let Some(found) = instruction.captures(line) {
                let (_, body) = functions.last_mut().expect("a heading comes first");
                body.push(found[1].trim().into());
            }
        }
        Self(functions.into_iter().collect())
    }

    /// The function of that name, which must exist.
    #[track_caller]
    pub fn kernel<'a>(&'a self, name: &'a str) -> Kernel<'a> {
        match self.0.get(name) {
            Some(instructions) if !instructions.is_empty() => Kernel { name, instructions },
            _ => panic!("no {name} among {:?}", self.0.keys()),
        }
    }
}

/// One function's instructions, in the order of their addresses.
#[derive(Clone, Copy)]
pub struct Kernel<'a> {
    name: &'a str,
    instructions: &'a [String],
}

impl Kernel<'_> {
    /// Asserts that `pattern` occurs.
    #[track_caller]
    pub fn has(self, pattern: &str) -> Self {
        self.require(!self.positions(pattern).is_empty(), &format!("`{pattern}`"))
    }

    /// Asserts that `pattern` does not occur.
    #[track_caller]
    pub fn lacks(self, pattern: &str) -> Self {
        self.require(
            self.positions(pattern).is_empty(),
            &format!("no `{pattern}`"),
        )
    }

    /// Asserts that `pattern` occurs, and only in instructions that also match `quality`.
    #[track_caller]
    pub fn each_is(self, pattern: &str, quality: &str) -> Self {
        let good = self.positions(quality);
        let all_good = self.positions(pattern).iter().all(|at| good.contains(at));
        self.has(pattern)
            .require(all_good, &format!("`{quality}` in each `{pattern}`"))
    }

    /// Asserts that `pattern` occurs, and that `steps` lie between each occurrence and the last
    /// `bound` before it.
    #[track_caller]
    pub fn each_follows(self, pattern: &str, steps: &[&str], bound: &str) -> Self {
        let bounds = self.positions(bound);
        let holds = self.positions(pattern).into_iter().all(|at| {
            let start = bounds.iter().rfind(|&&bound| bound < at);
            has_steps(&self.instructions[*start.unwrap_or(&0)..at], steps)
        });
        self.has(pattern)
            .require(holds, &format!("{steps:?} before each `{pattern}`"))
    }

    /// Asserts that `pattern` occurs, and that `steps` lie between each occurrence and the first
    /// `bound` after it.
    #[track_caller]
    pub fn each_precedes(self, pattern: &str, steps: &[&str], bound: &str) -> Self {
        let bounds = self.positions(bound);
        let holds = self.positions(pattern).into_iter().all(|at| {
            let end = bounds.iter().copied().find(|&bound| bound > at);
            let end = end.unwrap_or(self.instructions.len());
            has_steps(&self.instructions[at..end], steps)
        });
        self.has(pattern)
            .require(holds, &format!("{steps:?} after each `{pattern}`"))
    }

    fn positions(self, pattern: &str) -> Vec<usize> {
        let pattern = regex(pattern);
        let all = 0..self.instructions.len();
        all.filter(|&at| pattern.is_match(&self.instructions[at]))
            .collect()
    }

    #[track_caller]
    fn require(self, holds: bool, expected: &str) -> Self {
        let Self { name, instructions } = self;
        assert!(
            holds,
            "expected {expected} in {name}:\n{}",
            instructions.join("\n")
        );
        self
    }
}

fn has_steps(instructions: &[String], steps: &[&str]) -> bool {
    let mut rest = instructions.iter();
    let mut steps = steps.iter().map(|step| regex(step));
    steps.all(|step| rest.any(|instruction| step.is_match(instruction)))
}
