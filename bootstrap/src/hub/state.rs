//! What the hub does with each message and each closed connection.
//!
//! A *world* fails by itself, and its PEs may go on to meet again. The *job* ends only by
//! [`HubState::end`], which fails every world and tells the launcher.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::time::{Duration, Instant};

use mio::Token;

use super::Serves;
use super::connections::{Connections, Incoming, LISTENER};
use super::world::{PeConnections, World};
use crate::Failure;
use crate::compact::{PeSet, Portions};
use crate::handshake::Proof;
use crate::wire::{Contribution, GatherId, Purpose, Registration, ToHub, ToPe};

/// How long a stopping hub goes on writing results that are complete.
const FLUSH_LIMIT: Duration = Duration::from_millis(250);
/// How long a stopping hub waits to tell latecomers why their meeting has failed.
const LATECOMER_LIMIT: Duration = Duration::from_millis(1500);

/// The token of a world's first connection.
type WorldId = Token;

/// What a connection is for, and the PE at its other end.
#[derive(Clone, Copy)]
enum Role {
    Data(WorldId, usize),
    Liveness(WorldId, usize),
    Supervision { pe: usize },
}

/// A meeting that failed before all had come.
struct Cancelled {
    failure: Failure,
    /// The PEs that have yet to come and hear of it.
    latecomers: usize,
    /// Whether a stopping hub waits for them, since they would otherwise blame its PE. It does not
    /// after a timeout, which has waited for them already.
    awaits_latecomers: bool,
}

pub(crate) struct HubState {
    connections: Connections,
    serves: Serves,
    roles: BTreeMap<Token, Role>,
    /// A world is removed when it fails or is finalized.
    worlds: BTreeMap<WorldId, World>,
    /// By meeting.
    cancelled: BTreeMap<u64, Cancelled>,
    /// PEs whose process is over.
    departed: BTreeSet<usize>,
    /// The first failure of a world, which is the cause if a PE then exits with an error.
    suspect: Option<Failure>,
    /// What has ended the job.
    ended: Option<Failure>,
    pub on_end: Option<Box<dyn FnOnce(Failure) + Send>>,
    pub(super) stopping_since: Option<Instant>,
}

impl HubState {
    pub(super) fn new(connections: Connections, serves: Serves) -> Self {
        Self {
            connections,
            serves,
            roles: BTreeMap::new(),
            worlds: BTreeMap::new(),
            cancelled: BTreeMap::new(),
            departed: BTreeSet::new(),
            suspect: None,
            ended: None,
            on_end: None,
            stopping_since: None,
        }
    }

    /// Fails every world, present and future.
    pub fn end(&mut self, failure: Failure) {
        if self.ended.is_some() {
            return;
        }
        self.ended = Some(failure.clone());
        self.fail_all(&failure);
        let supervised = (self.roles.iter())
            .filter_map(|(token, role)| matches!(role, Role::Supervision { .. }).then_some(*token));
        let failed = ToPe::Failed(failure.clone());
        self.connections.send(supervised, &failed);
        if let Some(on_end) = self.on_end.take() {
            on_end(failure);
        }
    }

    pub fn pe_exited(&mut self, pe: usize, success: bool) {
        // A PE's last messages count before its exit, even if the hub's thread has not read them.
        for token in Vec::from_iter(self.roles.keys().copied()) {
            self.serve(token);
        }
        self.departed.insert(pe);
        if !success {
            self.end(self.suspect.clone().unwrap_or(Failure::Lost { pe }));
        }
        let awaits_it = |world: &World| !world.has_met() && pe < world.n_pes;
        if self.worlds.values().any(awaits_it) {
            self.end(Failure::Lost { pe });
        }
        // A forked child may be holding the PE's sockets open.
        self.fail_all(&Failure::Lost { pe });
    }

    fn fail_all(&mut self, failure: &Failure) {
        while let Some(&world) = self.worlds.keys().next() {
            self.fail(world, failure.clone());
        }
    }

    /// `None` while the hub is to go on, and zero once it may stop.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let waited = self.stopping_since?.elapsed();
        let limit = if self.serves == Serves::Launcher {
            Duration::ZERO
        } else if self
            .cancelled
            .values()
            .any(|meeting| meeting.awaits_latecomers)
        {
            LATECOMER_LIMIT
        } else if self.connections.has_unsent() {
            FLUSH_LIMIT
        } else {
            Duration::ZERO
        };
        Some(limit.saturating_sub(waited))
    }

    /// Does all that a socket is ready for.
    pub(super) fn serve(&mut self, token: Token) {
        if token == LISTENER
            && let Err(error) = self.connections.accept()
        {
            let cause = format!("the bootstrap cannot accept more PEs: {error}");
            self.end(Failure::Reported { pe: 0, cause });
            self.connections.stop_listening();
        }
        self.connections.flush(token);
        while let Some(incoming) = self.connections.receive(token) {
            match incoming {
                Incoming::Proven(purpose, proof) => self.admit(token, purpose, proof),
                Incoming::Message(message) => self.handle(token, message),
                Incoming::Closed => self.handle_close(token),
            }
        }
    }

    fn admit(&mut self, token: Token, purpose: Purpose, proof: Proof) {
        if let Purpose::Data { meeting } | Purpose::Liveness(Registration { meeting, .. }) = purpose
            && matches!(self.serves, Serves::Meeting(ours) if ours != meeting)
        {
            return self.connections.close(token);
        }
        self.connections.admit(token, purpose, proof);
        match purpose {
            Purpose::Data { .. } => {}
            Purpose::Liveness(registration) => {
                self.clear_suspect(registration.pe);
                self.register(token, registration);
            }
            Purpose::Supervision { pe } => {
                self.clear_suspect(pe);
                self.roles.insert(token, Role::Supervision { pe });
                if let Some(failure) = self.ended.clone() {
                    self.connections.send([token], &ToPe::Failed(failure));
                }
            }
        }
    }

    /// A PE that comes to a new meeting has recovered from its failure.
    fn clear_suspect(&mut self, pe: usize) {
        self.suspect.take_if(|failure| failure.pe() == Some(pe));
    }

    /// Adds the PE of a `liveness` connection to the world that is forming for its meeting.
    fn register(&mut self, liveness: Token, registration: Registration) {
        let Registration {
            meeting,
            pe,
            n_pes,
            data_id,
        } = registration;
        let data = Token(data_id);
        if let Some(&absent) = self.departed.range(..n_pes).next() {
            self.end(Failure::Lost { pe: absent });
        }
        if let Some(failure) = self.count_latecomer(meeting).or_else(|| self.ended.clone()) {
            let failed = ToPe::Failed(failure);
            return self.connections.send([liveness, data], &failed);
        }
        let mut worlds = self.worlds.iter();
        let forming = worlds.find(|(_, world)| world.meeting == meeting && !world.has_met());
        let id = forming.map_or(liveness, |(id, _)| *id);
        let entry = self.worlds.entry(id);
        let world = entry.or_insert_with(|| World::new(meeting, n_pes));
        if let Err(failure) = world.register(pe, n_pes, PeConnections { liveness, data }) {
            let latecomers = world.n_pes.max(n_pes) - world.pes.len();
            self.fail(id, failure.clone());
            let cancelled = Cancelled {
                failure,
                latecomers,
                awaits_latecomers: true,
            };
            self.cancelled.insert(meeting, cancelled);
            // This PE is now the first latecomer.
            return self.register(liveness, registration);
        }
        self.roles.insert(liveness, Role::Liveness(id, pe));
        self.roles.insert(data, Role::Data(id, pe));
        if world.has_met() {
            // Before the welcome, so that a PE's next meeting cannot reach this hub.
            if self.serves != Serves::Launcher {
                self.connections.stop_listening();
            }
            let welcome = ToPe::Gathered(GatherId::MEETING, Portions::default());
            self.connections.send(world.data(), &welcome);
        }
    }

    /// Gives the failure that a PE must hear, if it has come to a cancelled meeting.
    fn count_latecomer(&mut self, meeting: u64) -> Option<Failure> {
        let cancelled = self.cancelled.get_mut(&meeting)?;
        cancelled.latecomers -= 1;
        let failure = cancelled.failure.clone();
        self.cancelled.retain(|_, meeting| meeting.latecomers > 0);
        Some(failure)
    }

    fn handle(&mut self, token: Token, message: ToHub) {
        match (self.roles.get(&token).copied(), message) {
            (Some(Role::Data(world, _) | Role::Liveness(world, _)), _)
                if !self.worlds.contains_key(&world) => {}
            (Some(_), ToHub::Fail(exit @ Failure::Exit { .. })) => self.end(exit),
            (Some(Role::Data(world, pe)), message) => {
                if let Err(failure) = self.handle_data(token, world, pe, message) {
                    self.fail(world, failure);
                }
            }
            (Some(Role::Liveness(world, _)), ToHub::Fail(failure)) => self.fail(world, failure),
            (Some(Role::Supervision { .. }), ToHub::Fail(failure)) => {
                self.suspect.get_or_insert(failure);
            }
            (Some(Role::Supervision { .. }), ToHub::Goodbye) => {
                self.roles.remove(&token);
            }
            _ => {}
        }
    }

    /// Serves the data connection of `pe`, whose world exists. An error fails that world.
    fn handle_data(
        &mut self,
        token: Token,
        id: WorldId,
        pe: usize,
        message: ToHub,
    ) -> Result<(), Failure> {
        let world = self.worlds.get_mut(&id).expect("`handle` has checked");
        let connections = &mut self.connections;
        match message {
            ToHub::Gather(call, _) | ToHub::WhoIsMissing(call) | ToHub::Waiting(call, _)
                if !call.members.fits(world.n_pes) =>
            {
                let cause = "it has named PEs that the job does not have".into();
                return Err(Failure::Reported { pe, cause });
            }
            ToHub::Gather(call, contribution) => {
                let finalizes = contribution.finalizes;
                let Some(portions) = world.contribute(pe, &call, contribution)? else {
                    return Ok(());
                };
                if portions.iter().any(|portion| portion.parts.is_some()) && !finalizes {
                    let results = Vec::from_iter(call.members.iter().zip(columns(portions)));
                    // PE 0 must hear last, as in `World::among`.
                    for (member, column) in results.into_iter().rev() {
                        let result = ToPe::Gathered(call.clone(), column);
                        connections.send(world.pes.get(&member).map(|pe| pe.data), &result);
                    }
                    return Ok(());
                }
                let portions = Portions::of(&Vec::from_iter(portions.iter().map(|one| &one.bytes)));
                let members = Vec::from_iter(world.among(call.members.iter()).map(|pe| pe.data));
                if finalizes {
                    connections.send(world.everyone().map(|pe| pe.liveness), &ToPe::Finalized);
                }
                connections.send(members.iter().copied(), &ToPe::Gathered(call, portions));
                if finalizes {
                    connections.send(members, &ToPe::Finalized);
                    self.worlds.remove(&id);
                }
            }
            ToHub::WhoIsMissing(call) => {
                let missing = world.missing(&call);
                connections.send([token], &ToPe::Missing(call, PeSet::of(missing)));
            }
            ToHub::Waiting(team, notice) => {
                let posted = world.waits.post(pe, &team, notice, Instant::now());
                // The finalize that an exit implies is not the program's call.
                let missing = posted.map_err(|conflict| {
                    let mut pes = conflict.pes.into_iter();
                    let exited = pes.find(|&pe| world.exits.has_exited(pe));
                    exited.map_or(conflict.failure, |pe| Failure::Lost { pe })
                })?;
                connections.send([token], &ToPe::Missing(team, PeSet::of(missing)));
            }
            ToHub::Leaving => {
                let is_first = world.exits.note_exit(pe, Instant::now());
                if is_first {
                    connections.send(world.data(), &ToPe::Leaving(pe));
                }
            }
            ToHub::StillWaiting(waited, awaited) => {
                let (wait, now) = ((waited, awaited), Instant::now());
                if let Some(pe) = world.exits.note_wait(pe, wait, world.n_pes, now) {
                    return Err(Failure::Lost { pe });
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_close(&mut self, token: Token) {
        self.connections.close(token);
        match self.roles.remove(&token) {
            Some(Role::Liveness(world, pe)) => self.fail(world, Failure::Lost { pe }),
            Some(Role::Supervision { pe }) => {
                self.suspect.get_or_insert(Failure::Lost { pe });
            }
            // A data connection may close ahead of the message that gives the real cause.
            Some(Role::Data(..)) | None => {}
        }
    }

    fn fail(&mut self, id: WorldId, failure: Failure) {
        let Some(world) = self.worlds.remove(&id) else {
            return;
        };
        self.suspect.get_or_insert_with(|| failure.clone());
        // On the data connection, this tells a PE that no more results are on their way.
        let tokens = world.everyone().flat_map(|pe| [pe.liveness, pe.data]);
        self.connections
            .send(tokens, &ToPe::Failed(failure.clone()));
        if !world.has_met() {
            let cancelled = Cancelled {
                latecomers: world.n_pes - world.pes.len(),
                awaits_latecomers: matches!(failure, Failure::Lost { .. }),
                failure,
            };
            self.cancelled.insert(world.meeting, cancelled);
        }
    }
}

/// What each member gets in an all-to-all. A member that is in an all-gather instead gives all its
/// bytes.
fn columns(contributions: Vec<Contribution>) -> impl Iterator<Item = Portions> {
    let row = |one: Contribution| {
        let parts = one.parts.unwrap_or_default().into_each();
        parts.chain(iter::repeat(one.bytes.into_vec()))
    };
    let mut rows = Vec::from_iter(contributions.into_iter().map(row));
    iter::repeat_with(move || {
        Portions::of(&Vec::from_iter(rows.iter_mut().flat_map(Iterator::next)))
    })
}
