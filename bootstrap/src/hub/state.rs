//! What the hub does with each message and each closed connection.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use mio::Token;

use super::Serves;
use super::connections::{Connections, Incoming, LISTENER};
use super::world::{Seat, World};
use crate::Failure;
use crate::handshake::Proof;
use crate::wire::{Call, Contribution, Purpose, ToHub, ToPe};

/// How long a stopping hub goes on writing results that are complete.
const FLUSH_LIMIT: Duration = Duration::from_millis(250);
/// How long a stopping hub waits to tell latecomers that their job is set up wrongly.
const LATECOMER_LIMIT: Duration = Duration::from_millis(1500);

/// The token of a world's first connection.
type WorldId = Token;

#[derive(Clone, Copy)]
enum Role {
    Data { world: WorldId, pe: usize },
    Liveness { world: WorldId, pe: usize },
    Supervision { pe: usize },
}

/// A meeting that failed before all had come.
struct Cancelled {
    failure: Failure,
    latecomers: usize,
    misconfigured: bool,
}

pub(crate) struct State {
    connections: Connections,
    serves: Serves,
    roles: BTreeMap<Token, Role>,
    /// A world is removed when it fails or is finalized.
    worlds: BTreeMap<WorldId, World>,
    cancelled: BTreeMap<u64, Cancelled>,
    /// PEs whose process is over.
    departed: BTreeSet<usize>,
    /// The first failure of a world, which is the cause if a PE then exits with an error.
    suspect: Option<Failure>,
    ended: Option<Failure>,
    pub on_end: Option<Box<dyn FnOnce(Failure) + Send>>,
    pub(super) stopping_since: Option<Instant>,
}

impl State {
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
        for world in Vec::from_iter(self.worlds.keys().copied()) {
            self.fail(world, failure.clone());
        }
        let supervised = self
            .roles
            .iter()
            .filter(|(_, role)| matches!(role, Role::Supervision { .. }));
        self.connections.send(
            supervised.map(|(token, _)| *token),
            &ToPe::Failed(failure.clone()),
        );
        if let Some(on_end) = self.on_end.take() {
            on_end(failure);
        }
    }

    pub fn pe_exited(&mut self, pe: usize, success: bool) {
        // Last words come before the exit, even if the hub's thread has not read them yet.
        for token in Vec::from_iter(self.roles.keys().copied()) {
            self.serve(token);
        }
        self.departed.insert(pe);
        if !success {
            self.end(self.suspect.clone().unwrap_or(Failure::Lost { pe }));
        }
        if self
            .worlds
            .values()
            .any(|world| !world.has_met() && pe < world.n_pes)
        {
            self.end(Failure::Lost { pe });
        }
        // A forked child may be holding the PE's sockets open.
        for world in Vec::from_iter(self.worlds.keys().copied()) {
            self.fail(world, Failure::Lost { pe });
        }
    }

    /// `None` while the hub is to go on, and zero once it may stop.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let waited = self.stopping_since?.elapsed();
        let limit = if self.serves == Serves::Launcher {
            Duration::ZERO
        } else if self.cancelled.values().any(|meeting| meeting.misconfigured) {
            LATECOMER_LIMIT
        } else if self.connections.has_unsent() {
            FLUSH_LIMIT
        } else {
            Duration::ZERO
        };
        Some(limit.saturating_sub(waited))
    }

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
                Incoming::Message(message) => self.obey(token, message),
                Incoming::Closed => self.lose(token),
            }
        }
    }

    fn admit(&mut self, token: Token, purpose: Purpose, proof: Proof) {
        if let (
            Purpose::Data { meeting } | Purpose::Liveness { meeting, .. },
            Serves::Meeting(ours),
        ) = (purpose, self.serves)
            && meeting != ours
        {
            return self.connections.close(token);
        }
        self.connections.admit(token, purpose, proof);
        match purpose {
            Purpose::Data { .. } => {}
            Purpose::Liveness {
                meeting,
                pe,
                n_pes,
                ticket,
            } => {
                self.acquit(pe);
                self.seat(
                    meeting,
                    pe,
                    n_pes,
                    Seat {
                        liveness: token,
                        data: Token(ticket),
                    },
                );
            }
            Purpose::Supervision { pe } => {
                self.acquit(pe);
                self.roles.insert(token, Role::Supervision { pe });
                if let Some(failure) = self.ended.clone() {
                    self.connections.send([token], &ToPe::Failed(failure));
                }
            }
        }
    }

    /// A PE that comes to a new meeting has got over its failure.
    fn acquit(&mut self, pe: usize) {
        self.suspect.take_if(|failure| failure.pe() == Some(pe));
    }

    fn seat(&mut self, meeting: u64, pe: usize, n_pes: usize, seat: Seat) {
        if let Some(&absent) = self.departed.range(..n_pes).next() {
            self.end(Failure::Lost { pe: absent });
        }
        if let Some(failure) = self.count_latecomer(meeting).or_else(|| self.ended.clone()) {
            return self
                .connections
                .send([seat.liveness, seat.data], &ToPe::Failed(failure));
        }
        let forming = self
            .worlds
            .iter()
            .find(|(_, world)| world.meeting == meeting && !world.has_met());
        let id = forming.map_or(seat.liveness, |(id, _)| *id);
        let world = self
            .worlds
            .entry(id)
            .or_insert_with(|| World::new(meeting, n_pes));
        if let Err(failure) = world.seat(pe, n_pes, seat) {
            let latecomers = world.n_pes.max(n_pes) - world.seats.len();
            self.fail(id, failure.clone());
            self.cancelled.insert(
                meeting,
                Cancelled {
                    failure,
                    latecomers,
                    misconfigured: true,
                },
            );
            return self.seat(meeting, pe, n_pes, seat);
        }
        self.roles
            .insert(seat.liveness, Role::Liveness { world: id, pe });
        self.roles.insert(seat.data, Role::Data { world: id, pe });
        if world.has_met() {
            // Before the welcome, so that a PE's next meeting cannot reach this hub.
            if self.serves != Serves::Launcher {
                self.connections.stop_listening();
            }
            let welcome = ToPe::Gathered(Call::MEETING, Vec::new());
            self.connections
                .send(world.everyone().map(|seat| seat.data), &welcome);
        }
    }

    fn count_latecomer(&mut self, meeting: u64) -> Option<Failure> {
        let cancelled = self.cancelled.get_mut(&meeting)?;
        cancelled.latecomers -= 1;
        let failure = cancelled.failure.clone();
        self.cancelled.retain(|_, meeting| meeting.latecomers > 0);
        Some(failure)
    }

    fn obey(&mut self, token: Token, message: ToHub) {
        match (self.roles.get(&token).copied(), message) {
            (Some(Role::Data { world, pe }), ToHub::Gather(call, contribution)) => {
                if let Err(failure) = self.gather(world, pe, call, contribution) {
                    self.fail(world, failure);
                }
            }
            (Some(Role::Data { world, .. }), ToHub::WhoIsMissing(call)) => {
                if let Some(missing) = self.worlds.get(&world).map(|world| world.missing(&call)) {
                    self.connections
                        .send([token], &ToPe::Missing(call, missing));
                }
            }
            (Some(Role::Data { world: id, pe }), ToHub::Waiting(team, notice)) => {
                let Some(world) = self.worlds.get_mut(&id) else {
                    return;
                };
                match world.board.post(pe, &team, notice, Instant::now()) {
                    Ok(missing) => self
                        .connections
                        .send([token], &ToPe::Missing(team, missing)),
                    Err(failure) => self.fail(id, failure),
                }
            }
            (Some(Role::Data { world, pe }), ToHub::Leaving) => {
                if let Some(world) = self.worlds.get_mut(&world)
                    && !std::mem::replace(&mut world.has_leaver, true)
                {
                    self.connections
                        .send(world.everyone().map(|seat| seat.data), &ToPe::Leaving(pe));
                }
            }
            (Some(Role::Liveness { world, .. }), _) if !self.worlds.contains_key(&world) => {}
            (Some(_), ToHub::Fail(exit @ Failure::Exit { .. })) => self.end(exit),
            (Some(Role::Liveness { world, .. }), ToHub::Fail(failure)) => self.fail(world, failure),
            (Some(Role::Supervision { .. }), ToHub::Fail(failure)) => {
                self.suspect.get_or_insert(failure);
            }
            (Some(Role::Supervision { .. }), ToHub::Goodbye) => {
                self.roles.remove(&token);
            }
            _ => {}
        }
    }

    fn gather(
        &mut self,
        id: WorldId,
        pe: usize,
        call: Call,
        contribution: Contribution,
    ) -> Result<(), Failure> {
        let Some(world) = self.worlds.get_mut(&id) else {
            return Ok(());
        };
        let finalizes = contribution.finalizes;
        let Some(parts) = world.contribute(pe, &call, contribution)? else {
            return Ok(());
        };
        let members: Vec<_> = world
            .audience(call.members.iter())
            .map(|seat| seat.data)
            .collect();
        if finalizes {
            self.connections
                .send(world.everyone().map(|seat| seat.liveness), &ToPe::Finalized);
            self.worlds.remove(&id);
        }
        let result = ToPe::Gathered(call, parts.into_iter().map(|part| part.bytes).collect());
        self.connections.send(members.iter().copied(), &result);
        if finalizes {
            self.connections.send(members, &ToPe::Finalized);
        }
        Ok(())
    }

    fn lose(&mut self, token: Token) {
        self.connections.close(token);
        match self.roles.remove(&token) {
            Some(Role::Liveness { world, pe }) => self.fail(world, Failure::Lost { pe }),
            Some(Role::Supervision { pe }) => {
                self.suspect.get_or_insert(Failure::Lost { pe });
            }
            // A data connection may close ahead of a notice that gives the real cause.
            Some(Role::Data { .. }) | None => {}
        }
    }

    fn fail(&mut self, id: WorldId, failure: Failure) {
        let Some(world) = self.worlds.remove(&id) else {
            return;
        };
        self.suspect.get_or_insert_with(|| failure.clone());
        // On the data connection, the notice tells a PE that no more results are on their way.
        let tokens = world.everyone().flat_map(|seat| [seat.liveness, seat.data]);
        self.connections
            .send(tokens, &ToPe::Failed(failure.clone()));
        if !world.has_met() {
            let latecomers = world.n_pes - world.seats.len();
            self.cancelled.insert(
                world.meeting,
                Cancelled {
                    failure,
                    latecomers,
                    misconfigured: false,
                },
            );
        }
    }
}
