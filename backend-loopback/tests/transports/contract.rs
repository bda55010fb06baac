//! What every transport promises about packets, links and sleep.

use std::thread;
use std::time::Duration;

use rma_core::sim::{Sim, SimOptions};
use rma_core::transport::{Link, Transport};

use crate::support::{Blocking, Heard, number, packet};

macro_rules! on_both {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[test]
            fn loopback() {
                super::$case(crate::support::open);
            }

            #[test]
            fn sim() {
                super::$case(super::open_sim);
            }
        }
    )*};
}

on_both!(
    a_stream_arrives_in_order,
    no_wake_up_is_lost,
    an_endpoint_reaches_itself,
    packets_outlast_their_sender,
    closing_wakes_a_peer_that_only_connected,
    a_peer_that_is_gone_gets_a_link_and_goes_down,
    a_disconnected_peer_can_come_back,
    closing_wakes_a_peer_that_was_disconnected,
    many_senders_are_all_heard,
    foreign_addresses_are_refused,
);

fn open_sim() -> Sim {
    Sim::open(SimOptions { seed: 7, packets: false }).unwrap()
}

const STREAM: usize = 20_000;

fn stream_packet(n: usize, transport: &impl Transport) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(n as u64);
    let max = transport.capabilities().max_packet;
    let lens = [rng.usize(8..130), rng.usize(8..=max), max];
    // Runs of one kind fill the slots and the bulk area in turn.
    packet(n, lens[if (n / 1000).is_multiple_of(2) { 0 } else { rng.usize(..3) }])
}

pub fn send_stream(sender: &mut impl Transport, to: &[u8]) {
    let link = sender.connect(to).unwrap();
    for n in 0..STREAM {
        let packet = stream_packet(n, sender);
        sender.put(link, &packet);
    }
}

pub fn receive_stream(receiver: &mut impl Transport, link: Link) {
    for n in 0..STREAM {
        if n % 1000 == 0 {
            // The sender meets a full queue, and goes to sleep.
            thread::sleep(Duration::from_millis(2));
        }
        assert!(receiver.receive() == (link, stream_packet(n, receiver)), "packet {n} is wrong");
    }
    assert_eq!(receiver.hear(), Heard::Gone(link));
}

const ROUNDS: usize = 20_000;

pub fn ping(transport: &mut impl Transport, to: &[u8]) {
    let link = transport.connect(to).unwrap();
    for n in 0..ROUNDS {
        while !transport.try_put(link, &packet(n, 8)) {}
        assert_eq!(transport.receive(), (link, packet(n, 8)));
    }
}

pub fn pong(transport: &mut impl Transport) {
    while let Heard::Packet(link, bytes) = transport.hear() {
        // Varying the delay sweeps the reply across the peer's steps towards sleep.
        (0..fastrand::u32(..200)).for_each(|_| std::hint::spin_loop());
        while !transport.try_put(link, &bytes) {}
    }
}

fn a_stream_arrives_in_order<T: Transport>(open: fn() -> T) {
    let (mut sender, mut receiver) = (open(), open());
    let (link, address) = (receiver.connect(&sender.address()).unwrap(), receiver.address());
    let sender = thread::spawn(move || send_stream(&mut sender, &address));
    receive_stream(&mut receiver, link);
    sender.join().unwrap();
    receiver.settle();
}

fn no_wake_up_is_lost<T: Transport>(open: fn() -> T) {
    let mut echo = open();
    let address = echo.address();
    let echo = thread::spawn(move || pong(&mut echo));
    ping(&mut open(), &address);
    echo.join().unwrap();
}

fn an_endpoint_reaches_itself<T: Transport>(open: fn() -> T) {
    let mut endpoint = open();
    for _ in 0..3 {
        let link = endpoint.connect(&endpoint.address()).unwrap();
        let (mut sent, mut received) = (0, 0);
        while received < 2000 {
            while sent < 2000 && endpoint.try_put(link, &packet(sent, 8 + sent % 500)) {
                sent += 1;
            }
            if received < sent {
                assert_eq!(endpoint.receive(), (link, packet(received, 8 + received % 500)));
                received += 1;
            }
        }
        endpoint.disconnect(link);
    }
    endpoint.settle();
}

fn packets_outlast_their_sender<T: Transport>(open: fn() -> T) {
    let (mut sender, mut receiver) = (open(), open());
    let link = sender.connect(&receiver.address()).unwrap();
    (0..10).for_each(|n| sender.put(link, &packet(n, 8 + 100 * n)));
    drop(sender);
    let heard: Vec<_> = (0..10).map(|_| receiver.receive()).collect();
    let link = heard[0].0;
    assert_eq!(heard, Vec::from_iter((0..10).map(|n| (link, packet(n, 8 + 100 * n)))));
    assert_eq!(receiver.hear(), Heard::Gone(link));
    receiver.settle();
}

/// Drops `closing` while `waiting` sleeps.
fn close_on<T: Transport>(closing: T, mut waiting: T, link: Link) {
    let waiting = thread::spawn(move || waiting.hear());
    thread::sleep(Duration::from_millis(50));
    drop(closing);
    assert_eq!(waiting.join().unwrap(), Heard::Gone(link));
}

fn closing_wakes_a_peer_that_only_connected<T: Transport>(open: fn() -> T) {
    let (closing, mut waiting) = (open(), open());
    let link = waiting.connect(&closing.address()).unwrap();
    close_on(closing, waiting, link);
}

fn closing_wakes_a_peer_that_was_disconnected<T: Transport>(open: fn() -> T) {
    let (mut closing, mut waiting) = (open(), open());
    let link = closing.connect(&waiting.address()).unwrap();
    closing.put(link, &packet(0, 8));
    closing.disconnect(link);
    let (link, _) = waiting.receive();
    close_on(closing, waiting, link);
}

fn a_peer_that_is_gone_gets_a_link_and_goes_down<T: Transport>(open: fn() -> T) {
    let (mut endpoint, address) = (open(), open().address());
    // This one may well take over the descriptors of the other.
    let mut successor = open();
    let link = endpoint.connect(&address).unwrap();
    assert_eq!(endpoint.hear(), Heard::Gone(link));
    (0..2000).for_each(|n| endpoint.put(link, &packet(n, 1000)));
    endpoint.settle();
    successor.settle();
}

fn a_disconnected_peer_can_come_back<T: Transport>(open: fn() -> T) {
    let (mut visitor, mut host) = (open(), open());
    let to_visitor = host.connect(&visitor.address()).unwrap();
    // More visits than loopback has slots.
    for round in 0..1500 {
        for n in 0..3 {
            let link = visitor.connect(&host.address()).unwrap();
            visitor.put(link, &packet(round + n, 8));
            visitor.disconnect(link);
        }
        (0..3).for_each(|n| assert_eq!(host.receive(), (to_visitor, packet(round + n, 8))));
    }
    host.put(to_visitor, &packet(1, 8));
    let (link, _) = visitor.receive();
    assert_eq!(visitor.connect(&host.address()).unwrap(), link);
    assert!(link.0 < 2);
}

fn many_senders_are_all_heard<T: Transport>(open: fn() -> T) {
    let mut receiver = open();
    let mut senders: Vec<_> = (0..70).map(|_| open()).collect();
    for _ in 0..3 {
        for (n, sender) in senders.iter_mut().enumerate() {
            let link = sender.connect(&receiver.address()).unwrap();
            sender.put(link, &packet(n, 8));
        }
        let mut heard: Vec<_> = senders.iter().map(|_| receiver.receive()).collect();
        heard.sort_by_key(|(_, bytes)| number(bytes));
        for (n, sender) in senders.iter().enumerate() {
            assert_eq!(heard[n], (receiver.connect(&sender.address()).unwrap(), packet(n, 8)));
        }
        // Polling quiet links for a while lets a transport set them aside.
        for _ in 0..4 {
            thread::sleep(Duration::from_millis(15));
            assert_eq!(receiver.try_hear(), None);
        }
    }
}

fn foreign_addresses_are_refused<T: Transport>(open: fn() -> T) {
    let mut endpoint = open();
    let mut elsewhere = endpoint.address();
    assert!(endpoint.reaches(&elsewhere));
    elsewhere[0] ^= 1;
    for address in [&elsewhere[..], &endpoint.address()[1..], &[]] {
        assert!(!endpoint.reaches(address) && endpoint.connect(address).is_err());
    }
}
