//! The provider's own reads, writes and atomics.

use std::ptr::{self, NonNull};

use rma_core::transport::{
    AtomicOp, Datatype, ErrorKind, Link, Native, NativeOp, Notice, RemoteMemory, Result, racy_copy,
};

use crate::endpoint::{NativeWork, Ofi, Work};
use crate::libfabric::{Fabric, Local, Transfer, Use};
use crate::pool::{SMALL, Size, Slot};

const NATIVES_PER_PEER: usize = 128;
/// Longer pieces are no faster, and a provider may pin all of each.
const MAX_TRANSFER: usize = 1 << 20;

/// The limits of native access, if the provider has any that keeps the contract.
pub fn limits(fabric: &Fabric, max_packet: usize) -> Option<Native> {
    let terms = &fabric.terms;
    let is_sound = match terms.core() {
        // Before 2.5 it completes operations in order, so a stopped or dead peer blocks the rest.
        "shm" => terms.provider_version >= 205 << 16,
        // It completes writes before they have landed.
        "net" => false,
        _ => true,
    };
    let atomics_on = |datatype| {
        let native = AtomicOp::ALL.into_iter().filter(|&op| fabric.has_atomic(datatype, op));
        native.fold(0, |set, op| set | op.bit())
    };
    (terms.has_rma && is_sound).then(|| Native {
        max_transfer: terms.max_message.min(MAX_TRANSFER),
        max_inject: SMALL,
        // In software, each operation costs a system call or a reply, which packets share.
        min_transfer: if terms.is_software() { max_packet / 2 } else { 0 },
        atomics: Datatype::ALL.map(atomics_on),
        // The engine takes 4 bytes, and naming the sender takes 4 more.
        signals: terms.signal_bytes >= 8,
        passive_target: false,
    })
}

impl Ofi {
    /// # Safety
    /// As for `Transport::start`.
    pub(crate) unsafe fn start_native(
        &mut self,
        link: Link,
        op: NativeOp,
        remote: RemoteMemory,
        context: u64,
    ) -> Result<bool> {
        let peer = match self.peers.of_link(link) {
            Ok(peer) if self.peers[peer].is_live() => peer,
            Ok(peer) => {
                self.peers[peer].session.failed.push(context);
                return Ok(true);
            }
            Err(cause) => {
                self.finish(context, Err(cause));
                return Ok(true);
            }
        };
        let session = &self.peers[peer].session;
        let ticket = session.ticket;
        let lacks_ticket = ticket.is_none() && matches!(op, NativeOp::Signal(..));
        let has_room = session.natives < NATIVES_PER_PEER && !lacks_ticket;
        if lacks_ticket {
            self.ask(peer);
        }
        let Some(route) = self.route(peer).filter(|_| has_room) else {
            self.rest.refused = true;
            return Ok(false);
        };
        let slot = self.pool.take(Size::Small, &mut self.fabric)?;
        let mut work = NativeWork {
            peer: Some(peer),
            context,
            borrows: false,
            fetches: 0,
            region: None,
            _copy: None,
        };
        // SAFETY: the caller vouches for the operation's memory until it finishes, which is no
        // sooner than the provider is done with it and with the slot.
        let posted = unsafe {
            let local =
                self.stage(slot, op, &mut work).inspect_err(|_| self.pool.give_back(slot))?;
            let (target, context) = ((route, remote), self.pool.context(slot));
            match op {
                NativeOp::Write(_) => self.fabric.transfer(Transfer::Write, target, local, context),
                NativeOp::Signal(_, data) => {
                    let signal = u64::from(ticket.unwrap_or_default()) << 32 | u64::from(data);
                    self.fabric.transfer(Transfer::Signal(signal), target, local, context)
                }
                NativeOp::Read(_) => self.fabric.transfer(Transfer::Read, target, local, context),
                NativeOp::Atomic(spec, _) => self.fabric.atomic(spec, target, local, context),
            }
        };
        if !self.note_outcome(peer, posted) {
            self.pool.give_back(slot);
            self.rest.refused = true;
            return Ok(false);
        }
        *self.pool.work(slot) = Some(Work::Native(work));
        self.peers[peer].session.natives += 1;
        Ok(true)
    }

    /// Puts an operation's local side where the provider can use it.
    ///
    /// # Safety
    /// The operation's memory stays valid for as long as `work`.
    unsafe fn stage(&mut self, slot: Slot, op: NativeOp, work: &mut NativeWork) -> Result<Local> {
        let (mut bytes, purpose) = match op {
            NativeOp::Atomic(spec, value) => {
                let words = self.pool.bytes(slot);
                words[8..16].copy_from_slice(&value);
                words[16..24].copy_from_slice(&spec.operand[..8]);
                work.fetches = spec.datatype.size();
                return Ok(self.pool.local(slot, 24));
            }
            NativeOp::Write(source) | NativeOp::Signal(source, _) if source.len() <= SMALL => {
                // SAFETY: the caller vouches for the source, which fits the slot.
                unsafe {
                    racy_copy(
                        self.pool.bytes(slot).as_mut_ptr(),
                        source.cast().as_ptr(),
                        source.len(),
                    )
                };
                return Ok(self.pool.local(slot, source.len()));
            }
            NativeOp::Write(source) | NativeOp::Signal(source, _) => (source, Use::WriteSource),
            NativeOp::Read(sink) => (sink, Use::ReadSink),
        };
        work.borrows = true;
        if !self.fabric.terms.registers_local {
            return Ok(Local { bytes, descriptor: ptr::null_mut() });
        }
        // SAFETY: the caller vouches for the memory, and `work` drops its region before its copy.
        let region = unsafe {
            match (self.fabric.register(bytes, purpose), purpose) {
                // A provider's registration cache may ask for write access to read-only pages.
                (Err(_), Use::WriteSource) => {
                    let copy = work._copy.insert(vec![0; bytes.len()]);
                    racy_copy(copy.as_mut_ptr(), bytes.cast().as_ptr(), bytes.len());
                    bytes = NonNull::from(&mut copy[..]);
                    self.fabric.register(bytes, purpose)?
                }
                (region, _) => region?,
            }
        };
        Ok(Local { bytes, descriptor: work.region.insert(region).descriptor })
    }

    pub(crate) fn on_native_end(&mut self, slot: Slot, work: NativeWork, succeeded: bool) {
        let mut old = [0; 8];
        old[..work.fetches].copy_from_slice(&self.pool.bytes(slot)[..work.fetches]);
        self.pool.give_back(slot);
        let Some(peer) = work.peer else {
            return self.finish(work.context, Err(ErrorKind::PeerUnreachable));
        };
        self.posted -= 1;
        self.peers[peer].session.natives -= 1;
        if succeeded {
            self.finish(work.context, Ok(old));
        } else {
            // The engine checks keys and bounds, so the connection is what has failed.
            self.peers[peer].session.failed.push(work.context);
            self.suspect(peer);
        }
    }

    pub(crate) fn finish(&mut self, context: u64, outcome: Result<[u8; 8], ErrorKind>) {
        let (failure, old) = (outcome.err(), outcome.unwrap_or_default());
        self.notices.push_back(Notice::Finished { context, failure, old });
    }
}
