//! Receive buffers, which go back to the device in chains.

use std::ptr::null_mut;

use rma_core::Result;
use unirma_rdma_sys::{ibv_recv_wr, ibv_sge};

use crate::memory::Slab;

/// The top two bits of a request's id. The id is nearly all that a failed completion has.
pub mod kind {
    pub const MASK: u64 = 3 << 62;
    pub const SEND: u64 = 0;
    pub const RECEIVE: u64 = 1 << 62;
    pub const DATAGRAM_OUT: u64 = 2 << 62;
    pub const DATAGRAM_IN: u64 = 3 << 62;
}

pub struct Receives {
    pub slab: Slab,
    /// One request for each buffer, with its entry.
    requests: Box<[(ibv_recv_wr, ibv_sge)]>,
    spare: Vec<u32>,
}

impl Receives {
    /// All the buffers are spare at first.
    pub fn new(slab: Slab, kind: u64) -> Self {
        let request = |index| {
            let wr = ibv_recv_wr { wr_id: kind | u64::from(index), ..Default::default() };
            (ibv_recv_wr { num_sge: 1, ..wr }, slab.get(index).entry(slab.size))
        };
        let requests = (0..slab.count).map(request).collect();
        Self { requests, spare: (0..slab.count).collect(), slab }
    }

    /// Takes back a buffer whose completion has been polled.
    #[inline]
    pub fn give(&mut self, index: u32) {
        self.spare.push(index);
    }

    #[inline]
    pub fn spare(&self) -> u32 {
        self.spare.len() as u32
    }

    /// Hands `post` a chain of all the spare buffers, if there are any.
    pub fn repost(&mut self, post: impl FnOnce(*mut ibv_recv_wr) -> Result<()>) -> Result<()> {
        let mut first = null_mut();
        for index in self.spare.drain(..) {
            let (request, entry) = &mut self.requests[index as usize];
            (request.sg_list, request.next) = (entry, first);
            first = request;
        }
        if first.is_null() { Ok(()) } else { post(first) }
    }
}
