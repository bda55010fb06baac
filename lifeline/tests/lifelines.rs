//! Verdicts on loopback. Killed, stopped and cut-off peers are tested with the transports.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use rma_core::transport::Sleep;
use rma_lifeline::{Beacon, Lifelines, Verdict};

fn open_at(address: SocketAddr) -> Lifelines {
    Lifelines::open(address, Duration::from_secs(2)).unwrap()
}

fn open() -> Lifelines {
    open_at((Ipv4Addr::LOCALHOST, 0).into())
}

/// The next verdict within `limit`, asleep until then.
fn verdict(watcher: &mut Lifelines, limit: Duration) -> Option<(u32, Verdict)> {
    let end = Instant::now() + limit;
    loop {
        if let Some(&found) = watcher.check().first() {
            return Some(found);
        }
        let mut sleep = Sleep::new(end.checked_duration_since(Instant::now())?, false);
        watcher.arm(&mut sleep);
        sleep.run();
    }
}

fn watching(peer: &Lifelines) -> Lifelines {
    let mut watcher = open();
    watcher.watch(7, peer.beacon()).unwrap();
    assert_eq!(verdict(&mut watcher, SOON), Some((7, Verdict::Answered)));
    watcher
}

const SOON: Duration = Duration::from_secs(10);

#[test]
fn a_peer_that_closes_is_gone_whether_or_not_it_accepted() {
    for accepts in [false, true] {
        let mut peer = open();
        let mut watcher = watching(&peer);
        if accepts {
            assert_eq!(peer.check(), []);
        }
        drop(peer);
        assert_eq!(verdict(&mut watcher, SOON), Some((7, Verdict::Gone)));
    }
}

#[test]
fn a_silent_peer_outlasts_the_limit() {
    let peer = open();
    assert_eq!(verdict(&mut watching(&peer), Duration::from_secs(4)), None);
}

#[test]
fn a_successor_on_the_same_port_is_not_the_peer() {
    let mut successor = open();
    let mut bytes = successor.beacon().to_bytes();
    bytes[8] ^= 1;
    let mut watcher = open();
    watcher.watch(7, Beacon::split_from(&bytes).unwrap().0).unwrap();
    assert_eq!(verdict(&mut watcher, SOON), Some((7, Verdict::Answered)));
    assert_eq!(successor.check(), []);
    assert_eq!(verdict(&mut watcher, SOON), Some((7, Verdict::Gone)));
}
