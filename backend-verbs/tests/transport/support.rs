//! Endpoints that remember what they hear, and loops that keep several moving.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use rma_backend_verbs::{Verbs, VerbsOptions};
use rma_core::transport::{ErrorKind, Link, NativeOp, Notice, RemoteMemory, Sleep, Transport};
use unirma_verbs_stub::{Device, FUNCTIONS, Spec, unplug_all};

pub const LIMIT: Duration = Duration::from_secs(60);
pub const UNREACHABLE_AFTER: Duration = Duration::from_secs(2);

pub struct Node {
    pub verbs: Verbs,
    pub packets: VecDeque<(Link, Vec<u8>)>,
    pub finished: Vec<(u64, Result<u64, ErrorKind>)>,
    pub signals: Vec<(Link, u32)>,
    pub downs: Vec<(Link, bool)>,
}

pub fn open_stub(selector: &str) -> rma_core::Result<Verbs> {
    let options = VerbsOptions { unreachable_after: Some(UNREACHABLE_AFTER), ..selector.parse()? };
    // SAFETY: the stub follows the manual.
    unsafe { Verbs::open_with(&FUNCTIONS, &options) }
}

/// A node on a stub device of its own.
pub fn on(spec: Spec) -> (Node, &'static Device) {
    unplug_all();
    let device = Device::plug(spec);
    (Node::new(open_stub("").unwrap()), device)
}

pub fn stub() -> Node {
    on(Spec::default()).0
}

/// The least of everything.
pub fn tiny_spec() -> Spec {
    let (max_qp_wr, max_srq_wr, max_cqe, max_inline, max_msg_sz) = (4, 4, 64, 0, 1 << 14);
    Spec {
        max_qp_wr,
        max_srq_wr,
        max_cqe,
        max_inline,
        max_msg_sz,
        max_rd_atom: 1,
        mtu: 1,
        ..Spec::default()
    }
}

#[cfg(feature = "device-tests")]
pub fn real() -> Node {
    let options = VerbsOptions { unreachable_after: Some(UNREACHABLE_AFTER), ..Default::default() };
    Node::new(Verbs::open(&options).unwrap())
}

/// Packet number `n`.
pub fn packet(n: usize, len: usize) -> Vec<u8> {
    let mut bytes: Vec<_> = (n..n + len).map(|n| (n % 251) as u8).collect();
    bytes[..8].copy_from_slice(&(n as u64).to_ne_bytes());
    bytes
}

impl Node {
    pub fn new(verbs: Verbs) -> Self {
        Self {
            verbs,
            packets: VecDeque::new(),
            finished: Vec::new(),
            signals: Vec::new(),
            downs: Vec::new(),
        }
    }

    pub fn connect(&mut self, to: &Self) -> Link {
        self.verbs.connect(&to.verbs.address()).unwrap()
    }

    pub fn poll(&mut self) {
        while let Some(notice) = self.verbs.poll() {
            match notice {
                Notice::Packet { link, bytes } => {
                    assert!(bytes.cast::<u64>().is_aligned());
                    // SAFETY: there has been no poll since.
                    self.packets.push_back((link, unsafe { bytes.as_ref() }.to_vec()));
                }
                Notice::Finished { context, failure, old } => {
                    self.finished.push((context, failure.map_or(Ok(u64::from_ne_bytes(old)), Err)));
                }
                Notice::Signal { link, data } => self.signals.push((link, data)),
                Notice::Down { link, gone } => self.downs.push((link, gone)),
                Notice::SourceFree { .. } => {}
            }
        }
    }

    pub fn try_send(&mut self, link: Link, packet: &[u8]) -> bool {
        self.verbs.send(link, packet.len(), |bytes| bytes.copy_from_slice(packet))
    }

    /// Tests keep their memory until its operations end, and the device checks the remote range.
    pub fn try_start(
        &mut self,
        link: Link,
        op: NativeOp,
        remote: RemoteMemory,
        context: u64,
    ) -> bool {
        if let NativeOp::Write(source) = op
            && source.len() <= 256
            // SAFETY: as above.
            && unsafe { self.verbs.start_short_write(link, source, remote, context) }
        {
            return true;
        }
        // SAFETY: as above.
        unsafe { self.verbs.start(link, op, remote, context) }.unwrap()
    }

    /// Leaks `len` zeroed bytes, and opens them to peers.
    pub fn expose(&mut self, len: usize) -> (Memory, RemoteMemory) {
        let memory = Memory::new(len);
        // SAFETY: the memory is never freed.
        (memory, unsafe { self.verbs.register(memory.0, true) }.unwrap().remote)
    }

    /// Polls and sleeps until `done`.
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        loop {
            self.poll();
            if done(self) {
                return;
            }
            let mut sleep = Sleep::new(LIMIT, false);
            if self.verbs.arm(&mut sleep) {
                sleep.run();
            }
            self.verbs.disarm();
            assert!(start.elapsed() < LIMIT, "the wait never ended");
        }
    }

    /// Keeps moving for `time`, in which no link may go down.
    pub fn stays_up(&mut self, time: Duration) {
        let start = Instant::now();
        self.until(|_| start.elapsed() > time);
        assert_eq!(self.downs, []);
    }

    /// Does one native operation with no help from the target.
    pub fn run(
        &mut self,
        link: Link,
        op: NativeOp,
        remote: RemoteMemory,
    ) -> Result<u64, ErrorKind> {
        self.until(|node| node.try_start(link, op, remote, 7));
        self.until(|node| !node.finished.is_empty());
        let [(7, outcome)] = std::mem::take(&mut self.finished)[..] else {
            panic!("a stray notice")
        };
        outcome
    }
}

/// Polls both until `done`.
pub fn both(a: &mut Node, b: &mut Node, mut done: impl FnMut(&mut Node, &mut Node) -> bool) {
    let start = Instant::now();
    while !done(a, b) {
        a.poll();
        b.poll();
        assert!(start.elapsed() < LIMIT, "the wait never ended");
    }
}

/// Completes a handshake, and returns each one's link to the other.
pub fn join(a: &mut Node, b: &mut Node) -> (Link, Link) {
    let link = a.connect(b);
    assert!(a.try_send(link, &packet(0, 8)));
    both(a, b, |_, b| !b.packets.is_empty());
    (link, b.packets.pop_front().unwrap().0)
}

/// Bytes that are aligned to 8 and never freed.
#[derive(Clone, Copy)]
pub struct Memory(pub NonNull<[u8]>);

impl Memory {
    pub fn new(len: usize) -> Self {
        let words = vec![0u64; len.div_ceil(8)].leak();
        Self(NonNull::from(&mut bytemuck::cast_slice_mut(words)[..len]))
    }

    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.0.len());
        // SAFETY: the part is within the whole.
        Self(NonNull::slice_from_raw_parts(unsafe { self.0.cast().add(offset) }, len))
    }

    pub fn get(self) -> Vec<u8> {
        // SAFETY: tests look only while no operation is writing.
        unsafe { self.0.as_ref() }.to_vec()
    }

    pub fn set(mut self, bytes: &[u8]) -> Self {
        // SAFETY: as above.
        unsafe { self.0.as_mut() }.copy_from_slice(bytes);
        self
    }
}

pub fn at(remote: RemoteMemory, offset: usize) -> RemoteMemory {
    RemoteMemory { address: remote.address + offset as u64, ..remote }
}
