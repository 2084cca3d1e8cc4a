//! Collective steps over the bootstrap, which succeed on all PEs or fail on all.

use rocshmem_bootstrap::Bootstrap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Runtime;
use crate::{Error, Result};

/// Every PE's `part`, if all make the same `call` and have one.
pub(super) fn gather<T: Serialize + DeserializeOwned>(
    bootstrap: &dyn Bootstrap,
    call: &str,
    part: Result<T>,
) -> Result<Vec<T>> {
    let message = (call, part.as_ref().map_err(Error::to_string));
    let messages =
        bootstrap.all_gather(call, &serde_json::to_vec(&message).expect("plain data"))?;
    part?;
    let mut calls = Vec::new();
    let mut parts = Vec::new();
    for (pe, message) in messages.iter().enumerate() {
        let unreadable = |error| Error::Peer {
            pe,
            cause: format!("it runs another version of rocshmem ({error})"),
        };
        let (call, part): (String, std::result::Result<serde_json::Value, String>) =
            serde_json::from_slice(message).map_err(unreadable)?;
        calls.push(call);
        parts.push(
            serde_json::from_value(part.map_err(|cause| Error::Peer { pe, cause })?)
                .map_err(unreadable),
        );
    }
    check_equal(calls.iter())?;
    parts.into_iter().collect()
}

/// This PE's `outcome`, if every PE's is a success.
pub(super) fn agree<T>(bootstrap: &dyn Bootstrap, call: &str, outcome: Result<T>) -> Result<T> {
    match outcome {
        Ok(value) => gather(bootstrap, call, Ok(())).map(|_| value),
        Err(error) => {
            Err(gather::<()>(bootstrap, call, Err(error)).expect_err("this PE has failed"))
        }
    }
}

/// Compares one description for each PE.
pub(super) fn check_equal<'a>(mut descriptions: impl Iterator<Item = &'a String>) -> Result<()> {
    let first = descriptions.next().expect("a job has a PE");
    match (1..).zip(descriptions).find(|(_, other)| *other != first) {
        Some((pe, other)) => Err(Error::Mismatch {
            first: (0, first.clone()),
            other: (pe, other.clone()),
        }),
        None => Ok(()),
    }
}

impl Runtime {
    pub fn gather<T: Serialize + DeserializeOwned>(
        &self,
        call: &str,
        part: Result<T>,
    ) -> Result<Vec<T>> {
        self.watch.check()?;
        gather(&*self.bootstrap, call, part)
    }

    pub fn agree<T>(&self, call: &str, outcome: Result<T>) -> Result<T> {
        self.watch.check()?;
        agree(&*self.bootstrap, call, outcome)
    }
}
