//! Transfers by the fabric's own read, write and atomics, split to its limits.

use std::sync::Arc;

use super::Engine;
use super::outgoing::Audience;
use super::short_writes::SHORT_WRITE;
use super::slab::Slab;
use super::wire::{Request, allows};
use crate::kind::ErrorKind;
use crate::memory::span::Held;
use crate::raw::{Accepted, INLINE_MAX, Layout, Op, Span, Target, Verb};
use crate::transport::{NativeOp, RemoteMemory, Transport};

/// The most pieces of one job that are in flight.
const PIECES_IN_FLIGHT: u32 = 256;

#[derive(Clone, Copy)]
pub enum Owner {
    Operation { slot: u32, attachment: u32, offset: u64 },
    Landing(u32),
}

/// A transfer of `len` bytes. Its owner keeps the local memory alive.
pub struct Job {
    peer: u32,
    owner: Owner,
    verb: Verb,
    source: Held,
    sink: Held,
    remote: RemoteMemory,
    /// Where the remote elements of an atomic lie.
    layout: Option<Arc<Layout>>,
    /// The immediate data of a put that is one piece.
    immediate: Option<u32>,
    len: usize,
    started: usize,
    in_flight: u32,
    /// Pieces that may still read the source.
    reading: u32,
    failure: Option<ErrorKind>,
}

impl Job {
    pub fn new(
        peer: u32,
        owner: Owner,
        verb: Verb,
        source: Span<'_>,
        sink: Span<'_>,
        remote: RemoteMemory,
    ) -> Self {
        let hold = |span| Held::new(Span { keep: None, ..span });
        Self {
            peer,
            owner,
            verb,
            source: hold(source),
            sink: hold(sink),
            remote,
            layout: None,
            immediate: None,
            len: source.len.max(sink.len),
            started: 0,
            in_flight: 0,
            reading: 0,
            failure: None,
        }
    }

    fn is_all_started(&self) -> bool {
        self.started == self.len || self.failure.is_some()
    }

    /// The next piece, its length, and its offset in the remote memory.
    fn next_piece(&self, max_transfer: usize) -> Option<(NativeOp, usize, usize)> {
        let len = max_transfer.min(self.len - self.started);
        match self.verb {
            Verb::Put => {
                let source = self.source.span().contiguous(self.started, len)?;
                let signal = self.immediate.map(|data| NativeOp::Signal(source, data));
                Some((signal.unwrap_or(NativeOp::Write(source)), len, self.started))
            }
            Verb::Get => Some((
                NativeOp::Read(self.sink.span().contiguous(self.started, len)?),
                len,
                self.started,
            )),
            Verb::Atomic(spec) | Verb::Fetch(spec) => {
                let (mut value, len) = ([0; 8], spec.datatype.size());
                self.source.span().read(self.started, value.get_mut(..len)?);
                let offset = self
                    .layout
                    .as_ref()
                    .map_or(self.started, |layout| layout.run_at(self.started, len).offset);
                Some((NativeOp::Atomic(spec, value), len, offset))
            }
        }
    }
}

struct Piece {
    job: u32,
    position: usize,
    is_reading: bool,
}

pub struct Jobs {
    jobs: Slab<Job>,
    pieces: Slab<Piece>,
}

impl Jobs {
    pub fn new() -> Self {
        Self { jobs: Slab::new("native transfer"), pieces: Slab::new("native operation") }
    }
}

impl<T: Transport> Engine<T> {
    /// Whether a checked keyed operation should, or must, go by the fabric.
    pub(super) fn suits_native(&self, op: &Op<'_>, peer: u32) -> bool {
        let Target::Keyed { attachment, layout, .. } = op.target else { return false };
        let Some(native) = &self.rails[self.peers[peer].rail].capabilities.native else {
            return false;
        };
        let (terms, len) = (&self.attachments[attachment.0.slot()].terms, op.size());
        let is_plain =
            layout.or(op.source.layout).or(op.sink.layout).is_none() && len >= native.min_transfer;
        len != 0
            && terms.allow(allows::NATIVE)
            && match op.verb {
                // A small source has to be free when the post returns, and one packet carries it
                // together with any signal.
                Verb::Put => {
                    let signals = op.header.is_some() || op.flag.is_some();
                    is_plain && (len > INLINE_MAX || len <= native.max_inject && !signals)
                }
                Verb::Get => is_plain,
                Verb::Atomic(_) | Verb::Fetch(_) => terms.allow(allows::NATIVE_ATOMICS),
            }
    }

    pub(super) fn issue_native(
        &mut self,
        op: &Op<'_>,
        audience: Audience,
        request: &Request,
    ) -> Option<Accepted> {
        let Target::Keyed { attachment, offset, layout } = op.target else { return None };
        if !self.peers[audience.peer].waiting_jobs.is_empty() {
            return None;
        }
        let signal = request.into_signal(op.size());
        // Only a packet can carry the cookie that an ack needs.
        let immediate = signal
            .filter(|_| !audience.wants_ack())
            .and_then(|signal| self.begin_native_signal(audience.peer, signal));
        let (slot, attachment) = (self.open_operation(audience), attachment.0.slot());
        let key = &mut self.attachments[attachment];
        key.jobs += 1;
        let owner = Owner::Operation { slot, attachment, offset };
        let job =
            Job::new(audience.peer, owner, op.verb, op.source, op.sink, key.terms.remote(offset));
        let operation = &mut self.operations[slot];
        (operation.source, operation.sink) = (Held::new(op.source), Held::new(op.sink));
        (operation.has_job, operation.signal) = (true, signal.map(Box::new));
        let job = self.add_job(Job { layout: layout.cloned(), immediate, ..job });
        let state = &mut self.native.jobs[job];
        let is_small = op.source.len <= INLINE_MAX;
        if is_small && !state.is_all_started() {
            state.source = Held::copying(op.source);
        }
        if is_small || (state.is_all_started() && state.reading == 0) {
            self.on_source_sent(slot);
        }
        let accepted = self.accept(slot);
        self.review_job(job);
        Some(accepted)
    }

    pub(super) fn run_job(&mut self, job: Job) {
        let job = self.add_job(job);
        self.review_job(job);
    }

    fn add_job(&mut self, job: Job) -> u32 {
        let peer = job.peer;
        self.peers[peer].link_users += 1;
        let job = self.native.jobs.insert(job).slot();
        if self.peers[peer].waiting_jobs.is_empty() {
            self.start_pieces(job);
        }
        if !self.native.jobs[job].is_all_started() {
            self.peers[peer].waiting_jobs.push_back(job);
            self.add_chore(peer);
        }
        job
    }

    /// Returns whether any piece started or failed.
    fn start_pieces(&mut self, slot: u32) -> bool {
        let job = &mut self.native.jobs[slot];
        let state = &self.peers[job.peer];
        let rail = &mut self.rails[state.rail];
        let Some(native) = &rail.capabilities.native else { return false };
        let before = (job.started, job.failure);
        while !job.is_all_started() && job.in_flight < PIECES_IN_FLIGHT {
            let Some((op, len, offset)) = job.next_piece(native.max_transfer) else {
                job.failure = Some(ErrorKind::Fabric);
                break;
            };
            let is_reading = matches!(job.verb, Verb::Put) && len > native.max_inject;
            let piece = self
                .native
                .pieces
                .insert(Piece { job: slot, position: job.started, is_reading })
                .slot();
            let remote = RemoteMemory {
                address: job.remote.address.wrapping_add(offset as u64),
                ..job.remote
            };
            // SAFETY: the job's owner keeps the local memory until the job ends, and the peer keeps
            // its registration until our lease is back or we have answered its request.
            let started = unsafe { rail.transport.start(state.link, op, remote, piece.into()) };
            if !matches!(started, Ok(true)) {
                self.native.pieces.remove(piece);
                job.failure = started.err().map(|error| error.kind());
                break;
            }
            job.started += len;
            job.in_flight += 1;
            job.reading += u32::from(is_reading);
        }
        (job.started, job.failure) != before
    }

    pub(super) fn start_waiting_jobs(&mut self, peer: u32) -> bool {
        let mut busy = false;
        while let Some(&job) = self.peers[peer].waiting_jobs.front() {
            busy |= self.start_pieces(job);
            if !self.native.jobs[job].is_all_started() {
                break;
            }
            self.peers[peer].waiting_jobs.pop_front();
            self.review_job(job);
        }
        busy
    }

    pub(super) fn on_source_free(&mut self, context: u64) {
        if context & SHORT_WRITE == 0
            && let Some(piece) = self.native.pieces.at(context as u32)
            && std::mem::take(&mut piece.is_reading)
        {
            let job = piece.job;
            self.native.jobs[job].reading -= 1;
            self.review_job(job);
        }
    }

    pub(super) fn on_finished(&mut self, context: u64, failure: Option<ErrorKind>, old: [u8; 8]) {
        if context & SHORT_WRITE != 0 {
            return self.end_short_write((context - SHORT_WRITE) as u32, failure);
        }
        if self.native.pieces.at(context as u32).is_none() {
            return;
        }
        let piece = self.native.pieces.remove(context as u32);
        let job = &mut self.native.jobs[piece.job];
        job.in_flight -= 1;
        job.reading -= u32::from(piece.is_reading);
        job.failure = job.failure.or(failure);
        if let (Verb::Fetch(spec), None) = (job.verb, failure) {
            job.sink.span().write(piece.position, &old[..spec.datatype.size()]);
        }
        if failure.is_some() {
            self.peers[job.peer].waiting_jobs.retain(|&waiting| waiting != piece.job);
        }
        self.review_job(piece.job);
    }

    pub(super) fn fail_jobs(&mut self, peer: u32, kind: ErrorKind) {
        for job in std::mem::take(&mut self.peers[peer].waiting_jobs) {
            self.native.jobs[job].failure = Some(kind);
            self.review_job(job);
        }
    }

    /// Reports whichever completions a job has reached.
    fn review_job(&mut self, slot: u32) {
        let job = &self.native.jobs[slot];
        if !job.is_all_started() || job.reading != 0 {
            return;
        }
        if job.in_flight != 0 {
            if let Owner::Operation { slot, .. } = job.owner {
                self.on_source_sent(slot);
            }
            return;
        }
        let Job { peer, owner, failure, immediate, .. } = self.native.jobs.remove(slot);
        let gone = self.peers[peer].gone;
        let failure = failure.map(|kind| gone.unwrap_or(kind));
        match owner {
            Owner::Landing(landing) => self.end_landing(landing, failure),
            Owner::Operation { slot, attachment, offset } => {
                let operation = &mut self.operations[slot];
                operation.has_job = false;
                match (operation.signal.take(), immediate) {
                    (Some(signal), Some(data)) => {
                        self.end_native_signal(peer, data, &signal, failure.or(gone).is_none());
                        self.end_whole(slot, failure.or(gone), offset);
                    }
                    (Some(mut signal), None) if failure.or(gone).is_none() => {
                        signal.head.cookie = slot + 1;
                        self.on_source_sent(slot);
                        self.promise_request(peer, &signal);
                    }
                    (Some(_), None) => self.end_whole(slot, failure.or(gone), offset),
                    (None, _) => self.end_whole(slot, failure, offset),
                }
                self.attachments[attachment].jobs -= 1;
                self.release_if_drained(attachment);
            }
        }
        self.leave_link(peer);
    }
}
