//! The collectives, as blocking calls and on a stream.

use super::collective::Buffers;
use super::{Collective, TeamState};
use crate::heap::Span;
use crate::runtime::SCRATCH_BYTES;
use crate::runtime::slot::Channel;
use crate::{
    Context, Element, Error, IpcPolicy, NetworkPolicy, Operation, Pod, Portion, ReduceOp, Result,
    Stream, Strides, SymSlice,
};

/// Defines each collective that has the same arguments in both forms.
macro_rules! collectives {
    ($($(#[$doc:meta])* $name:ident<$bound:ident>($($argument:ident: $type:ty),*);)*) => {
        /// Collectives over this context's team. Every member makes the same calls in the same
        /// order, and passes the same buffers unless a call says otherwise. None touches a member's
        /// buffers before that member has arrived, and on return the destination is complete and
        /// the source is free. Threads may run collectives on different teams at once.
        impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {$(
            $(#[$doc])*
            pub fn $name<'a, T: $bound>(&self, dest: impl Into<SymSlice<'a, T>>, source: impl Into<SymSlice<'a, T>>, $($argument: $type),*) -> Result<()> {
                self.run(self.buffers(dest.into(), source.into())?.$name($($argument),*)?, &[], &mut [])
            }
        )*}

        /// Collectives in stream order, over a context's team. A team's run one after another, in
        /// the order of the calls, whichever streams they are on. Large ones use many blocks. They
        /// can be captured in a graph, whose replays need the team and the buffers to be alive.
        impl Stream {$(
            #[doc = concat!("[`Context::", stringify!($name), "`] in stream order.")]
            pub fn $name<'a, T: $bound, I: IpcPolicy, N: NetworkPolicy>(
                &self,
                team: &Context<I, N>,
                dest: impl Into<SymSlice<'a, T>>,
                source: impl Into<SymSlice<'a, T>>,
                $($argument: $type),*
            ) -> Result<()> {
                self.run(team, team.buffers(dest.into(), source.into())?.$name($($argument),*)?, None)
            }
        )*}
    };
}

collectives! {
    /// Copies the root's `source` to every member's `dest`, the root's too. They may be the same.
    broadcast<Pod>(root: usize);
    /// Joins the members' sources, which have one length, in their order. The source may be the
    /// member's own piece of `dest`.
    fcollect<Pod>();
    /// Cuts each source into a piece for each member. Member i's j-th becomes member j's i-th.
    alltoall<Pod>();
    /// The same with strides, whose count is that for each member.
    alltoalls<Pod>(strides: Strides);
    /// Combines all members' sources, element by element. `dest` may be `source`. Every member and
    /// every run gets the same bits; `f16` and `bf16` are accumulated in `f32`.
    reduce<Element>(op: ReduceOp);
    /// The same, but each member gets only its own piece of the result. `dest` may start where the
    /// source or that piece of it does; either way that piece is used up.
    reduce_scatter<Element>(op: ReduceOp);
    /// Combines the sources of the members up to and including this one.
    inclusive_scan<Element>(op: ReduceOp);
    /// Combines the sources of the members before this one. The first gets the identity.
    exclusive_scan<Element>(op: ReduceOp);
}

impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// A quiet, then [`sync`](Self::sync).
    pub fn barrier(&self) -> Result<()> {
        self.quiet()
            .inspect_err(|_| self.say_activity(&self.team, Operation::Barrier))?;
        self.sync()
    }

    /// Waits until the host of every member has called it.
    pub fn sync(&self) -> Result<()> {
        self.meet(&self.team)
    }

    /// A quiet, then [`sync_all`](Self::sync_all).
    pub fn barrier_all(&self) -> Result<()> {
        self.quiet()
            .inspect_err(|_| self.say_activity(self.runtime.world_team(), Operation::Barrier))?;
        self.sync_all()
    }

    /// Waits until the host of every PE has called it.
    pub fn sync_all(&self) -> Result<()> {
        self.meet(self.runtime.world_team())
    }

    /// Joins the members' sources, whose lengths may differ, and returns their sum.
    ///
    /// # Errors
    /// [`Error::NoRoom`] on every member if that exceeds `dest`, which has one length on all.
    pub fn collect<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
    ) -> Result<usize> {
        let call = self.buffers(dest.into(), source.into())?.collect()?;
        let mut total = [0; 8];
        self.run(call, &[0; 8], &mut total)?;
        let total = usize::from_le_bytes(total);
        if total > call.dest.bytes {
            Err(Error::NoRoom)
        } else {
            Ok(total / size_of::<T>().max(1))
        }
    }

    /// An alltoall with a portion for each member, whose buffers may differ. Counts that disagree
    /// fail the job.
    pub fn alltoallv<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        portions: &[Portion],
    ) -> Result<()> {
        let buffers = self.buffers(dest.into(), source.into())?;
        let most = SCRATCH_BYTES / size_of::<Portion>();
        if portions.len() != self.n_pes() || portions.len() > most {
            return Err(Error::Invalid(format!(
                "{} portions were given for {} members, of which a blocking call takes up to {most}",
                portions.len(),
                self.n_pes()
            )));
        }
        for portion in portions {
            for (buffer, start, count) in [
                (buffers.dest, portion.dest_offset, portion.dest_count),
                (buffers.source, portion.source_offset, portion.source_count),
            ] {
                if count > 0 {
                    self.runtime
                        .span(buffer.slice(start as usize..start.saturating_add(count) as usize))?;
                }
            }
        }
        self.run(
            buffers.alltoallv()?,
            bytemuck::cast_slice(portions),
            &mut [],
        )
    }

    fn buffers<'a, T>(
        &'a self,
        dest: SymSlice<'a, T>,
        source: SymSlice<'a, T>,
    ) -> Result<Buffers<'a, T>> {
        self.team.check()?;
        Ok(Buffers {
            runtime: &self.runtime,
            team: &self.team,
            dest,
            source,
        })
    }

    fn meet(&self, team: &TeamState) -> Result<()> {
        let _calls = team.host_calls.lock();
        team.check()?;
        self.runtime
            .tally(Operation::Barrier, self.runtime.my_pe(), 0);
        team.turns.enter_collective();
        self.runtime
            .call(&[], &mut [], |calls, _| {
                calls.on_team(team, Channel::Host).barrier()
            })
            .inspect_err(|_| self.say_activity(team, Operation::Barrier))
    }

    #[cold]
    fn say_activity(&self, team: &TeamState, operation: Operation) {
        let name = format!("{operation:?}").to_lowercase();
        self.runtime
            .watch
            .say_activity(|| format!("in {name} on {}", team.turns.name()));
    }

    /// The kernels find `input`, and leave `output`, at their extra argument.
    fn run(&self, call: Collective, input: &[u8], output: &mut [u8]) -> Result<()> {
        let _calls = self.team.host_calls.lock();
        self.team.check()?;
        self.runtime
            .tally(call.operation(), self.runtime.my_pe(), call.source.bytes);
        self.team.turns.enter_collective();
        self.runtime
            .call_in_steps(input, output, |calls, scratch, step| {
                calls
                    .on_team(&self.team, Channel::Host)
                    .collective_step(&call, scratch, step)
            })
            .inspect_err(|_| self.say_activity(&self.team, call.operation()))
    }
}

impl Stream {
    /// Completes the stream's earlier operations, and holds later work until a stream of every
    /// member has done so.
    pub fn barrier<I: IpcPolicy, N: NetworkPolicy>(&self, team: &Context<I, N>) -> Result<()> {
        self.meet(self.own_team(team)?)
    }

    /// The same, but it promises to complete local stores only.
    pub fn sync<I: IpcPolicy, N: NetworkPolicy>(&self, team: &Context<I, N>) -> Result<()> {
        self.barrier(team)
    }

    /// [`barrier`](Self::barrier) for all PEs.
    pub fn barrier_all(&self) -> Result<()> {
        self.meet(self.runtime.world_team())
    }

    /// [`sync`](Self::sync) for all PEs.
    pub fn sync_all(&self) -> Result<()> {
        self.barrier_all()
    }

    /// [`Context::collect`] in stream order. [`Error::NoRoom`] comes from `synchronize`.
    pub fn collect<'a, T: Pod, I: IpcPolicy, N: NetworkPolicy>(
        &self,
        team: &Context<I, N>,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
    ) -> Result<()> {
        self.run(
            team,
            team.buffers(dest.into(), source.into())?.collect()?,
            None,
        )
    }

    /// [`Context::alltoallv`] in stream order, with portions that earlier work may write. One that
    /// is outside its buffer fails the job.
    pub fn alltoallv<'a, T: Pod, I: IpcPolicy, N: NetworkPolicy>(
        &self,
        team: &Context<I, N>,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        portions: impl Into<SymSlice<'a, Portion>>,
    ) -> Result<()> {
        let call = team.buffers(dest.into(), source.into())?.alltoallv()?;
        self.run(
            team,
            call,
            Some(self.runtime.prefix(portions, team.n_pes())?),
        )
    }

    fn own_team<'a, I, N>(&self, context: &'a Context<I, N>) -> Result<&'a TeamState> {
        context.check_owner(&self.runtime.retired)?;
        context.team.check()?;
        Ok(&context.team)
    }

    fn slot_of(&self, team: &TeamState) -> Span {
        let offset = self.runtime.memory.slots.offset(team.slot);
        Span {
            block: offset,
            offset,
            bytes: 0,
        }
    }

    fn meet(&self, team: &TeamState) -> Result<()> {
        self.runtime
            .tally(Operation::Barrier, self.runtime.my_pe(), 0);
        self.call_in_order(team, &[self.slot_of(team)], |calls| {
            calls.catch_up(rocshmem_abi::StrictVerb::Complete)?;
            calls.on_team(team, Channel::Stream).barrier()
        })
    }

    fn run<I, N>(
        &self,
        context: &Context<I, N>,
        call: Collective,
        extra: Option<Span>,
    ) -> Result<()> {
        let team = self.own_team(context)?;
        self.runtime
            .tally(call.operation(), self.runtime.my_pe(), call.source.bytes);
        self.call_in_order(
            team,
            &[
                self.slot_of(team),
                call.dest,
                call.source,
                extra.unwrap_or(call.source),
            ],
            |calls| {
                let extra = extra.map_or(0, |extra| calls.local(extra.offset));
                calls
                    .on_team(team, Channel::Stream)
                    .collective(&call, extra)
            },
        )
    }
}
