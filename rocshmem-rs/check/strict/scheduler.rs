//! Delivers what is held, in batches with pauses between them, so that peers see each step.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::held::{Held, Item, MOST_COPIED_BYTES, Origin};
use crate::Result;
use crate::atomic::RawAtomic;
use crate::memory::Memory;
use crate::op::{Kind, Local, Op, Paths, Way};
use crate::sym::Span;

/// Batches that have one operation each. Later ones double.
const SINGLE_BATCHES: u32 = 4;
/// The least time for which a put that nobody asks for is held.
const LEAST_HOLD: Duration = Duration::from_micros(200);
/// No progress depends on a get, so it waits for its quiet for this many first pauses.
const GET_HOLD: u32 = 16;

pub(super) struct Scheduler {
    pub held: Held,
    first_pause: Duration,
    pauses: u32,
    chance: Rng,
    memory: Arc<Memory>,
    paths: Arc<Paths>,
    /// When the next batch leaves unasked, and how many have left before it.
    timer: Option<(Instant, u32)>,
    /// Whether a delivery may still be in the network.
    is_unconfirmed: bool,
    /// Whether an operation that was not held has passed some that are, as a batch would.
    is_overtaken: bool,
}

impl Scheduler {
    pub fn new(
        mut chance: Rng,
        first_pause: Duration,
        memory: Arc<Memory>,
        paths: Arc<Paths>,
    ) -> Self {
        Self {
            held: Held::new(chance.fork()),
            first_pause,
            pauses: 0,
            chance,
            memory,
            paths,
            timer: None,
            is_unconfirmed: false,
            is_overtaken: false,
        }
    }

    /// A blocking put's source is copied now. One that is too large for that is delivered at once.
    pub fn hold(&mut self, origin: Origin, op: Op<'_>) -> Result<()> {
        let is_too_large = op.is_blocking && op.local.bytes > MOST_COPIED_BYTES;
        let (mut local, mut copy) = (op.local, Vec::new());
        if op.is_blocking && !is_too_large {
            copy.resize(local.bytes, 0);
            self.paths.copy_local(Way::Get, local, &mut copy)?;
            local = Local::source(&copy);
        }
        // SAFETY: only the lifetime changes. The item keeps the copy, a source that is too large is
        // delivered below, and the memory of an operation that is not blocking lasts until a quiet.
        let held = unsafe { std::mem::transmute::<Op<'_>, Op<'static>>(Op { local, ..op }) };
        self.held.add(origin, held, copy);
        if is_too_large {
            return self.complete(|item| item.origin == origin && item.pe() == op.pe);
        }
        while self.held.is_overfull() {
            const EVICTED: usize = 64;
            self.batch(EVICTED, Held::oldest)?;
        }
        Ok(())
    }

    /// Orders what is `covered`. The caller's own stores are out of sight, so whatever they could
    /// overtake is delivered now.
    pub fn fence(&mut self, has_pointers: bool, covered: impl Fn(&Item) -> bool) -> Result<()> {
        self.held.fence(covered);
        let memory = self.memory.clone();
        self.complete(|item| {
            item.is_fenced()
                && (item.pe() == memory.my_pe() || has_pointers && memory.is_mapped(item.pe()))
        })
    }

    /// Delivers all that is `wanted`.
    pub fn complete(&mut self, wanted: impl Fn(&Item) -> bool) -> Result<()> {
        for batch in 0.. {
            if !self.held.any(&wanted) {
                break;
            }
            if std::mem::take(&mut self.is_overtaken) || batch > 0 {
                std::thread::sleep(self.next_pause());
            }
            self.batch(batch_size(batch), |held| held.choose(&wanted))?;
        }
        Ok(())
    }

    /// Delivers what must be `earlier` than an operation that goes its usual way.
    pub fn settle(&mut self, earlier: impl Fn(&Item) -> bool) -> Result<()> {
        self.complete(earlier)?;
        self.is_overtaken = self.held.any(|_| true);
        Ok(())
    }

    /// Sends a batch if it is time, so that a program that never asks still makes progress. Says
    /// whether another is to come.
    pub fn keep_time(&mut self) -> Result<bool> {
        let now = Instant::now();
        let get_hold = self.first_pause.saturating_mul(GET_HOLD);
        let is_due = |item: &Item| !item.is_get() || now - item.since > get_hold;
        let batches = match self.timer.take() {
            Some((time, batches)) if now < time => {
                self.timer = Some((time, batches));
                return Ok(true);
            }
            Some((_, batches)) => {
                self.batch(batch_size(batches), |held| held.choose(is_due))?;
                batches + 1
            }
            None => 0,
        };
        if self.held.any(is_due) {
            self.timer = Some((Instant::now() + self.next_pause().max(LEAST_HOLD), batches));
        }
        Ok(self.timer.is_some())
    }

    /// Long at first, so that a short program fails on a busy machine too. Then they shrink and
    /// become rare, so that a long one still ends.
    fn next_pause(&mut self) -> Duration {
        const HALVED_AFTER: u32 = 8;
        const RARE_AFTER: u32 = 128;
        const RARITY: u32 = 16;
        let pause = self.first_pause.saturating_mul(HALVED_AFTER) / (HALVED_AFTER + self.pauses);
        if self.pauses < RARE_AFTER {
            self.pauses += 1;
        } else if self.chance.u32(..RARITY) != 0 {
            return Duration::ZERO;
        }
        pause
    }

    /// On return all of it has arrived.
    fn batch(
        &mut self,
        most: usize,
        mut next: impl FnMut(&mut Held) -> Option<Item>,
    ) -> Result<()> {
        for _ in 0..most {
            let Some(item) = next(&mut self.held) else {
                break;
            };
            self.deliver(item.op)?;
            if item.is_fenced() {
                self.confirm()?;
            }
        }
        if !self.held.any(|_| true) {
            self.timer = None;
        }
        self.confirm()
    }

    fn confirm(&mut self) -> Result<()> {
        // Later deliveries, and the news that these are done, follow their stores.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        if std::mem::take(&mut self.is_unconfirmed) {
            self.paths.quiet_proxy()?;
        }
        Ok(())
    }

    /// Copies go through host memory, since a GPU may be too full to make them by itself.
    fn deliver(&mut self, op: Op<'_>) -> Result<()> {
        let signal = match op.kind {
            Kind::Put(signal) => signal,
            Kind::Atomic(atomic) => return self.apply(op.pe, op.remote, atomic),
            _ => return self.paths.staged(Way::Get, op),
        };
        self.is_unconfirmed |= !self.memory.is_mapped(op.pe);
        self.paths.staged(Way::Put, op)?;
        signal.map_or(Ok(()), |(word, atomic)| {
            self.confirm()?;
            self.apply(op.pe, word, atomic)
        })
    }

    /// On a device heap an atomic would need a kernel, so only those that are stores come here.
    fn apply(&self, pe: usize, word: Span, atomic: RawAtomic) -> Result<()> {
        let bits = atomic.operand.to_le_bytes();
        self.paths.run(match self.memory.is_host_heap() {
            true => Op::new(Kind::Atomic(atomic), word, pe, Local::EMPTY),
            false => Op::new(
                Kind::Put(None),
                word,
                pe,
                Local::source(&bits[..atomic.width]),
            ),
        })
    }
}

fn batch_size(earlier_batches: u32) -> usize {
    1 << (earlier_batches + 1).saturating_sub(SINGLE_BATCHES).min(16)
}
