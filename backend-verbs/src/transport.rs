//! The [`Transport`] contract.

use std::ptr::NonNull;
use std::time::Duration;

use rma_core::transport::{
    Block, Capabilities, Datatype, Link, Native, NativeOp, Notice, Registration, RemoteMemory,
    Sleep, Transport,
};
use rma_core::{Error, ErrorKind, Result};

use crate::address::Address;
use crate::connection::State;
use crate::endpoint::Verbs;
use crate::limits::{MAX_INLINE, MAX_PACKET};

/// A NIC's write raises no event, so a sleeper that waits for one looks this often.
const WATCH: Duration = Duration::from_micros(250);

impl Verbs {
    fn peer_at(&self, address: &[u8]) -> Option<Address> {
        bytemuck::try_pod_read_unaligned(address).ok().filter(|peer| self.address.reaches(peer))
    }
}

// SAFETY: an operation's notice follows its completion or the destruction of its queue pair, and
// dropping destroys every queue pair first. A receive buffer is reposted only by a later poll.
unsafe impl Transport for Verbs {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "verbs".into(),
            max_packet: MAX_PACKET,
            native: Some(Native {
                max_transfer: self.limits.max_transfer,
                max_inject: MAX_INLINE,
                min_transfer: 0,
                atomics: Datatype::ALL.map(|datatype| self.native_atomics(datatype)),
                signals: true,
                passive_target: true,
            }),
            emulated: self.device.is_emulated(),
        }
    }

    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.address).to_vec()
    }

    fn reaches(&self, address: &[u8]) -> bool {
        self.peer_at(address).is_some()
    }

    fn connect(&mut self, address: &[u8]) -> Result<Link> {
        let peer = self.peer_at(address).ok_or_else(|| {
            let cause = format!("the address is not on the network of verbs:{}", self.choice());
            Error::new(ErrorKind::Invalid, cause)
                .remedy("give every rank a port of one fabric, with `verbs:DEVICE:PORT,gid=INDEX`")
        })?;
        let known = self.by_address.get(&peer).copied();
        let link = known.map_or_else(|| self.add_connection(peer), Ok)?;
        if let Some(connection) = self.connections.get(link) {
            connection.is_linked = true;
            if known.is_none() && connection.state == State::Greeting {
                self.greet(link);
            }
        }
        Ok(link)
    }

    fn disconnect(&mut self, link: Link) {
        let Some(connection) = self.connections.get(link) else { return };
        connection.is_linked = false;
        if let State::Down(_) = connection.state {
            self.connections.remove(link);
        }
    }

    #[inline(always)]
    fn send<F: FnOnce(&mut [u8])>(&mut self, link: Link, len: usize, fill: F) -> bool {
        rma_core::transport::out_of_line(fill, |fill| self.send_packet(link, len, fill))
    }

    fn poll(&mut self) -> Option<Notice> {
        self.catch_up();
        self.next_notice().or_else(|| {
            self.progress();
            self.next_notice()
        })
    }

    fn is_drained(&mut self) -> bool {
        let mut is_drained = true;
        for link in self.connections.links() {
            if self.connections.get(link).is_some_and(|c| !c.sends.is_drained()) {
                is_drained = false;
                self.probe(link);
            }
        }
        self.has_refused |= !is_drained;
        is_drained
    }

    fn arm(&mut self, sleep: &mut Sleep) -> bool {
        self.catch_up();
        self.sleepers += 1;
        // An event that is there already may be what is to wake another thread.
        if self.sleepers == 1 {
            self.queues.clear_events();
        }
        if !self.queues.request_event() || sleep.watches_memory() {
            sleep.at_most(WATCH);
        }
        self.progress();
        sleep.on(self.queues.channel());
        sleep.at_most(self.schedule.time_left());
        !std::mem::take(&mut self.retry_due) && self.notices.is_empty()
    }

    fn disarm(&mut self) {
        self.sleepers = self.sleepers.saturating_sub(1);
    }

    fn alloc(&mut self, len: usize) -> Result<Option<Block>> {
        self.registry.alloc(len).map(Some)
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, writable: bool) -> Result<Registration> {
        self.registry.expose(memory, writable)
    }

    fn deregister(&mut self, id: u64) {
        self.registry.conceal(id);
    }

    unsafe fn start(
        &mut self,
        link: Link,
        op: NativeOp,
        remote: RemoteMemory,
        context: u64,
    ) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.start_native(link, op, remote, context) }
    }

    #[inline(always)]
    unsafe fn start_short_write(
        &mut self,
        link: Link,
        source: NonNull<[u8]>,
        remote: RemoteMemory,
        context: u64,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.write_inline(link, source, remote, context) }
    }
}
