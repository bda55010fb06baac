//! Direct access to peers' memory.

use std::ptr::NonNull;

use rma_core::transport::{Direction, Link, Neighbour, Place, SharedMemory};
use rma_core::{ErrorKind, Result};

use crate::channel::Inbound;
use crate::links::{Loopback, Peer};
use crate::{fence, heap, watch};

/// Nanoseconds for which a live peer's process number is trusted not to have passed to another.
const PID_TRUST: u64 = 2_000_000;

// SAFETY: a link keeps its mappings until it is disconnected, and is only ever reported as gone.
unsafe impl SharedMemory for Loopback {
    fn directory(&self) -> NonNull<u8> {
        self.control.directory()
    }

    fn neighbour(&mut self, link: Link) -> Option<Neighbour> {
        self.open_outbound(link).ok()?;
        let Peer { outbound: Some(outbound), remote: Some(remote), gone: false, .. } =
            &self.peers[link.0 as usize]
        else {
            return None;
        };
        Some(Neighbour {
            directory: remote.control.directory(),
            board: outbound.board(),
            watching: NonNull::from(&remote.control.watching.0),
            light_fence: self.registered && remote.is_registered(),
            same_process: remote.process.is_none(),
            can_copy: remote.can_copy,
        })
    }

    fn board_of(&mut self, link: Link) -> Option<NonNull<u8>> {
        if self.peer(link).inbound.is_none() {
            self.answer_doorbell();
            self.accept_arrivals(false);
        }
        self.peer(link).inbound.as_ref().map(Inbound::board)
    }

    fn any_board(&mut self, test: &mut dyn FnMut(NonNull<u8>) -> bool) -> bool {
        self.answer_doorbell();
        self.accept_arrivals(false);
        let channels = self.peers.iter().filter(|peer| !peer.gone).flat_map(|peer| &peer.inbound);
        !self.arrivals.is_empty() || channels.map(Inbound::board).any(test)
    }

    fn barrier(&mut self) {
        fence::heavy(self.registered);
    }

    fn wake(&mut self, link: Link) {
        if let Some(remote) = &self.peer(link).remote {
            remote.wake();
        }
    }

    fn now(&self) -> u64 {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }

    #[inline]
    fn locate(&self, memory: NonNull<[u8]>) -> (Place, bool) {
        self.heap.locate(memory)
    }

    #[inline]
    fn map(&mut self, link: Link, place: Place, len: usize) -> Option<NonNull<u8>> {
        let remote = self.peer(link).remote.as_mut()?;
        match remote.process {
            Some(_) => remote.map(place, len),
            None => self.heap.pointer(place, len),
        }
    }

    unsafe fn copy(
        &mut self,
        link: Link,
        direction: Direction,
        local: NonNull<[u8]>,
        place: Place,
    ) -> Result<(), ErrorKind> {
        let address = heap::private_address(place).ok_or(ErrorKind::Invalid)?;
        if watch::now() - self.deaths_checked >= PID_TRUST {
            self.check_deaths();
        }
        self.check_closed(link);
        match self.peer(link) {
            // SAFETY: the caller's promise.
            Peer { remote: Some(remote), gone: false, .. } => unsafe {
                remote.copy(direction, local, address)
            },
            _ => Err(ErrorKind::PeerGone),
        }
    }
}
