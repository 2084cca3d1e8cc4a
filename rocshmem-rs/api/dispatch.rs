//! The way of every host and stream operation: through the checks, and then along its path.

use crate::op::{Kind, Local, Op};
use crate::teams::TeamState;
use crate::trace::{Details, HostCall, Series, Trace, name_op};
use crate::{Context, Error, Result, Stream};

impl<I, N> Context<I, N> {
    pub(super) fn run(&self, op: Op<'_>) -> Result<()> {
        let (paths, checks) = (&self.runtime.paths, &self.runtime.checks);
        let op = op.within_host(self.is_within_host);
        let _call = HostCall::named(|| name_op(&op));
        self.runtime.describe_call(|details| details.add_op(&op));
        // Strict mode delivers atomics by kernels, with which the proxy would keep no order.
        if let (Kind::Put(_) | Kind::Get | Kind::Atomic(_), None) = (op.kind, checks.strict())
            && let Some(peer) = paths.proxied(op.pe)
        {
            if op.releases() {
                self.run(self.own().plain(Kind::Fence(None)))?;
            }
            checks.on_host(self.id.into(), &op)?;
            return peer.run(op);
        }
        // On a host heap a non-blocking call is done at once, and strict mode holds it.
        let defers = !self.runtime.memory.is_host_heap() && checks.strict().is_none();
        if defers && op.can_be_deferred() {
            if op.releases() {
                // The host's puts reach the proxy by another way than a kernel's atomic does.
                paths.quiet_network()?;
            }
            if self.deferred.try_queue(&self.runtime, op)? {
                return Ok(());
            }
        }
        if let Kind::Put(Some((word, signal))) = op.kind
            && !checks
                .strict()
                .is_some_and(|strict| strict.may_hold(signal.op))
        {
            self.run(Op {
                kind: Kind::Put(None),
                ..op
            })?;
            return self.run(Op::new(Kind::Atomic(signal), word, op.pe, Local::EMPTY));
        }
        if op.releases() {
            self.run(self.own().plain(Kind::Quiet(None)))?;
        }
        if checks.on_host(self.id.into(), &op)? {
            return Ok(());
        }
        // A caller's atomics on one word keep their order, also without a fence.
        if defers && matches!(op.kind, Kind::Quiet(_) | Kind::Fence(_) | Kind::Atomic(_)) {
            self.deferred.complete(&self.runtime)?;
        }
        paths.run(op)
    }

    /// A team's blocking collectives run one at a time.
    pub(super) fn run_collective(&self, team: &TeamState, op: Op<'_>) -> Result<()> {
        self.runtime.monitor.check_not_forked()?;
        let _call = team.begin_host_call()?;
        let _traced = HostCall::named(|| name_op(&op));
        self.runtime.enter_collective(team);
        self.run(op).inspect_err(|_| self.say_collective(team, op))
    }

    #[cold]
    pub(super) fn say_collective(&self, team: &TeamState, op: Op<'_>) {
        if let Kind::Collective(call) = op.kind {
            let name = format!("{:?}", call.operation()).to_lowercase();
            self.runtime
                .monitor
                .say_activity(|| format!("in {name} on {}", team.turns().name()));
        }
    }
}

impl Stream {
    pub(super) fn run(&self, op: Op<'_>) -> Result<()> {
        let op = op.within_host(self.is_within_host);
        self.queue_for_peers(&op, |stream| {
            self.enqueue(stream, &op, None, None).map(drop)
        })
    }

    /// A collective follows the team's last on any stream.
    pub(super) fn run_collective(&self, team: &TeamState, op: Op<'_>) -> Result<()> {
        let order = &mut *self.runtime.teams.lock_stream_order(team)?;
        self.queue_for_peers(&op, |stream| {
            let order = match order {
                Some(order) => order,
                None => order.insert(self.runtime.teams.new_stream_order(team, stream)?),
            };
            order.append(stream, |ticket| {
                self.enqueue(stream, &op, Some(team), ticket)
            })
        })
    }

    /// Peers may be waiting for `op`, so a driver's error fails the job.
    fn queue_for_peers(
        &self,
        op: &Op<'_>,
        work: impl FnOnce(&dyn rocshmem_device::Stream) -> rocshmem_device::Result<()>,
    ) -> Result<()> {
        let _call = HostCall::named(|| format!("queue {}", name_op(op)));
        self.queue(op.resources(), work)
            .map_err(|error| match error {
                Error::Device(error) => self.runtime.monitor.fail(&error.to_string()),
                error => error,
            })
    }

    fn enqueue(
        &self,
        stream: &dyn rocshmem_device::Stream,
        op: &Op<'_>,
        team: Option<&TeamState>,
        ticket: Option<u64>,
    ) -> rocshmem_device::Result<bool> {
        if let Some(verb) = self.runtime.checks.on_stream(op) {
            self.runtime.paths.catch_up(stream, verb)?;
        }
        let describe = |trace: &Trace| {
            let series =
                |team: &TeamState| trace.collective(team.turns(), Series::StreamCollectives);
            let mut details = team.map_or_else(Details::default, series);
            details.add_op(op);
            (name_op(op).into(), details)
        };
        self.timed(describe, || self.runtime.paths.enqueue(stream, op, ticket))
    }
}
