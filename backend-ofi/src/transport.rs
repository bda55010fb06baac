//! The contract with the engine.

use std::mem;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use rma_core::transport::{
    Capabilities, Error, ErrorKind, Link, NativeOp, Notice, Registration, RemoteMemory, Result,
    Sleep, Transport,
};

use crate::address::Address;
use crate::endpoint::Ofi;
use crate::libfabric::Use;

/// Where no event will end a sleep, it lasts an eighth of the time spent idle, within these bounds.
const SHORTEST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(2);

impl Ofi {
    fn reachable(&self, address: &[u8]) -> Option<Address> {
        Address::from_bytes(address).filter(|peer| self.address.beacon.reaches(&peer.beacon))
    }

    fn needs_native(&self) -> Result<()> {
        match self.capabilities.native {
            Some(_) => Ok(()),
            None => Err(Error::new(ErrorKind::Invalid, "this provider has no native access")),
        }
    }
}

// SAFETY: a packet's slot is posted again only by a later poll. An operation finishes when the
// provider returns it, or once its peer is cut off and has been heard out. Dropping closes the
// endpoint before any memory is freed.
unsafe impl Transport for Ofi {
    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn address(&self) -> Vec<u8> {
        self.address.to_bytes()
    }

    fn reaches(&self, address: &[u8]) -> bool {
        self.reachable(address).is_some()
    }

    fn connect(&mut self, address: &[u8]) -> Result<Link> {
        let address = self.reachable(address).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "the address is damaged, or on another host's loopback")
                .remedy("between hosts, open both endpoints with `listen=`")
        })?;
        let peer = self.peers.find(address.id).unwrap_or_else(|| self.peers.add(address));
        self.watch(peer)?;
        Ok(self.peers.link(peer))
    }

    fn disconnect(&mut self, link: Link) {
        self.notices.retain(|notice| match notice {
            Notice::Down { link: named, .. } | Notice::Signal { link: named, .. } => *named != link,
            _ => true,
        });
        if let Ok(peer) = self.peers.of_link(link) {
            // A peer that has said goodbye waits to hear that it arrived.
            self.send_note(peer, 0);
        }
        self.peers.free_link(link);
    }

    #[inline(always)]
    fn send<F: FnOnce(&mut [u8])>(&mut self, link: Link, len: usize, fill: F) -> bool {
        rma_core::transport::out_of_line(fill, |fill| self.send_packet(link, len, fill))
    }

    fn poll(&mut self) -> Option<Notice> {
        self.next_notice()
    }

    fn is_drained(&mut self) -> bool {
        self.confirm_all()
    }

    fn arm(&mut self, sleep: &mut Sleep) -> bool {
        self.flush();
        let has_work =
            self.current.is_some() || !self.notices.is_empty() || self.fabric.has_completions();
        if mem::take(&mut self.rest.may_retry) {
            self.rest.refused = false;
            return false;
        }
        if has_work || !self.arm_health(sleep) {
            return false;
        }
        if mem::take(&mut self.rest.was_active) {
            self.rest.idle_since = Instant::now();
        }
        let may_sleep = self.fabric.arm(sleep);
        let misses_writes = sleep.watches_memory() && self.capabilities.native.is_some();
        if may_sleep.is_none() || misses_writes || self.rest.stalled || !self.unposted.is_empty() {
            sleep.at_most((self.rest.idle_since.elapsed() / 8).clamp(SHORTEST_NAP, LONGEST_NAP));
        }
        may_sleep.unwrap_or(true)
    }

    fn disarm(&mut self) {
        self.rest.stalled = false;
        // The lifelines may be what ended the sleep.
        self.next_check = Duration::ZERO;
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, writable: bool) -> Result<Registration> {
        self.needs_native()?;
        // SAFETY: the caller keeps the memory valid until the region is dropped.
        let region = unsafe { self.fabric.register(memory, Use::Exposed { writable }) }?;
        Ok(Registration { remote: region.remote, id: self.exposed.insert(region) as u64 })
    }

    fn deregister(&mut self, id: u64) {
        self.exposed.try_remove(id as usize);
    }

    unsafe fn start(
        &mut self,
        link: Link,
        op: NativeOp,
        remote: RemoteMemory,
        context: u64,
    ) -> Result<bool> {
        self.needs_native()?;
        // SAFETY: the caller's promises are the same.
        unsafe { self.start_native(link, op, remote, context) }
    }
}
