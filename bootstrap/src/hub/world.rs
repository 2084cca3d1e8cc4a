//! One set of PEs that meets at the hub: their connections and their all-gathers. No I/O.

use std::collections::{BTreeMap, HashMap};

use mio::Token;

use super::exits::ExitTable;
use super::waits::WaitTable;
use crate::Failure;
use crate::compact::Portions;
use crate::wire::{Contribution, GATHER_LIMIT, GatherId};

/// One PE's two connections.
#[derive(Clone, Copy)]
pub(super) struct PeConnections {
    pub liveness: Token,
    pub data: Token,
}

#[derive(Default)]
pub(super) struct World {
    pub meeting: u64,
    pub n_pes: usize,
    pub pes: BTreeMap<usize, PeConnections>,
    pub waits: WaitTable,
    pub exits: ExitTable,
    /// The all-gathers that some members have entered, by PE.
    gathers: HashMap<GatherId, BTreeMap<usize, Contribution>>,
}

impl World {
    pub fn new(meeting: u64, n_pes: usize) -> Self {
        Self {
            meeting,
            n_pes,
            ..Self::default()
        }
    }

    pub fn has_met(&self) -> bool {
        self.pes.len() == self.n_pes
    }

    pub fn register(
        &mut self,
        pe: usize,
        n_pes: usize,
        connections: PeConnections,
    ) -> Result<(), Failure> {
        let expected = self.n_pes;
        let cause = match self.pes.keys().next() {
            _ if self.pes.contains_key(&pe) => format!("two processes claim to be PE {pe}"),
            Some(other) if n_pes != expected => {
                format!("it expects {n_pes} PEs, but PE {other} expects {expected}")
            }
            _ => {
                self.pes.insert(pe, connections);
                return Ok(());
            }
        };
        Err(Failure::Reported { pe, cause })
    }

    /// The connections of `pes`, in reverse. PE 0 must hear last: it may exit, and end the hub.
    pub fn among(
        &self,
        pes: impl DoubleEndedIterator<Item = usize>,
    ) -> impl Iterator<Item = PeConnections> {
        pes.rev().filter_map(|pe| self.pes.get(&pe).copied())
    }

    pub fn everyone(&self) -> impl Iterator<Item = PeConnections> {
        self.among(self.pes.keys().copied())
    }

    pub fn data(&self) -> impl Iterator<Item = Token> {
        self.everyone().map(|pe| pe.data)
    }

    /// Returns all members' contributions, in the order of their PEs, if this was the last.
    pub fn contribute(
        &mut self,
        pe: usize,
        call: &GatherId,
        contribution: Contribution,
    ) -> Result<Option<Vec<Contribution>>, Failure> {
        let portions = self.gathers.entry(call.clone()).or_default();
        if let Some((other, theirs)) = portions.first_key_value()
            && theirs.finalizes != contribution.finalizes
        {
            let cause = format!(
                "it called {} while PE {other} called {}",
                contribution.what, theirs.what
            );
            return Err(Failure::Reported { pe, cause });
        }
        portions.insert(pe, contribution);
        if portions.len() < call.members.len() {
            return Ok(None);
        }
        let portions: Vec<_> = std::mem::take(portions).into_values().collect();
        self.gathers.remove(call);
        let size =
            |one: &Contribution| one.bytes.len() + one.parts.as_ref().map_or(0, Portions::size);
        let total: usize = portions.iter().map(size).sum();
        if total > GATHER_LIMIT {
            let what = &portions[0].what;
            let cause = format!("{what} gathers {total} bytes, over the limit of {GATHER_LIMIT}");
            return Err(Failure::Reported { pe, cause });
        }
        Ok(Some(portions))
    }

    /// The members that have not entered `call`. Empty unless it is in progress.
    pub fn missing(&self, call: &GatherId) -> Vec<usize> {
        if *call == GatherId::MEETING {
            return Vec::from_iter((0..self.n_pes).filter(|pe| !self.pes.contains_key(pe)));
        }
        let portions = self.gathers.get(call);
        let is_missing = |pe: &usize| portions.is_some_and(|portions| !portions.contains_key(pe));
        call.members.iter().filter(is_missing).collect()
    }
}
