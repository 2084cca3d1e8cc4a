//! The one completion queue of all the proxy's links, and sleeping on it.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;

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
        Ok(Self { queue, channel })
    }

    /// Appends the work that has succeeded since the last call.
    ///
    /// # Errors
    /// The first that has failed, which is the cause of any others.
    pub fn poll(&self, succeeded: &mut Vec<Tag>) -> rocshmem_net::Result<()> {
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

    /// A descriptor that the next completion makes readable.
    pub fn arm(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the channel and its one queue are alive, the channel does not block, and each
        // event is acknowledged once. The descriptor is the channel's own.
        unsafe {
            let channel = self.channel.comp_channel().as_ptr();
            let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
            while ibv_get_cq_event(channel, &mut queue, &mut context) == 0 {
                ibv_ack_cq_events(queue, 1);
            }
            let is_armed = ibv_req_notify_cq(self.queue.cq().as_ptr(), 0) == 0;
            is_armed.then(|| BorrowedFd::borrow_raw(self.channel.as_raw_fd()))
        }
    }
}

fn explain(status: u32, vendor_code: u32) -> String {
    // SAFETY: the library is loaded, and returns a static string for any status.
    let name = unsafe { CStr::from_ptr(ibv_wc_status_str(status)) }.to_string_lossy();
    let meaning = match status {
        IBV_WC_RETRY_EXC_ERR => ": the peer is gone, or the network does not reach it",
        _ => "",
    };
    format!("{name} (vendor code {vendor_code:#x}){meaning}")
}
