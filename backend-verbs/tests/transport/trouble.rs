//! Lost datagrams, cut cables, and peers that are silent or vanish.

use std::net::{TcpListener, TcpStream};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use rma_core::transport::{ErrorKind, NativeOp, Transport};
use unirma_verbs_stub::Spec;

use crate::support::*;

/// Where an address keeps these.
const SECRET: usize = 0;
const BEACON_GREETING: usize = 16;
const BEACON_PORT: usize = 40;

fn write() -> NativeOp {
    NativeOp::Write(NonNull::from(&[1u8; 8][..]))
}

#[test]
fn a_handshake_survives_lost_datagrams() {
    for (from_a, from_b) in [(2, 0), (0, 2), (1, 1)] {
        let ((mut a, near), (mut b, far)) = (on(Spec::default()), on(Spec::default()));
        near.lose_datagrams(from_a);
        far.lose_datagrams(from_b);
        join(&mut a, &mut b);
        assert_eq!((near.counts().queue_pairs, far.counts().queue_pairs), (2, 2));
    }
}

#[test]
fn a_lost_welcome_is_made_up_for() {
    let ((mut a, near), mut b) = (on(Spec::default()), stub());
    let to_b = a.connect(&b);
    near.lose_datagrams(1);
    let to_a = b.connect(&a);
    assert!(b.try_send(to_a, &packet(1, 8)));
    both(&mut a, &mut b, |a, _| a.packets == [(to_b, packet(1, 8))]);
}

#[test]
fn a_peer_that_never_polls_is_alive_during_the_handshake_and_after() {
    let (mut a, mut b) = (stub(), on(tiny_spec()).0);
    let link = a.connect(&b);
    let mut sent = 0;
    for _ in 0..2 {
        while a.try_send(link, &packet(sent, 8)) {
            sent += 1;
        }
        a.stays_up(2 * UNREACHABLE_AFTER);
        both(&mut a, &mut b, |_, b| b.packets.len() == sent);
    }
    assert!(b.packets.iter().enumerate().all(|(n, (_, bytes))| *bytes == packet(n, 8)));
}

#[test]
fn a_peer_that_vanishes_without_a_word_is_gone_with_no_traffic() {
    let (mut a, (mut b, far)) = (stub(), on(Spec::default()));
    let (link, _) = join(&mut a, &mut b);
    far.lose_datagrams(usize::MAX);
    drop(b);
    a.until(|a| !a.downs.is_empty());
    assert_eq!(a.downs, [(link, true)]);
}

#[test]
fn a_short_cut_loses_nothing_and_a_long_one_is_unreachable() {
    let (mut a, (mut b, far)) = (stub(), on(Spec::default()));
    let (link, _) = join(&mut a, &mut b);
    let remote = b.expose(8).1;
    far.cut(true);
    assert!(a.try_start(link, write(), remote, 1));
    a.stays_up(Duration::from_millis(100));
    far.cut(false);
    a.until(|a| std::mem::take(&mut a.finished) == [(1, Ok(0))]);
    let start = Instant::now();
    far.cut(true);
    assert_eq!(a.run(link, write(), remote), Err(ErrorKind::PeerUnreachable));
    assert!(start.elapsed() >= UNREACHABLE_AFTER * 4 / 5);
    assert_eq!(a.downs, [(link, false)]);
    // The other side has not noticed, and gives up its old connection for the new one.
    far.cut(false);
    a.verbs.disconnect(link);
    join(&mut a, &mut b);
    assert_eq!(b.downs.len(), 1);
}

#[test]
fn a_host_that_never_answers_is_unreachable() {
    let (mut a, (b, far)) = (stub(), on(Spec::default()));
    far.cut(true);
    // The kernel ignores requests to a listener whose backlog is full.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&silent, 0).unwrap();
    let _backlog = TcpStream::connect(silent.local_addr().unwrap()).unwrap();
    let mut address = b.verbs.address();
    address[BEACON_PORT..][..2].copy_from_slice(&silent.local_addr().unwrap().port().to_be_bytes());
    let (start, link) = (Instant::now(), a.verbs.connect(&address).unwrap());
    assert_eq!(a.run(link, write(), Default::default()), Err(ErrorKind::PeerUnreachable));
    assert!(start.elapsed() >= UNREACHABLE_AFTER);
}

#[test]
fn a_successor_on_the_same_port_shows_that_the_peer_is_gone() {
    let (mut a, mut successor) = (stub(), stub());
    let mut address = successor.verbs.address();
    address[SECRET] ^= 1;
    address[BEACON_GREETING] ^= 1;
    let link = a.verbs.connect(&address).unwrap();
    both(&mut a, &mut successor, |a, _| a.downs == [(link, true)]);
}

#[test]
fn a_greeting_without_the_secret_makes_nothing() {
    let (mut a, (mut b, far)) = (stub(), on(Spec::default()));
    let mut address = b.verbs.address();
    address[SECRET] ^= 1;
    let link = a.verbs.connect(&address).unwrap();
    assert!(a.try_send(link, &packet(0, 8)));
    b.stays_up(Duration::from_millis(50));
    assert_eq!((far.counts().queue_pairs, b.packets.len()), (1, 0));
}
