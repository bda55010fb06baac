//! The state of every object, under one lock. Objects are known by their address or number.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::fd::OwnedFd;
use std::time::Instant;

use parking_lot::Mutex;
use unirma_rdma_sys::*;

use crate::device::Device;

pub static FABRIC: Mutex<Fabric> = Mutex::new(Fabric {
    last_number: 1,
    regions: BTreeMap::new(),
    cqs: BTreeMap::new(),
    channels: BTreeMap::new(),
    receives: BTreeMap::new(),
    pairs: BTreeMap::new(),
    routes: BTreeMap::new(),
    waiting: BTreeSet::new(),
});

pub struct Fabric {
    last_number: u32,
    /// By local key. The remote key is its complement.
    pub regions: BTreeMap<u32, Region>,
    pub cqs: BTreeMap<usize, Cq>,
    pub channels: BTreeMap<usize, Channel>,
    /// By the address of the shared receive queue or the queue pair.
    pub receives: BTreeMap<usize, Receives>,
    pub pairs: BTreeMap<u32, Pair>,
    /// The attributes of each address handle.
    pub routes: BTreeMap<usize, ibv_ah_attr>,
    /// The queue pairs that have requests to carry out.
    pub waiting: BTreeSet<u32>,
}

// SAFETY: the pointers in the copied requests are never followed.
unsafe impl Send for Fabric {}

pub struct Region {
    pub pd: usize,
    pub start: u64,
    pub len: u64,
    pub access: i32,
}

pub struct Channel {
    pub bell: OwnedFd,
    pub events: VecDeque<usize>,
}

#[derive(Default)]
pub struct Cq {
    pub size: usize,
    pub channel: usize,
    pub is_armed: bool,
    pub unacknowledged: u32,
    /// Each completion, and how many slots of its send queue polling it frees.
    pub entries: VecDeque<(ibv_wc, u32)>,
}

pub struct Receives {
    pub size: usize,
    pub posted: VecDeque<(u64, ibv_sge)>,
}

pub struct Request {
    pub wr: ibv_send_wr,
    pub entry: ibv_sge,
    pub inline: Option<Vec<u8>>,
}

pub struct Pair {
    pub device: &'static Device,
    pub pd: usize,
    pub cq: usize,
    pub receives: usize,
    pub cap: ibv_qp_cap,
    /// Each state's attributes, as they were given on entering it.
    pub attrs: [ibv_qp_attr; 7],
    pub state: u32,
    pub requests: VecDeque<Request>,
    /// As on mlx5, a slot is free only once a completion at or after it has been polled.
    pub slots_in_use: u32,
    pub unreported: u32,
    pub unanswered_since: Option<Instant>,
}

impl Fabric {
    pub fn number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    pub fn pair(&mut self, number: u32) -> &mut Pair {
        self.pairs.get_mut(&number).expect("the queue pair was destroyed")
    }

    pub fn cq(&mut self, address: usize) -> &mut Cq {
        self.cqs.get_mut(&address).expect("the completion queue was destroyed")
    }

    pub fn complete(&mut self, wc: ibv_wc, slots: u32) {
        let address = self.pair(wc.qp_num).cq;
        let cq = self.cq(address);
        assert!(cq.entries.len() < cq.size, "the completion queue has overrun");
        cq.entries.push_back((wc, slots));
        if std::mem::take(&mut cq.is_armed) {
            let channel = cq.channel;
            let channel = self.channels.get_mut(&channel).expect("the channel was destroyed");
            channel.events.push_back(address);
            rustix::io::write(&channel.bell, &1u64.to_ne_bytes()).expect("the bell rings");
        }
    }

    /// Whether a registration of `pd` has local key `key`, covers the range, and grants `access`.
    pub fn allows(&self, pd: usize, key: u32, (start, len): (u64, u32), access: i32) -> bool {
        self.regions.get(&key).is_some_and(|region| {
            let covers =
                region.start <= start && start + u64::from(len) <= region.start + region.len;
            covers && region.pd == pd && region.access & access == access
        })
    }
}
