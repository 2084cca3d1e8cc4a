//! Calls of the built-in collectives.

use bytemuck::bytes_of;
use rocshmem_abi::{ContextData, Phase, Reduction, SMALL_TEAM};
use rocshmem_device::{Result, Shape};

use super::{Builtin, Calls};
use crate::runtime::slot::Channel;
use crate::team::{Collective, Kind, TeamState};

const THREADS: u32 = 512;
/// What one block moves in about the time that two more launches take. It is far more than a round
/// of packets or a tree carries, so a member that splits a call and one that does not still meet.
const BYTES_PER_BLOCK: usize = 256 << 10;

/// Calls on one team's channel.
pub(crate) struct TeamCalls<'a> {
    calls: Calls<'a>,
    team: ContextData,
}

impl<'a> Calls<'a> {
    pub fn on_team(self, team: &TeamState, channel: Channel) -> TeamCalls<'a> {
        let context = if self.stream.is_some() {
            team.kernel
        } else {
            team.host.expect("a host heap")
        };
        let sync = self.local(self.runtime.memory.slots.channel(team.slot, channel));
        TeamCalls {
            calls: self,
            team: ContextData { sync, ..context },
        }
    }
}

impl TeamCalls<'_> {
    pub fn barrier(&self) -> Result<()> {
        self.calls.run(
            Builtin::Barrier,
            Shape::new(1, SMALL_TEAM),
            &[bytes_of(&self.team)],
        )
    }

    /// `extra` is where a collect leaves its total, or 0, or where an alltoallv finds its portions.
    pub fn collective(&self, call: &Collective, extra: u64) -> Result<()> {
        let mut step = 0;
        while self.collective_step(call, extra, step)? {
            step += 1;
        }
        Ok(())
    }

    /// Runs the call's kernel with that index, and says whether another follows.
    pub fn collective_step(&self, call: &Collective, extra: u64, step: usize) -> Result<bool> {
        let blocks = self.blocks_for(call);
        let scatters = matches!(
            call.kind,
            Kind::Reduce {
                reduction: Reduction::Scatter,
                ..
            }
        );
        let phases: &[Phase] = match (blocks, scatters && call.dest.offset == call.source.offset) {
            (1, _) => &[Phase::Whole],
            (_, false) => &[Phase::Open, Phase::Move, Phase::Close],
            (_, true) => &[Phase::Open, Phase::Move, Phase::Close, Phase::Tidy],
        };
        let shape = match phases[step] {
            Phase::Open | Phase::Close => Shape::new(1, SMALL_TEAM),
            _ => Shape::new(blocks, THREADS),
        };
        self.run_phase(call, extra, phases[step], shape)?;
        Ok(step + 1 < phases.len())
    }

    fn blocks_for(&self, call: &Collective) -> u32 {
        let runtime = self.calls.runtime;
        let is_tree =
            matches!(call.kind, Kind::Broadcast { .. }) && self.team.n_pes as u32 > SMALL_TEAM;
        if self.calls.stream.is_none() || self.team.all_mapped == 0 || is_tree {
            return 1;
        }
        let bytes = call.dest.bytes.max(call.source.bytes);
        // Enough to fill this PE's share several times, so that the last blocks end together.
        let most = 8 * runtime.share.multiprocessors;
        if bytes <= BYTES_PER_BLOCK {
            1
        } else {
            (4 * bytes / BYTES_PER_BLOCK).min(most as usize) as u32
        }
    }

    fn run_phase(&self, call: &Collective, extra: u64, phase: Phase, shape: Shape) -> Result<()> {
        let Collective { dest, source, kind } = *call;
        let (phase, to, from) = (
            phase as u32,
            self.calls.local(dest.offset),
            self.calls.local(source.offset),
        );
        macro_rules! run {
            ($kernel:ident, $($argument:expr),*) => {
                self.calls.run(Builtin::$kernel, shape, &[bytes_of(&self.team), bytes_of(&phase), bytes_of(&to), bytes_of(&from), $(bytes_of(&$argument)),*])
            };
        }
        match kind {
            Kind::Broadcast { root } => run!(Broadcast, source.bytes, root as i32),
            Kind::Fcollect => run!(Fcollect, source.bytes),
            Kind::Collect => run!(Collect, source.bytes, dest.bytes, extra),
            Kind::Alltoall => run!(Alltoall, source.bytes / self.team.n_pes as usize),
            Kind::Alltoalls(strides) => run!(
                Alltoalls,
                strides.dest,
                strides.source,
                strides.block,
                strides.count
            ),
            Kind::Alltoallv { element_size } => {
                run!(
                    Alltoallv,
                    extra,
                    element_size,
                    dest.bytes / element_size.max(1),
                    source.bytes / element_size.max(1)
                )
            }
            Kind::Reduce {
                element,
                op,
                reduction,
            } => run!(
                Reduce,
                dest.bytes,
                element as u32,
                op as u32,
                reduction as u32
            ),
        }
    }
}
