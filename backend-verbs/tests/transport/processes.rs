//! Peers in other processes, which are stopped and killed, on a real device.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rma_backend_verbs::Verbs;
use rma_core::transport::{Link, Transport};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};

use crate::support::*;

const CHILD: &str = "VERBS_TEST_CHILD";

/// Runs the calling test again in a new process, which prints its address and echoes packets.
struct Echo(Child);

impl Echo {
    fn spawn() -> (Self, Vec<u8>) {
        if std::env::var_os(CHILD).is_some() {
            let mut node = real();
            println!("\naddress {}", hex::encode(node.verbs.address()));
            loop {
                node.until(|node| !node.packets.is_empty());
                let (link, bytes) = node.packets.pop_front().unwrap();
                node.until(|node| node.try_send(link, &bytes));
            }
        }
        let mut child = again().stdout(Stdio::piped()).spawn().unwrap();
        let address = BufReader::new(child.stdout.as_mut().unwrap())
            .lines()
            .find_map(|line| hex::decode(line.unwrap().strip_prefix("address ")?).ok());
        (Self(child), address.expect("the child did not start"))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    fn dies_on(&self, node: &mut Node, link: Link) {
        let start = Instant::now();
        self.signal(Signal::KILL);
        node.until(|node| !node.downs.is_empty());
        assert_eq!(node.downs, [(link, true)]);
        assert!(start.elapsed() < Duration::from_secs(2), "it took {:?}", start.elapsed());
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn again() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(CHILD, "1");
    command
}

#[test]
fn real_killed_peer_is_gone_with_no_traffic() {
    let ((echo, address), mut node) = (Echo::spawn(), real());
    let link = node.verbs.connect(&address).unwrap();
    node.stays_up(Duration::from_secs(1));
    echo.dies_on(&mut node, link);
}

#[test]
fn real_peer_killed_during_the_handshake_is_gone() {
    let ((echo, address), mut node) = (Echo::spawn(), real());
    echo.signal(Signal::STOP);
    let link = node.verbs.connect(&address).unwrap();
    node.stays_up(Duration::from_secs(1));
    echo.dies_on(&mut node, link);
}

#[test]
fn real_stopped_peer_loses_nothing() {
    let ((echo, address), mut node) = (Echo::spawn(), real());
    echo.signal(Signal::STOP);
    let (link, mut sent) = (node.verbs.connect(&address).unwrap(), 0);
    // The first stop is during the handshake, and the second fills the peer's receive queue.
    for _ in 0..2 {
        let start = Instant::now();
        node.until(|node| {
            while node.try_send(link, &packet(sent, 8)) {
                sent += 1;
            }
            start.elapsed() > 3 * UNREACHABLE_AFTER || !node.downs.is_empty()
        });
        assert_eq!(node.downs, []);
        echo.signal(Signal::CONT);
        node.until(|node| node.packets.len() == sent);
        echo.signal(Signal::STOP);
    }
    assert!(sent > 256 && node.packets.drain(..).eq((0..sent).map(|n| (link, packet(n, 8)))));
    echo.dies_on(&mut node, link);
}

#[test]
fn real_locked_memory_limit_is_named() {
    if std::env::var_os(CHILD).is_none() {
        return assert!(again().status().unwrap().success());
    }
    let limit = Some(64 << 10);
    setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit }).unwrap();
    // The limit does not bind a thread that has CAP_IPC_LOCK.
    let mut sets = rustix::thread::capabilities(None).unwrap();
    sets.effective.remove(rustix::thread::CapabilitySet::IPC_LOCK);
    rustix::thread::set_capabilities(None, sets).unwrap();
    let error = Verbs::open(&Default::default()).unwrap_err().to_string();
    assert!(error.contains("raise `ulimit -l` from 64 KiB"), "{error}");
}
