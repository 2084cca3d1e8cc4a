//! The states of a reliably connected queue pair, whoever posts to it.

use std::io;
use std::ptr::NonNull;

use rdma_mummy_sys::ibv_qp_attr_mask as Mask;
use rdma_mummy_sys::ibv_qp_state::{self, IBV_QPS_ERR, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
use rdma_mummy_sys::{ibv_modify_qp, ibv_qp, ibv_qp_attr};

use crate::addressing::LocalPort;
use crate::endpoint::Endpoint;
use crate::registration::symmetric_access;
use crate::{Error, Result};

/// On RoCE the kernel looks up the peer's Ethernet address, and gives up after a second. Many PEs
/// that connect at once can make that too short.
const LOOKUP_ATTEMPTS: usize = 30;
/// Receives are always posted in time, so a peer that lacks one is broken.
const RECEIVER_RETRIES: u8 = 6;
/// The code for 0.64 ms.
const RECEIVER_DELAY: u8 = 12;

/// # Safety
/// [`raw`](Self::raw) is valid while the value lives.
pub(crate) unsafe trait Pair {
    fn raw(&self) -> NonNull<ibv_qp>;

    fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive, and its number never changes.
        unsafe { (*self.raw().as_ptr()).qp_num }
    }

    /// Binds a new queue pair to its port. It then accepts receives.
    fn bind(&mut self, source: &LocalPort) -> Result<()> {
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        modify(self, IBV_QPS_INIT, mask, |attributes| {
            attributes.pkey_index = source.pkey_index;
            attributes.port_num = source.port;
            attributes.qp_access_flags = symmetric_access().bits() as u32;
        })
        .map_err(Error::at("binding a queue pair to its port"))
    }

    /// Connects it to the queue pair `number` of `peer`.
    fn connect(
        &mut self,
        source: &LocalPort,
        own: &Endpoint,
        peer: &Endpoint,
        number: u32,
    ) -> Result<()> {
        let route = source.route(&peer.address)?;
        let reads = own.reads.min(peer.reads);
        let mask = Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        modify(self, IBV_QPS_RTR, mask, |attributes| {
            attributes.ah_attr = route;
            attributes.path_mtu = own.address.mtu.min(peer.address.mtu) as u32;
            attributes.dest_qp_num = number;
            attributes.rq_psn = peer.first_packet;
            attributes.max_dest_rd_atomic = reads;
            attributes.min_rnr_timer = RECEIVER_DELAY;
        })
        .map_err(|error| {
            let (from, to) = (own.address, peer.address);
            Error(format!("no route from {from} to {to}: {error}"))
        })?;

        let mask = Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        modify(self, IBV_QPS_RTS, mask, |attributes| {
            attributes.sq_psn = own.first_packet;
            attributes.timeout = source.ack_timeout;
            attributes.retry_cnt = source.retries;
            attributes.rnr_retry = RECEIVER_RETRIES;
            attributes.max_rd_atomic = reads;
        })
        .map_err(Error::at("making a queue pair ready to send"))
    }

    /// From now on it neither sends nor answers.
    fn seal(&mut self) {
        // This is allowed in every state, so it fails only if the NIC itself is gone.
        let _ = modify(self, IBV_QPS_ERR, Mask(0), |_| {});
    }
}

fn modify(
    pair: &mut (impl Pair + ?Sized),
    state: ibv_qp_state::Type,
    mask: Mask,
    fill: impl FnOnce(&mut ibv_qp_attr),
) -> io::Result<()> {
    // SAFETY: the struct holds only integers.
    let mut attributes: ibv_qp_attr = unsafe { std::mem::zeroed() };
    attributes.qp_state = state;
    fill(&mut attributes);
    let mask = (mask | Mask::IBV_QP_STATE).0 as i32;
    let mut attempts = 0;
    loop {
        attempts += 1;
        // SAFETY: the queue pair is alive, and the library checks the attributes.
        match unsafe { ibv_modify_qp(pair.raw().as_ptr(), &mut attributes, mask) } {
            0 => return Ok(()),
            code => match io::Error::from_raw_os_error(code) {
                error if error.kind() == io::ErrorKind::TimedOut && attempts < LOOKUP_ATTEMPTS => {}
                error => return Err(error),
            },
        }
    }
}
