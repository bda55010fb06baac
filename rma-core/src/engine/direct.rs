//! Keyed access to a peer on this host, done by the initiator alone.

use std::sync::atomic::{Ordering, fence};

use super::Engine;
use super::attachments::AttachmentState;
use super::outgoing::Audience;
use super::peers::block;
use super::post::is_well_formed;
use super::wire::{self, Request, has};
use crate::atomic::{AtomicOp, AtomicSpec};
use crate::kind::ErrorKind;
use crate::memory::cpu_atomic::is_lock_free;
use crate::raw::{Accepted, Flag, Op, Span, Target, Track, Verb};
use crate::transport::{Direction, Transport};

/// From this length a system call beats packets for memory that cannot be mapped.
pub const KERNEL_COPY_MIN: usize = 8 << 10;

/// Carries out `op` on memory in this process.
#[inline(always)]
fn access(op: &Op<'_>, target: Span<'_>) {
    match &op.verb {
        Verb::Put => target.copy_from(0, op.source, 0, target.len),
        Verb::Get => op.sink.copy_from(0, target, 0, target.len),
        Verb::Atomic(spec) | Verb::Fetch(spec) if target.len == spec.datatype.size() => {
            let mut element = [0; 16];
            let element = &mut element[..spec.datatype.size()];
            op.source.read(0, element);
            target.exchange(0, spec, element);
            if op.verb.fetches() {
                op.sink.write(0, element);
            }
        }
        Verb::Atomic(spec) => target.apply(0, *spec, op.source, None),
        Verb::Fetch(spec) => target.apply(0, *spec, op.source, Some(op.sink)),
    }
}

/// Stores or adds to an aligned flag word, after all that this thread has written.
#[inline(always)]
pub fn raise_flag(word: Span<'_>, value: u64, add: bool) {
    if add {
        word.exchange(0, &AtomicSpec::new(AtomicOp::Sum, 0u64), &mut value.to_ne_bytes());
    } else {
        fence(Ordering::Release);
        word.write(0, &value.to_ne_bytes());
    }
}

impl AttachmentState {
    /// Carries out `op` if the region is mapped. The answer is false if it was revoked.
    #[inline(always)]
    fn access(&self, op: &Op<'_>) -> Option<bool> {
        let Target::Keyed { offset, layout, .. } = op.target else { return None };
        let (gate, start) = self.mapped()?;
        let target = Span { layout, ..Span::new(start.wrapping_add(offset as usize), op.size()) };
        if let Some(spec) = op.verb.atomic()
            && !is_lock_free(spec.datatype)
        {
            return None;
        }
        let entered = gate.enter(
            #[inline(always)]
            || access(op, target),
        );
        Some(entered.is_some())
    }

    /// Raises a flag if the region is mapped. The answer is false if it was revoked.
    #[inline(always)]
    fn raise(&self, flag: Flag) -> Option<bool> {
        let (gate, start) = self.mapped()?;
        let word = Span::new(start.wrapping_add(flag.offset as usize), 8);
        Some(gate.enter(|| raise_flag(word, flag.value, flag.add)).is_some())
    }
}

impl<T: Transport> Engine<T> {
    /// Does an operation with no signal, shape or report, if nothing is unusual about it.
    #[inline(always)]
    pub(super) fn try_plain_direct(&mut self, op: &Op<'_>, track: Track) -> bool {
        let Target::Keyed { attachment, offset, layout: None } = op.target else { return false };
        if op.header.is_some() || op.flag.is_some() || !is_well_formed(op) {
            return false;
        }
        let Some(key) = self.attachments.find(attachment.0) else { return false };
        if key.gate.is_none() {
            // Beside a network's latency a jump is nothing, and shared memory keeps the registers.
            std::hint::cold_path();
            let slot = attachment.0.slot();
            let started = matches!(op.verb, Verb::Put)
                && !matches!(track, Track::Remote)
                && self.peers[key.peer].blocks & block::ORDER == 0
                && key.try_short_write(&mut self.rails, slot, offset, op.source);
            if started {
                self.note_short_write(slot);
            }
            return started;
        }
        let needs = wire::needs(op.verb.fetches(), !matches!(op.verb, Verb::Get), false);
        if key.terms.check(needs, op.verb.atomic(), offset, op.size() as u64).is_err()
            || self.peers[key.peer].blocks & block::ORDER != 0
            || key.access(op) != Some(true)
        {
            return false;
        }
        if !matches!(op.verb, Verb::Get) && key.needs_wake() {
            let peer = key.peer;
            self.wake(peer);
        }
        true
    }

    #[cold]
    fn wake(&mut self, peer: u32) {
        let state = &self.peers[peer];
        if let Some(shared) = self.rails[state.rail].transport.shared_memory() {
            shared.wake(state.link);
        }
    }

    /// Does a checked operation, or returns `None` if the initiator cannot reach the memory.
    #[inline(always)]
    pub(super) fn issue_direct(
        &mut self,
        op: &Op<'_>,
        audience: &Audience,
        request: &Request,
    ) -> Result<Option<Accepted>, ErrorKind> {
        let Target::Keyed { attachment, offset, .. } = op.target else { return Ok(None) };
        let slot = attachment.0.slot();
        match self.attachments[slot].access(op) {
            Some(true) => {}
            Some(false) => return Err(ErrorKind::Revoked),
            None if self.copy_by_kernel(op, slot)? => {}
            None => return Ok(None),
        }
        let mut request = *request;
        match op.flag.and_then(|flag| self.attachments[flag.attachment.0.slot()].raise(flag)) {
            Some(true) => request.head.parts &= !has::FLAG,
            Some(false) => return Err(ErrorKind::Revoked),
            None => {}
        }
        if !matches!(op.verb, Verb::Get) && self.attachments[slot].needs_wake() {
            self.wake(audience.peer);
        }
        let Some(mut signal) = request.into_signal(op.size()) else {
            if audience.wants_ack() {
                fence(Ordering::SeqCst);
            }
            self.report_whole(audience, None, offset);
            return Ok(Some(Accepted::Done));
        };
        let slot = audience.wants_ack().then(|| self.open_operation(*audience));
        signal.head.cookie = slot.map_or(0, |slot| slot + 1);
        self.promise_request(audience.peer, &signal);
        Ok(Some(match slot {
            Some(slot) => {
                self.on_source_sent(slot);
                self.accept(slot)
            }
            None => {
                self.report_sent(audience);
                Accepted::Done
            }
        }))
    }

    /// Returns false if packets have to do it instead.
    fn copy_by_kernel(&mut self, op: &Op<'_>, slot: u32) -> Result<bool, ErrorKind> {
        let Target::Keyed { offset, layout: None, .. } = op.target else { return Ok(false) };
        let (direction, memory) = match op.verb {
            Verb::Put => (Direction::Push, op.source),
            Verb::Get => (Direction::Pull, op.sink),
            _ => return Ok(false),
        };
        let key = &self.attachments[slot];
        let state = &self.peers[key.peer];
        let may_copy =
            memory.len >= KERNEL_COPY_MIN && state.near.is_some_and(|near| near.can_copy);
        let (true, Some(gate), Some(local), Some(shared)) = (
            may_copy,
            key.gate,
            memory.contiguous(0, memory.len),
            self.rails[state.rail].transport.shared_memory(),
        ) else {
            return Ok(false);
        };
        // SAFETY: the caller of `post` vouches for the local memory, the access was checked against
        // the terms, and the gate keeps the owner from reclaiming the region.
        match gate.enter(|| unsafe {
            shared.copy(state.link, direction, local, key.terms.remote(offset).address)
        }) {
            None => Err(ErrorKind::Revoked),
            Some(Err(ErrorKind::PeerGone)) => Err(ErrorKind::PeerGone),
            Some(copied) => Ok(copied.is_ok()),
        }
    }
}
