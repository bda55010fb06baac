//! The datagram queue pair, which carries handshakes and farewells. Any datagram may be lost.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rma_core::Result;
use unirma_rdma_sys::*;

use crate::address::Address;
use crate::device::Device;
use crate::ibv::{QueuePair, Queues, Route};
use crate::memory::Slab;
use crate::receives::{Receives, kind};

const QUEUE_KEY: u32 = 0x756e_6972;
/// The device puts a route header, or room for one, before each datagram.
const HEADER: usize = 40;
const SLOT: usize = (HEADER + size_of::<Message>()).next_multiple_of(64);

/// What the sender of a [`Message`] says of its side of a connection.
pub mod says {
    /// It is waiting to hear that the other side can receive.
    pub const HELLO: u8 = 1;
    /// It has heard so, and needs no answer.
    pub const WELCOME: u8 = 2;
    /// It has failed, though the endpoint carries on.
    pub const RESET: u8 = 3;
    /// Its endpoint has closed.
    pub const GOODBYE: u8 = 4;
}

/// Numbers are little-endian.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Message {
    /// The receiver's.
    pub secret: [u8; 8],
    pub from: Address,
    /// An endpoint numbers its connections upwards from 1.
    pub session: [u8; 8],
    /// The receiver's session that the sender can receive from, or zero.
    pub answers: [u8; 8],
    pub qp: [u8; 4],
    pub says: u8,
}

pub struct Datagrams {
    pair: QueuePair,
    receives: Receives,
    sends: Slab,
    free: Vec<u32>,
    /// A route must outlast the requests that use it.
    routes: Vec<Option<Arc<Route>>>,
}

impl Datagrams {
    pub fn open(device: &Device, queues: &Arc<Queues>, depth: u32) -> Result<Self> {
        let receives = Receives::new(Slab::new(&device.domain, depth, SLOT)?, kind::DATAGRAM_IN);
        let sends = Slab::new(&device.domain, depth, SLOT)?;
        let cap = ibv_qp_cap {
            max_send_wr: depth,
            max_recv_wr: depth,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let pair = queues.pair(IBV_QPT_UD, cap)?;
        let attr = ibv_qp_attr { port_num: device.port, qkey: QUEUE_KEY, ..Default::default() };
        pair.enter(IBV_QPS_INIT, attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)?;
        pair.enter(IBV_QPS_RTR, attr, 0)?;
        pair.enter(IBV_QPS_RTS, attr, IBV_QP_SQ_PSN)?;
        let (free, routes) = ((0..depth).collect(), vec![None; depth as usize]);
        let mut datagrams = Self { pair, receives, sends, free, routes };
        datagrams.repost().map(|()| datagrams)
    }

    fn repost(&mut self) -> Result<()> {
        // SAFETY: the buffers are spare, and outlive the queue pair.
        self.receives.repost(|chain| unsafe { self.pair.post_receives(chain) })
    }

    pub fn number(&self) -> u32 {
        self.pair.number()
    }

    pub fn has_room(&self) -> bool {
        !self.free.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.free.len() == self.routes.len()
    }

    /// With no room, the message is lost.
    pub fn send(&mut self, route: &Arc<Route>, to: &Address, message: Message) {
        let Some(slot) = self.free.pop() else { return };
        let buffer = self.sends.get(slot);
        let mut entry = buffer.entry(size_of::<Message>());
        let remote_qpn = u32::from_le_bytes(to.datagram_qp);
        let mut request = ibv_send_wr {
            wr_id: kind::DATAGRAM_OUT | u64::from(slot),
            sg_list: &mut entry,
            num_sge: 1,
            opcode: IBV_WR_SEND,
            send_flags: IBV_SEND_SIGNALED,
            wr: wr_target { ud: wr_ud { ah: route.raw(), remote_qpn, remote_qkey: QUEUE_KEY } },
            ..Default::default()
        };
        self.routes[slot as usize] = Some(route.clone());
        // SAFETY: the slot was free, and it and the route are held until the request completes.
        let posted = unsafe {
            buffer.bytes(SLOT).cast::<Message>().write(message);
            self.pair.post(&mut request)
        };
        if !posted {
            self.sent(slot);
        }
    }

    pub fn sent(&mut self, slot: u32) {
        self.routes[slot as usize] = None;
        self.free.push(slot);
    }

    /// Takes the datagram in `slot`. `len` is `None` if the receive failed.
    pub fn receive(&mut self, slot: u32, len: Option<u32>) -> Option<Message> {
        // SAFETY: the completion has given the buffer back.
        let bytes = unsafe { self.receives.slab.get(slot).bytes(SLOT).as_ref() };
        let body = len.and_then(|len| bytes.get(HEADER..len as usize));
        let message = body.and_then(|body| bytemuck::try_pod_read_unaligned(body).ok());
        self.receives.give(slot);
        // Only a device that has failed refuses, and then no datagram would arrive anyway.
        let _ = self.repost();
        message
    }
}
