//! Turns a program's operations on private variables into the requests of [`mailbox`](super::mailbox).

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rocshmem::Result;
use rocshmem_abi::{AtomicOp, ContextData};

use super::elf::Image;
use super::mailbox::{ATOMIC, BUFFER_BYTES, GET, PUT, Request, WORD_BYTES};
use super::owner::Owner;
use super::safety::Hazard;
use crate::Address;
use crate::job::{Handle, Instance};
use crate::shmem::rma::Runs;
use crate::shmem::{core, job, with_core};

/// The way to every PE's variables. It keeps this PE's own thread running.
pub(in crate::shmem) struct Owners {
    own: Arc<Owner>,
    /// The number of this PE's last request. Its lock guards the caller's buffer.
    sequence: Mutex<u64>,
    thread: Option<JoinHandle<()>>,
}

impl Owners {
    /// `mailbox` is a zeroed allocation of `mailbox_bytes`, which outlives the result.
    pub(super) fn start(
        job: &Instance,
        image: Image,
        mailbox: Address,
        hazard: Hazard,
    ) -> Result<Self> {
        let own = Arc::new(Owner::new(job, image, mailbox, hazard));
        let owner = own.clone();
        let thread = job.extension.spawn("owner", move || owner.serve())?;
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
    /// The local buffer, `source` for a put and `dest` for a get, has those runs.
    #[cold]
    pub unsafe fn transfer(
        &self,
        ctx: Handle,
        is_put: bool,
        buffers: [Address; 2],
        runs: Runs,
        pe: c_int,
    ) -> bool {
        let (remote, local) = if is_put { (0, 1) } else { (1, 0) };
        let (Some(extent), Some(_)) = (runs.extent(remote), runs.extent(local)) else {
            return false;
        };
        self.admit(buffers[remote], extent);
        let at = |side: usize, index: usize| buffers[side] + index * runs.strides[side] as usize;
        // A request takes several short runs, or a part of a long one.
        let per_request = (BUFFER_BYTES / runs.bytes).max(1);
        for first in (0..runs.count).step_by(per_request) {
            for start in (0..runs.bytes).step_by(BUFFER_BYTES) {
                let request = Request {
                    kind: if is_put { PUT } else { GET },
                    offset: at(remote, first) + start - self.own.image_start,
                    stride: runs.strides[remote] as usize,
                    run: BUFFER_BYTES.min(runs.bytes - start),
                    count: per_request.min(runs.count - first),
                    ..Request::default()
                };
                // SAFETY: these are parts of the local buffer's runs.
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
            run: WORD_BYTES,
            count: 1,
            operand,
            compare,
        };
        let mut earlier = 0_u64;
        let result = &raw mut earlier as Address;
        // SAFETY: the one run is that word.
        unsafe { self.call(ctx, request, |_| result, pe) };
        earlier
    }

    /// # Safety
    /// The request's runs fit a buffer, and `local` gives each one's place in this process.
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
        let (own, mut sequence) = (&self.own, self.sequence.lock());
        let (buffer, Request { run, count, .. }) = (own.mailbox.callers_buffer(), request);
        let runs =
            (0..count).map(|index| (local(index) as *mut u8, (buffer + index * run) as *mut u8));
        // SAFETY: the runs are the caller's, and the lock gives this thread the buffer and the
        // slots. The core checks the mailbox's addresses.
        unsafe {
            if request.kind == PUT {
                runs.clone()
                    .for_each(|(local, packed)| ptr::copy(local, packed, run));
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
                runs.for_each(|(local, packed)| ptr::copy(packed, local, run));
            }
        }
    }
}

impl Drop for Owners {
    fn drop(&mut self) {
        self.own.stop();
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}
