//! Loopback between processes: order, sleep, death and what an endpoint costs.

use std::thread;
use std::time::{Duration, Instant};

use rma_backend_loopback::Loopback;
use rma_core::transport::Transport;

use crate::contract::{ping, pong, receive_stream, send_stream};
use crate::support::{Blocking, Child, Heard, LIMIT, linger, open, packet};

#[test]
fn a_stream_arrives_in_order() {
    let mut parent = open();
    let child = Child::spawn("processes::a_stream_arrives_in_order", &parent, |mut child, to| {
        send_stream(&mut child, to);
    });
    let link = parent.connect(&child.address).unwrap();
    receive_stream(&mut parent, link);
    child.succeeds();
}

#[test]
fn no_wake_up_is_lost() {
    let mut parent = open();
    let child =
        Child::spawn("processes::no_wake_up_is_lost", &parent, |mut child, _| pong(&mut child));
    ping(&mut parent, &child.address);
    drop(parent);
    child.succeeds();
}

#[test]
fn packets_outlast_a_process_that_never_closed() {
    let mut parent = open();
    let name = "processes::packets_outlast_a_process_that_never_closed";
    let child = Child::spawn(name, &parent, |mut child, to| {
        let link = child.connect(to).unwrap();
        child.put(link, &packet(1, 5000));
        std::mem::forget(child);
    });
    let address = child.address.clone();
    child.succeeds();
    let link = parent.connect(&address).unwrap();
    assert_eq!(parent.hear(), Heard::Packet(link, packet(1, 5000)));
    assert_eq!(parent.hear(), Heard::Gone(link));
    parent.settle();
}

#[test]
fn death_is_noticed_asleep_idle_and_busy() {
    let steps: [fn(&mut Loopback) -> Option<Heard>; 3] = [
        |parent| Some(parent.hear()),
        |parent| {
            thread::sleep(Duration::from_millis(20));
            parent.try_hear()
        },
        |parent| {
            let own = parent.connect(&parent.address()).unwrap();
            assert!(parent.try_put(own, &packet(0, 8)));
            parent.try_hear().filter(|heard| matches!(heard, Heard::Gone(_)))
        },
    ];
    for step in steps {
        let mut parent = open();
        let name = "processes::death_is_noticed_asleep_idle_and_busy";
        let mut child = Child::spawn(name, &parent, |child, _| linger(child));
        let link = parent.connect(&child.address).unwrap();
        while parent.try_put(link, &packet(0, 8)) {}
        parent.settle();
        let killer = thread::spawn(move || {
            thread::sleep(Duration::from_millis(50));
            child.process.kill().unwrap();
            child
        });
        let start = Instant::now();
        let heard = (0..).find_map(|_| {
            assert!(start.elapsed() < LIMIT, "the death went unnoticed");
            step(&mut parent)
        });
        assert_eq!(heard, Some(Heard::Gone(link)));
        assert!(parent.try_put(link, &packet(0, 8)), "a full ring outlived its reader");
        assert!(parent.shared_memory().unwrap().neighbour(link).is_none());
        killer.join().unwrap();
    }
}

#[test]
fn a_silent_peer_is_alive() {
    let mut parent = open();
    let child =
        Child::spawn("processes::a_silent_peer_is_alive", &parent, |child, _| linger(child));
    parent.connect(&child.address).unwrap();
    thread::sleep(Duration::from_millis(250));
    parent.settle();
}

#[test]
fn slots_of_closed_peers_are_reused_clean() {
    let mut host = open();
    for n in 0..4200 {
        let mut visitor = open();
        let link = visitor.connect(&host.address()).unwrap();
        if n % 2 == 0 {
            // A peer that never spoke comes and goes unannounced.
            drop(visitor);
            assert_eq!(host.try_hear(), None);
            continue;
        }
        visitor.put(link, &packet(n, 8));
        drop(visitor);
        let (link, bytes) = host.receive();
        assert_eq!((bytes, host.hear()), (packet(n, 8), Heard::Gone(link)));
        host.disconnect(link);
    }
}

/// This process's descriptors, shared mappings and resident shared KiB.
fn usage() -> (usize, usize, usize) {
    let smaps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let mappings: Vec<_> = smaps.split("memfd:unirma").skip(1).collect();
    let resident = |mapping: &&str| -> usize {
        mapping.split_once("Pss:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().count();
    (descriptors, mappings.len(), mappings.iter().map(resident).sum())
}

#[test]
fn a_pair_costs_little_and_leaves_nothing() {
    let name = "processes::a_pair_costs_little_and_leaves_nothing";
    // Only a process with no other tests in it can count its resources.
    let child = Child::spawn(name, &open(), |_, _| {
        let before = usage();
        let (mut one, mut other) = (open(), open());
        let idle = usage();
        let to_other = one.connect(&other.address()).unwrap();
        for n in 0..2000 {
            one.put(to_other, &packet(n, 120));
            let (to_one, bytes) = other.receive();
            other.put(to_one, &bytes);
            one.receive();
        }
        let busy = usage();
        assert!(
            busy.0 - idle.0 <= 4 && busy.2 <= 256.max(rustix::param::page_size() / 64),
            "{busy:?}"
        );
        drop((one, other));
        assert_eq!(usage().0, before.0);
        assert_eq!(usage().1, before.1);
    });
    child.succeeds();
}
