//! Collective steps over the bootstrap, which succeed on all PEs or fail on all.

use rocshmem_bootstrap::Bootstrap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Runtime;
use super::slot::WORLD_SLOT;
use crate::team::TeamState;
use crate::{Error, Result};

/// Every PE's `part`, if all make the same `call` and have one.
pub(super) fn gather<T: Serialize + DeserializeOwned>(
    bootstrap: &dyn Bootstrap,
    call: &str,
    part: Result<T>,
) -> Result<Vec<T>> {
    gather_among(
        bootstrap,
        WORLD_SLOT,
        &Vec::from_iter(0..bootstrap.n_pes()),
        call,
        part,
    )
}

/// The same among the members of the team in `slot`.
fn gather_among<T: Serialize + DeserializeOwned>(
    bootstrap: &dyn Bootstrap,
    slot: usize,
    members: &[usize],
    call: &str,
    part: Result<T>,
) -> Result<Vec<T>> {
    let message = serde_json::to_vec(&(call, part.as_ref().map_err(Error::to_string)));
    let messages =
        bootstrap.all_gather_among(call, slot as u64, members, &message.expect("plain data"))?;
    part?;
    let mut calls = Vec::new();
    let mut parts = Vec::new();
    for (&pe, message) in members.iter().zip(&messages) {
        let unreadable = |error| Error::Peer {
            pe,
            cause: format!("it runs another version of rocshmem ({error})"),
        };
        let (call, part): (String, std::result::Result<serde_json::Value, String>) =
            serde_json::from_slice(message).map_err(unreadable)?;
        calls.push((pe, call));
        parts.push(
            serde_json::from_value(part.map_err(|cause| Error::Peer { pe, cause })?)
                .map_err(unreadable),
        );
    }
    check_equal(calls.into_iter())?;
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

/// Compares PEs' descriptions of one thing.
pub(super) fn check_equal(mut descriptions: impl Iterator<Item = (usize, String)>) -> Result<()> {
    let first = descriptions.next().expect("a team has a PE");
    descriptions
        .find(|other| other.1 != first.1)
        .map_or(Ok(()), |other| Err(Error::Mismatch { first, other }))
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

    pub fn gather_in<T: Serialize + DeserializeOwned>(
        &self,
        team: &TeamState,
        call: &str,
        part: Result<T>,
    ) -> Result<Vec<T>> {
        self.watch.check()?;
        team.check()?;
        gather_among(
            &*self.bootstrap,
            team.slot,
            &Vec::from_iter(team.members.iter()),
            call,
            part,
        )
    }

    pub fn agree<T>(&self, call: &str, outcome: Result<T>) -> Result<T> {
        self.watch.check()?;
        agree(&*self.bootstrap, call, outcome)
    }
}
