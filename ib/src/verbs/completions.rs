//! The one completion queue of all the proxy's links, and sleeping on it.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::{mem, ptr};

use rdma_mummy_sys::ibv_wc_status::{IBV_WC_RETRY_EXC_ERR, IBV_WC_SUCCESS};
use rdma_mummy_sys::{ibv_ack_cq_events, ibv_get_cq_event, ibv_req_notify_cq, ibv_wc_status_str};
use sideway::ibverbs::completion::{
    BasicCompletionQueue, CompletionChannel, CompletionQueue, PollCompletionQueueError,
};
use sideway::ibverbs::device_context::DeviceContext;

use super::link::Tag;
use crate::{Error, Result};

pub(super) struct Completions {
    pub queue: Arc<BasicCompletionQueue>,
    channel: Arc<CompletionChannel>,
    has_slept: bool,
}

impl Completions {
    pub fn new(context: &Arc<DeviceContext>, entries: u32) -> Result<Self> {
        const STEP: &str = "creating a completion queue";
        let channel = context.create_comp_channel().map_err(Error::at(STEP))?;
        channel.set_nonblocking(true).map_err(Error::at(STEP))?;
        let queue = context
            .create_cq_builder()
            .setup_cqe(entries)
            .setup_comp_channel(&channel, 0)
            .build()
            .map_err(Error::pinning(STEP))?;
        let completions = Self {
            queue,
            channel,
            has_slept: false,
        };
        completions.arm().map(|()| completions)
    }

    /// Appends the work that has succeeded since the last call.
    ///
    /// # Errors
    /// The first that has failed, which is the cause of any others.
    pub fn poll(&mut self, succeeded: &mut Vec<Tag>) -> rocshmem_net::Result<()> {
        if mem::take(&mut self.has_slept) {
            self.arm()?;
        }
        let completions = match self.queue.start_poll() {
            Ok(completions) => completions,
            Err(PollCompletionQueueError::CompletionQueueEmpty) => return Ok(()),
            Err(error) => return Err(Error::at("polling for completions")(error).into()),
        };
        for completion in completions {
            let tag = Tag::from(completion.wr_id());
            if completion.status() != IBV_WC_SUCCESS {
                let cause = explain(completion.status(), completion.vendor_err());
                return Err(rocshmem_net::Error::Link { pe: tag.pe, cause });
            }
            succeeded.push(tag);
        }
        Ok(())
    }

    /// A descriptor that is readable if a completion may have come since the last poll.
    pub fn wake_on(&mut self) -> BorrowedFd<'_> {
        self.has_slept = true;
        // SAFETY: the descriptor is the channel's own.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_raw_fd()) }
    }

    /// Only later completions raise the event, so a poll must come between this and a sleep.
    fn arm(&self) -> Result<()> {
        // SAFETY: the channel and its one queue are alive, the channel does not block, and each
        // event is acknowledged once.
        let status = unsafe {
            let channel = self.channel.comp_channel().as_ptr();
            let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
            while ibv_get_cq_event(channel, &mut queue, &mut context) == 0 {
                ibv_ack_cq_events(queue, 1);
            }
            ibv_req_notify_cq(self.queue.cq().as_ptr(), 0)
        };
        match status {
            0 => Ok(()),
            code => Err(Error::at("ibv_req_notify_cq")(
                io::Error::from_raw_os_error(code),
            )),
        }
    }
}

/// What a failed completion's status means.
pub(crate) fn explain(status: u32, vendor_code: u32) -> String {
    // SAFETY: the library is loaded, and returns a static string for any status.
    let name = unsafe { CStr::from_ptr(ibv_wc_status_str(status)) }.to_string_lossy();
    let meaning = match status {
        IBV_WC_RETRY_EXC_ERR => ": the peer is gone, or the network does not reach it",
        _ => "",
    };
    format!("{name} (vendor code {vendor_code:#x}){meaning}")
}
