//! How a port is addressed: by LID and partition on InfiniBand, and by GID on Ethernet.

use std::fmt;
use std::net::Ipv6Addr;

use rdma_mummy_sys::{ibv_ah_attr, ibv_gid, ibv_global_route, ibv_query_pkey};
use rocshmem_settings::{Settings, names};
use serde::{Deserialize, Serialize};
use sideway::ibverbs::address::GidType;
use sideway::ibverbs::device_context::{DeviceContext, LinkLayer, Mtu, PortAttr};

use crate::{Error, Result};

const FULL_MEMBER: u16 = 0x8000;
/// `IBV_QPF_GRH_REQUIRED`, which the bindings lack.
const GRH_REQUIRED: u8 = 1;
/// A packet with a limit below 2 may not leave its subnet.
const HOP_LIMIT: u8 = 64;

/// What a peer needs to know of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PortAddress {
    pub kind: GidType,
    pub gid: Ipv6Addr,
    /// Zero on Ethernet, as is `pkey`.
    pub lid: u16,
    pub pkey: u16,
    pub mtu: Mtu,
    /// Virtual functions share a LID, so packets from and to one must carry GIDs.
    pub needs_gid: bool,
}

/// A port's address, where the port keeps its parts, and how it sends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LocalPort {
    pub address: PortAddress,
    pub port: u8,
    pub pkey_index: u16,
    /// An answer is overdue after 4.096 µs times two to this power.
    pub ack_timeout: u8,
    pub retries: u8,
    gid_index: u8,
    traffic_class: u8,
    service_level: u8,
}

impl LocalPort {
    pub fn find(
        context: &DeviceContext,
        port: u8,
        attributes: &PortAttr,
        settings: &Settings,
    ) -> Result<Self> {
        let (gid_index, kind, gid) = find_gid(context, port, settings.ib_gid_index)?;
        let (lid, (pkey_index, pkey)) = match attributes.link_layer() {
            LinkLayer::Ethernet => (0, (0, 0)),
            _ if attributes.lid() == 0 => {
                return Err(Error("it has no LID: start a subnet manager".into()));
            }
            _ => {
                let entries = attributes.attr.pkey_tbl_len;
                let partition = find_pkey(context, port, entries, settings.ib_pkey)?;
                (attributes.lid(), partition)
            }
        };
        Ok(Self {
            address: PortAddress {
                kind,
                gid,
                lid,
                pkey,
                mtu: attributes.active_mtu(),
                needs_gid: attributes.attr.flags & GRH_REQUIRED != 0,
            },
            port,
            pkey_index,
            ack_timeout: settings.ib_timeout,
            retries: settings.ib_retry_count,
            gid_index,
            traffic_class: settings.gda_traffic_class,
            service_level: settings.ib_sl,
        })
    }

    /// The path to `peer`.
    pub fn route(&self, peer: &PortAddress) -> Result<ibv_ah_attr> {
        let own = &self.address;
        let mismatch = |what, setting| {
            Err(Error(format!(
                "the ports differ in {what} (here {own}, there {peer}): set {setting}"
            )))
        };
        if own.is_infiniband() != peer.is_infiniband() {
            return mismatch("their kind of network", names::HCA_LIST);
        }
        if own.kind != peer.kind || is_ipv4(own.gid) != is_ipv4(peer.gid) {
            return mismatch("their kind of GID", names::IB_GID_INDEX);
        }
        if (own.pkey ^ peer.pkey) & !FULL_MEMBER != 0 {
            return mismatch("their partition", names::IB_PKEY);
        }
        let is_in_subnet = own.is_infiniband() && own.gid.octets()[..8] == peer.gid.octets()[..8];
        Ok(ibv_ah_attr {
            grh: ibv_global_route {
                // `sideway`'s conversion dereferences a pointer that may be misaligned.
                dgid: ibv_gid {
                    raw: peer.gid.octets(),
                },
                flow_label: 0,
                sgid_index: self.gid_index,
                hop_limit: HOP_LIMIT,
                traffic_class: self.traffic_class,
            },
            dlid: peer.lid,
            sl: self.service_level,
            src_path_bits: 0,
            static_rate: 0,
            is_global: (!is_in_subnet || own.needs_gid || peer.needs_gid).into(),
            port_num: self.port,
        })
    }
}

impl PortAddress {
    pub fn is_infiniband(&self) -> bool {
        self.kind == GidType::InfiniBand
    }
}

impl fmt::Display for PortAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gid, lid, pkey, .. } = self;
        match self.kind {
            GidType::InfiniBand => write!(f, "InfiniBand, LID {lid}, partition {pkey:#06x}"),
            GidType::RoceV1 => write!(f, "RoCE v1, GID {gid}"),
            GidType::RoceV2 => write!(f, "RoCE v2, GID {gid}"),
        }?;
        write!(f, ", MTU {}", 128 << self.mtu as u32)
    }
}

fn is_ipv4(gid: Ipv6Addr) -> bool {
    gid.to_ipv4_mapped().is_some()
}

fn find_gid(
    context: &DeviceContext,
    port: u8,
    wanted: Option<u8>,
) -> Result<(u8, GidType, Ipv6Addr)> {
    let table = context.query_gid_table();
    let table = table.map_err(Error::at("reading the GID table"))?;
    let mut entries = table.iter().filter_map(|entry| {
        let index = u8::try_from(entry.gid_index()).ok()?;
        let is_usable = entry.port_num() == u32::from(port) && !entry.gid().is_zero();
        is_usable.then(|| (index, entry.gid_type(), Ipv6Addr::from(entry.gid())))
    });
    match wanted {
        Some(wanted) => entries
            .find(|&(index, ..)| index == wanted)
            .ok_or_else(|| Error(format!("it has no GID {wanted} ({})", names::IB_GID_INDEX))),
        None => entries
            .min_by_key(|&(_, kind, gid)| shortcomings(kind, gid))
            .ok_or_else(|| Error("it has no GID: give its interface an IP address".into())),
    }
}

/// The GID with the least of these reaches furthest: only RoCE v2 is routed, and only with an
/// address that someone has assigned.
fn shortcomings(kind: GidType, gid: Ipv6Addr) -> [bool; 3] {
    if kind == GidType::InfiniBand {
        return [false; 3];
    }
    let is_link_local = match gid.to_ipv4_mapped() {
        Some(address) => address.is_link_local(),
        None => gid.is_unicast_link_local(),
    };
    [kind == GidType::RoceV1, is_link_local, !is_ipv4(gid)]
}

/// Two limited members of a partition cannot talk, so only full memberships count.
fn find_pkey(
    context: &DeviceContext,
    port: u8,
    entries: u16,
    wanted: Option<u16>,
) -> Result<(u16, u16)> {
    for index in 0..entries {
        let mut key = 0;
        // SAFETY: the context is open, and the call writes only to its last argument.
        let status =
            unsafe { ibv_query_pkey(context.context().as_ptr(), port, index.into(), &mut key) };
        if status != 0 {
            return Err(Error::last("reading the partition table"));
        }
        let key = u16::from_be(key);
        if key > FULL_MEMBER && wanted.is_none_or(|wanted| wanted | FULL_MEMBER == key) {
            return Ok((index, key));
        }
    }
    Err(Error(match wanted {
        Some(key) => format!(
            "it is not a full member of partition {key:#06x} ({})",
            names::IB_PKEY
        ),
        None => "it is not a full member of any partition".into(),
    }))
}
