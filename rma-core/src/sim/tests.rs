//! What is particular to the sim. The loopback package runs the common contract on it.

use super::*;
use crate::transport::{AtomicOp, AtomicSpec};

/// An initiator, and a target with registered memory.
struct Pair {
    near: Sim,
    far: Sim,
    link: Link,
    memory: NonNull<[u8]>,
    registration: Registration,
    _words: Vec<u64>,
}

impl Pair {
    fn new(seed: u64, writable: bool) -> Self {
        let open = || Sim::open(SimOptions { seed, packets: false }).unwrap();
        let (mut near, mut far, mut words) = (open(), open(), vec![0u64; 512]);
        let link = near.connect(&far.address()).unwrap();
        far.connect(&near.address()).unwrap();
        let memory = NonNull::from(bytemuck::cast_slice_mut::<_, u8>(&mut words));
        // SAFETY: the words outlive both sims.
        let registration = unsafe { far.register(memory, writable) }.unwrap();
        Self { near, far, link, memory, registration, _words: words }
    }

    fn memory(&self) -> Vec<u8> {
        // SAFETY: nothing lands between polls.
        unsafe { self.memory.as_ref() }.to_vec()
    }

    fn start(&mut self, op: NativeOp, offset: u64) {
        let mut remote = self.registration.remote;
        remote.address += offset;
        // SAFETY: each test keeps its buffers to the end, and the sim checks the remote range.
        while !unsafe { self.near.start(self.link, op, remote, 7) }.unwrap() {}
    }

    /// Runs one operation, calling `watch` after each poll of the initiator.
    fn run(
        &mut self,
        op: NativeOp,
        offset: u64,
        mut watch: impl FnMut(&Self, Option<Notice>),
    ) -> Result<[u8; 8], ErrorKind> {
        self.start(op, offset);
        for _ in 0..10_000 {
            self.far.poll();
            let notice = self.near.poll();
            watch(self, notice);
            if let Some(Notice::Finished { context: 7, failure, old }) = notice {
                return failure.map_or(Ok(old), Err);
            }
        }
        panic!("the operation never finished");
    }
}

fn notices(sim: &mut Sim) -> Vec<Notice> {
    (0..1000).filter_map(|_| sim.poll()).collect()
}

fn failures(notices: &[Notice]) -> Vec<Option<ErrorKind>> {
    let failure = |notice: &Notice| match notice {
        Notice::Finished { failure, .. } => Some(*failure),
        _ => None,
    };
    notices.iter().filter_map(failure).collect()
}

fn downs(notices: &[Notice]) -> Vec<bool> {
    let gone = |notice: &Notice| match notice {
        Notice::Down { gone, .. } => Some(*gone),
        _ => None,
    };
    notices.iter().filter_map(gone).collect()
}

#[test]
fn options_parse_as_people_type_them() {
    let both = SimOptions { seed: 42, packets: true };
    for text in [" Seed = 42 , PACKETS,", "packets,seed=0x2A", &both.to_string()] {
        assert_eq!(text.parse::<SimOptions>().unwrap(), both);
    }
    assert_eq!("".parse::<SimOptions>().unwrap(), SimOptions::default());
    for text in ["seed", "seed=-1", "fast"] {
        let message = text.parse::<SimOptions>().unwrap_err().to_string();
        assert!(message.contains(text) && message.contains("packets"), "{message}");
    }
}

#[test]
fn writes_land_out_of_order_and_reads_bring_them_back() {
    let (mut end_came_first, mut freed) = (0, 0);
    for seed in 0..100 {
        let mut pair = Pair::new(seed, true);
        let mut source = vec![0u8; 4000];
        let bytes = NonNull::from(&mut source[..]);
        // SAFETY: the sim reads the source only inside a poll.
        let fill = |byte| unsafe { bytes.cast::<u8>().write_bytes(byte, bytes.len()) };
        fill(9);
        let outcome = pair.run(NativeOp::Write(bytes), 3, |pair, notice| {
            let memory = pair.memory();
            end_came_first += usize::from(memory[3] == 0 && memory[4002] == 9);
            if let Some(Notice::SourceFree { .. }) = notice {
                freed += 1;
                fill(1);
            }
        });
        outcome.unwrap();
        let mut copy = vec![5u8; 4096];
        pair.run(NativeOp::Read(NonNull::from(&mut copy[..])), 0, |_, _| ()).unwrap();
        assert_eq!(copy, [vec![0; 3], vec![9; 4000], vec![0; 93]].concat());
    }
    assert!(end_came_first > 0);
    assert!((1..100).contains(&freed));
}

#[test]
fn only_short_writes_read_their_source_at_the_start() {
    for (len, expected) in [(64, 1), (65, 2)] {
        let mut pair = Pair::new(0, true);
        let mut source = vec![1u8; len];
        let bytes = NonNull::from(&mut source[..]);
        pair.start(NativeOp::Write(bytes), 0);
        // SAFETY: the sim reads the source only inside a call.
        unsafe { bytes.cast::<u8>().write_bytes(2, len) };
        assert_eq!(failures(&notices(&mut pair.near)), [], "the target has not polled");
        notices(&mut pair.far);
        assert_eq!(failures(&notices(&mut pair.near)), [None]);
        assert_eq!(pair.memory()[..len], vec![expected; len]);
    }
}

#[test]
fn atomics_change_one_element_and_return_the_old_one() {
    use AtomicOp::*;
    let mut pair = Pair::new(1, true);
    let mut old = 0u32;
    for (op, value, operand, new) in [
        (Swap, u32::MAX, 0u32, u32::MAX),
        (Sum, 13, 0, 12),
        (And, 6, 0, 4),
        (Or, 5, 0, 5),
        (Xor, 3, 0, 6),
        (SwapIfEqual, 1, 7, 6),
        (SwapIfEqual, 1, 6, 1),
    ] {
        let op = NativeOp::Atomic(AtomicSpec::new(op, operand), bytemuck::cast([value, 0]));
        assert_eq!(pair.run(op, 4, |_, _| ()).unwrap()[..4], old.to_ne_bytes());
        assert_eq!(pair.memory()[..12], *bytemuck::bytes_of(&[0, new, 0]));
        old = new;
    }
    let product = NativeOp::Atomic(AtomicSpec::new(Product, 0u64), [0; 8]);
    // SAFETY: an atomic has no local memory.
    assert!(unsafe { pair.near.start(pair.link, product, pair.registration.remote, 0) }.is_err());
}

#[test]
fn a_bad_access_takes_the_link_down_at_both_ends() {
    let write = NativeOp::Write(NonNull::from(&[1u8; 8][..]));
    for (writable, registered, offset) in [(true, true, 4089), (false, true, 0), (true, false, 0)] {
        let mut pair = Pair::new(offset, writable);
        if !registered {
            pair.far.deregister(pair.registration.id);
        }
        pair.start(write, offset);
        notices(&mut pair.near);
        assert_eq!(downs(&notices(&mut pair.far)), [false]);
        let near = notices(&mut pair.near);
        assert_eq!((failures(&near), downs(&near)), (vec![Some(ErrorKind::Fabric)], vec![false]));
        assert_eq!(pair.memory(), [0; 4096]);
    }
}

#[test]
fn a_dropped_target_fails_each_operation_once() {
    let write = NativeOp::Write(NonNull::from(&[1u8; 100][..]));
    for seed in 0..50 {
        let mut pair = Pair::new(seed, true);
        (0..5).for_each(|_| pair.start(write, 0));
        (0..seed % 8).for_each(|_| _ = pair.near.poll());
        drop(pair.far);
        let near = notices(&mut pair.near);
        assert_eq!(failures(&near), [Some(ErrorKind::PeerGone); 5]);
        assert_eq!(downs(&near), [true]);
    }
}

#[test]
fn a_dropped_initiator_loses_what_has_not_landed() {
    let mut pair = Pair::new(0, true);
    pair.start(NativeOp::Write(NonNull::from(&[1u8; 100][..])), 0);
    notices(&mut pair.near);
    while !pair.near.send(pair.link, 8, |bytes| bytes.fill(1)) {}
    assert!(!pair.near.is_drained());
    pair.near = Sim::open(SimOptions::default()).unwrap();
    assert!(matches!(notices(&mut pair.far)[..], [Notice::Down { gone: true, .. }]));
    assert_eq!(pair.memory(), [0; 4096]);
}

#[test]
fn the_seed_decides_the_run() {
    let trace = |seed| {
        let mut sim = Sim::open(SimOptions { seed, packets: true }).unwrap();
        let link = sim.connect(&sim.address()).unwrap();
        let step = |_| (sim.send(link, 8, |bytes| bytes.fill(0)), sim.poll().is_some());
        (0..500).map(step).collect::<Vec<_>>()
    };
    assert_eq!(trace(1), trace(1));
    assert_ne!(trace(1), trace(2));
}
