//! The owner's side of a lease: exposing, granting and revoking.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::Engine;
use super::boards::{Board, Directory};
use super::slab::Slab;
use super::wire::{self, Control, Terms, allows};
use crate::address::random;
use crate::error::{Error, Result};
use crate::kind::ErrorKind;
use crate::memory::span::Held;
use crate::raw::{Access, Key, Notify, Region, Sleep, Span};
use crate::transport::{Registration, Transport};

/// A longer region is an address space and not an allocation, so transfers register their parts.
const REGISTERED_MAX: usize = 1 << 40;
/// A holder that clears its mark wakes nobody, so a revocation looks this often.
const MARK_NAP: Duration = Duration::from_micros(500);

pub struct RegionState {
    pub memory: Held,
    /// Without an address or a key, which differ for each transport.
    pub terms: Terms,
    pub notify: Notify,
    /// Requests that are being served.
    pub active: u32,
    generation: u64,
    registrations: Vec<(usize, Registration)>,
    /// The peer and the name of each lease that was granted by packet.
    holders: FxHashSet<(u32, u64)>,
    is_revoking: bool,
}

pub struct Regions {
    pub slab: Slab<RegionState>,
    /// A record was killed after the last barrier.
    needs_barrier: bool,
    /// A revocation found a mark since the last sleep.
    saw_mark: bool,
    /// The slots that `close` has yet to free.
    closing: VecDeque<u32>,
}

impl Regions {
    pub fn new() -> Self {
        Self {
            slab: Slab::new("region"),
            needs_barrier: false,
            saw_mark: false,
            closing: VecDeque::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.slab.len()
    }

    /// The region that a peer's key names. It serves requests until it has drained.
    #[inline(always)]
    pub fn named(&mut self, slot: u64, generation: u64) -> Result<&mut RegionState, ErrorKind> {
        let region = u32::try_from(slot).ok().and_then(|slot| self.slab.at(slot));
        region.filter(|region| region.generation == generation).ok_or(ErrorKind::Revoked)
    }

    pub fn on_release(&mut self, peer: u32, region: u32, name: u64) {
        if let Some(region) = self.slab.at(region) {
            region.holders.remove(&(peer, name));
        }
    }

    pub fn is_held_by(&self, peer: u32) -> bool {
        self.slab.values().any(|region| region.holders.iter().any(|&(holder, _)| holder == peer))
    }

    pub fn forget_holder(&mut self, peer: u32) {
        for slot in self.slab.select(|region| !region.holders.is_empty()) {
            self.slab[slot].holders.retain(|&(holder, _)| holder != peer);
        }
    }

    pub fn limit_sleep(&mut self, sleep: &mut Sleep) {
        if std::mem::take(&mut self.saw_mark) {
            sleep.at_most(MARK_NAP);
        }
    }

    pub fn leak(&self) {
        self.slab.values().for_each(|region| region.memory.leak());
    }
}

impl<T: Transport> Engine<T> {
    pub(super) fn expose_memory(
        &mut self,
        memory: Span<'_>,
        access: &Access,
    ) -> Result<(Region, Key)> {
        let bytes = memory.contiguous(0, memory.len);
        let bytes =
            bytes.ok_or_else(|| Error::new(ErrorKind::Invalid, "a region is contiguous"))?;
        self.reports.check(&access.notify)?;
        self.regions.slab.check_room()?;
        let generation = random::<u64>()? | 1;
        let mut registrations = Vec::new();
        for index in 0..self.rails.len() {
            let rail = &mut self.rails[index];
            if rail.capabilities.native.is_some() && (1..REGISTERED_MAX).contains(&memory.len) {
                // SAFETY: the region keeps the memory until it has deregistered it, or leaks it.
                match unsafe { rail.transport.register(bytes, access.write) } {
                    Ok(registration) => registrations.push((index, registration)),
                    Err(error) => {
                        self.deregister(&registrations);
                        return Err(error);
                    }
                }
            }
        }
        let terms = self.terms_for(memory, access, !registrations.is_empty());
        let id = self.regions.slab.insert(RegionState {
            memory: Held::new(memory),
            terms,
            notify: access.notify,
            active: 0,
            generation,
            registrations,
            holders: FxHashSet::default(),
            is_revoking: false,
        });
        for rail in self.rails.iter_mut().filter(|_| Directory::lists(id.slot())) {
            if let (Some(directory), Some(shared)) =
                (rail.directory, rail.transport.shared_memory())
            {
                directory.publish(
                    id.slot(),
                    generation,
                    Terms { address: shared.locate(bytes).0, ..terms },
                );
            }
        }
        Ok((Region(id), Key::new(self.address.id(), id.slot(), generation)))
    }

    fn terms_for(&self, memory: Span<'_>, access: &Access, is_registered: bool) -> Terms {
        let mut terms = Terms {
            len: memory.len as u64,
            allows: wire::needs(access.read, access.write, !access.notify.is_none()),
            alignment: memory.start.addr() as u16,
            ..Terms::default()
        };
        if let Some((datatype, ops)) = access.atomics {
            (terms.datatype, terms.ops) = (datatype as u8, ops);
            terms.allows |= allows::DECLARED;
            // NIC and CPU atomics do not exclude each other, so the NIC does all or none.
            if let [rail] = &*self.rails
                && let Some(native) = &rail.capabilities.native
                && is_registered
                && datatype.size() <= 8
                && ops & !native.atomics[datatype as usize] == 0
            {
                terms.allows |= allows::NATIVE_ATOMICS;
            }
        }
        terms
    }

    fn deregister(&mut self, registrations: &[(usize, Registration)]) {
        for &(rail, registration) in registrations {
            self.rails[rail].transport.deregister(registration.id);
        }
    }

    pub(super) fn on_attach(&mut self, peer: u32, region: u32, generation: u64, name: u64) {
        let rail = self.peers[peer].rail;
        let (failure, terms) = match self.regions.named(region.into(), generation) {
            Ok(region) if !region.is_revoking => {
                region.holders.insert((peer, name));
                let mut terms = region.terms;
                if let Some((_, Registration { remote, .. })) =
                    region.registrations.iter().find(|&&(on, _)| on == rail)
                {
                    (terms.address, terms.key) = (remote.address, remote.key);
                    terms.allows |= allows::NATIVE;
                }
                (None, terms)
            }
            _ => (Some(ErrorKind::Revoked), Terms::default()),
        };
        self.send_control(peer, Control::Grant { status: wire::status(failure), name, terms });
    }

    pub(super) fn revoke_region(&mut self, region: Region) -> Result<bool> {
        self.regions.slab.get(region.0)?;
        self.begin_revocation(region.0.slot());
        Ok(self.free_if_drained(region.0.slot()))
    }

    pub(super) fn revoke_all(&mut self) {
        if self.regions.closing.is_empty() {
            // All begin first, so that one barrier serves them all.
            let slots = self.regions.slab.select(|_| true);
            slots.iter().for_each(|&slot| self.begin_revocation(slot));
            self.regions.closing = slots.into();
        }
        // Stopping at one that is still held keeps a round cheap however many there are.
        while let Some(slot) = self.regions.closing.pop_front() {
            let is_revoking = self.regions.slab.at(slot).is_some_and(|region| region.is_revoking);
            if is_revoking && !self.free_if_drained(slot) {
                return self.regions.closing.push_back(slot);
            }
        }
    }

    fn begin_revocation(&mut self, slot: u32) {
        let region = &mut self.regions.slab[slot];
        if std::mem::replace(&mut region.is_revoking, true) {
            return;
        }
        for (peer, name) in region.holders.clone() {
            self.send_control(peer, Control::Recall { name });
        }
        for directory in
            self.rails.iter().filter_map(|rail| rail.directory).filter(|_| Directory::lists(slot))
        {
            directory.kill(slot);
            self.regions.needs_barrier = true;
        }
    }

    fn free_if_drained(&mut self, slot: u32) -> bool {
        let region = &self.regions.slab[slot];
        if region.active != 0 || !region.holders.is_empty() {
            return false;
        }
        let needs_barrier = std::mem::take(&mut self.regions.needs_barrier);
        let mut is_marked = false;
        for shared in self.rails.iter_mut().filter_map(|rail| rail.transport.shared_memory()) {
            if needs_barrier {
                shared.barrier();
            }
            is_marked |= shared.any_board(&mut |board| Board::new(board).marks(slot));
        }
        self.regions.saw_mark |= is_marked;
        if !is_marked {
            let region = self.regions.slab.remove(slot);
            self.deregister(&region.registrations);
        }
        !is_marked
    }
}
