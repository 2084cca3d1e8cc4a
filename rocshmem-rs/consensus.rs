//! The steps of [`gather`](crate::gather) in a running job. Each takes its turn among its team's
//! host calls, so that the monitor can tell when another member is in a call of another kind.

use std::sync::Arc;

use rocshmem_bootstrap::Bootstrap;
use rocshmem_teams::Members;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::gather::{agree_by, gather, gather_by};
use crate::memory::{FIRST_GENERATION, Memory, WORLD_SLOT};
use crate::monitor::{Monitor, Turns};
use crate::trace::{HostCall, Series, Trace};

pub(crate) struct Consensus {
    bootstrap: Arc<dyn Bootstrap>,
    memory: Arc<Memory>,
    monitor: Arc<Monitor>,
    world: Arc<Turns>,
    trace: Option<Arc<Trace>>,
}

impl Consensus {
    pub fn new(
        bootstrap: &Arc<dyn Bootstrap>,
        memory: &Arc<Memory>,
        monitor: &Arc<Monitor>,
        trace: Option<Arc<Trace>>,
    ) -> Self {
        let world = monitor.add_team(
            Members::world(bootstrap.n_pes()),
            WORLD_SLOT,
            FIRST_GENERATION,
        );
        Self {
            bootstrap: bootstrap.clone(),
            memory: memory.clone(),
            monitor: monitor.clone(),
            world,
            trace,
        }
    }

    pub fn bootstrap(&self) -> &dyn Bootstrap {
        &*self.bootstrap
    }

    pub fn world_turns(&self) -> &Arc<Turns> {
        &self.world
    }

    pub fn gather<T: Serialize + DeserializeOwned>(
        &self,
        call: &str,
        part: Result<T>,
    ) -> Result<Vec<T>> {
        self.in_turn(call, |bootstrap| {
            gather_by(call, part, 0.., |message| {
                let round = self.world.gathers() as u32;
                let shared = self.memory.control().all_gather(round, message);
                shared.map_or_else(|| bootstrap.all_gather(call, message), Ok)
            })
        })
    }

    pub fn agree<T>(&self, call: &str, outcome: Result<T>) -> Result<T> {
        agree_by(outcome, |part| self.gather(call, part))
    }

    /// Makes `steps` one of the world's host calls.
    pub fn in_turn<T>(
        &self,
        call: &str,
        steps: impl FnOnce(&dyn Bootstrap) -> Result<T>,
    ) -> Result<T> {
        let _call = self.begin(call, &self.world, Series::Gathers)?;
        self.world.during_gather(call, || steps(&*self.bootstrap))
    }

    /// For a call that need not be in order with the world's host collectives.
    pub fn gather_out_of_turn<T: Serialize + DeserializeOwned>(
        &self,
        call: &str,
        part: Result<T>,
    ) -> Result<Vec<T>> {
        let _call = self.begin(call, &self.world, Series::Launches)?;
        gather(&*self.bootstrap, call, part)
    }

    pub fn gather_in<T: Serialize + DeserializeOwned>(
        &self,
        team: &Turns,
        call: &str,
        part: Result<T>,
    ) -> Result<Vec<T>> {
        let _call = self.begin(call, team, Series::Gathers)?;
        let what = format!("{call} on {}", team.name());
        let (members, tag) = (Vec::from_iter(team.members.iter()), team.slot as u64);
        let exchange = |message: &[u8]| {
            self.bootstrap
                .all_gather_among(&what, tag, &members, message)
        };
        team.during_gather(call, || {
            gather_by(call, part, team.members.iter(), exchange)
        })
    }

    fn begin(&self, call: &str, team: &Turns, series: Series) -> Result<HostCall> {
        let say = |_: &_| self.monitor.say_activity(|| format!("in {call}"));
        self.monitor.check().inspect_err(say)?;
        let call = HostCall::named(|| call.to_owned());
        if let Some(trace) = &self.trace {
            trace.describe_collective(team, series);
        }
        Ok(call)
    }
}
