//! Peers that are killed, stopped or cut off.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rma_core::ErrorKind;
use rma_core::transport::{Link, Transport};
use rustix::process::{Signal, getppid};

use crate::support::{Child, End, Heard, in_own_process, packet};

on_each_provider!(
    a_killed_peer_is_noticed_with_no_traffic,
    a_killed_peer_fails_its_operations_and_no_others,
    a_stopped_peer_loses_nothing,
);

const IMPATIENT: &str = "UNIRMA_UNREACHABLE_AFTER=2s";

fn with_child(provider: &str) -> (Child, End, Link) {
    let child = Child::spawn(&[], || End::open(provider));
    let mut end = End::open(provider);
    let link = end.connect(&child.address);
    (child, end, link)
}

/// Starts transfers, and returns how many stay pending: shm can copy with no help from its target.
fn start_on_stopped(end: &mut End, link: Link, child: &Child) -> usize {
    let started = end.start_transfers(link, child.region);
    end.within(Duration::from_millis(100), |_| false);
    started - end.heard.drain(..).map(|heard| assert_eq!(heard, Heard::Finished(None))).count()
}

/// Checks that the link goes down within `limit`, and that `pending` operations fail.
fn goes_down(end: &mut End, link: Link, gone: bool, pending: usize, limit: Duration) {
    let start = Instant::now();
    assert_eq!(end.hear(), Heard::Down { link, gone });
    let cause = if gone { ErrorKind::PeerGone } else { ErrorKind::PeerUnreachable };
    (0..pending).for_each(|_| assert_eq!(end.hear(), Heard::Finished(Some(cause))));
    assert!(start.elapsed() < limit, "it took {:?}", start.elapsed());
    end.hears_nothing_for(Duration::from_millis(100));
    end.ofi.disconnect(link);
}

fn a_killed_peer_is_noticed_with_no_traffic(provider: &str) {
    let (child, mut end, link) = with_child(provider);
    end.hears_nothing_for(Duration::from_millis(100));
    child.signal(Signal::KILL);
    goes_down(&mut end, link, true, 0, Duration::from_secs(2));
}

fn a_killed_peer_fails_its_operations_and_no_others(provider: &str) {
    let (victim, mut end, link) = with_child(provider);
    let other = Child::spawn(&[], || End::open(provider));
    let other_link = end.connect(&other.address);
    end.round_trip(link);
    victim.stop();
    let pending = start_on_stopped(&mut end, link, &victim);
    while end.try_put(link, &packet(0, 3000)) {}
    victim.signal(Signal::KILL);
    goes_down(&mut end, link, true, pending, Duration::from_secs(2));
    end.round_trip(other_link);
    for _ in 0..end.start_transfers(other_link, other.region) {
        assert_eq!(end.hear(), Heard::Finished(None));
    }
    end.drain();
    other.leave(end);
}

fn a_stopped_peer_loses_nothing(provider: &str) {
    in_own_process(&[IMPATIENT], || {
        let (child, mut end, link) = with_child(provider);
        end.round_trip(link);
        child.stop();
        let mut transfers = start_on_stopped(&mut end, link, &child);
        let sent = (0..).take_while(|&n| end.try_put(link, &packet(n, 3000))).count();
        end.hears_nothing_for(Duration::from_secs(20));
        child.signal(Signal::CONT);
        let mut echoed = 0;
        while echoed < sent || transfers > 0 {
            match end.hear() {
                Heard::Finished(None) => transfers -= 1,
                heard => {
                    assert!(heard == Heard::Packet(link, packet(echoed, 3000)), "at {echoed}");
                    echoed += 1;
                }
            }
        }
        child.leave(end);
    });
}

fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
}

fn raise(device: &str, address: &str) {
    ip("link set lo up");
    ip(&format!("address add {address}/24 dev {device}"));
    ip(&format!("link set {device} up"));
}

/// Runs between two new network namespaces, joined by a veth pair.
fn a_cut_link_fails_operations_and_can_heal(provider: &str) {
    in_own_process(&[IMPATIENT, "unshare", "--map-root-user", "--net"], || {
        let child = Child::spawn(&["unshare", "--net"], || {
            ip(&format!(
                "link add far type veth peer near netns {}",
                getppid().unwrap().as_raw_pid()
            ));
            raise("far", "10.0.0.2");
            End::open(&format!("{provider},listen=10.0.0.2"))
        });
        raise("near", "10.0.0.1");
        assert!(!End::open(provider).ofi.reaches(&child.address), "loopback reaches another host");
        let mut end = End::open(&format!("{provider},listen=10.0.0.1"));
        let link = end.connect(&child.address);
        end.round_trip(link);
        ip("link set near down");
        let pending = end.start_transfers(link, child.region);
        end.put(link, &packet(0, 8));
        goes_down(&mut end, link, false, pending, Duration::from_secs(5));
        if provider == "tcp" {
            thread::sleep(Duration::from_secs(2));
            ip("link set near up");
            let link = end.connect(&child.address);
            end.round_trip(link);
        }
    });
}

#[test]
fn a_cut_link_on_tcp() {
    a_cut_link_fails_operations_and_can_heal("tcp");
}

#[test]
fn a_cut_link_on_sockets() {
    a_cut_link_fails_operations_and_can_heal("sockets");
}
