//! An endpoint with blocking calls, and tests that run in more than one process.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::process::{self, Command, Stdio};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use rma_backend_ofi::Ofi;
use rma_core::ErrorKind;
use rma_core::transport::{Link, NativeOp, Notice, RemoteMemory, Sleep, Transport};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

pub const LIMIT: Duration = Duration::from_secs(40);

#[derive(Debug, PartialEq, Eq)]
pub enum Heard {
    Packet(Link, Vec<u8>),
    Finished(Option<ErrorKind>),
    Down { link: Link, gone: bool },
}

/// Packet number `n`.
pub fn packet(n: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![(n % 251) as u8; len];
    bytes[..8].copy_from_slice(&(n as u64).to_ne_bytes());
    bytes
}

pub struct End {
    pub ofi: Ofi,
    pub heard: VecDeque<Heard>,
    pub sleeps: usize,
}

impl End {
    pub fn open(options: &str) -> Self {
        let ofi = Ofi::open(&options.parse().unwrap()).unwrap();
        Self { ofi, heard: VecDeque::new(), sleeps: 0 }
    }

    pub fn connect(&mut self, address: &[u8]) -> Link {
        self.ofi.connect(address).unwrap()
    }

    /// Polls until there is nothing more.
    pub fn step(&mut self) {
        while let Some(notice) = self.ofi.poll() {
            self.heard.push_back(match notice {
                Notice::Packet { link, bytes } => {
                    assert!(bytes.cast::<u64>().is_aligned());
                    // SAFETY: there has been no poll since.
                    Heard::Packet(link, unsafe { bytes.as_ref() }.to_vec())
                }
                Notice::Finished { failure, .. } => Heard::Finished(failure),
                Notice::Down { link, gone } => Heard::Down { link, gone },
                _ => continue,
            });
        }
    }

    /// Works until `done`, sleeping at every chance, so that a lost wake-up takes all of `limit`.
    pub fn within(&mut self, limit: Duration, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        let end = Instant::now() + limit;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.step();
            if done(self) {
                return true;
            }
            let mut sleep = Sleep::new(left, false);
            if self.ofi.arm(&mut sleep) {
                sleep.run();
                self.sleeps += 1;
            }
            self.ofi.disarm();
        }
        false
    }

    #[track_caller]
    pub fn until(&mut self, done: impl FnMut(&mut Self) -> bool) {
        assert!(self.within(LIMIT, done), "it never happened; heard {:?}", self.heard.front());
    }

    #[track_caller]
    pub fn hear(&mut self) -> Heard {
        if self.heard.is_empty() {
            self.until(|end| !end.heard.is_empty());
        }
        self.heard.pop_front().unwrap()
    }

    #[track_caller]
    pub fn hears_nothing_for(&mut self, time: Duration) {
        self.within(time, |end| !end.heard.is_empty());
        assert_eq!(self.heard.front(), None);
    }

    pub fn try_put(&mut self, link: Link, packet: &[u8]) -> bool {
        self.ofi.send(link, packet.len(), |bytes| bytes.copy_from_slice(packet))
    }

    pub fn put(&mut self, link: Link, packet: &[u8]) {
        if !self.try_put(link, packet) {
            self.until(|end| end.try_put(link, packet));
        }
    }

    pub fn drain(&mut self) {
        self.until(|end| end.ofi.is_drained());
    }

    /// Sends a packet to an [`echo`](End::echo), and waits for it to come back.
    #[track_caller]
    pub fn round_trip(&mut self, link: Link) {
        self.put(link, &packet(7, 100));
        assert_eq!(self.hear(), Heard::Packet(link, packet(7, 100)));
    }

    /// Returns each packet to its sender, until a peer is gone.
    pub fn echo(&mut self) {
        loop {
            match self.hear() {
                Heard::Packet(link, bytes) => self.put(link, &bytes),
                Heard::Down { link, gone: false } => self.ofi.disconnect(link),
                _ => return,
            }
        }
    }

    /// Starts a large write and a large read, if the provider has them, and returns how many.
    pub fn start_transfers(&mut self, link: Link, remote: RemoteMemory) -> usize {
        if self.ofi.capabilities().native.is_none() {
            return 0;
        }
        for op in [NativeOp::Write(region()), NativeOp::Read(region())] {
            // SAFETY: the memory is never freed, and the peer's region is as long.
            self.until(|end| unsafe { end.ofi.start(link, op, remote, 0) }.unwrap());
        }
        2
    }
}

fn region() -> NonNull<[u8]> {
    vec![1; 8 << 20].leak().into()
}

/// This test's own command line, behind `wrapper`.
fn rerun(wrapper: &[&str], role: &str) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper).arg(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(role, "1");
    command
}

/// Runs `body` alone in a process, which `wrapper` starts.
pub fn in_own_process(wrapper: &[&str], body: impl FnOnce()) {
    const ROLE: &str = "OFI_TEST_ALONE";
    match std::env::var_os(ROLE) {
        Some(_) => body(),
        None => assert!(rerun(wrapper, ROLE).status().unwrap().success()),
    }
}

/// An echo in another process, with an exposed region. It is killed when this is dropped.
pub struct Child {
    process: process::Child,
    pub address: Vec<u8>,
    pub region: RemoteMemory,
}

impl Child {
    /// Runs this test again behind `wrapper`, where this call serves the endpoint from `open`.
    pub fn spawn(wrapper: &[&str], open: impl FnOnce() -> End) -> Self {
        const ROLE: &str = "OFI_TEST_CHILD";
        if std::env::var_os(ROLE).is_some() {
            let mut end = open();
            // SAFETY: the memory is never freed.
            let remote = unsafe { end.ofi.register(region(), true) }.map(|found| found.remote);
            let RemoteMemory { address, key } = remote.unwrap_or_default();
            println!("\nchild {} {address} {key}", hex::encode(end.ofi.address()));
            end.echo();
            drop(end);
            process::exit(0);
        }
        let mut process = rerun(wrapper, ROLE).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let line = lines.find(|line| line.starts_with("child ")).expect("the child did not start");
        let words: Vec<_> = line.split(' ').collect();
        let region =
            RemoteMemory { address: words[2].parse().unwrap(), key: words[3].parse().unwrap() };
        Self { process, address: hex::decode(words[1]).unwrap(), region }
    }

    /// Stops the child while it is outside the provider, since shm shares a lock between processes.
    pub fn stop(&self) {
        let tasks = format!("/proc/{}/task", self.process.id());
        loop {
            self.signal(Signal::STOP);
            waitpid(Some(Pid::from_child(&self.process)), WaitOptions::UNTRACED).unwrap();
            let calls =
                std::fs::read_dir(&tasks).unwrap().map(|task| task.unwrap().path().join("syscall"));
            let sleep = format!("{} ", libc::SYS_ppoll);
            if calls
                .filter_map(|call| std::fs::read_to_string(call).ok())
                .any(|call| call.starts_with(&sleep))
            {
                return;
            }
            self.signal(Signal::CONT);
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Closes the child's peer, and waits for the child to notice and end.
    pub fn leave(mut self, peer: End) {
        drop(peer);
        assert!(self.process.wait().unwrap().success());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
