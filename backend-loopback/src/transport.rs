//! Sending and polling.

use std::ptr::NonNull;

use rma_core::ring;
use rma_core::transport::{Block, Capabilities, Link, Notice, SharedMemory, Sleep, Transport};
use rma_core::{Error, ErrorKind, Result};

use crate::channel::{self, Outbound};
use crate::files::Mapping;
use crate::links::{Loopback, Peer};
use crate::{fence, watch};

/// An endpoint that always finds a packet looks at the clock once in this many polls.
const POLLS_PER_LOOK: u32 = 256;
/// Nanoseconds between the timed chores. A channel that is quiet for this long gets parked.
const CHORES_EVERY: u64 = 10_000_000;
/// Nanoseconds between asking the kernel who has died.
const DEATHS_EVERY: u64 = 90_000_000;
/// Polling this few channels costs less than parking them.
const FEW_CHANNELS: usize = 2;

impl Loopback {
    /// Takes a packet from the next active channel that has one.
    #[inline(always)]
    fn next_packet(&mut self) -> Option<(Link, NonNull<[u8]>)> {
        let mut turn = self.turn;
        for _ in 0..self.active.len() {
            if turn >= self.active.len() {
                turn = 0;
            }
            let link = self.active[turn];
            turn += 1;
            let Peer { inbound, outbound, remote, known, busy, .. } =
                &mut self.peers[link.0 as usize];
            let wake = || remote.iter().for_each(|remote| remote.wake());
            if let Some(bytes) = inbound.as_mut().and_then(|inbound| inbound.poll(wake)) {
                // An answer is likely, and its line can travel while this packet is served.
                if let Some(outbound) = outbound {
                    outbound.ring.prepare();
                }
                (*known, *busy) = (true, true);
                self.turn = turn;
                return Some((link, bytes));
            }
        }
        None
    }

    /// Does all of a poll's work but packets, and returns the next link to report as down.
    #[cold]
    #[inline(never)]
    fn attend(&mut self) -> Option<Link> {
        let now = watch::now();
        if now >= self.next_chores {
            self.do_chores(now);
        }
        self.answer_doorbell();
        self.accept_arrivals(true);
        let down = self.next_down();
        self.countdown = if self.ending.is_empty() { POLLS_PER_LOOK } else { 1 };
        down
    }

    fn do_chores(&mut self, now: u64) {
        self.next_chores = now + CHORES_EVERY;
        if now - self.deaths_checked >= DEATHS_EVERY {
            self.check_deaths();
            self.check_all_closed();
        }
        if self.active.len() > FEW_CHANNELS
            && self.begin_parking(|peer| !std::mem::take(&mut peer.busy))
        {
            fence::heavy(self.registered);
            self.finish_parking();
        }
    }

    /// The link's channel if a packet fits after all. Otherwise this notes the refusal.
    #[cold]
    #[inline(never)]
    fn find_room(&mut self, link: Link, len: usize) -> Option<&mut Outbound> {
        // A failure leaves no channel, which is a refusal like any other.
        let _ = self.open_outbound(link);
        let peer = self.peer(link);
        if peer.gone {
            if peer.outbound.is_none() {
                // SAFETY: the memory is new, and nobody else has it.
                let sink = |mapping| unsafe { Outbound::new(mapping, 0, true) };
                peer.outbound = Mapping::anonymous(channel::BYTES).ok().map(sink);
            }
            peer.outbound.iter_mut().for_each(|outbound| outbound.ring.discard_backlog());
        }
        if peer.outbound.as_mut().is_some_and(|outbound| outbound.ring.has_room(len)) {
            return self.peer(link).outbound.as_mut();
        }
        let earlier = peer.refused;
        if earlier.is_none_or(|earlier| len < earlier) {
            peer.refused = Some(len);
            self.blocked.extend(earlier.is_none().then_some(link));
            self.alert_sleeper();
        }
        None
    }

    #[cold]
    #[inline(never)]
    fn ring_doorbell(&mut self, link: Link) {
        if let Peer { outbound: Some(outbound), remote: Some(remote), .. } = self.peer(link) {
            outbound.unpark();
            remote.ring(outbound.slot);
        }
    }
}

// SAFETY: a packet stays in its ring until a later poll releases it, and a channel is unmapped or
// replaced only by `poll`, `arm` and `disconnect`. No other memory is touched.
unsafe impl Transport for Loopback {
    fn capabilities(&self) -> Capabilities {
        let name = "loopback".into();
        Capabilities { name, max_packet: ring::MAX_LEN, native: None, emulated: false }
    }

    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.address).to_vec()
    }

    fn reaches(&self, address: &[u8]) -> bool {
        self.address.neighbour(address).is_some()
    }

    fn connect(&mut self, address: &[u8]) -> Result<Link> {
        let address = self.address.neighbour(address).ok_or_else(|| {
            let cause = "the address is not that of this user's loopback endpoint on this host";
            Error::new(ErrorKind::Invalid, cause)
                .remedy("use a network backend between hosts, users or containers")
        })?;
        let link = self.link_to(address)?;
        if let Err(error) = self.open_outbound(link) {
            // This frees the link if nothing else needs it.
            self.mark_ending(link);
            return Err(error);
        }
        self.peer(link).known = true;
        Ok(link)
    }

    fn disconnect(&mut self, link: Link) {
        self.forget(link);
    }

    #[inline(always)]
    fn send<F: FnOnce(&mut [u8])>(&mut self, link: Link, len: usize, fill: F) -> bool {
        let ready = self.peer(link).outbound.as_mut().filter(|outbound| outbound.ring.fits(len));
        let outbound = match ready {
            Some(outbound) => outbound,
            None => match self.find_room(link, len) {
                Some(outbound) => outbound,
                None => return false,
            },
        };
        let sent = outbound.ring.send(len, fill);
        if outbound.is_parked() {
            self.ring_doorbell(link);
        }
        sent
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Notice> {
        let mut attend = self.countdown == 0 || self.control.is_rung();
        loop {
            if attend && let Some(link) = self.attend() {
                return Some(Notice::Down { link, gone: true });
            }
            self.countdown -= 1;
            if let Some((link, bytes)) = self.next_packet() {
                return Some(Notice::Packet { link, bytes });
            }
            if attend || watch::now() < self.next_chores {
                return None;
            }
            attend = true;
        }
    }

    fn is_drained(&mut self) -> bool {
        true
    }

    fn arm(&mut self, sleep: &mut Sleep) -> bool {
        self.begin_sleep(sleep)
    }

    fn disarm(&mut self) {
        self.end_sleep();
    }

    fn alloc(&mut self, len: usize) -> Result<Option<Block>> {
        self.heap.alloc(len).map(Some)
    }

    #[inline(always)]
    fn shared_memory(&mut self) -> Option<&mut dyn SharedMemory> {
        Some(self)
    }
}
