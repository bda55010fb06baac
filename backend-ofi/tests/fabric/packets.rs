//! Packets, links and sleep, between endpoints of one process.

use std::thread;
use std::time::Duration;

use rma_core::transport::{Link, Sleep, Transport};

use crate::support::{End, Heard, packet};

on_each_provider!(
    a_stream_arrives_in_order_and_outlasts_its_sender,
    a_lone_packet_needs_no_further_call,
    arming_sends_what_was_packed,
    an_endpoint_reaches_itself,
    a_peer_that_is_gone_gets_a_link_and_goes_down,
    a_disconnected_peer_can_come_back,
    a_sender_without_the_address_is_not_heard,
    an_idle_endpoint_sleeps,
);

/// Moves both until `receiver` hears something.
fn deliver(sender: &mut End, receiver: &mut End) -> Heard {
    while !receiver.within(Duration::from_millis(1), |end| !end.heard.is_empty()) {
        sender.step();
    }
    receiver.hear()
}

/// Two endpoints that have spoken, and the link of each to the other.
fn pair(provider: &str) -> (End, Link, End, Link) {
    let (mut a, mut b) = (End::open(provider), End::open(provider));
    let (to_b, to_a) = (a.connect(&b.ofi.address()), b.connect(&a.ofi.address()));
    a.put(to_b, &packet(0, 8));
    assert_eq!(deliver(&mut a, &mut b), Heard::Packet(to_a, packet(0, 8)));
    a.step();
    (a, to_b, b, to_a)
}

fn a_stream_arrives_in_order_and_outlasts_its_sender(provider: &str) {
    const PACKETS: usize = 20_000;
    let (mut sender, link, mut receiver, from) = pair(provider);
    let max = sender.ofi.capabilities().max_packet;
    let nth = move |n| packet(n, if n / 1000 % 2 == 0 { 8 + n % 90 } else { max - n % 3 * 1000 });
    let sender = thread::spawn(move || {
        (0..PACKETS).for_each(|n| sender.put(link, &nth(n)));
        sender.drain();
    });
    for n in 0..PACKETS {
        assert!(receiver.hear() == Heard::Packet(from, nth(n)), "packet {n} is wrong");
    }
    assert_eq!(receiver.hear(), Heard::Down { link: from, gone: true });
    sender.join().unwrap();
}

#[test]
fn message_numbers_wrap() {
    let (mut sender, link, mut receiver, from) = pair("shm");
    for n in 0..70_000 {
        sender.put(link, &packet(n, 8));
        sender.step();
        assert_eq!(receiver.hear(), Heard::Packet(from, packet(n, 8)));
    }
}

fn a_lone_packet_needs_no_further_call(provider: &str) {
    let (mut sender, link, mut receiver, from) = pair(provider);
    // sockets only queues a send, so there the provider itself needs a call.
    let needs_a_call = provider == "sockets";
    for n in 0..10 {
        assert!(sender.try_put(link, &packet(n, 8)));
        let heard =
            if needs_a_call { deliver(&mut sender, &mut receiver) } else { receiver.hear() };
        assert_eq!(heard, Heard::Packet(from, packet(n, 8)));
        sender.step();
    }
}

fn arming_sends_what_was_packed(provider: &str) {
    let (mut sender, link, mut receiver, from) = pair(provider);
    (0..100).for_each(|n| assert!(sender.try_put(link, &packet(n, 8))));
    receiver.within(Duration::from_millis(50), |_| false);
    assert!(receiver.heard.len() <= 1, "packets were not packed");
    sender.ofi.arm(&mut Sleep::new(Duration::ZERO, false));
    sender.ofi.disarm();
    for n in 0..100 {
        let heard = if provider == "sockets" {
            deliver(&mut sender, &mut receiver)
        } else {
            receiver.hear()
        };
        assert_eq!(heard, Heard::Packet(from, packet(n, 8)));
    }
}

fn an_endpoint_reaches_itself(provider: &str) {
    let mut end = End::open(provider);
    let link = end.connect(&end.ofi.address());
    (0..2000).for_each(|n| end.put(link, &packet(n, 8 + n)));
    (0..2000).for_each(|n| assert_eq!(end.hear(), Heard::Packet(link, packet(n, 8 + n))));
    end.drain();
}

fn a_peer_that_is_gone_gets_a_link_and_goes_down(provider: &str) {
    let (mut end, gone) = (End::open(provider), End::open(provider));
    let address = gone.ofi.address();
    drop(gone);
    let link = end.connect(&address);
    (0..2000).for_each(|n| end.put(link, &packet(n, 1000)));
    assert_eq!(end.hear(), Heard::Down { link, gone: true });
    end.drain();
    end.hears_nothing_for(Duration::from_millis(50));
}

fn a_disconnected_peer_can_come_back(provider: &str) {
    let (mut visitor, mut link, mut host, from) = pair(provider);
    for n in 0..200 {
        visitor.ofi.disconnect(link);
        link = visitor.connect(&host.ofi.address());
        visitor.put(link, &packet(n, 8));
        assert_eq!(deliver(&mut visitor, &mut host), Heard::Packet(from, packet(n, 8)));
    }
    host.ofi.disconnect(from);
    visitor.put(link, &packet(1, 8));
    let heard = deliver(&mut visitor, &mut host);
    assert_eq!(heard, Heard::Packet(host.connect(&visitor.ofi.address()), packet(1, 8)));
}

fn a_sender_without_the_address_is_not_heard(provider: &str) {
    let (mut friend, link, mut host, from) = pair(provider);
    let (mut stranger, mut address) = (End::open(provider), host.ofi.address());
    // The id follows the beacon, and is the one part that cannot be found out.
    address[rma_lifeline::Beacon::BYTES] ^= 1;
    let wrong = stranger.connect(&address);
    for n in 0..100 {
        stranger.put(wrong, &packet(n, 8));
        stranger.step();
        host.hears_nothing_for(Duration::from_millis(1));
    }
    friend.put(link, &packet(1, 8));
    assert_eq!(deliver(&mut friend, &mut host), Heard::Packet(from, packet(1, 8)));
    for damaged in [&address[1..], &address[..address.len() - 1], &[]] {
        assert!(!host.ofi.reaches(damaged) && host.ofi.connect(damaged).is_err());
    }
}

fn an_idle_endpoint_sleeps(provider: &str) {
    let (_peer, _, mut end, _) = pair(provider);
    end.hears_nothing_for(Duration::from_millis(100));
    let before = end.sleeps;
    end.hears_nothing_for(Duration::from_secs(1));
    // Only tcp has a descriptor. The others are polled every 2 ms.
    let most = if provider == "tcp" { 3 } else { 501 };
    assert!((1..=most).contains(&(end.sleeps - before)), "{} sleeps", end.sleeps - before);
}
