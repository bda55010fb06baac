//! Signalled puts as one native write with immediate data.
//!
//! The fabric carries 32 bits, and a signal has a region, an offset, a length and 64 bits. So when a
//! put recurs, the initiator teaches the target its *pattern*: the signal without the low bits of
//! its immediate data. From then on the write carries those bits and the pattern's index. Any
//! other signal follows its write as a packet.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::Engine;
use super::outbox::Packet;
use super::wire::{Control, Request, has};
use crate::transport::Transport;

const INDEX_BITS: u32 = 6;
const LOW_BITS: u32 = 32 - INDEX_BITS;
const LOW_MASK: u64 = (1 << LOW_BITS) - 1;
/// Signals are charged to the window only as they finish, so their number has to stay well below it.
const MAX_IN_FLIGHT: u8 = 16;

/// A region, its generation, an offset, a length, and the high bits of the immediate data.
type Pattern = [u64; 5];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    SeenOnce,
    Taught,
    Learnt { in_flight: u8 },
}

/// The patterns shared with one peer, by index. The tables are empty until they are needed.
#[derive(Default)]
pub struct Patterns {
    ours: Vec<(Pattern, Stage)>,
    theirs: Vec<Option<Request>>,
}

fn index_of(data: u32) -> usize {
    (data >> LOW_BITS) as usize
}

impl<T: Transport> Engine<T> {
    /// The 32 bits that stand for `signal`, if the peer knows its pattern. `end_native_signal`
    /// must then follow.
    pub(super) fn begin_native_signal(&mut self, peer: u32, mut signal: Request) -> Option<u32> {
        let state = &mut self.peers[peer];
        let native = self.rails[state.rail].capabilities.native.as_ref()?;
        if !native.signals
            || signal.has(has::FLAG)
            || signal.extent.len > native.max_transfer as u64
        {
            return None;
        }
        let low = signal.head.header & LOW_MASK;
        signal.head.header -= low;
        let Request { region, head, extent, .. } = signal;
        let pattern = [region, head.bits, head.offset, extent.len, head.header];
        let index = FxBuildHasher.hash_one(pattern) as u32 % (1 << INDEX_BITS);
        state.patterns.ours.resize(1 << INDEX_BITS, (Pattern::default(), Stage::SeenOnce));
        let (known, stage) = &mut state.patterns.ours[index as usize];
        match stage {
            // The peer may be about to use a pattern in any other stage.
            Stage::SeenOnce | Stage::Learnt { in_flight: 0 } if *known != pattern => {
                (*known, *stage) = (pattern, Stage::SeenOnce);
            }
            Stage::SeenOnce => {
                *stage = Stage::Taught;
                let teach = Control::Teach { index: index as u8 };
                let mut packet = vec![0; teach.encoded_len() + signal.encoded_len()];
                signal.encode(teach.encode(&mut packet));
                self.send_or_queue(peer, Packet::Bytes(packet));
            }
            Stage::Learnt { in_flight } if *known == pattern && *in_flight < MAX_IN_FLIGHT => {
                *in_flight += 1;
                return Some(index << LOW_BITS | low as u32);
            }
            Stage::Taught | Stage::Learnt { .. } => {}
        }
        None
    }

    /// The write has ended. If it `arrived`, the peer serves `signal` before our next packet, so
    /// from here on it counts as a request that gets no ack.
    pub(super) fn end_native_signal(
        &mut self,
        peer: u32,
        data: u32,
        signal: &Request,
        arrived: bool,
    ) {
        let state = &mut self.peers[peer];
        if let (_, Stage::Learnt { in_flight }) = &mut state.patterns.ours[index_of(data)] {
            *in_flight -= 1;
        }
        if arrived {
            state.charge(signal.encoded_len(), true);
        }
    }

    pub(super) fn on_teach(&mut self, peer: u32, index: u8, signal: &[u8]) {
        let theirs = &mut self.peers[peer].patterns.theirs;
        theirs.resize(1 << INDEX_BITS, None);
        if let Some(known) = theirs.get_mut(usize::from(index)) {
            *known = Request::decode(signal).map(|(signal, _)| signal);
            self.send_control(peer, Control::Learnt { index });
        }
    }

    pub(super) fn on_learnt(&mut self, peer: u32, index: u8) {
        let ours = &mut self.peers[peer].patterns.ours;
        if let Some((_, stage @ Stage::Taught)) = ours.get_mut(usize::from(index)) {
            *stage = Stage::Learnt { in_flight: 0 };
        }
    }

    /// The signal that a peer's 32 bits stand for.
    pub(super) fn native_signal(&self, peer: u32, data: u32) -> Option<Request> {
        let mut signal = (*self.peers[peer].patterns.theirs.get(index_of(data))?)?;
        signal.head.header |= u64::from(data) & LOW_MASK;
        Some(signal)
    }
}
