//! Asynchronous events: the failures that a NIC cannot pin on a request.

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rdma_mummy_sys::ibv_event_type::*;
use rdma_mummy_sys::{ibv_ack_async_event, ibv_async_event, ibv_get_async_event};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sideway::ibverbs::device_context::DeviceContext;

use crate::{Error, Result};

/// Keeps the search for failures, which costs a system call or cache misses, off the path of
/// requests.
pub(crate) struct Timer(Instant);

impl Timer {
    const PERIOD: Duration = Duration::from_millis(100);

    pub fn new() -> Self {
        Self(Instant::now())
    }

    /// True once in each period.
    pub fn is_due(&mut self) -> bool {
        let is_due = self.0.elapsed() >= Self::PERIOD;
        if is_due {
            *self = Self::new();
        }
        is_due
    }
}

pub(crate) enum NicEvent {
    /// A port that goes down is one of these. It may be back before the retries end, and if not,
    /// the requests that it has held up fail.
    Harmless,
    BrokenNic(&'static str),
    BrokenPair {
        number: u32,
        cause: &'static str,
    },
}

/// Takes the context's oldest event, if there is one. No other thread may take its events.
pub(crate) fn next(context: &DeviceContext) -> Result<Option<NicEvent>> {
    // SAFETY: the context is open, and owns the descriptor.
    let (context, descriptor) = unsafe {
        let context = context.context().as_ptr();
        (context, BorrowedFd::borrow_raw((*context).async_fd))
    };
    let mut descriptors = [PollFd::new(&descriptor, PollFlags::IN)];
    if poll(&mut descriptors, Some(&Timespec::default())) != Ok(1) {
        return Ok(None);
    }
    let mut event = MaybeUninit::<ibv_async_event>::zeroed();
    let event = event.as_mut_ptr();
    // SAFETY: the call fills the struct. Its type is read as an integer, since a newer library has
    // more than the enum. The queue pair of an event lives until that is acknowledged.
    unsafe {
        if ibv_get_async_event(context, event) != 0 {
            return Err(Error::last("reading the NIC's events"));
        }
        let kind = (&raw const (*event).event_type).cast::<u32>().read();
        let pair = |cause| NicEvent::BrokenPair {
            number: (*(*event).element.qp).qp_num,
            cause,
        };
        let meaning = match kind {
            _ if kind == IBV_EVENT_QP_FATAL as u32 => pair("the NIC gave it up"),
            _ if kind == IBV_EVENT_QP_REQ_ERR as u32 => pair("it received an invalid request"),
            _ if kind == IBV_EVENT_QP_ACCESS_ERR as u32 => pair("it refused an access"),
            _ if kind == IBV_EVENT_CQ_ERR as u32 => {
                NicEvent::BrokenNic("a completion queue is broken")
            }
            _ if kind == IBV_EVENT_DEVICE_FATAL as u32 => {
                NicEvent::BrokenNic("the NIC had a fatal error")
            }
            _ => NicEvent::Harmless,
        };
        ibv_ack_async_event(event);
        Ok(Some(meaning))
    }
}
