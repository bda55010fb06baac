//! Which native operations the engine asks of a transport, seen through a spy on the sim.

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rma_core::sim::{Sim, SimOptions};
use rma_core::transport::*;
use rma_core::{Access, Endpoint, Engine, Event, Lent, Put, Queue, Remote};

const LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Seen {
    packets: usize,
    writes: usize,
    signals: usize,
}

struct Spy(Sim, Arc<Mutex<Seen>>);

macro_rules! pass_on {
    ($($name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, $($arg: $type),*) -> $result { self.0.$name($($arg),*) }
    )*};
}

// SAFETY: every call is the sim's.
unsafe impl Transport for Spy {
    pass_on! {
        connect(address: &[u8]) -> Result<Link>;
        disconnect(link: Link) -> ();
        poll() -> Option<Notice>;
        is_drained() -> bool;
        arm(sleep: &mut Sleep) -> bool;
        disarm() -> ();
        deregister(id: u64) -> ();
    }

    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    fn address(&self) -> Vec<u8> {
        self.0.address()
    }

    fn reaches(&self, address: &[u8]) -> bool {
        self.0.reaches(address)
    }

    fn send<F: FnOnce(&mut [u8])>(&mut self, link: Link, len: usize, fill: F) -> bool {
        let sent = self.0.send(link, len, fill);
        self.1.lock().packets += usize::from(sent);
        sent
    }

    unsafe fn register(&mut self, memory: NonNull<[u8]>, writable: bool) -> Result<Registration> {
        // SAFETY: the caller's promise.
        unsafe { self.0.register(memory, writable) }
    }

    unsafe fn start(
        &mut self,
        link: Link,
        op: NativeOp,
        at: RemoteMemory,
        id: u64,
    ) -> Result<bool> {
        // SAFETY: the caller's promise.
        let started = unsafe { self.0.start(link, op, at, id) }?;
        let mut seen = self.1.lock();
        seen.writes += usize::from(started && matches!(op, NativeOp::Write(_)));
        seen.signals += usize::from(started && matches!(op, NativeOp::Signal(..)));
        Ok(started)
    }
}

/// An endpoint that puts into its own region, which on the sim goes the whole way round.
struct Rig {
    ep: Endpoint<Engine<Spy>>,
    seen: Arc<Mutex<Seen>>,
    queue: Queue,
    memory: Lent<u64, Vec<u64>>,
    remote: Remote<u64>,
}

impl Rig {
    fn new(seed: u64) -> Self {
        let (sim, seen) = (Sim::open(SimOptions { seed, packets: false }).unwrap(), Arc::default());
        let mut ep = Endpoint::new(Engine::new(vec![Spy(sim, Arc::clone(&seen))]).unwrap());
        let queue = ep.queue(1000).unwrap();
        let memory = ep.expose(vec![0u64; 1000], Access::WRITE.notify(queue)).unwrap();
        let remote = ep.attach(memory.key().unwrap(), LIMIT).unwrap();
        *seen.lock() = Seen::default();
        Self { ep, seen, queue, memory, remote }
    }

    fn flushed_events(&mut self) -> Vec<Event> {
        self.ep.flush(LIMIT).unwrap();
        std::iter::from_fn(|| self.ep.next_event(self.queue).unwrap()).collect()
    }
}

#[test]
fn a_small_put_is_one_write_and_revocation_waits_for_it() {
    for seed in 0..30 {
        let Rig { mut ep, seen, memory, remote, .. } = Rig::new(seed);
        (0..500).for_each(|n| ep.put(&[n as u64 + 1], remote.at(n)).unwrap());
        ep.flush(LIMIT).unwrap();
        assert_eq!(*seen.lock(), Seen { writes: 500, ..Seen::default() });
        assert!(memory.to_vec().into_iter().take(500).eq(1..=500));
        (500..1000).for_each(|n| ep.put(&[n as u64 + 1], remote.at(n)).unwrap());
        assert!(ep.reclaim(memory, LIMIT).unwrap().into_iter().eq(1..=1000));
        assert_eq!(ep.put(&[0], remote).unwrap_err().kind(), ErrorKind::Revoked);
    }
}

#[test]
fn a_small_signalled_put_is_one_packet() {
    let mut rig = Rig::new(1);
    rig.ep.post(Put::new(&[5], rig.remote).imm(u64::MAX)).unwrap();
    assert_eq!(rig.ep.wait(rig.queue, LIMIT).unwrap().header, u64::MAX);
    assert_eq!(*rig.seen.lock(), Seen { packets: 1, ..Seen::default() });
}

#[test]
fn a_signalled_put_that_recurs_is_one_native_signal() {
    for seed in 0..10 {
        let mut rig = Rig::new(seed);
        for step in 0..100 {
            if step == 10 {
                *rig.seen.lock() = Seen::default();
            }
            let header = 0xfeed << 48 | step;
            rig.ep.post(Put::new(&[step; 50], rig.remote.at(3)).imm(header)).unwrap();
            let event = rig.ep.wait(rig.queue, LIMIT).unwrap();
            assert_eq!((event.header, event.offset, event.len), (header, 24, 400));
            assert_eq!(rig.memory.to_vec()[3..53], [step; 50]);
        }
        assert_eq!(*rig.seen.lock(), Seen { signals: 90, ..Seen::default() });
    }
}

#[test]
fn signals_stay_exact_while_patterns_displace_each_other() {
    for seed in 0..10 {
        let (mut rig, mut rng) = (Rig::new(seed), fastrand::Rng::with_seed(seed));
        for _ in 0..30 {
            let mut sent = Vec::new();
            for _ in 0..rng.usize(..20) {
                let (at, len, high) = (rng.usize(..10), rng.usize(40..44), rng.u64(..4) << 26);
                for _ in 0..rng.usize(..20) {
                    let header = high | rng.u64(..1 << 26);
                    rig.ep.post(Put::new(&[0; 44][..len], rig.remote.at(at)).imm(header)).unwrap();
                    sent.push((header, 8 * at, 8 * len));
                }
            }
            let mut got =
                Vec::from_iter(rig.flushed_events().iter().map(|e| (e.header, e.offset, e.len)));
            sent.sort_unstable();
            got.sort_unstable();
            assert_eq!(got, sent);
        }
        assert!(rig.seen.lock().signals > 100);
    }
}
