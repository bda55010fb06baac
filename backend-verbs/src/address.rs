//! An endpoint's address, and the path to it.

use std::net::Ipv6Addr;

use bytemuck::{Pod, Zeroable};
use rma_lifeline::Beacon;
use unirma_rdma_sys::*;

use crate::device::Device;

/// Numbers are little-endian.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Address {
    /// Random. A datagram that does not quote it is ignored.
    pub secret: [u8; 8],
    pub beacon: [u8; Beacon::BYTES],
    pub gid: [u8; 16],
    pub lid: [u8; 2],
    pub datagram_qp: [u8; 4],
    pub gid_kind: u8,
    pub mtu: u8,
    /// How many reads and atomics it can serve at once on a connection.
    pub reads: u8,
    pub needs_route_header: u8,
}

/// The most reads and atomics in flight on a connection, in each direction.
const MAX_READS: i32 = 16;

impl Address {
    /// The parts that the device decides.
    pub fn on(device: &Device) -> Self {
        let required = device.port_attr.flags & IBV_QPF_GRH_REQUIRED != 0;
        Self {
            gid: device.gid.bytes,
            lid: device.port_attr.lid.to_le_bytes(),
            gid_kind: device.gid.kind as u8,
            mtu: device.port_attr.active_mtu as u8,
            reads: device.attr.max_qp_rd_atom.min(MAX_READS) as u8,
            needs_route_header: (required || device.is_ethernet()).into(),
            ..Self::zeroed()
        }
    }

    /// Whether the two speak the same protocol. Between InfiniBand subnets there is no path.
    pub fn reaches(&self, peer: &Self) -> bool {
        let is_v4 = |address: &Self| Ipv6Addr::from(address.gid).to_ipv4_mapped().is_some();
        let same_network = match self.gid_kind.into() {
            IBV_GID_TYPE_IB => self.gid[..8] == peer.gid[..8],
            _ => is_v4(self) == is_v4(peer),
        };
        let is_sound = (IBV_MTU_256..=IBV_MTU_4096).contains(&peer.mtu.into()) && peer.reads > 0;
        let can_watch = self.beacon().zip(peer.beacon()).is_some_and(|(a, b)| a.reaches(&b));
        self.gid_kind == peer.gid_kind && same_network && is_sound && can_watch
    }

    /// The path from `device`, whose address this is, to `peer`.
    pub fn path_to(&self, peer: &Self, device: &Device) -> ibv_ah_attr {
        let is_global = self.needs_route_header | peer.needs_route_header != 0;
        let grh = ibv_global_route {
            dgid: ibv_gid { raw: peer.gid },
            sgid_index: device.gid.index,
            hop_limit: 64,
            ..Default::default()
        };
        ibv_ah_attr {
            grh: if is_global { grh } else { Default::default() },
            dlid: u16::from_le_bytes(peer.lid),
            is_global: is_global.into(),
            port_num: device.port,
            ..Default::default()
        }
    }

    pub fn beacon(&self) -> Option<Beacon> {
        Beacon::split_from(&self.beacon).map(|(beacon, _)| beacon)
    }
}
