//! The holder's side of a lease.
//!
//! On one host the holder reads the terms from the owner's directory. Elsewhere it asks, the owner
//! notes it, and it gives the lease back when recalled, once its native operations have drained.

use std::ptr::NonNull;

use super::Engine;
use super::boards::{Directory, Gate, HOLDS};
use super::short_writes::Shortcut;
use super::wire::{Control, Terms};
use crate::error::{Error, Result};
use crate::kind::ErrorKind;
use crate::memory::span::Held;
use crate::raw::{Attachment, Key, Span};
use crate::transport::Transport;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lease {
    Unchecked,
    Asked,
    Granted,
    Ended(ErrorKind),
}

pub struct AttachmentState {
    pub peer: u32,
    pub region: u32,
    pub generation: u64,
    /// They allow nothing until the lease is granted.
    pub terms: Terms,
    pub gate: Option<Gate>,
    /// The region, if it is mapped.
    memory: Option<Held>,
    lease: Lease,
    /// What the owner calls this lease, while it has noted one.
    name: Option<u64>,
    pub shortcut: Shortcut,
    /// Native jobs and short writes that use the lease.
    pub jobs: u32,
    /// The hold on our board, and the mappings that share it.
    hold: Option<(Gate, usize, u32)>,
    is_detached: bool,
}

impl AttachmentState {
    #[inline(always)]
    pub fn mapped(&self) -> Option<(&Gate, *mut u8)> {
        Some((self.gate.as_ref()?, self.memory.as_ref()?.span().start))
    }

    #[inline(always)]
    pub fn needs_wake(&self) -> bool {
        self.gate.as_ref().is_some_and(Gate::needs_wake)
    }

    fn end(&mut self, kind: ErrorKind) {
        (self.lease, self.gate, self.memory) = (Lease::Ended(kind), None, None);
        self.shortcut = Shortcut::default();
    }
}

impl<T: Transport> Engine<T> {
    pub(super) fn attach_key(&mut self, key: &Key) -> Result<Attachment> {
        let (owner, region, generation) = key.open()?;
        let &peer = self.peers_by_id.get(&owner).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "the key's owner is not a peer of this endpoint")
                .remedy("connect to its address first")
        })?;
        self.attachments.check_room()?;
        Ok(Attachment(self.attachments.insert(AttachmentState {
            peer,
            region,
            generation,
            terms: Terms::default(),
            gate: None,
            memory: None,
            lease: Lease::Unchecked,
            name: None,
            shortcut: Shortcut::default(),
            jobs: 0,
            hold: None,
            is_detached: false,
        })))
    }

    /// The owner, and its terms once it has answered.
    #[inline(always)]
    pub(super) fn terms(&mut self, attachment: Attachment) -> Result<(u32, Option<Terms>)> {
        let key = self.attachments.get(attachment.0)?;
        if key.lease == Lease::Granted && key.gate.as_ref().is_none_or(Gate::is_live) {
            return Ok((key.peer, Some(key.terms)));
        }
        self.ask_for_terms(attachment)
    }

    #[cold]
    fn ask_for_terms(&mut self, attachment: Attachment) -> Result<(u32, Option<Terms>)> {
        let slot = attachment.0.slot();
        let AttachmentState { peer, region, generation, lease, .. } = self.attachments[slot];
        self.reach(peer)?;
        let (key, state) = (&mut self.attachments[slot], &self.peers[peer]);
        match (lease, state.near.filter(|_| Directory::lists(region))) {
            (Lease::Unchecked, Some(near)) => match near.look_up(region, generation) {
                Some((terms, gate)) => {
                    let shared = self.rails[state.rail].transport.shared_memory();
                    let start = shared.and_then(|shared| {
                        shared.map(state.link, terms.address, terms.len as usize)
                    });
                    key.memory =
                        start.map(|start| Held::new(Span::new(start.as_ptr(), terms.len as usize)));
                    (key.lease, key.terms, key.gate) = (Lease::Granted, terms, Some(gate));
                }
                None => key.end(ErrorKind::Revoked),
            },
            (Lease::Unchecked, None) => {
                let name = attachment.0.0.get();
                (key.lease, key.name) = (Lease::Asked, Some(name));
                self.send_control(peer, Control::Attach { region, generation, name });
            }
            // Its gate has closed.
            (Lease::Granted, _) => key.end(ErrorKind::Revoked),
            (Lease::Asked | Lease::Ended(_), _) => {}
        }
        let key = &self.attachments[slot];
        match key.lease {
            Lease::Ended(kind) => Err(self.peer_error(peer, kind)),
            lease => Ok((peer, (lease == Lease::Granted).then_some(key.terms))),
        }
    }

    fn named(&mut self, peer: u32, name: u64) -> Option<(u32, &mut AttachmentState)> {
        let slot = crate::raw::Id(name.try_into().ok()?).slot();
        let key =
            self.attachments.at(slot).filter(|key| key.peer == peer && key.name == Some(name))?;
        Some((slot, key))
    }

    pub(super) fn on_grant(
        &mut self,
        peer: u32,
        name: u64,
        failure: Option<ErrorKind>,
        terms: Terms,
    ) {
        let shortcut = self.shortcut(peer, &terms);
        let Some((_, key)) = self.named(peer, name).filter(|(_, key)| key.lease == Lease::Asked)
        else {
            return;
        };
        match failure {
            Some(kind) => (key.lease, key.name) = (Lease::Ended(kind), None),
            None => (key.lease, key.terms, key.shortcut) = (Lease::Granted, terms, shortcut),
        }
    }

    pub(super) fn on_recall(&mut self, peer: u32, name: u64) {
        if let Some((slot, key)) = self.named(peer, name) {
            key.end(ErrorKind::Revoked);
            self.release_if_drained(slot);
        }
    }

    pub(super) fn detach_key(&mut self, attachment: Attachment) -> Result<()> {
        let key = self.attachments.get(attachment.0)?;
        if key.hold.is_some() {
            return Err(
                Error::new(ErrorKind::InUse, "the region is mapped").remedy("unmap it first")
            );
        }
        key.end(ErrorKind::Stale);
        key.is_detached = true;
        self.attachments.disown(attachment.0.slot());
        self.release_if_drained(attachment.0.slot());
        Ok(())
    }

    /// Gives back a lease that has ended, once no native job uses it.
    pub(super) fn release_if_drained(&mut self, slot: u32) {
        let key = &mut self.attachments[slot];
        if key.jobs != 0 || !matches!(key.lease, Lease::Ended(_)) {
            return;
        }
        let (peer, region, name) = (key.peer, key.region, key.name.take());
        if key.is_detached {
            self.attachments.remove(slot);
        }
        if let Some(name) = name {
            self.send_control(peer, Control::Release { region, name });
        }
    }

    pub(super) fn fail_attachments(&mut self, peer: u32, kind: ErrorKind) {
        for slot in self.attachments.select(|key| key.peer == peer) {
            self.attachments[slot].end(kind);
        }
    }

    pub(super) fn map_region(&mut self, attachment: Attachment) -> Result<Option<NonNull<[u8]>>> {
        let (peer, _) = self.terms(attachment)?;
        let key = &mut self.attachments[attachment.0.slot()];
        let (Some(gate), Some(memory)) = (key.gate, &key.memory) else { return Ok(None) };
        let memory = memory.span().contiguous(0, memory.len);
        if let Some((.., mappings)) = &mut key.hold {
            *mappings += 1;
            return Ok(memory);
        }
        let hold = gate.hold().ok_or_else(|| {
            Error::new(
                ErrorKind::Limit,
                format!("at most {HOLDS} regions of one peer can be mapped at a time"),
            )
        })?;
        if !gate.is_live() {
            gate.release(hold);
            return Err(self.peer_error(peer, ErrorKind::Revoked));
        }
        key.hold = Some((gate, hold, 1));
        self.peers[peer].link_users += 1;
        Ok(memory)
    }

    pub(super) fn unmap_region(&mut self, attachment: Attachment) -> Result<()> {
        match &mut self.attachments.get(attachment.0)?.hold {
            None => return Err(Error::new(ErrorKind::Invalid, "the region is not mapped")),
            Some((.., 1)) => self.end_hold(attachment.0.slot()),
            Some((.., mappings)) => *mappings -= 1,
        }
        Ok(())
    }

    fn end_hold(&mut self, slot: u32) {
        let key = &mut self.attachments[slot];
        if let Some((gate, hold, _)) = key.hold.take() {
            gate.release(hold);
            let peer = key.peer;
            self.leave_link(peer);
        }
    }

    pub(super) fn unmap_all(&mut self) {
        for slot in self.attachments.select(|key| key.hold.is_some()) {
            self.end_hold(slot);
        }
    }
}
