//! Collective steps over the bootstrap, which succeed on all PEs or fail on all.

use rocshmem_bootstrap::Bootstrap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Runtime;
use super::slot::WORLD_SLOT;
use crate::team::TeamState;
use crate::{Error, Result};

/// A PE's call, and its part or why it has none.
type Message = (String, std::result::Result<serde_json::Value, String>);

/// Every PE's `part`, if all make the same `call` and have one.
pub(super) fn gather<T: Serialize + DeserializeOwned>(
    bootstrap: &dyn Bootstrap,
    call: &str,
    part: Result<T>,
) -> Result<Vec<T>> {
    gather_by(
        call,
        part,
        |message| bootstrap.all_gather(call, message),
        0..,
    )
}

/// The same for any `exchange` of messages among `members`.
fn gather_by<T: Serialize + DeserializeOwned>(
    call: &str,
    part: Result<T>,
    exchange: impl FnOnce(&[u8]) -> std::result::Result<Vec<Vec<u8>>, rocshmem_bootstrap::Error>,
    members: impl Iterator<Item = usize>,
) -> Result<Vec<T>> {
    let message = serde_json::to_vec(&(call, part.as_ref().map_err(Error::to_string)));
    let messages = exchange(&message.expect("plain data"));
    let messages = messages.map_err(|error| Error::from(error).unless_exiting())?;
    let unreadable = |pe, error| Error::Peer {
        pe,
        cause: format!("it runs another version of rocshmem ({error})"),
    };
    let read = |(message, pe): (&Vec<u8>, usize)| {
        let message = serde_json::from_slice(message).map_err(|error| unreadable(pe, error));
        message.map(|message: Message| (pe, message))
    };
    let messages: Vec<_> = messages
        .iter()
        .zip(members)
        .map(read)
        .collect::<Result<_>>()?;
    // Calls that differ come first: an error in one of them would hide the graver fault.
    let (_, (first_call, _)) = &messages[0];
    if let Some(other) = messages.iter().find(|(_, (call, _))| call != first_call) {
        let [first, other] = [&messages[0], other].map(|(pe, message)| match message {
            (call, Ok(_)) => (*pe, call.clone()),
            (call, Err(cause)) => (*pe, format!("{call} ({cause})")),
        });
        return Err(Error::Mismatch { first, other });
    }
    part?;
    let unpack = |(pe, (_, part)): (usize, Message)| {
        let part = part.map_err(|cause| Error::Peer { pe, cause })?;
        serde_json::from_value(part).map_err(|error| unreadable(pe, error))
    };
    messages.into_iter().map(unpack).collect()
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
        self.on_world(call, || gather(&*self.bootstrap, call, part))
    }

    /// The same for a call that need not be in order with the world's host collectives.
    pub fn gather_out_of_turn<T: Serialize + DeserializeOwned>(
        &self,
        call: &str,
        part: Result<T>,
    ) -> Result<Vec<T>> {
        self.check_before(call)?;
        gather(&*self.bootstrap, call, part)
    }

    pub fn gather_in<T: Serialize + DeserializeOwned>(
        &self,
        team: &TeamState,
        call: &str,
        part: Result<T>,
    ) -> Result<Vec<T>> {
        self.check_before(call)?;
        team.check()?;
        let what = format!("{call} on {}", team.turns.name());
        let members = Vec::from_iter(team.members.iter());
        let exchange = |message: &[u8]| {
            self.bootstrap
                .all_gather_among(&what, team.slot as u64, &members, message)
        };
        team.turns.during_gather(call, || {
            gather_by(call, part, exchange, team.members.iter())
        })
    }

    pub fn agree<T>(&self, call: &str, outcome: Result<T>) -> Result<T> {
        self.on_world(call, || agree(&*self.bootstrap, call, outcome))
    }

    fn on_world<T>(&self, call: &str, gather: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_before(call)?;
        match self.predefined.get() {
            Some(teams) => teams[WORLD_SLOT].turns.during_gather(call, gather),
            // The last step of init makes the world's team.
            None => gather(),
        }
    }

    fn check_before(&self, call: &str) -> Result<()> {
        let watch = &self.watch;
        watch
            .check()
            .inspect_err(|_| watch.say_activity(|| format!("in {call}")))
    }
}
