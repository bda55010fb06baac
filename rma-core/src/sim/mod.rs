//! A seeded transport within one process, as awkward as the [`Transport`] contract allows.
//!
//! It delays packets and notices, says retry at random, and moves nothing unless both ends poll.
//! Native operations pass each other and packets, land in pieces in any order, and read their
//! source as late as they may. Its atomics do not exclude the CPU's. An access outside a live
//! registration takes the link down at both ends, as on a real NIC.
//!
//! The same seed and the same calls in the same order give the same run.

mod dice;
mod nic;
mod options;
mod port;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustc_hash::FxHashMap;

use self::dice::{Delayed, Dice};
use self::nic::{Finish, Nic, Transfer};
pub use self::options::SimOptions;
use self::port::{Arrival, Packet, Port};
use crate::transport::{
    Capabilities, Error, ErrorKind, Link, NativeOp, Notice, Registration, RemoteMemory, Result,
    Sleep, Transport,
};

const MAX_PACKET: usize = 1024;
/// How many packets, and how many native operations, a link takes before it says retry.
const QUEUE_DEPTH: usize = 8;
/// One call in this many says retry for no reason.
const RETRY_ODDS: u32 = 16;

/// Tells this process's addresses from those of others.
static PROCESS: OnceLock<u64> = OnceLock::new();

struct Connection {
    peer: Arc<Port>,
    unsent: VecDeque<Packet>,
    in_flight: usize,
    /// What operations fail with, once the link is down.
    down: Option<ErrorKind>,
}

/// The simulated transport.
pub struct Sim {
    options: SimOptions,
    process: u64,
    port: Arc<Port>,
    dice: Dice,
    nic: Nic,
    connections: FxHashMap<Link, Connection>,
    links: FxHashMap<u64, Link>,
    free_links: Vec<Link>,
    /// The links that have unsent packets.
    sending: Delayed<Link>,
    departing: Delayed<Transfer>,
    finishing: Delayed<Finish>,
    next_arrival: u64,
    next_landing: u64,
    /// The packet of the last notice, and its link.
    delivered: Option<(Link, Packet)>,
    /// A refused call may succeed now.
    retry_due: bool,
    sleepers: u32,
}

impl Sim {
    /// Opens a sim, which every other one in the process can reach.
    pub fn open(options: SimOptions) -> Result<Self> {
        let random = || {
            getrandom::u64().map_err(|e| {
                Error::system("get random bytes", std::io::Error::other(e.to_string()))
            })
        };
        let (id, process) = (random()?, random()?);
        Ok(Self {
            options,
            process: *PROCESS.get_or_init(|| process),
            port: Port::open(id),
            dice: Dice::new(options.seed),
            nic: Nic::new(id),
            connections: FxHashMap::default(),
            links: FxHashMap::default(),
            free_links: Vec::new(),
            sending: Delayed::default(),
            departing: Delayed::default(),
            finishing: Delayed::default(),
            next_arrival: 0,
            next_landing: 0,
            delivered: None,
            retry_due: false,
            sleepers: 0,
        })
    }

    fn id_in(&self, address: &[u8]) -> Option<u64> {
        let [process, id] = bytemuck::try_pod_read_unaligned::<[u64; 2]>(address).ok()?;
        (process == self.process).then_some(id)
    }

    fn link_to(&mut self, peer: Arc<Port>) -> Link {
        if let Some(&link) = self.links.get(&peer.id) {
            return link;
        }
        if !peer.post(|mailbox| drop(mailbox.watchers.insert(self.port.id, self.port.clone()))) {
            self.port.post_down(&peer, true);
        }
        let link = self.free_links.pop().unwrap_or(Link(self.links.len() as u32));
        self.links.insert(peer.id, link);
        let connection = Connection { peer, unsent: VecDeque::new(), in_flight: 0, down: None };
        self.connections.insert(link, connection);
        link
    }

    /// Whether to take a call on a queue that already holds `queued`.
    fn admits(&mut self, queued: usize) -> bool {
        // Another thread may be asleep, and only polls move what this call leaves behind.
        if self.sleepers > 0 {
            self.port.wake();
        }
        let whim = self.dice.one_in(RETRY_ODDS);
        self.retry_due |= whim;
        !whim && queued < QUEUE_DEPTH
    }

    fn check_native(&self) -> Result<()> {
        if self.options.packets {
            return Err(Error::new(ErrorKind::Invalid, "`sim:packets` has no native access"));
        }
        Ok(())
    }

    /// Moves a few packets of one link into the peer's mailbox.
    fn transmit(&mut self) {
        let Some(link) = self.sending.pop(&mut self.dice) else { return };
        let Some(Connection { peer, unsent, .. }) = self.connections.get_mut(&link) else { return };
        let (queued, burst) = (unsent.len(), self.dice.rng.usize(1..=4));
        let open = peer.post(|mailbox| {
            for _ in 0..burst {
                if mailbox.has_room_for(self.port.id)
                    && let Some(packet) = unsent.pop_front()
                {
                    mailbox.push(&self.port, Arrival::Packet(packet));
                }
            }
        });
        if !open {
            unsent.clear();
        }
        self.retry_due |= queued == QUEUE_DEPTH && unsent.len() < queued;
        if !unsent.is_empty() {
            self.sending.push(&mut self.dice, link);
        }
    }

    /// Hands one native operation to its target.
    fn depart(&mut self) -> Option<Notice> {
        let mut transfer = self.departing.pop(&mut self.dice)?;
        let connection = self.connections.get(&transfer.link)?;
        let context = transfer.context;
        let source_free = !self.dice.one_in(3) && transfer.stage();
        let failed = transfer.finish(Err(connection.down.unwrap_or(ErrorKind::PeerGone)));
        if connection.down.is_some()
            || !connection.peer.post(|mailbox| mailbox.transfers.push(transfer))
        {
            self.finishing.push(&mut self.dice, failed);
        }
        source_free.then_some(Notice::SourceFree { context })
    }

    /// Lands a piece of one peer's operation, and collects the outcomes of our own.
    fn land(&mut self) {
        let mut mailbox = self.port.mailbox.lock();
        for finish in mailbox.finished.drain(..) {
            self.finishing.push(&mut self.dice, finish);
        }
        if !self.dice.has_reached(self.next_landing) {
            return;
        }
        let Some(index) = self.dice.index(mailbox.transfers.len()) else { return };
        self.next_landing = self.dice.later();
        let Some(outcome) = mailbox.transfers[index].advance(&self.nic, &mut self.dice) else {
            return;
        };
        let transfer = mailbox.transfers.swap_remove(index);
        if let (NativeOp::Signal(_, data), Ok(_)) = (transfer.op, outcome) {
            mailbox.push(&transfer.initiator, Arrival::Signal(data));
        }
        drop(mailbox);
        transfer.initiator.post(|mailbox| mailbox.finished.push(transfer.finish(outcome)));
        if outcome.is_err() {
            transfer.initiator.post_down(&self.port, false);
            self.port.post_down(&transfer.initiator, false);
        }
    }

    fn next_finished(&mut self) -> Option<Notice> {
        let Finish { link, context, outcome } = self.finishing.pop(&mut self.dice)?;
        if let Some(connection) = self.connections.get_mut(&link) {
            self.retry_due |= connection.in_flight == QUEUE_DEPTH;
            connection.in_flight -= 1;
        }
        Some(Notice::Finished { context, failure: outcome.err(), old: outcome.unwrap_or_default() })
    }

    fn next_arrived(&mut self) -> Option<Notice> {
        if !self.dice.has_reached(self.next_arrival) {
            return None;
        }
        let (sender, arrival) = self.port.mailbox.lock().pop(&mut self.dice)?;
        self.next_arrival = self.dice.later();
        match arrival {
            Arrival::Packet(packet) => {
                let link = self.link_to(sender);
                self.connections[&link].down.is_none().then(|| {
                    let bytes = self.delivered.insert((link, packet)).1.bytes().into();
                    Notice::Packet { link, bytes }
                })
            }
            Arrival::Signal(data) => {
                let link = *self.links.get(&sender.id)?;
                self.connections[&link].down.is_none().then_some(Notice::Signal { link, data })
            }
            Arrival::Down { gone } => self.take_down(*self.links.get(&sender.id)?, gone),
        }
    }

    fn take_down(&mut self, link: Link, gone: bool) -> Option<Notice> {
        let connection = self.connections.get_mut(&link).filter(|c| c.down.is_none())?;
        let failure = if gone { ErrorKind::PeerGone } else { ErrorKind::Fabric };
        connection.down = Some(failure);
        self.retry_due = true;
        for transfer in self.withdraw(link) {
            self.finishing.push(&mut self.dice, transfer.finish(Err(failure)));
        }
        Some(Notice::Down { link, gone })
    }

    /// Discards a link's unsent packets, and takes back its operations, wherever they are.
    fn withdraw(&mut self, link: Link) -> Vec<Transfer> {
        let mut transfers = self.departing.extract(|transfer| transfer.link == link);
        self.sending.extract(|&sending| sending == link);
        if let Some(connection) = self.connections.get_mut(&link) {
            connection.unsent.clear();
            let ours = |transfer: &mut Transfer| transfer.initiator.id == self.port.id;
            transfers.extend(connection.peer.mailbox.lock().transfers.extract_if(.., ours));
        }
        transfers
    }

    /// Ends the life of the last packet, visibly to anyone who still reads it.
    fn expire_packet(&mut self) {
        if let Some((_, mut packet)) = self.delivered.take() {
            packet.bytes().fill(0xdd);
            std::hint::black_box(&packet);
        }
    }

    fn has_work(&self) -> bool {
        let can_send = |link| self.connections[link].peer.mailbox.lock().has_room_for(self.port.id);
        let has_mail = !self.port.mailbox.lock().is_empty();
        has_mail
            || !self.departing.is_empty()
            || !self.finishing.is_empty()
            || self.sending.iter().any(can_send)
    }

    fn send_packet(&mut self, link: Link, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        assert!((8..=MAX_PACKET).contains(&len), "a packet of {len} bytes breaks the contract");
        if !self.admits(self.connections[&link].unsent.len()) {
            return false;
        }
        let mut packet = Packet::new(len);
        fill(packet.bytes());
        if let Some(connection) = self.connections.get_mut(&link).filter(|c| c.down.is_none()) {
            if connection.unsent.is_empty() {
                self.sending.push(&mut self.dice, link);
            }
            connection.unsent.push_back(packet);
        }
        true
    }
}

// SAFETY: registered memory is touched only in this sim's own `poll`. An operation's local memory
// is touched only while its `Transfer` exists, which ends before its notice and before `drop` does.
unsafe impl Transport for Sim {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "sim".into(),
            max_packet: MAX_PACKET,
            native: (!self.options.packets).then(nic::limits),
            emulated: true,
        }
    }

    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&[self.process, self.port.id]).to_vec()
    }

    fn reaches(&self, address: &[u8]) -> bool {
        self.id_in(address).is_some()
    }

    fn connect(&mut self, address: &[u8]) -> Result<Link> {
        let id = self.id_in(address).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "the address is not that of a sim in this process")
                .remedy("run the ranks as threads, or use another backend")
        })?;
        Ok(self.link_to(Port::find(id)))
    }

    fn disconnect(&mut self, link: Link) {
        self.withdraw(link);
        if self.delivered.as_ref().is_some_and(|(delivered, _)| *delivered == link) {
            self.expire_packet();
        }
        if let Some(Connection { peer, .. }) = self.connections.remove(&link) {
            peer.mailbox.lock().watchers.remove(&self.port.id);
            self.links.remove(&peer.id);
            self.free_links.push(link);
        }
    }

    #[inline(always)]
    fn send<F: FnOnce(&mut [u8])>(&mut self, link: Link, len: usize, fill: F) -> bool {
        crate::transport::out_of_line(fill, |fill| self.send_packet(link, len, fill))
    }

    fn poll(&mut self) -> Option<Notice> {
        self.expire_packet();
        self.dice.tick();
        self.transmit();
        self.land();
        let mut sources = [Self::depart, Self::next_finished, Self::next_arrived];
        sources.rotate_left(self.dice.rng.usize(..3));
        sources.iter().find_map(|source| source(self))
    }

    fn is_drained(&mut self) -> bool {
        self.sending.is_empty()
    }

    fn arm(&mut self, sleep: &mut Sleep) -> bool {
        self.expire_packet();
        self.sleepers += 1;
        if std::mem::take(&mut self.retry_due) || self.has_work() {
            return false;
        }
        match self.port.bell() {
            Some(bell) => {
                if self.sleepers == 1 {
                    // A silent bell is the only failure.
                    let _ = rustix::io::read(bell, &mut [0; 8]);
                }
                sleep.on(bell);
            }
            None => sleep.at_most(Duration::from_millis(1)),
        }
        self.port.armed.store(true, SeqCst);
        !self.has_work()
    }

    fn disarm(&mut self) {
        self.sleepers = self.sleepers.saturating_sub(1);
        if self.sleepers == 0 {
            self.port.armed.store(false, SeqCst);
        }
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, writable: bool) -> Result<Registration> {
        self.check_native()?;
        if memory.is_empty() {
            return Err(Error::new(ErrorKind::Invalid, "empty memory cannot be registered"));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { self.nic.register(memory, writable) })
    }

    fn deregister(&mut self, id: u64) {
        self.nic.deregister(id);
    }

    unsafe fn start(
        &mut self,
        link: Link,
        op: NativeOp,
        remote: RemoteMemory,
        context: u64,
    ) -> Result<bool> {
        self.check_native()?;
        if !nic::supports(op) {
            return Err(Error::new(ErrorKind::Invalid, format!("sim cannot do {op:?} natively")));
        }
        if !self.admits(self.connections[&link].in_flight) {
            return Ok(false);
        }
        self.connections.entry(link).and_modify(|connection| connection.in_flight += 1);
        // SAFETY: the caller's promise lasts until a notice, which follows staging or the drop.
        let transfer = unsafe { Transfer::new(self.port.clone(), link, op, remote, context) };
        self.departing.push(&mut self.dice, transfer);
        Ok(true)
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        // Before anyone can learn that this sim is gone, it has stopped touching their memory.
        for link in self.connections.keys().copied().collect::<Vec<_>>() {
            self.disconnect(link);
        }
        let mail = self.port.close();
        for transfer in mail.transfers {
            let finish = transfer.finish(Err(ErrorKind::PeerGone));
            transfer.initiator.post(|mailbox| mailbox.finished.push(finish));
        }
        for watcher in mail.watchers.values() {
            watcher.post_down(&self.port, true);
        }
    }
}

impl std::fmt::Debug for Sim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Sim({})", self.options)
    }
}
