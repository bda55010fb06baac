//! One round of work: what the transports report, and then what is waiting.

use super::Engine;
use super::close::Phase;
use super::outbox::WINDOW;
use super::plain::{Run, packet_of};
use super::wire::{self, Control, kind};
use crate::kind::ErrorKind;
use crate::raw::Sleep;
use crate::transport::{Link, Notice, Transport};

/// Notices that one round takes from one transport.
const NOTICES_PER_ROUND: usize = 64;

impl<T: Transport> Engine<T> {
    #[inline]
    pub(super) fn round(&mut self) -> bool {
        let (mut busy, mut drained) = (false, true);
        // The first notice after a quiet round is probably awaited, so nothing else comes first.
        let limit = if self.was_idle { 1 } else { NOTICES_PER_ROUND };
        for rail in 0..self.rails.len() {
            let mut budget = limit;
            while budget != 0
                && let Some(notice) = self.rails[rail].transport.poll()
            {
                busy = true;
                match self.serve_run(rail, notice, &mut budget) {
                    Run::Drained => break,
                    Run::Spent => {}
                    Run::Met(notice) => {
                        self.on_notice(rail, notice);
                        // A triggered append must be in place for the next message.
                        self.fire_ripe();
                        budget -= 1;
                    }
                }
            }
            drained &= budget != 0;
        }
        self.was_idle = !busy;
        if !self.chores.is_empty() || !self.offered.is_empty() {
            busy |= self.do_chores(drained);
        }
        busy
    }

    #[inline(always)]
    fn on_packet(&mut self, rail: usize, link: Link, packet: &[u8]) {
        let Some(&Some(peer)) = self.rails[rail].peers.get(link.0 as usize) else {
            return self.on_stranger(rail, link, packet);
        };
        let state = &self.peers[peer];
        if state.gone.is_some() {
            return;
        }
        if packet.first().is_none_or(|&kind| kind >= kind::CONTROL) {
            self.on_control(peer, packet);
        } else if !state.held.is_empty() || !self.serve(peer, packet) {
            self.hold(peer, packet);
        }
    }

    #[cold]
    fn hold(&mut self, peer: u32, packet: &[u8]) {
        self.peers[peer].held.push_back(packet.to_vec());
        self.add_chore(peer);
    }

    /// Serves a request, or returns false if it has to wait.
    #[inline(always)]
    fn serve(&mut self, peer: u32, packet: &[u8]) -> bool {
        if packet[0] == kind::SYNC {
            self.send_credit(peer);
        } else if self.serve_request(peer, packet) {
            self.count_served(peer, wire::cost(packet.len()));
        } else {
            return false;
        }
        true
    }

    #[inline(always)]
    pub(super) fn count_served(&mut self, peer: u32, cost: u64) {
        let state = &mut self.peers[peer];
        state.served += cost;
        if state.served - state.served_reported >= WINDOW / 4 {
            self.send_credit(peer);
        }
    }

    #[inline(never)]
    fn on_control(&mut self, peer: u32, packet: &[u8]) {
        // What does not decode comes from a faulty peer, and changes nothing.
        let Some((control, payload)) = Control::decode(packet) else { return };
        match control {
            Control::Ack { status, overflowed, cookie, len, offset } => {
                self.on_ack(
                    peer,
                    cookie,
                    (wire::failure(status), overflowed != 0),
                    (len, offset),
                    payload,
                );
            }
            Control::Credit { served } => self.on_credit(peer, served),
            Control::Bye { served } => {
                self.on_credit(peer, served);
                self.on_down(peer, ErrorKind::PeerGone);
            }
            Control::Hello { .. } => self.on_hello(peer),
            Control::Held {} => self.peers[peer].holds_ours = true,
            Control::Send { cookie, landing, len } => self.on_send(peer, cookie, landing, len),
            Control::Data { landing } => self.on_data(peer, landing, payload),
            Control::Reply { cookie, position } => self.on_reply(peer, cookie, position, payload),
            Control::Help { cell, cookie, landing, claim, place, from, len } => {
                self.on_help(
                    peer,
                    (cookie, landing),
                    (cell, claim),
                    place,
                    from as usize..len as usize,
                );
            }
            Control::Helped { status, landing } => {
                self.on_helped(peer, landing, wire::failure(status))
            }
            Control::Attach { region, generation, name } => {
                self.on_attach(peer, region, generation, name)
            }
            Control::Grant { status, name, terms } => {
                self.on_grant(peer, name, wire::failure(status), terms)
            }
            Control::Recall { name } => self.on_recall(peer, name),
            Control::Release { region, name } => self.regions.on_release(peer, region, name),
            Control::Teach { index } => self.on_teach(peer, index, payload),
            Control::Learnt { index } => self.on_learnt(peer, index),
        }
    }

    fn on_credit(&mut self, peer: u32, served: u64) {
        let state = &mut self.peers[peer];
        (state.credited, state.holds_ours) = (served.clamp(state.credited, state.sent), false);
    }

    #[inline(never)]
    fn on_notice(&mut self, rail: usize, notice: Notice) {
        match notice {
            Notice::Packet { link, .. } => {
                self.on_packet(rail, link, packet_of(&notice, link).unwrap_or_default())
            }
            Notice::Signal { link, data } => {
                let peer = self.rails[rail].peers.get(link.0 as usize).copied().flatten();
                if let Some(signal) = peer.and_then(|peer| self.native_signal(peer, data)) {
                    let packet = &mut [0; wire::MAX_HEADER][..signal.encoded_len()];
                    signal.encode(packet);
                    self.on_packet(rail, link, packet);
                }
            }
            Notice::SourceFree { context } => self.on_source_free(context),
            Notice::Finished { context, failure, old } => self.on_finished(context, failure, old),
            Notice::Down { link, gone } => match self.rails[rail].peers.get(link.0 as usize) {
                Some(&Some(peer)) => {
                    self.on_down(
                        peer,
                        if gone { ErrorKind::PeerGone } else { ErrorKind::PeerUnreachable },
                    );
                }
                _ => self.rails[rail].transport.disconnect(link),
            },
        }
    }

    pub(super) fn add_chore(&mut self, peer: u32) {
        if !std::mem::replace(&mut self.peers[peer].has_chores, true) {
            self.chores.push(peer);
        }
    }

    /// Returns whether anything moved. `drained` says that the transports have nothing more.
    #[inline(never)]
    fn do_chores(&mut self, drained: bool) -> bool {
        let (mut busy, mut index) = (false, 0);
        while let Some(&peer) = self.chores.get(index) {
            busy |= self.send_backlog(peer) | self.serve_held(peer) | self.start_waiting_jobs(peer);
            busy |= self.post_deferred(peer) | self.send_streams(peer);
            self.fire_ripe();
            let state = &mut self.peers[peer];
            let waiting = state.backlog.len() + state.held.len() + state.waiting_jobs.len();
            state.has_chores = waiting + state.deferred.len() + state.streams.len() != 0;
            if state.has_chores {
                index += 1;
            } else {
                self.chores.swap_remove(index);
            }
        }
        // An initiator that is polling gets the time that it takes us to run out of other work.
        if drained || self.is_due(16) {
            busy |= self.take_back_offer();
            self.fire_ripe();
        }
        busy
    }

    /// True once in `period` calls, which is a power of two.
    #[inline(always)]
    pub(super) fn is_due(&mut self, period: u32) -> bool {
        self.ticks = self.ticks.wrapping_add(1);
        self.ticks & (period - 1) == 0
    }

    fn serve_held(&mut self, peer: u32) -> bool {
        let mut served = false;
        while let Some(packet) = self.peers[peer].held.pop_front() {
            if !self.serve(peer, &packet) {
                self.peers[peer].held.push_front(packet);
                break;
            }
            served = true;
            self.fire_ripe();
        }
        if served && self.peers[peer].knows_held {
            self.send_credit(peer);
        }
        self.retire_if_delivered(peer);
        served
    }

    /// Tells peers that their requests are held, and returns whether ours are too.
    pub(super) fn check_stall(&mut self) -> bool {
        let mut holds_any = false;
        for index in 0..self.chores.len() {
            let peer = self.chores[index];
            let state = &mut self.peers[peer];
            if !state.held.is_empty() {
                holds_any = true;
                if !std::mem::replace(&mut state.knows_held, true) {
                    self.send_control(peer, Control::Held {});
                }
            }
        }
        holds_any && self.peers.values().any(|state| state.holds_ours)
    }

    pub(super) fn overcommit_once(&mut self) {
        self.reports.overcommit = true;
        self.do_chores(false);
        self.reports.overcommit = self.phase != Phase::Open;
    }

    pub(super) fn prepare_sleep(&mut self, sleep: &mut Sleep) -> bool {
        // The program may have drained a queue since the last round.
        let mut may_sleep = !self.do_chores(true);
        self.regions.limit_sleep(sleep);
        for rail in &mut self.rails {
            may_sleep &= rail.transport.arm(sleep);
        }
        may_sleep
    }
}
