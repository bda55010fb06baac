//! Turning packets and native operations into work requests.

use std::ptr::NonNull;

use rma_core::transport::{
    AtomicOp, AtomicSpec, Datatype, Link, NativeOp, Notice, RemoteMemory, racy_copy,
};
use rma_core::{Error, ErrorKind, Result};
use unirma_rdma_sys::*;

use crate::connection::{Connection, State};
use crate::endpoint::Verbs;
use crate::limits::{MAX_INLINE, MAX_PACKET};
use crate::sends::{Held, Local, Request};

/// The verdict on a call that would add a request.
enum Admission {
    Accept,
    Refuse,
    /// The link has failed, for this reason.
    Discard(ErrorKind),
}

impl Verbs {
    #[inline(always)]
    fn admit(&mut self, link: Link) -> Admission {
        let Some(connection) = self.connections.get(link) else {
            return Admission::Discard(ErrorKind::Invalid);
        };
        match connection.state {
            State::Failed(kind) | State::Down(kind) => Admission::Discard(kind),
            State::Failing(..) => Admission::Refuse,
            _ if connection.sends.is_empty() => Admission::Accept,
            _ if connection.sends.has_room() && self.credit > 0 => Admission::Accept,
            _ => Admission::Refuse,
        }
    }

    /// Returns false, having made sure that room will come.
    #[cold]
    fn refuse_call(&mut self, link: Link) -> bool {
        self.has_refused = true;
        if self.connections.get(link).is_some_and(|c| !c.sends.is_empty()) {
            self.probe(link);
        }
        false
    }

    /// Accepts the request that `write` describes, on a link that has been admitted.
    #[inline(always)]
    fn issue(&mut self, link: Link, held: Option<Held>, write: impl FnOnce(&mut Request)) {
        let Some(connection) = self.connections.get(link) else { return };
        write(connection.sends.next());
        connection.sends.commit(held);
        self.credit -= 1;
        // A thread that is asleep would not ring the doorbell.
        if !connection.sends.may_wait(self.polls) || self.sleepers > 0 {
            self.ring(link);
        } else if connection.sends.chained() == 1 {
            self.chained.push(link);
        }
    }

    #[inline]
    pub(crate) fn ring(&mut self, link: Link) {
        // Unsignalled requests on idle links must not come to hold all the credit.
        let signal = self.credit < self.limits.requests / 2;
        if let Some(connection) = self.connections.get(link).filter(|c| c.state == State::Open)
            && let Some(pair) = &connection.pair
            && !connection.sends.ring(pair, signal)
        {
            self.fail(link, ErrorKind::Fabric);
        }
    }

    #[inline]
    pub(crate) fn send_packet(
        &mut self,
        link: Link,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        assert!(len <= MAX_PACKET, "a packet of {len} bytes breaks the contract");
        match self.admit(link) {
            Admission::Accept => {}
            Admission::Refuse => return self.refuse_call(link),
            Admission::Discard(_) => {
                fill(&mut bytemuck::cast_slice_mut(&mut vec![0u64; len.div_ceil(8)])[..len]);
                return true;
            }
        }
        if len <= self.limits.inline as usize {
            self.issue(link, None, |request| {
                fill(&mut bytemuck::bytes_of_mut(&mut request.inline)[..len]);
                (request.wr.opcode, request.wr.send_flags) = (IBV_WR_SEND, IBV_SEND_INLINE);
                request.entry.length = len as u32;
            });
            return true;
        }
        let Some(buffer) = self.staging.take() else { return self.refuse_call(link) };
        // SAFETY: the buffer is free, and holds any packet.
        fill(unsafe { buffer.bytes(len).as_mut() });
        self.issue(link, Some(Held { context: None, local: Local::Outgoing(buffer) }), |request| {
            (request.wr.opcode, request.wr.send_flags) = (IBV_WR_SEND, 0);
            request.entry = buffer.entry(len);
        });
        true
    }

    /// The operations that the NIC can do on `datatype`.
    pub(crate) fn native_atomics(&self, datatype: Datatype) -> u32 {
        let is_native = self.limits.atomics && matches!(datatype, Datatype::U64 | Datatype::I64);
        if is_native { AtomicOp::Sum.bit() | AtomicOp::SwapIfEqual.bit() } else { 0 }
    }

    fn check(&self, op: &NativeOp, remote: RemoteMemory) -> Result<()> {
        let is_native = match op {
            NativeOp::Write(local) | NativeOp::Signal(local, _) | NativeOp::Read(local) => {
                (1..=self.limits.max_transfer).contains(&local.len())
            }
            NativeOp::Atomic(spec, _) => {
                self.native_atomics(spec.datatype) & spec.op.bit() != 0
                    && remote.address.is_multiple_of(8)
            }
        };
        if is_native {
            return Ok(());
        }
        let cause = format!("{} cannot do {op:?} natively", self.device.name);
        Err(Error::new(ErrorKind::Invalid, cause))
    }

    /// Posts a small write straight from its source, if nothing is in the way.
    ///
    /// # Safety
    /// The source is valid.
    #[inline(always)]
    pub(crate) unsafe fn write_inline(
        &mut self,
        link: Link,
        source: NonNull<[u8]>,
        remote: RemoteMemory,
        context: u64,
    ) -> bool {
        let Some(Connection { pair, sends, .. }) = self.connections.slot(link) else {
            return false;
        };
        if !(1..=self.limits.inline as usize).contains(&source.len())
            || !sends.can_post_at_once()
            || self.credit <= 0
        {
            return false;
        }
        let target = wr_rdma { remote_addr: remote.address, rkey: remote.key as u32 };
        // SAFETY: the caller's promise, and only an open link, which has its pair, can post at once.
        let posted = unsafe {
            sends.write_inline(pair.as_ref().unwrap_unchecked(), entry(source, 0), target)
        };
        self.note_inline(link, context, posted);
        true
    }

    /// It is out of line, so that none of it is done before the doorbell.
    #[inline(never)]
    fn note_inline(&mut self, link: Link, context: u64, posted: bool) {
        if let Some(connection) = self.connections.get(link) {
            connection.sends.hold_inline(context);
            self.credit -= 1;
        }
        if !posted {
            self.fail(link, ErrorKind::Fabric);
        }
    }

    /// # Safety
    /// As for [`rma_core::transport::Transport::start`].
    pub(crate) unsafe fn start_native(
        &mut self,
        link: Link,
        op: NativeOp,
        remote: RemoteMemory,
        context: u64,
    ) -> Result<bool> {
        self.check(&op, remote)?;
        match self.admit(link) {
            Admission::Accept => {}
            Admission::Refuse => return Ok(self.refuse_call(link)),
            Admission::Discard(kind) => {
                let finished = Notice::Finished { context, failure: Some(kind), old: [0; 8] };
                self.notices.push_back((finished, None));
                return Ok(true);
            }
        }
        let placed = match op {
            NativeOp::Write(source) | NativeOp::Signal(source, _) => {
                // SAFETY: the caller's promise.
                unsafe { self.place_source(source, context) }?
            }
            NativeOp::Read(sink) => self.place_sink(sink)?,
            NativeOp::Atomic(..) => self.staging.take().map(|b| (Local::Fetched(b), b.entry(8))),
        };
        let Some((local, entry)) = placed else { return Ok(self.refuse_call(link)) };
        let is_inline = matches!(local, Local::Inline);
        self.issue(link, Some(Held { context: Some(context), local }), |request| {
            let (remote_addr, rkey) = (remote.address, remote.key as u32);
            let rdma = wr_target { rdma: wr_rdma { remote_addr, rkey } };
            (request.wr.opcode, request.wr.wr) = match op {
                NativeOp::Write(_) => (IBV_WR_RDMA_WRITE, rdma),
                NativeOp::Signal(_, data) => {
                    request.wr.imm_data = data.to_be();
                    (IBV_WR_RDMA_WRITE_WITH_IMM, rdma)
                }
                NativeOp::Read(_) => (IBV_WR_RDMA_READ, rdma),
                NativeOp::Atomic(spec, value) => atomic(&spec, value, remote_addr, rkey),
            };
            request.wr.send_flags = if is_inline { IBV_SEND_INLINE } else { 0 };
            request.entry = entry;
            if let (true, NativeOp::Write(source) | NativeOp::Signal(source, _)) = (is_inline, op) {
                let to = request.inline.as_mut_ptr().cast();
                // SAFETY: the source is valid, and short enough to go inline.
                unsafe { racy_copy(to, source.as_ptr().cast(), source.len()) };
            }
        });
        Ok(true)
    }

    /// # Safety
    /// The source is valid.
    unsafe fn place_source(&mut self, source: NonNull<[u8]>, context: u64) -> Result<Placed> {
        let len = source.len();
        if len <= self.limits.inline as usize {
            return Ok(Some((Local::Inline, entry(source, 0))));
        }
        if len > MAX_INLINE
            && let Some(placed) = self.place_directly(source, false)
        {
            return placed;
        }
        let Some(buffer) = self.staging.take() else { return Ok(None) };
        // SAFETY: the caller's promise, and the buffer is free and long enough.
        unsafe { racy_copy(buffer.bytes(len).as_ptr().cast(), source.as_ptr().cast(), len) };
        if len > MAX_INLINE {
            self.notices.push_back((Notice::SourceFree { context }, None));
        }
        Ok(Some((Local::Outgoing(buffer), buffer.entry(len))))
    }

    fn place_sink(&mut self, sink: NonNull<[u8]>) -> Result<Placed> {
        self.place_directly(sink, true).unwrap_or_else(|| {
            Ok(self.staging.take().map(|b| (Local::Incoming(b, sink), b.entry(sink.len()))))
        })
    }

    /// `None` means that the memory is not registered, and is short enough to be copied.
    fn place_directly(
        &mut self,
        memory: NonNull<[u8]>,
        for_writing: bool,
    ) -> Option<Result<Placed>> {
        if let Some(region) = self.registry.covering(memory, for_writing) {
            let entry = entry(memory, region.lkey);
            return Some(Ok(Some((Local::Registered(region), entry))));
        }
        (memory.len() > MAX_PACKET).then(|| match self.registry.pin(memory, for_writing) {
            Ok(region) => {
                self.pins += 1;
                let entry = entry(memory, region.lkey);
                Ok(Some((Local::Pinned(region), entry)))
            }
            // What other operations have pinned may be all that is in the way.
            Err(_) if self.pins > 0 => Ok(None),
            Err(error) => Err(error),
        })
    }
}

/// Where the device finds an operation's local memory, or `None` if it has to wait.
type Placed = Option<(Local, ibv_sge)>;

fn entry(memory: NonNull<[u8]>, lkey: u32) -> ibv_sge {
    let addr = memory.as_ptr().expose_provenance() as u64;
    ibv_sge { addr, length: memory.len() as u32, lkey }
}

fn atomic(spec: &AtomicSpec, value: [u8; 8], remote_addr: u64, rkey: u32) -> (u32, wr_target) {
    let value = u64::from_ne_bytes(value);
    let (opcode, compare_add, swap) = match spec.op {
        AtomicOp::Sum => (IBV_WR_ATOMIC_FETCH_AND_ADD, value, 0),
        _ => (IBV_WR_ATOMIC_CMP_AND_SWP, bytemuck::pod_read_unaligned(&spec.operand[..8]), value),
    };
    (opcode, wr_target { atomic: wr_atomic { remote_addr, compare_add, swap, rkey } })
}
