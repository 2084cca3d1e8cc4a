//! The crate's error, and how the causes of foreign errors get into it.

use rustix::process::{Resource, getrlimit};

/// Why a NIC cannot be used, or what it refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Error(pub String);

/// A result with this crate's [`Error`].
pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// For `map_err`: names the step that failed, and the innermost cause, which is where `sideway`
    /// keeps the system's error.
    pub fn at<E: std::error::Error + 'static>(step: &str) -> impl Fn(E) -> Self {
        move |error| Self(format!("{step}: {}", innermost(&error)))
    }

    /// The same for a step that pins host memory.
    pub fn pinning<E: std::error::Error + 'static>(step: &str) -> impl Fn(E) -> Self {
        move |error| {
            let Self(text) = Self::at(step)(error);
            Self(match getrlimit(Resource::Memlock).current {
                Some(limit) => format!(
                    "{text}; this process may lock only {limit} bytes of memory, so run \
                     `ulimit -l unlimited`, or raise memlock in limits.conf or for the container"
                ),
                None => text,
            })
        }
    }

    /// The failure of a call that has just set `errno`.
    pub fn last(step: &str) -> Self {
        Self::at(step)(std::io::Error::last_os_error())
    }
}

fn innermost<'a>(
    mut error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}

impl From<rocshmem_device::Error> for Error {
    fn from(error: rocshmem_device::Error) -> Self {
        Self(error.0)
    }
}

impl From<Error> for rocshmem_net::Error {
    fn from(error: Error) -> Self {
        Self::Local(error.0)
    }
}
