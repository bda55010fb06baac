//! One connection's send queue: its room, its doorbells, and which requests are signalled.
//!
//! Requests are numbered as they are accepted. They complete in order, so one signalled request
//! vouches for all before it, and only then are their slots free.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use unirma_rdma_sys::*;

use crate::ibv::{QueuePair, Region};
use crate::limits::MAX_INLINE;
use crate::memory::Buffer;
use crate::receives::kind;

/// This many requests between two polls each ring the doorbell at once. Later ones share it.
const BURST: u32 = 8;
/// With fewer requests than this in flight, a small write is taken to be urgent.
const FEW: u32 = 4;
const MAX_CHAIN: u32 = 16;
/// The most buffers and temporary registrations that one peer can keep from the others.
const MAX_HOARD: u32 = 32;

#[repr(C)]
pub struct Request {
    pub inline: [u64; MAX_INLINE / 8],
    pub wr: ibv_send_wr,
    pub entry: ibv_sge,
}

/// The local memory of a request.
pub enum Local {
    Inline,
    Registered(#[expect(dead_code, reason = "it is only kept alive")] Arc<Region>),
    /// Registered for this request alone.
    Pinned(#[expect(dead_code, reason = "it is only kept alive")] Arc<Region>),
    Outgoing(Buffer),
    /// To be copied to this sink.
    Incoming(Buffer, NonNull<[u8]>),
    /// An atomic's old value.
    Fetched(Buffer),
}

impl Local {
    fn is_scarce(&self) -> bool {
        !matches!(self, Self::Inline | Self::Registered(_))
    }
}

/// What is to be done when a request ends.
pub struct Held {
    pub context: Option<u64>,
    pub local: Local,
}

pub struct Sends {
    /// Marks this queue's completions.
    tag: u64,
    depth: u32,
    /// How many requests may be outstanding for one to skip the chain. It is zero unless the link
    /// is open and the chain is empty.
    ceiling: u32,
    /// One less than a power of two. No more requests than this go unsignalled in a row.
    quiet_run: u32,
    issued: u32,
    completed: u32,
    /// What `completed` will reach with no further request.
    signalled: u32,
    /// What `completed` has to reach for someone who waits.
    awaited: u32,
    /// What `completed` has to reach for every packet to have arrived.
    last_packet: u32,
    /// The next completion is that of a probe.
    is_probing: bool,
    chain: Vec<Request>,
    chained: u32,
    /// The endpoint's count of polls, and the requests since it changed.
    burst: (u64, u32),
    held: VecDeque<(u32, Held)>,
    hoard: u32,
}

impl Sends {
    pub fn new(session: u64, depth: u32) -> Self {
        Self {
            tag: kind::SEND | session << 32 & !kind::MASK,
            depth,
            ceiling: 0,
            quiet_run: (1 << (depth / 4).ilog2()) - 1,
            issued: 0,
            completed: 0,
            signalled: 0,
            awaited: 0,
            last_packet: 0,
            is_probing: false,
            chain: Vec::new(),
            chained: 0,
            burst: (0, 0),
            held: VecDeque::new(),
            hoard: 0,
        }
    }

    #[inline(always)]
    fn outstanding(&self) -> u32 {
        self.issued.wrapping_sub(self.completed)
    }

    /// Whether request number `number` is still to complete.
    #[inline(always)]
    fn is_pending(&self, number: u32) -> bool {
        self.issued.wrapping_sub(number) < self.outstanding()
    }

    /// One slot is kept for a probe.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.outstanding() < self.depth - 1 && self.chained < MAX_CHAIN && self.hoard < MAX_HOARD
    }

    /// The place of the next request, which the caller fills in and then commits.
    #[inline]
    pub fn next(&mut self) -> &mut Request {
        let index = self.chained as usize;
        if index == self.chain.len() {
            let (wr, entry) = Default::default();
            self.chain.push(Request { inline: [0; _], wr, entry });
        }
        &mut self.chain[index]
    }

    /// Accepts the next request. One that is not `held` is an inline packet.
    #[inline]
    pub fn commit(&mut self, held: Option<Held>) {
        self.issued = self.issued.wrapping_add(1);
        let wr = &mut self.chain[self.chained as usize].wr;
        (self.chained, self.ceiling) = (self.chained + 1, 0);
        wr.wr_id = self.tag | u64::from(self.issued);
        if wr.opcode == IBV_WR_SEND {
            self.last_packet = self.issued;
        }
        if let Some(held) = held {
            self.hoard += u32::from(held.local.is_scarce());
            self.awaited = self.issued;
            self.held.push_back((self.issued, held));
        }
    }

    /// Whether the latest request may wait for others, or for the poll after number `polls`.
    #[inline]
    pub fn may_wait(&mut self, polls: u64) -> bool {
        self.burst =
            (polls, if self.burst.0 == polls { self.burst.1.saturating_add(1) } else { 1 });
        self.burst.1 > BURST && self.chained < MAX_CHAIN
    }

    pub fn chained(&self) -> u32 {
        self.chained
    }

    /// Posts the chain, and signals its last request if asked or if that is due. Returns false if
    /// the device refuses, which ends the connection.
    #[inline]
    pub fn ring(&mut self, pair: &QueuePair, mut signal: bool) -> bool {
        let count = std::mem::take(&mut self.chained);
        self.ceiling = self.depth - 1;
        let is_awaited = self.issued.wrapping_sub(self.awaited) < count;
        signal |= is_awaited || self.issued.wrapping_sub(self.signalled) > self.quiet_run;
        if signal && count > 0 {
            self.signalled = self.issued;
        }
        let mut first = null_mut();
        for Request { inline, wr, entry } in self.chain[..count as usize].iter_mut().rev() {
            if wr.send_flags & IBV_SEND_INLINE != 0 {
                entry.addr = inline.as_ptr().expose_provenance() as u64;
            }
            if std::mem::take(&mut signal) {
                wr.send_flags |= IBV_SEND_SIGNALED;
            }
            (wr.sg_list, wr.num_sge, wr.next) = (entry, 1, first);
            first = wr;
        }
        // SAFETY: each request's memory is inline, or is held until it completes.
        first.is_null() || unsafe { pair.post(first) }
    }

    #[inline(always)]
    pub fn can_post_at_once(&self) -> bool {
        self.outstanding() < self.ceiling
    }

    /// The link is no longer open.
    pub fn halt(&mut self) {
        self.ceiling = 0;
    }

    /// Posts a write with no copy and no chain, where [`Sends::can_post_at_once`]. The first few in
    /// flight are signalled. Later ones are left to [`Sends::needs_probe`], so that a long run costs
    /// few completions. Returns false as [`Sends::ring`] does.
    ///
    /// [`Sends::hold_inline`] follows.
    ///
    /// # Safety
    /// `entry` names valid memory that is short enough to go inline.
    #[inline(always)]
    pub unsafe fn write_inline(
        &mut self,
        pair: &QueuePair,
        mut entry: ibv_sge,
        target: wr_rdma,
    ) -> bool {
        let number = self.issued.wrapping_add(1);
        let mut flags = IBV_SEND_INLINE;
        if self.outstanding() < FEW
            || number & self.quiet_run == 0
            || self.signalled == self.completed
        {
            (flags, self.signalled) = (flags | IBV_SEND_SIGNALED, number);
        }
        let mut request = MaybeUninit::<ibv_send_wr>::uninit();
        let wr = request.as_mut_ptr();
        // SAFETY: these are all the fields that a plain write has, and its data is copied at once.
        unsafe {
            ((*wr).wr_id, (*wr).next) = (self.tag | u64::from(number), null_mut());
            ((*wr).sg_list, (*wr).num_sge) = (&raw mut entry, 1);
            ((*wr).opcode, (*wr).send_flags) = (IBV_WR_RDMA_WRITE, flags);
            (*wr).wr.rdma = target;
            pair.post(wr)
        }
    }

    /// Accepts the request that [`Sends::write_inline`] has posted.
    pub fn hold_inline(&mut self, context: u64) {
        self.issued = self.issued.wrapping_add(1);
        self.awaited = self.issued;
        self.held.push_back((self.issued, Held { context: Some(context), local: Local::Inline }));
    }

    /// Whether someone waits for a request that no completion is going to vouch for.
    #[inline]
    pub fn needs_probe(&self) -> bool {
        !self.held.is_empty() && !self.expects_completion()
    }

    /// Whether a completion is to come.
    pub fn expects_completion(&self) -> bool {
        self.is_pending(self.signalled)
    }

    pub fn is_empty(&self) -> bool {
        self.outstanding() == 0
    }

    pub fn is_drained(&self) -> bool {
        !self.is_pending(self.last_packet)
    }

    /// Makes sure that a completion is to come, if need be with an empty write, which the peer's
    /// NIC answers by itself and which needs no key. Returns false as [`Sends::ring`] does.
    pub fn probe(&mut self, pair: &QueuePair) -> bool {
        if !self.ring(pair, true) {
            return false;
        }
        if self.expects_completion() {
            return true;
        }
        self.issued = self.issued.wrapping_add(1);
        (self.signalled, self.is_probing) = (self.issued, true);
        let mut request = ibv_send_wr {
            wr_id: self.tag | u64::from(self.issued),
            opcode: IBV_WR_RDMA_WRITE,
            send_flags: IBV_SEND_SIGNALED,
            ..Default::default()
        };
        // SAFETY: the request names no memory.
        unsafe { pair.post(&mut request) }
    }

    /// The number of the pending request that has this id.
    #[inline]
    pub fn number_of(&self, id: u64) -> Option<u32> {
        Some(id as u32).filter(|&number| id >> 32 == self.tag >> 32 && self.is_pending(number))
    }

    /// Frees the slots up to request `number`, and returns how many were not a probe's.
    #[inline]
    pub fn complete(&mut self, number: u32) -> i32 {
        let freed = number.wrapping_sub(std::mem::replace(&mut self.completed, number));
        let was_probe = self.is_probing && freed > 0;
        self.is_probing &= !was_probe;
        freed as i32 - i32::from(was_probe)
    }

    /// As [`Sends::complete`], for every request. The queue pair has been destroyed.
    pub fn abandon(&mut self) -> i32 {
        (self.chain, self.chained) = (Vec::new(), 0);
        self.complete(self.issued)
    }

    /// Takes what one request that has ended held.
    #[inline]
    pub fn release(&mut self) -> Option<Held> {
        self.held.front().filter(|(number, _)| !self.is_pending(*number))?;
        let (_, held) = self.held.pop_front()?;
        self.hoard -= u32::from(held.local.is_scarce());
        Some(held)
    }
}
