//! An endpoint's state, and the life of its links: connecting, accepting, ending and closing.

use std::os::fd::OwnedFd;

use rma_core::transport::Link;
use rma_core::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use crate::address::Address;
use crate::channel::{self, Inbound, Outbound};
use crate::control::{self, Claim, Control, Profile};
use crate::fence;
use crate::files::{self, FileId, Mapping};
use crate::heap::Heap;
use crate::remote::Remote;
use crate::watch::{self, Watch};

/// One link. The default is an unused number.
#[derive(Default)]
pub(crate) struct Peer {
    /// Made on first use, if the peer connected first.
    pub outbound: Option<Outbound>,
    pub inbound: Option<Inbound>,
    /// Missing if the peer was gone from the start.
    pub remote: Option<Box<Remote>>,
    /// The caller has the link's number, from `connect` or a packet. Other links end unannounced.
    pub known: bool,
    /// A packet has come since idle channels were last parked.
    pub busy: bool,
    /// The link is in [`Loopback::active`].
    pub active: bool,
    pub gone: bool,
    down_reported: bool,
    /// The shortest packet refused since the last sleep.
    pub refused: Option<usize>,
    address: Option<Address>,
}

/// The shared-memory transport.
pub struct Loopback {
    pub(crate) peers: Vec<Peer>,
    /// The links whose inbound channels are polled. The rest are parked, and ring the doorbell.
    pub(crate) active: Vec<Link>,
    /// Where in `active` the next poll starts.
    pub(crate) turn: usize,
    /// The polls left until one does more than look for packets.
    pub(crate) countdown: u32,
    pub(crate) control: Control,
    pub(crate) file: OwnedFd,
    pub(crate) address: Address,
    pub(crate) heap: &'static Heap,
    pub(crate) watch: Watch,
    pub(crate) registered: bool,
    links: FxHashMap<Address, Link>,
    free_links: Vec<Link>,
    /// The slots of our file that we have seen opened, and the links of those accepted.
    slots: FxHashMap<usize, Option<Link>>,
    /// Channels yet to be accepted, oldest first.
    pub(crate) arrivals: Vec<(usize, Claim)>,
    /// Links whose peer has gone or left, until their last packets are taken.
    pub(crate) ending: Vec<Link>,
    /// The links that have a `refused` packet.
    pub(crate) blocked: Vec<Link>,
    /// When the timed chores are next due, by [`watch::now`].
    pub(crate) next_chores: u64,
    /// When the kernel was last asked who has died.
    pub(crate) deaths_checked: u64,
    pub(crate) sleepers: u32,
    pub(crate) last_sleep: u32,
}

impl Loopback {
    /// Opens an endpoint, which every process of this user on this host can connect to.
    pub fn open() -> Result<Self> {
        let failed = |errno| Error::system("set up a loopback endpoint", errno);
        let heap = Heap::get()?;
        let file = files::create("unirma-control", control::FILE_BYTES)?;
        let control = Control::map(&file).map_err(failed)?;
        let watch = Watch::new().map_err(failed)?;
        let address = Address::new(FileId::of(&file).map_err(failed)?)?;
        let registered = fence::register();
        control.publish(Profile {
            nonce: address.nonce,
            mapped_at: 0,
            registered: registered.into(),
            pipe: FileId::of(&watch.pipe).map_err(failed)?,
            heap: heap.id,
        });
        // Otherwise every peer would seem to be gone.
        if Remote::open(&address)?.is_none() {
            return Err(Error::new(ErrorKind::Unavailable, "/proc does not show this process")
                .remedy("mount the /proc of this PID namespace"));
        }
        Ok(Self {
            peers: Vec::new(),
            active: Vec::new(),
            turn: 0,
            countdown: 0,
            control,
            file,
            address,
            heap,
            watch,
            registered,
            links: FxHashMap::default(),
            free_links: Vec::new(),
            slots: FxHashMap::default(),
            arrivals: Vec::new(),
            ending: Vec::new(),
            blocked: Vec::new(),
            next_chores: 0,
            deaths_checked: watch::now(),
            sleepers: 0,
            last_sleep: 0,
        })
    }

    #[inline(always)]
    pub(crate) fn peer(&mut self, link: Link) -> &mut Peer {
        &mut self.peers[link.0 as usize]
    }

    /// Finds or makes the link to `address`.
    pub(crate) fn link_to(&mut self, address: Address) -> Result<Link> {
        if let Some(&link) = self.links.get(&address) {
            return Ok(link);
        }
        let remote = Remote::open(&address)?;
        let link = self.free_links.last().copied().unwrap_or(Link(self.peers.len() as u32));
        if let Some(process) = remote.as_ref().and_then(|remote| remote.process.as_ref()) {
            self.watch.add(process, link).map_err(|errno| Error::system("watch a peer", errno))?;
        }
        if self.free_links.pop().is_none() {
            self.peers.push(Peer::default());
        }
        *self.peer(link) = Peer { remote, address: Some(address), ..Peer::default() };
        self.links.insert(address, link);
        self.check_closed(link);
        Ok(link)
    }

    /// Opens our channel to the peer, unless we have one or it is gone. A peer that closes tells
    /// those who have one.
    pub(crate) fn open_outbound(&mut self, link: Link) -> Result<()> {
        let peer = &mut self.peers[link.0 as usize];
        let (None, Some(remote), false) = (&peer.outbound, &peer.remote, peer.gone) else {
            return Ok(());
        };
        peer.outbound = remote.claim(self.address, self.registered)?;
        if peer.outbound.is_none() {
            self.mark_gone(link);
        }
        self.check_closed(link);
        Ok(())
    }

    pub(crate) fn check_closed(&mut self, link: Link) {
        if self.peer(link).remote.as_ref().is_none_or(|remote| remote.control.is_closed()) {
            self.mark_gone(link);
        }
    }

    pub(crate) fn check_all_closed(&mut self) {
        for index in 0..self.peers.len() {
            if self.peers[index].address.is_some() {
                self.check_closed(Link(index as u32));
            }
        }
    }

    /// Asks the kernel who has died. Returns whether the pipe holds anything.
    pub(crate) fn check_deaths(&mut self) -> bool {
        self.deaths_checked = watch::now();
        let (dead, woken) = self.watch.check();
        dead.into_iter().for_each(|link| self.mark_gone(link));
        woken
    }

    pub(crate) fn mark_gone(&mut self, link: Link) {
        if !std::mem::replace(&mut self.peer(link).gone, true) {
            // It may have died between writing a packet and ringing the doorbell.
            self.activate(link);
            self.mark_ending(link);
        }
    }

    pub(crate) fn mark_ending(&mut self, link: Link) {
        if !self.ending.contains(&link) {
            self.ending.push(link);
        }
        self.countdown = 0;
        self.alert_sleeper();
    }

    /// Has polls look at the link's inbound channel.
    pub(crate) fn activate(&mut self, link: Link) {
        let peer = self.peer(link);
        let (Some(inbound), false) = (&peer.inbound, peer.active) else { return };
        inbound.set_parked(false);
        peer.active = true;
        self.active.push(link);
    }

    /// Takes in what peers have rung about: packets, new channels, and leaving. It leaves the
    /// last packet that `poll` returned as it is.
    pub(crate) fn answer_doorbell(&mut self) {
        // Going round until nothing new turns up finds each sender's earlier channels too.
        while self.control.is_rung() {
            let waiting = self.arrivals.len();
            self.control.answer().for_each(|slot| self.attend_to(slot));
            if self.control.take_departures() {
                self.check_all_closed();
            }
            if self.arrivals.len() == waiting {
                break;
            }
            self.arrivals.sort_by_key(|(_, claim)| claim.ticket);
            self.countdown = 0;
        }
    }

    fn attend_to(&mut self, slot: usize) {
        match self.slots.get(&slot) {
            Some(&Some(link)) => self.resume(link, slot),
            Some(None) => {}
            None => {
                if let Some(claim) = self.control.claim(slot) {
                    self.slots.insert(slot, None);
                    self.arrivals.push((slot, claim));
                }
            }
        }
    }

    fn resume(&mut self, link: Link, slot: usize) {
        self.activate(link);
        if self.control.is_left(slot) {
            self.mark_ending(link);
        }
    }

    /// Accepts the channels that can be. A sender's next channel replaces its last one, and with
    /// it any packet that `poll` returned, so that happens only if `may_replace`.
    pub(crate) fn accept_arrivals(&mut self, may_replace: bool) {
        for (slot, claim) in std::mem::take(&mut self.arrivals) {
            let in_turn = self.arrivals.iter().all(|(_, earlier)| earlier.sender != claim.sender);
            if !in_turn || self.accept(slot, claim.sender, may_replace).is_none() {
                self.arrivals.push((slot, claim));
            }
        }
    }

    /// A failure, such as a shortage of descriptors, leaves the channel for a later try.
    fn accept(&mut self, slot: usize, sender: Address, may_replace: bool) -> Option<()> {
        let link = self.link_to(sender).ok()?;
        let peer = &mut self.peers[link.0 as usize];
        if peer.inbound.as_ref().is_some_and(|last| !may_replace || !last.is_empty()) {
            return None;
        }
        let mapping = Mapping::new(&self.file, control::slot_offset(slot), channel::BYTES).ok()?;
        if let Some(inbound) = &mut peer.inbound {
            // SAFETY: `slots` lets each opened slot be accepted once.
            let last = unsafe { inbound.switch_to(mapping, slot) }.ok()?;
            self.recycle(last);
        } else {
            let both = self.registered && peer.remote.as_ref().is_some_and(|r| r.is_registered());
            // SAFETY: as above.
            peer.inbound = Some(unsafe { Inbound::new(mapping, slot, both) });
        }
        self.slots.insert(slot, Some(link));
        self.resume(link, slot);
        Some(())
    }

    /// Offers a slot to the next sender. One that cannot be zeroed stays out of use.
    fn recycle(&mut self, slot: usize) {
        self.slots.insert(slot, None);
        if files::punch(&self.file, control::slot_offset(slot), channel::BYTES as u64).is_ok() {
            self.slots.remove(&slot);
            self.control.free(slot);
        }
    }

    /// Whether a link that is ending has nothing more to deliver. The doorbell has to have been
    /// answered since the link began to end.
    pub(crate) fn is_spent(&self, link: Link) -> bool {
        let peer = &self.peers[link.0 as usize];
        peer.inbound.as_ref().is_none_or(Inbound::is_empty)
            && self.arrivals.iter().all(|(_, claim)| Some(claim.sender) != peer.address)
    }

    /// Winds up links that are spent, and returns the next one to report as down.
    pub(crate) fn next_down(&mut self) -> Option<Link> {
        // A peer that is gone rang for its channel before it sent anything.
        while !self.control.is_rung() {
            let index = self.ending.iter().position(|&link| self.is_spent(link))?;
            let link = self.ending.swap_remove(index);
            let peer = &mut self.peers[link.0 as usize];
            let left = peer.inbound.as_ref().is_none_or(|last| self.control.is_left(last.slot));
            if !peer.known {
                // Looking again after `left` catches packets sent just before leaving.
                if peer.gone || left {
                    if self.is_spent(link) {
                        self.free_link(link);
                    } else {
                        self.mark_ending(link);
                    }
                }
            } else if !peer.gone {
                // The peer has forgotten us, and would close without a word. Failing that, the
                // timed chores notice.
                let _ = self.open_outbound(link);
            } else if !std::mem::replace(&mut peer.down_reported, true) {
                self.deactivate(link);
                return Some(link);
            }
        }
        None
    }

    fn deactivate(&mut self, link: Link) {
        self.peer(link).active = false;
        self.active.retain(|&active| active != link);
    }

    /// Takes a link back from the caller. It stays, unknown, while the peer may still send on it.
    pub(crate) fn forget(&mut self, link: Link) {
        self.blocked.retain(|&blocked| blocked != link);
        let peer = self.peer(link);
        (peer.known, peer.refused) = (false, None);
        let slot = peer.outbound.take().map(|outbound| outbound.slot);
        if let (Some(slot), Some(remote), false) = (slot, &peer.remote, peer.gone) {
            remote.control.leave(slot);
            remote.ring(slot);
        }
        if peer.gone || peer.inbound.is_none() {
            self.free_link(link);
        } else {
            self.mark_ending(link);
        }
    }

    fn free_link(&mut self, link: Link) {
        self.deactivate(link);
        self.ending.retain(|&ending| ending != link);
        let peer = std::mem::take(self.peer(link));
        let Some(address) = peer.address else { return };
        if let Some(process) = peer.remote.as_ref().and_then(|remote| remote.process.as_ref()) {
            self.watch.remove(process);
        }
        if let Some(inbound) = peer.inbound {
            self.recycle(inbound.slot);
        }
        self.links.remove(&address);
        self.free_links.push(link);
    }
}

impl Drop for Loopback {
    fn drop(&mut self) {
        // A forked child's copy must not close the parent's endpoint.
        if !self.address.is_in_this_process() {
            return;
        }
        self.control.close();
        // Letting these go first leaves descriptors for the peers that were never accepted.
        for remote in self.peers.drain(..).filter_map(|peer| peer.remote) {
            remote.announce_departure();
        }
        // Whoever rings after this looks at the closed flag next.
        let accepted = |slot: &usize| matches!(self.slots.get(slot), Some(Some(_)));
        let slots = self.control.answer().chain(self.arrivals.iter().map(|&(slot, _)| slot));
        for claim in slots.filter(|slot| !accepted(slot)).filter_map(|s| self.control.claim(s)) {
            if let Ok(Some(remote)) = Remote::open(&claim.sender) {
                remote.announce_departure();
            }
        }
    }
}

impl std::fmt::Debug for Loopback {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Loopback").field("links", &self.links.len()).finish_non_exhaustive()
    }
}
