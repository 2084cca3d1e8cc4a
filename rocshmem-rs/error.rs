//! What can go wrong.

use crate::Failure;

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Only [`Error::Job`] and [`Error::Device`] mean that the job cannot go on.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job has failed, on this PE or another.
    #[error("the job has failed: {0}")]
    Job(Failure),
    /// A setting is malformed.
    #[error(transparent)]
    Setting(#[from] rocshmem_settings::SettingError),
    /// The PEs could not meet.
    #[error(transparent)]
    Bootstrap(rocshmem_bootstrap::Error),
    /// The PEs could not be started.
    #[error(transparent)]
    Launcher(#[from] rocshmem_launcher::Error),
    /// A driver refused a call, or no back end can be used.
    #[error(transparent)]
    Device(#[from] rocshmem_device::Error),
    /// Some PEs cannot reach each other.
    #[error("{0}")]
    Unreachable(String),
    /// Another PE could not do its part of a collective call.
    #[error("on PE {pe}: {cause}")]
    Peer {
        /// The first such PE.
        pe: usize,
        /// Its error.
        cause: String,
    },
    /// PEs made different collective calls, or have different settings.
    #[error("PEs disagree: PE {} has {}, but PE {} has {}", first.0, first.1, other.0, other.1)]
    Mismatch {
        /// The first PE, and its call or setting.
        first: (usize, String),
        /// The first PE that differs, and its call or setting.
        other: (usize, String),
    },
    /// No PE has that number.
    #[error("PE {pe} is out of range: there are {n_pes} PEs")]
    BadPe {
        /// The number given.
        pe: usize,
        /// The number of PEs.
        n_pes: usize,
    },
    /// A range does not fit its allocation, or the part of it that was given.
    #[error("elements {start}..{end} are outside the {len} elements of the allocation or slice")]
    OutOfRange {
        /// The range's first element.
        start: usize,
        /// Its end.
        end: usize,
        /// The elements there are.
        len: usize,
    },
    /// An element is not aligned as its type needs.
    #[error("heap offset {offset} is misaligned: it must be a multiple of {alignment}")]
    Misaligned {
        /// The element's offset in the heap.
        offset: usize,
        /// The alignment that it needs.
        alignment: usize,
    },
    /// The symmetric heap has no room.
    #[error(
        "the symmetric heap is full: {requested} bytes were requested, {free} of {size} are free, \
         and the largest free block has {largest}; {limit}"
    )]
    HeapFull {
        /// Bytes asked for.
        requested: u128,
        /// Bytes free in all.
        free: usize,
        /// Bytes in the largest free block.
        largest: usize,
        /// Bytes in the heap.
        size: usize,
        /// Why it has not grown.
        limit: String,
    },
    /// A team cannot be split so.
    #[error(transparent)]
    BadSplit(#[from] rocshmem_teams::BadSplit),
    /// No team slot is free on all of a new team's members.
    #[error(
        "no slot is free on all members of the new team: destroy a team, or raise ROCSHMEM_MAX_NUM_TEAMS from {most}"
    )]
    NoTeamSlot {
        /// The slots that each PE has.
        most: usize,
    },
    /// The team is the invalid one, or has been destroyed.
    #[error("the team is invalid, or has been destroyed")]
    InvalidTeam,
    /// A broadcast's root is not a member.
    #[error("the root {root} is outside the team")]
    BadRoot {
        /// The number given.
        root: i128,
    },
    /// A collect's result does not fit its destination.
    #[error("the members' sources together do not fit the destination of the collect")]
    NoRoom,
    /// A module does not fit this world, or lacks a kernel.
    #[error("module `{name}`: {problem}")]
    Module {
        /// The module's name.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A kernel cannot be launched so.
    #[error("cannot launch `{kernel}`: {problem}")]
    Launch {
        /// The kernel's name.
        kernel: String,
        /// What is wrong with the launch.
        problem: String,
    },
    /// Any other bad argument.
    #[error("{0}")]
    Invalid(String),
    /// The world has been finalized.
    #[error("the world has been finalized")]
    Finalized,
    /// The caller is a child that a PE has forked.
    #[error("this process is a forked child of a PE, and cannot use its parent's world")]
    Forked,
}

impl Error {
    pub(crate) fn foreign(what: &str) -> Self {
        Self::Invalid(format!("the {what} belongs to another world"))
    }

    /// Never returns if this is news of a global exit, so that the thread that has learnt of it
    /// cannot end the process with another status.
    pub(crate) fn unless_exiting(self) -> Self {
        if let Self::Job(Failure::Exit { status, .. }) = self {
            crate::exit::join(status);
        }
        self
    }
}

// `main` and `unwrap` print this form, and the message is what names the cause and the remedy.
impl std::fmt::Debug for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, formatter)
    }
}

impl From<rocshmem_bootstrap::Error> for Error {
    fn from(error: rocshmem_bootstrap::Error) -> Self {
        match error {
            rocshmem_bootstrap::Error::Job(failure) => failure.into(),
            error => Self::Bootstrap(error),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Job(failure)
    }
}

impl From<rocshmem_ipc::Error> for Error {
    fn from(error: rocshmem_ipc::Error) -> Self {
        match error {
            rocshmem_ipc::Error::Bootstrap(error) => error.into(),
            rocshmem_ipc::Error::Local(cause) => Self::Unreachable(cause),
        }
    }
}

impl From<rocshmem_net::Error> for Error {
    fn from(error: rocshmem_net::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}
