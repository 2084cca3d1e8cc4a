//! What `/proc` tells of this process and of those that started it.

use std::{fs, iter};

/// A process, by its folder in `/proc`. What cannot be read of it counts as empty.
pub(super) struct Process(String);

/// Fields of `/proc/PID/stat`, counted from the one after the command's name.
#[derive(Clone, Copy)]
enum Field {
    Parent = 1,
    Group = 2,
    Session = 3,
    Terminal = 4,
}

impl Process {
    pub fn this() -> Self {
        Self("self".into())
    }

    /// Its parent, and so on upwards.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        iter::successors(self.parent(), Self::parent)
    }

    /// Whether a shell with job control started it: such a shell leads a session that has a
    /// terminal, and gives each command a process group of its own.
    pub fn is_command_of_interactive_shell(&self) -> bool {
        self.field(Field::Terminal).is_some()
            && self.field(Field::Group) != self.field(Field::Session)
    }

    /// Its environment when it started, as `NAME=VALUE`.
    pub fn environment(&self) -> Vec<String> {
        self.strings("environ")
    }

    /// The argument that follows `option` on its command line.
    pub fn option(&self, option: &str) -> Option<String> {
        let arguments = self.strings("cmdline").into_iter();
        arguments.skip_while(|argument| argument != option).nth(1)
    }

    fn parent(&self) -> Option<Self> {
        self.field(Field::Parent).map(Self)
    }

    /// `None` for 0, which stands for no process and no terminal.
    fn field(&self, field: Field) -> Option<String> {
        let stat = self.read("stat");
        let (_, fields) = stat.rsplit_once(") ")?;
        let value = fields.split(' ').nth(field as usize)?;
        (value != "0").then(|| value.to_owned())
    }

    fn strings(&self, file: &str) -> Vec<String> {
        self.read(file).split('\0').map(String::from).collect()
    }

    fn read(&self, file: &str) -> String {
        let bytes = fs::read(format!("/proc/{}/{file}", self.0)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
