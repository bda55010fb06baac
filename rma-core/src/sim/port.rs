//! The part of a sim that its peers reach: a mailbox and a bell, found by id.
//!
//! No thread holds two mailboxes' locks at once.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, eventfd};

use super::dice::Dice;
use super::nic::{Finish, Transfer};

/// How many packets of one sender a mailbox holds.
const LANE_PACKETS: usize = 16;

static OPEN_PORTS: Mutex<BTreeMap<u64, Arc<Port>>> = Mutex::new(BTreeMap::new());

/// A packet's bytes, in words so that they are aligned.
#[derive(Default)]
pub(super) struct Packet {
    words: Vec<u64>,
    len: usize,
}

impl Packet {
    /// The bytes start as junk, which shows up a sender that leaves some unwritten.
    pub fn new(len: usize) -> Self {
        Self { words: vec![0xa5a5_a5a5_a5a5_a5a5; len.div_ceil(8)], len }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }
}

/// What comes in order from one peer.
pub(super) enum Arrival {
    Packet(Packet),
    Signal(u32),
    Down { gone: bool },
}

#[derive(Default)]
pub(super) struct Mailbox {
    pub closed: bool,
    /// No lane is empty, and `senders` lists them all.
    lanes: FxHashMap<u64, VecDeque<Arrival>>,
    senders: Vec<Arc<Port>>,
    /// Peers' operations on this sim's memory. They touch their initiator's memory only under
    /// this lock, so an initiator that takes them back knows that they have stopped.
    pub transfers: Vec<Transfer>,
    /// The outcomes of this sim's own operations.
    pub finished: Vec<Finish>,
    /// Who to tell when this sim is dropped.
    pub watchers: FxHashMap<u64, Arc<Port>>,
}

impl Mailbox {
    pub fn has_room_for(&self, sender: u64) -> bool {
        self.lanes.get(&sender).is_none_or(|lane| lane.len() < LANE_PACKETS)
    }

    pub fn is_empty(&self) -> bool {
        self.senders.is_empty() && self.transfers.is_empty() && self.finished.is_empty()
    }

    pub fn push(&mut self, sender: &Arc<Port>, arrival: Arrival) {
        let lane = self.lanes.entry(sender.id).or_default();
        if lane.is_empty() {
            self.senders.push(sender.clone());
        }
        lane.push_back(arrival);
    }

    /// The oldest arrival of a random sender.
    pub fn pop(&mut self, dice: &mut Dice) -> Option<(Arc<Port>, Arrival)> {
        let index = dice.index(self.senders.len())?;
        let sender = self.senders[index].clone();
        let lane = self.lanes.get_mut(&sender.id)?;
        if lane.len() >= LANE_PACKETS {
            sender.wake();
        }
        let arrival = lane.pop_front()?;
        if lane.is_empty() {
            self.lanes.remove(&sender.id);
            self.senders.swap_remove(index);
        }
        Some((sender, arrival))
    }
}

pub(super) struct Port {
    pub id: u64,
    pub mailbox: Mutex<Mailbox>,
    pub armed: AtomicBool,
    bell: OnceLock<OwnedFd>,
}

impl Port {
    fn new(id: u64, closed: bool) -> Arc<Self> {
        let mailbox = Mutex::new(Mailbox { closed, ..Mailbox::default() });
        Arc::new(Self { id, mailbox, armed: AtomicBool::new(false), bell: OnceLock::new() })
    }

    pub fn open(id: u64) -> Arc<Self> {
        let port = Self::new(id, false);
        OPEN_PORTS.lock().insert(id, port.clone());
        port
    }

    /// The port with this id, or a closed stand-in if it no longer exists.
    pub fn find(id: u64) -> Arc<Self> {
        OPEN_PORTS.lock().get(&id).cloned().unwrap_or_else(|| Self::new(id, true))
    }

    /// Refuses all further mail, and returns what was waiting.
    pub fn close(&self) -> Mailbox {
        let closed = Mailbox { closed: true, ..Mailbox::default() };
        let mail = std::mem::replace(&mut *self.mailbox.lock(), closed);
        OPEN_PORTS.lock().remove(&self.id);
        mail
    }

    /// Changes the mailbox and wakes its owner. Returns false if it is closed.
    pub fn post(&self, change: impl FnOnce(&mut Mailbox)) -> bool {
        let mut mailbox = self.mailbox.lock();
        if mailbox.closed {
            return false;
        }
        change(&mut mailbox);
        drop(mailbox);
        self.wake();
        true
    }

    pub fn post_down(&self, peer: &Arc<Port>, gone: bool) {
        self.post(|mailbox| mailbox.push(peer, Arrival::Down { gone }));
    }

    /// The descriptor to sleep on, made on first use since many sims never sleep.
    pub fn bell(&self) -> Option<BorrowedFd<'_>> {
        if self.bell.get().is_none() {
            let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok()?;
            let _ = self.bell.set(bell);
        }
        self.bell.get().map(AsFd::as_fd)
    }

    pub fn wake(&self) {
        if self.armed.swap(false, SeqCst)
            && let Some(bell) = self.bell.get()
        {
            // This fails only if the bell is already as loud as it gets.
            let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
        }
    }
}
