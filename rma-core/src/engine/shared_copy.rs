//! One copy between the memory of two endpoints on a host, half by each when both are polling.
//!
//! Between distant cores, reading what the initiator has just written is several times slower than
//! passing it through memory. So the target times its halves and its claims, and while both are
//! slow it offers the whole copy to the initiator, whose stores then go round the caches.

use std::ops::Range;
use std::ptr::NonNull;

use super::Engine;
use super::boards::Board;
use super::landing::{Landing, Way};
use super::serve::{Arrival, Site};
use super::wire::{self, Control, Extent, Request, kind};
use crate::kind::ErrorKind;
use crate::memory::racy;
use crate::raw::Span;
use crate::transport::{Direction, Place, Transport};

/// From this length, one copy from mapped memory beats two through a ring.
pub const PULL_MIN: usize = 1 << 10;
/// From this length, a second core pays for the packets that call on it.
pub const SPLIT_MIN: usize = 16 << 10;

/// A pull of fewer bytes than this in a nanosecond did not come from our own cache.
const SLOW_PULL: u64 = 20;
/// Nanoseconds for one cache line and a look at the clock, beyond which its writer is distant.
const DISTANT_LINE: u64 = 115;
/// A longer source does not stay in a cache.
const DISTANT_MAX: usize = 4 << 20;
/// The most copies that the initiator does whole, before the target tries pulling again.
const WHOLE_COPIES: u8 = 128;
/// Rounds for which a whole copy stays on offer, because the target has nothing to do first.
const GRACE: u8 = 100;

/// What pulling from one peer has been like.
#[derive(Default)]
pub struct Pulls {
    /// Slow pulls in a row. The first pull of any source is slow, and so is a disturbed one.
    slow: u32,
    whole_copies: u8,
    is_distant: bool,
}

impl Pulls {
    fn record(&mut self, len: usize, nanoseconds: u64) {
        let is_slow = self.is_distant && (len as u64) < nanoseconds.saturating_mul(SLOW_PULL);
        self.slow = if is_slow { self.slow.wrapping_add(1) } else { 0 };
        if is_slow && self.slow.is_multiple_of(2) {
            self.whole_copies = 2u8.saturating_pow(self.slow).min(WHOLE_COPIES);
        }
    }

    fn prefers_whole(&mut self) -> bool {
        self.whole_copies.checked_sub(1).map(|left| self.whole_copies = left).is_some()
    }
}

/// A copy whose second half is on offer to the initiator.
#[derive(Clone, Copy)]
pub struct Split {
    cell: u8,
    claim: u64,
    /// The initiator's side.
    place: Place,
    from: usize,
    /// Rounds before the target may take it back.
    grace: u8,
    /// Why the first half failed.
    failure: Option<ErrorKind>,
}

fn direction_at_target(kind: u8) -> Direction {
    if kind == kind::GET { Direction::Push } else { Direction::Pull }
}

fn part(memory: NonNull<[u8]>, range: Range<usize>) -> NonNull<[u8]> {
    assert!(range.start <= range.end && range.end <= memory.len());
    let start = memory.cast::<u8>().map_addr(|address| address.saturating_add(range.start));
    NonNull::slice_from_raw_parts(start, range.len())
}

impl<T: Transport> Engine<T> {
    #[inline]
    fn copy_with(
        &mut self,
        peer: u32,
        direction: Direction,
        local: NonNull<[u8]>,
        place: Place,
    ) -> Result<(), ErrorKind> {
        self.copy_as(peer, (direction, false), local, place)
    }

    /// Copies between `local` and the peer's memory at `place`, which both sides keep alive.
    /// Any failure but `PeerGone` means that packets have to do it.
    #[inline]
    fn copy_as(
        &mut self,
        peer: u32,
        (direction, is_uncached): (Direction, bool),
        local: NonNull<[u8]>,
        place: Place,
    ) -> Result<(), ErrorKind> {
        let state = &self.peers[peer];
        let shared = self.rails[state.rail].transport.shared_memory().ok_or(ErrorKind::Denied)?;
        let ours = local.as_ptr().cast::<u8>();
        // SAFETY: the peer has lent us these bytes until we answer, and our caller holds `local`.
        unsafe {
            match (shared.map(state.link, place, local.len()), direction) {
                (Some(theirs), Direction::Pull) => racy::copy(ours, theirs.as_ptr(), local.len()),
                (Some(theirs), Direction::Push) if is_uncached => {
                    racy::copy_uncached(theirs.as_ptr(), ours, local.len())
                }
                (Some(theirs), Direction::Push) => racy::copy(theirs.as_ptr(), ours, local.len()),
                (None, _) if state.near.is_some_and(|near| near.can_copy) => {
                    return shared.copy(state.link, direction, local, place);
                }
                (None, _) => return Err(ErrorKind::Denied),
            }
        }
        Ok(())
    }

    /// The source of a put that is too short to share, if it is mapped.
    #[inline(always)]
    pub(super) fn short_source(&mut self, peer: u32, extent: Extent) -> Option<Span<'static>> {
        let (state, len) = (&self.peers[peer], extent.len as usize);
        let shared = self.rails[state.rail].transport.shared_memory();
        let shared = shared.filter(|_| len < SPLIT_MIN && state.gone.is_none())?;
        Some(Span::new(shared.map(state.link, extent.address, len)?.as_ptr(), len))
    }

    /// Does a short copy alone, and returns whether it is done.
    #[inline(always)]
    pub(super) fn pull_whole(&mut self, arrival: &Arrival, site: &Site, request: &Request) -> bool {
        let direction = direction_at_target(request.head.kind);
        let local = site.memory.span().contiguous(site.position, arrival.event.len);
        local.filter(|local| local.len() < SPLIT_MIN).is_some_and(|local| {
            self.copy_with(arrival.peer, direction, local, request.extent.address).is_ok()
        })
    }

    fn local_side(&self, slot: u32) -> Option<NonNull<[u8]>> {
        let landing = &self.landings[slot];
        landing.site.memory.span().contiguous(landing.site.position, landing.arrival.event.len)
    }

    /// Starts a long copy, or returns false if packets have to do it.
    pub(super) fn split_copy(&mut self, slot: u32, place: Place) -> bool {
        let Arrival { peer, cookie, .. } = self.landings[slot].arrival;
        let (Some(local), Some(near)) = (self.local_side(slot), self.peers[peer].near) else {
            return false;
        };
        let direction = direction_at_target(self.landings[slot].kind);
        let state = &mut self.peers[peer];
        let (cell, len) = (state.busy_cells.trailing_ones(), local.len());
        let Some(shared) = self.rails[state.rail].transport.shared_memory() else { return false };
        let ((ours, is_mappable), started) = (shared.locate(local), shared.now());
        // A stream of copies keeps both cores busy, which is worth more.
        let has_choice = direction == Direction::Pull
            && self.landings.len() == 1
            && len <= DISTANT_MAX
            && (is_mappable || near.same_process)
            && shared.map(state.link, place, len).is_some();
        let is_whole = has_choice && state.pulls.prefers_whole();
        let (from, grace) = if is_whole { (0, GRACE) } else { ((len / 2) & !255, 0) };
        state.claims += 1;
        let (cell, claim) = (cell as u8, state.claims);
        let is_offered = Some(ours)
            .filter(|_| u32::from(cell) < u128::BITS && len >= SPLIT_MIN)
            .is_some_and(|place| {
                near.board.open(cell, claim);
                let help = Control::Help {
                    cell,
                    cookie,
                    landing: slot,
                    claim,
                    place,
                    from: from as u64,
                    len: len as u64,
                };
                self.try_send(peer, help.encoded_len(), |packet| _ = help.encode(packet))
            });
        let copied = self.copy_with(
            peer,
            direction,
            part(local, 0..if is_offered { from } else { len }),
            place,
        );
        if is_offered {
            let state = &mut self.peers[peer];
            let shared = self.rails[state.rail].transport.shared_memory();
            if let Some(shared) = shared.filter(|_| has_choice && !is_whole) {
                state.pulls.record(from, shared.now() - started);
            }
            state.busy_cells |= 1 << cell;
            self.landings[slot].way =
                Way::Split(Split { cell, claim, place, from, grace, failure: copied.err() });
            self.offered.push(self.landings.id(slot));
        } else {
            self.end_copy(slot, copied.err());
        }
        true
    }

    fn end_copy(&mut self, slot: u32, failure: Option<ErrorKind>) {
        match failure {
            None | Some(ErrorKind::PeerGone) => self.end_landing(slot, failure),
            Some(_) => self.move_in_packets(slot),
        }
    }

    /// Ends a split copy that the initiator will not touch again, doing its half unless it has.
    fn end_split(&mut self, slot: u32, split: Split, was_helped: bool) {
        let (peer, kind) = (self.landings[slot].arrival.peer, self.landings[slot].kind);
        self.peers[peer].busy_cells &= !(1 << split.cell);
        let rest = self.local_side(slot).filter(|_| !was_helped && split.failure.is_none());
        let failure = rest.map_or(split.failure, |local| {
            let place = split.place.wrapping_add(split.from as u64);
            self.copy_with(
                peer,
                direction_at_target(kind),
                part(local, split.from..local.len()),
                place,
            )
            .err()
        });
        self.end_copy(slot, failure);
    }

    /// Copies the newest half that the initiator has not claimed, and returns whether there was one.
    pub(super) fn take_back_offer(&mut self) -> bool {
        while let Some(id) = self.offered.pop() {
            if let Some(Landing { way: Way::Split(Split { grace: grace @ 1.., .. }), .. }) =
                self.landings.find(id)
            {
                *grace -= 1;
                self.offered.push(id);
                return true;
            }
            if let Some(&mut Landing {
                way: Way::Split(split), arrival: Arrival { peer, .. }, ..
            }) = self.landings.find(id)
                && self.claim_back(peer, split)
            {
                self.end_split(id.slot(), split, false);
                return true;
            }
        }
        false
    }

    /// A claim that fails has fetched one line from the initiator, which shows how far away it is.
    fn claim_back(&mut self, peer: u32, split: Split) -> bool {
        let state = &mut self.peers[peer];
        let (Some(near), Some(shared)) =
            (state.near, self.rails[state.rail].transport.shared_memory())
        else {
            return false;
        };
        let started = shared.now();
        let is_ours = near.board.claim(split.cell, split.claim);
        if !is_ours && split.from != 0 {
            state.pulls.is_distant = shared.now() - started > DISTANT_LINE;
        }
        is_ours
    }

    pub(super) fn on_helped(&mut self, peer: u32, slot: u32, failure: Option<ErrorKind>) {
        if let Some(landing) = self.landings.at(slot).filter(|landing| landing.arrival.peer == peer)
            && let Way::Split(split) = landing.way
        {
            self.end_split(slot, split, failure.is_none());
        }
    }

    /// The initiator's part: the bytes in `range`, if it claims them first.
    pub(super) fn on_help(
        &mut self,
        peer: u32,
        (cookie, landing): (u32, u32),
        (cell, claim): (u8, u64),
        place: Place,
        range: Range<usize>,
    ) {
        let Some(operation) = self.awaiting(peer, cookie) else { return };
        let (direction, memory) = match operation.audience.fetches {
            true => (Direction::Pull, operation.sink.span()),
            false => (Direction::Push, operation.source.span()),
        };
        let local = memory
            .contiguous(0, memory.len)
            .filter(|_| range.start <= range.end && range.end <= memory.len);
        let state = &self.peers[peer];
        let board = self.rails[state.rail]
            .transport
            .shared_memory()
            .and_then(|shared| shared.board_of(state.link));
        if let (Some(local), Some(board)) = (local, board)
            && Board::new(board).claim(cell, claim)
        {
            let is_uncached = range.start == 0 && direction == Direction::Push;
            let (place, local) = (place.wrapping_add(range.start as u64), part(local, range));
            let status =
                wire::status(self.copy_as(peer, (direction, is_uncached), local, place).err());
            self.send_control(peer, Control::Helped { status, landing });
        }
    }
}
