//! Carrying out work requests.

use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use unirma_rdma_sys::*;

use crate::device::Device;
use crate::fabric::{Fabric, Pair, Request};

const ROUTE_HEADER: u32 = 40;

enum Outcome {
    Status(u32),
    /// The peer has no receive posted.
    NotReady,
    Unanswered,
}

fn pointer(address: u64) -> *mut u8 {
    with_exposed_provenance_mut(address as usize)
}

/// Whether a packet on `path` gets from one device to the other.
fn leads(path: &ibv_ah_attr, from: &Device, to: &Device) -> bool {
    // SAFETY: any bytes make a GID.
    let dgid = unsafe { path.grh.dgid.raw };
    let kind = from.spec.gids[usize::from(path.grh.sgid_index)].map(|(kind, _)| kind);
    let has_gid = to.spec.gids.contains(&kind.map(|kind| (kind, dgid.into())));
    let is_routed = if path.is_global == 0 { !to.spec.grh_required } else { has_gid };
    let is_cut = [from, to].iter().any(|device| device.controls.lock().is_cut);
    is_routed && (from.spec.is_ethernet() || path.dlid == to.lid) && !is_cut
}

impl Pair {
    fn can_receive(&self) -> bool {
        matches!(self.state, IBV_QPS_RTR | IBV_QPS_RTS)
    }

    fn has_given_up(&mut self) -> bool {
        let attr = &self.attrs[IBV_QPS_RTS as usize];
        let patience = Duration::from_nanos(4096 << attr.timeout) * u32::from(attr.retry_cnt + 1);
        self.unanswered_since.get_or_insert_with(Instant::now).elapsed() >= patience
    }
}

impl Fabric {
    /// Carries out every request that can be.
    pub fn run(&mut self) {
        for number in std::mem::take(&mut self.waiting) {
            while let Some(request) =
                self.pairs.get_mut(&number).and_then(|p| p.requests.pop_front())
            {
                let outcome = self.attempt(number, &request);
                let pair = self.pair(number);
                if !matches!(outcome, Outcome::Unanswered) {
                    pair.unanswered_since = None;
                }
                match outcome {
                    Outcome::Status(status) => self.finish(number, &request, status),
                    Outcome::Unanswered if pair.has_given_up() => {
                        self.finish(number, &request, IBV_WC_RETRY_EXC_ERR);
                    }
                    Outcome::NotReady | Outcome::Unanswered => {
                        pair.requests.push_front(request);
                        self.waiting.insert(number);
                        break;
                    }
                }
            }
        }
    }

    fn finish(&mut self, qp_num: u32, request: &Request, status: u32) {
        let pair = self.pair(qp_num);
        pair.unreported += 1;
        if status != IBV_WC_SUCCESS {
            pair.state = IBV_QPS_ERR;
        } else if request.wr.send_flags & IBV_SEND_SIGNALED == 0 {
            return;
        }
        let slots = std::mem::take(&mut pair.unreported);
        // The other fields of a send's or a failed completion hold nothing of use.
        let junk = ibv_wc { opcode: !0, byte_len: !0, imm_data: !0, ..Default::default() };
        self.complete(ibv_wc { wr_id: request.wr.wr_id, status, qp_num, ..junk }, slots);
    }

    fn attempt(&mut self, number: u32, request: &Request) -> Outcome {
        let (pair, Request { wr, entry, inline }) = (&self.pairs[&number], request);
        if pair.state == IBV_QPS_ERR {
            return Outcome::Status(IBV_WC_WR_FLUSH_ERR);
        }
        let sends =
            matches!(wr.opcode, IBV_WR_SEND | IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM);
        let access = if sends { 0 } else { IBV_ACCESS_LOCAL_WRITE };
        let is_registered = self.allows(pair.pd, entry.lkey, (entry.addr, entry.length), access);
        assert!(is_registered || inline.is_some() || wr.num_sge == 0, "the local key is wrong");
        let local = inline.as_ref().map_or(pointer(entry.addr), |bytes| bytes.as_ptr().cast_mut());
        if pair.cap.max_recv_wr > 0 {
            self.send_datagram(number, wr, local, entry.length);
            return Outcome::Status(IBV_WC_SUCCESS);
        }
        let receiving = &pair.attrs[IBV_QPS_RTR as usize];
        let target = receiving.dest_qp_num;
        let Some(peer) = self.pairs.get(&target).filter(|peer| {
            peer.can_receive()
                && peer.attrs[IBV_QPS_RTR as usize].dest_qp_num == number
                && leads(&receiving.ah_attr, pair.device, peer.device)
        }) else {
            assert!(
                self.pairs.get(&target).is_none_or(|peer| peer.state != IBV_QPS_INIT),
                "a request went to a queue pair that cannot receive yet"
            );
            return Outcome::Unanswered;
        };
        let (ours, theirs) = (&pair.attrs[IBV_QPS_RTS as usize], &peer.attrs[IBV_QPS_RTR as usize]);
        assert_eq!(ours.sq_psn, theirs.rq_psn, "the sequence numbers differ");
        assert_eq!(receiving.path_mtu, theirs.path_mtu, "the path MTUs differ");
        assert!(ours.max_rd_atomic <= theirs.max_dest_rd_atomic, "the peer serves fewer reads");
        let needs_receive = matches!(wr.opcode, IBV_WR_SEND | IBV_WR_RDMA_WRITE_WITH_IMM);
        if needs_receive && self.receives[&peer.receives].posted.is_empty() {
            assert_eq!(ours.rnr_retry, 7, "a slow receiver would end the connection");
            return Outcome::NotReady;
        }
        if wr.opcode == IBV_WR_SEND {
            self.deliver(target, wr, local, entry.length, 0);
        } else if !self.access(peer, wr, local, entry.length) {
            self.pair(target).state = IBV_QPS_ERR;
            return Outcome::Status(IBV_WC_REM_ACCESS_ERR);
        } else if needs_receive {
            self.deliver(target, wr, local, entry.length, 0);
        }
        Outcome::Status(IBV_WC_SUCCESS)
    }

    /// Does a read, write or atomic, or returns false if the peer does not allow it.
    fn access(&self, peer: &Pair, wr: &ibv_send_wr, local: *mut u8, len: u32) -> bool {
        // SAFETY: every variant is plain numbers.
        let (rdma, atomic) = unsafe { (wr.wr.rdma, wr.wr.atomic) };
        let (rkey, access) = match wr.opcode {
            IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM => (rdma.rkey, IBV_ACCESS_REMOTE_WRITE),
            IBV_WR_RDMA_READ => (rdma.rkey, IBV_ACCESS_REMOTE_READ),
            _ => (atomic.rkey, IBV_ACCESS_REMOTE_ATOMIC),
        };
        let is_enabled = peer.attrs[IBV_QPS_INIT as usize].qp_access_flags as i32 & access != 0;
        if len == 0 || !is_enabled || !self.allows(peer.pd, !rkey, (rdma.remote_addr, len), access)
        {
            return len == 0 && is_enabled;
        }
        let remote = pointer(rdma.remote_addr);
        // SAFETY: both ranges are registered or inline, and an atomic's are checked here.
        unsafe {
            match access {
                IBV_ACCESS_REMOTE_WRITE => remote.copy_from(local, len as usize),
                IBV_ACCESS_REMOTE_READ => remote.copy_to(local, len as usize),
                _ => {
                    assert!(
                        len == 8 && remote.cast::<u64>().is_aligned(),
                        "an atomic is misaligned"
                    );
                    let word = AtomicU64::from_ptr(remote.cast());
                    let (Ok(old) | Err(old)) = match wr.opcode {
                        IBV_WR_ATOMIC_FETCH_AND_ADD => {
                            Ok(word.fetch_add(atomic.compare_add, SeqCst))
                        }
                        _ => word.compare_exchange(atomic.compare_add, atomic.swap, SeqCst, SeqCst),
                    };
                    local.cast::<u64>().write_unaligned(old);
                }
            }
        }
        true
    }

    fn send_datagram(&mut self, number: u32, wr: &ibv_send_wr, local: *mut u8, len: u32) {
        // SAFETY: a datagram's request holds this variant.
        let (to, device) = (unsafe { wr.wr.ud }, self.pairs[&number].device);
        assert!(len <= 128 << device.spec.mtu, "a datagram is longer than the MTU");
        let path = self.routes.get(&to.ah.addr()).expect("the address handle was destroyed");
        let arrives = self.pairs.get(&to.remote_qpn).is_some_and(|peer| {
            peer.can_receive()
                && peer.attrs[IBV_QPS_INIT as usize].qkey == to.remote_qkey
                && leads(path, device, peer.device)
                && !self.receives[&peer.receives].posted.is_empty()
        });
        let to_lose = &mut device.controls.lock().datagrams_to_lose;
        match to_lose.checked_sub(1) {
            Some(fewer) => *to_lose = fewer,
            None if arrives => self.deliver(to.remote_qpn, wr, local, len, ROUTE_HEADER),
            None => {}
        }
    }

    /// Uses up one of the target's receives.
    fn deliver(&mut self, qp_num: u32, wr: &ibv_send_wr, local: *mut u8, len: u32, skip: u32) {
        let (pd, queue) = (self.pairs[&qp_num].pd, self.pairs[&qp_num].receives);
        let posted = self.receives.get_mut(&queue).and_then(|queue| queue.posted.pop_front());
        let (wr_id, to) = posted.expect("the caller has found a receive");
        let (byte_len, imm_data, mut opcode) = (skip + len, wr.imm_data, IBV_WC_RECV_RDMA_WITH_IMM);
        if wr.opcode == IBV_WR_SEND {
            assert!(byte_len <= to.length, "a message is longer than its receive");
            let is_registered =
                self.allows(pd, to.lkey, (to.addr, to.length), IBV_ACCESS_LOCAL_WRITE);
            assert!(is_registered, "a receive's key is wrong");
            // SAFETY: both ranges are registered or inline.
            unsafe { pointer(to.addr + u64::from(skip)).copy_from(local, len as usize) };
            opcode = IBV_WC_RECV;
        }
        self.complete(
            ibv_wc { wr_id, opcode, byte_len, imm_data, qp_num, ..Default::default() },
            0,
        );
    }
}
