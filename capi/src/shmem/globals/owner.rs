//! Reaches variables that no transport can, by asking a thread of the PE that owns them.
//!
//! Requests travel through a mailbox in each heap, as puts with signals, so they work over every
//! transport, and the owner's thread answers whatever its program does. A PE has one request
//! under way at a time:
//!
//! 1. The caller packs a put's data into its own caller's buffer. It puts the [`Request`] into its
//!    slot on the owner, with a signal that sets its sequence word there to a new number.
//! 2. The owner sees that word change. It gets a put's data into its owner's buffer, and lets the
//!    core do the operation between that buffer and the variables.
//! 3. The owner puts any result into the caller's buffer, with a signal that sets the caller's
//!    answer word to the request's number.
//!
//! So every operation is complete on return. A request goes on the caller's context, which orders
//! it after what the program has fenced. All atomics on a variable are the owner's CPU's.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rocshmem::{Error, Result};
use rocshmem_abi::{Agent, AtomicOp, Cmp, ContextData, SignalOp};
use rocshmem_device::cpu::give_way;

use super::elf::Image;
use super::safety::Hazard;
use crate::Address;
use crate::job::{Handle, Job, WORLD, say};
use crate::shmem::rma::Blocks;
use crate::shmem::{core, job, strict, with_core};

/// What every heap sets aside. It is enough for 7,000 PEs.
pub(super) const MAILBOX_BYTES: usize = 1 << 20;
const BUFFER_BYTES: usize = 256 << 10;
const LINE_BYTES: usize = 128;
const WORD_BYTES: usize = size_of::<u64>();

/// The owner polls this long after a request, and then naps for an eighth of its idle time.
const ALERT_TIME: Duration = Duration::from_millis(5);
const LONGEST_NAP: Duration = Duration::from_millis(2);
/// PE 0 tells of the slow path once it has made or served so many requests.
const REQUESTS_WORTH_A_NOTICE: u64 = 1000;

/// Its last word is free.
pub(super) fn mailbox_bytes(n_pes: usize) -> usize {
    MAILBOX_BYTES.max(Mailbox { start: 0, n_pes }.slot(n_pes) + WORD_BYTES)
}

/// The parts of a mailbox, in their order.
#[derive(Clone, Copy)]
struct Mailbox {
    start: Address,
    n_pes: usize,
}

impl Mailbox {
    fn callers_buffer(self) -> Address {
        self.start
    }

    fn owners_buffer(self) -> Address {
        self.start + BUFFER_BYTES
    }

    fn answer(self) -> Address {
        self.start + 2 * BUFFER_BYTES
    }

    fn sequence(self, caller: usize) -> Address {
        self.answer() + LINE_BYTES + caller * WORD_BYTES
    }

    fn slot(self, caller: usize) -> Address {
        self.sequence(self.n_pes).next_multiple_of(LINE_BYTES) + caller * size_of::<Request>()
    }
}

const PUT: u32 = 0;
const GET: u32 = 1;
const ATOMIC: u32 = 2;

/// An operation on `count` blocks of the owner's variables, which lie side by side in a buffer.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Request {
    kind: u32,
    op: u32,
    /// Of the first block, in the image.
    offset: usize,
    stride: usize,
    block: usize,
    count: usize,
    /// An atomic's, or the data of a put that fits.
    operand: u64,
    compare: u64,
}

impl Request {
    fn bytes(&self) -> usize {
        self.block.saturating_mul(self.count)
    }

    fn is_inline(&self) -> bool {
        self.kind == PUT && self.bytes() <= WORD_BYTES
    }
}

/// What a PE's callers share with its owner's thread.
struct Owner {
    world: ContextData,
    mailbox: Mailbox,
    image_start: Address,
    /// For each range of variables, a job of one PE whose heap is that range. The core checks and
    /// does operations on these as on any heap.
    views: Vec<ContextData>,
    hazard: Hazard,
    requests: AtomicU64,
    is_stopping: AtomicBool,
}

pub(in crate::shmem) struct Owners {
    own: Arc<Owner>,
    /// The number of this PE's last request. Its lock guards the caller's buffer.
    sequence: Mutex<u64>,
    thread: Option<JoinHandle<()>>,
}

impl Owners {
    /// `mailbox` is a zeroed allocation of [`mailbox_bytes`], which outlives the result.
    pub(super) fn start(job: &Job, image: Image, mailbox: Address, hazard: Hazard) -> Result<Self> {
        let world = *job.view(WORLD);
        let views = image.variables().map(|range| ContextData {
            heap: range.start as u64,
            heap_size: range.len() as u64,
            window: range.start as u64,
            window_count: 1,
            n_pes: 1,
            agent: Agent::Caller as u32,
            state: world.state,
            sync: world.sync,
            ..ContextData::default()
        });
        let own = Arc::new(Owner {
            world,
            mailbox: Mailbox {
                start: mailbox,
                n_pes: job.world.n_pes(),
            },
            image_start: image.span().start,
            views: views.collect(),
            hazard,
            requests: AtomicU64::new(0),
            is_stopping: AtomicBool::new(false),
        });
        let (owner, builder) = (own.clone(), thread::Builder::new());
        let thread = builder
            .name("rocshmem-owner".into())
            .spawn(move || owner.serve());
        let thread = thread.map_err(|error| {
            Error::Invalid(format!("starting the thread for global variables: {error}"))
        })?;
        Ok(Self {
            own,
            sequence: Mutex::new(0),
            thread: Some(thread),
        })
    }

    /// The view in which the core reaches this PE's own variable, if `address` is one.
    pub(super) fn view_of(&self, address: Address) -> Option<&ContextData> {
        self.own.view_of(address)
    }

    /// Ends the job unless all those bytes are variables.
    pub(super) fn admit(&self, address: Address, bytes: usize) {
        let end = |view: &ContextData| (view.heap + view.heap_size) as Address;
        if self
            .view_of(address)
            .is_none_or(|view| bytes > end(view) - address)
        {
            job().fail(format_args!(
                "{bytes} bytes at {address:#x} are outside symmetric memory"
            ));
        }
    }

    /// A put or a get. False if it is empty or has a bad stride, which is for the core to judge.
    ///
    /// # Safety
    /// The local buffer, `source` for a put and `dest` for a get, has those blocks.
    #[cold]
    pub unsafe fn transfer(
        &self,
        ctx: Handle,
        is_put: bool,
        buffers: [Address; 2],
        blocks: Blocks,
        pe: c_int,
    ) -> bool {
        let (remote, local) = if is_put { (0, 1) } else { (1, 0) };
        let (Some(extent), Some(_)) = (blocks.extent(remote), blocks.extent(local)) else {
            return false;
        };
        self.admit(buffers[remote], extent);
        let at = |side: usize, index: usize| buffers[side] + index * blocks.strides[side] as usize;
        // A request takes several short blocks, or a part of a long one.
        let per_request = (BUFFER_BYTES / blocks.bytes).max(1);
        for first in (0..blocks.count).step_by(per_request) {
            for start in (0..blocks.bytes).step_by(BUFFER_BYTES) {
                let request = Request {
                    kind: if is_put { PUT } else { GET },
                    offset: at(remote, first) + start - self.own.image_start,
                    stride: blocks.strides[remote] as usize,
                    block: BUFFER_BYTES.min(blocks.bytes - start),
                    count: per_request.min(blocks.count - first),
                    ..Request::default()
                };
                // SAFETY: these are parts of the local buffer's blocks.
                unsafe { self.call(ctx, request, |index| at(local, first + index) + start, pe) };
            }
        }
        true
    }

    /// Gives the word's earlier bits.
    #[cold]
    pub fn atomic(
        &self,
        ctx: Handle,
        (op, width): (AtomicOp, usize),
        word: Address,
        [operand, compare]: [u64; 2],
        pe: c_int,
    ) -> u64 {
        if !word.is_multiple_of(width) {
            job().fail(format_args!(
                "{word:#x} is misaligned: it must be a multiple of {width}"
            ));
        }
        let request = Request {
            kind: ATOMIC,
            op: op as u32,
            offset: word - self.own.image_start,
            stride: width,
            block: WORD_BYTES,
            count: 1,
            operand,
            compare,
        };
        let mut earlier = 0_u64;
        let result = &raw mut earlier as Address;
        // SAFETY: the one block is that word.
        unsafe { self.call(ctx, request, |_| result, pe) };
        earlier
    }

    /// # Safety
    /// The request's blocks fit a buffer, and `local` gives each one's place in this process.
    unsafe fn call(
        &self,
        ctx: Handle,
        mut request: Request,
        local: impl Fn(usize) -> Address,
        pe: c_int,
    ) {
        let team = job().view(ctx);
        if !(0..team.n_pes).contains(&pe) {
            job().fail(format_args!(
                "PE {pe} is out of range: there are {} PEs",
                team.n_pes
            ));
        }
        if let Some(strict) = strict::of(ctx) {
            strict.settle_fenced(pe);
        }
        let (own, mut sequence) = (&self.own, self.sequence.lock());
        let (buffer, Request { block, count, .. }) = (own.mailbox.callers_buffer(), request);
        let blocks =
            (0..count).map(|index| (local(index) as *mut u8, (buffer + index * block) as *mut u8));
        // SAFETY: the blocks are the caller's, and the lock gives this thread the buffer and the
        // slots. The core checks the mailbox's addresses.
        unsafe {
            if request.kind == PUT {
                blocks
                    .clone()
                    .for_each(|(local, packed)| ptr::copy(local, packed, block));
            }
            if pe == team.my_pe {
                with_core(ctx, |team, _| {
                    // A put to this PE may have gone through a NIC.
                    core::quiet_pe(team, pe);
                    own.execute(&request, buffer);
                });
            } else {
                if request.is_inline() {
                    request.operand = (buffer as *const u64).read();
                }
                *sequence += 1;
                with_core(ctx, |team, _| own.ask(team, &request, *sequence, pe));
            }
            if request.kind != PUT {
                blocks.for_each(|(local, packed)| ptr::copy(packed, local, block));
            }
        }
    }
}

impl Drop for Owners {
    fn drop(&mut self) {
        self.own.is_stopping.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Owner {
    fn view_of(&self, address: Address) -> Option<&ContextData> {
        let mut views = self.views.iter();
        views.find(|view| (address as u64).wrapping_sub(view.heap) < view.heap_size)
    }

    /// Sends a request to a member of `team`, and waits until it is answered or the job fails.
    fn ask(&self, team: &ContextData, request: &Request, number: u64, pe: c_int) {
        let (mailbox, me) = (self.mailbox, self.world.my_pe as usize);
        let (source, bytes) = (ptr::from_ref(request) as Address, size_of::<Request>());
        let (slot, signal) = (mailbox.slot(me), mailbox.sequence(me));
        self.count_request();
        // SAFETY: the request outlives its answer, and the core checks the other addresses.
        unsafe {
            core::put_signal(
                team,
                slot,
                source,
                bytes,
                signal,
                number,
                SignalOp::Set,
                pe,
                false,
            );
            core::await_signal(&self.world, mailbox.answer(), Cmp::Eq, number);
        }
    }

    /// The owner's thread.
    fn serve(&self) {
        let mut served = vec![0; self.mailbox.n_pes];
        let mut last_request = Instant::now();
        while !self.is_stopping.load(Ordering::Relaxed) {
            for (caller, served) in served.iter_mut().enumerate() {
                // SAFETY: the word is in the mailbox. Acquire: pairs with the caller's signal.
                let number = unsafe { AtomicU64::from_ptr(self.mailbox.sequence(caller) as _) }
                    .load(Ordering::Acquire);
                if number != *served {
                    self.answer(caller, number);
                    (*served, last_request) = (number, Instant::now());
                }
            }
            let idle = last_request.elapsed();
            if idle > ALERT_TIME || !give_way() {
                thread::park_timeout(LONGEST_NAP.min(idle / 8));
            }
        }
    }

    fn answer(&self, caller: usize, number: u64) {
        let (world, mailbox, pe) = (&self.world, self.mailbox, caller as c_int);
        let (theirs, ours) = (mailbox.callers_buffer(), mailbox.owners_buffer());
        self.count_request();
        // SAFETY: the caller leaves its slot alone until it is answered, and any bits are a
        // request. Its blocks fit the owner's buffer, which only this thread uses.
        unsafe {
            let request = (mailbox.slot(caller) as *const Request).read_volatile();
            if request.bytes() > BUFFER_BYTES {
                // Only a stray write makes such a request. The core refuses this, and fails the job.
                return core::put(world, 0, ours, request.bytes(), pe, true);
            }
            if request.is_inline() {
                (ours as *mut u64).write(request.operand);
            } else if request.kind == PUT {
                core::get(world, ours, theirs, request.bytes(), pe, true);
            }
            self.execute(&request, ours);
            let bytes = if request.kind == PUT {
                0
            } else {
                request.bytes()
            };
            let signal = mailbox.answer();
            core::put_signal(
                world,
                theirs,
                ours,
                bytes,
                signal,
                number,
                SignalOp::Set,
                pe,
                true,
            );
        }
    }

    /// The core fails the job if the request reaches outside this PE's variables.
    ///
    /// # Safety
    /// `buffer` is aligned, and has room for a word and for the request's blocks.
    unsafe fn execute(&self, request: &Request, buffer: Address) {
        let Request {
            stride,
            block,
            count,
            operand,
            compare,
            ..
        } = *request;
        let variable = self.image_start.wrapping_add(request.offset);
        let view = self.view_of(variable).unwrap_or(&self.views[0]);
        let (apart, packed) = (stride as isize, block as isize);
        // Release: a thread that sees what this writes sees what the caller did before it asked.
        fence(Ordering::Release);
        // SAFETY: the core checks the variables' side, and the caller vouches for the buffer.
        unsafe {
            match (request.kind, count) {
                (PUT, 1) => core::put(view, variable, buffer, block, 0, true),
                (GET, 1) => core::get(view, buffer, variable, block, 0, true),
                (PUT, _) => {
                    core::strided(view, true, variable, buffer, apart, packed, block, count, 0)
                }
                (GET, _) => core::strided(
                    view, false, buffer, variable, packed, apart, block, count, 0,
                ),
                _ => {
                    let op = AtomicOp::from_code(request.op).unwrap_or(AtomicOp::Fetch);
                    let earlier = core::fetch(view, op, stride, variable, operand, compare, 0);
                    (buffer as *mut u64).write(earlier);
                }
            }
        }
    }

    fn count_request(&self) {
        if self.world.my_pe == 0
            && self.requests.fetch_add(1, Ordering::Relaxed) == REQUESTS_WORTH_A_NOTICE
        {
            say(format_args!(
                "global variables are reached through their owners, which is slow, because {}; \
                 memory from shmem_malloc is always fast",
                self.hazard.cause()
            ));
        }
    }
}
