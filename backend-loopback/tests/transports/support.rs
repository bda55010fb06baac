//! Blocking calls on a transport, and tests that run in more than one process.

use std::io::{BufRead, BufReader};
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use rma_backend_loopback::Loopback;
use rma_core::transport::{Link, Notice, Sleep, Transport};

pub const LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
pub enum Heard {
    Packet(Link, Vec<u8>),
    Gone(Link),
}

pub fn open() -> Loopback {
    Loopback::open().unwrap()
}

/// Packet number `n`.
pub fn packet(n: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![(n % 251) as u8; len];
    bytes[..8].copy_from_slice(&(n as u64).to_ne_bytes());
    bytes
}

pub fn number(packet: &[u8]) -> usize {
    u64::from_ne_bytes(packet[..8].try_into().unwrap()) as usize
}

pub trait Blocking: Transport + Sized {
    fn try_hear(&mut self) -> Option<Heard> {
        Some(match self.poll()? {
            Notice::Packet { link, bytes } => {
                assert!(bytes.cast::<u64>().is_aligned());
                // SAFETY: there has been no poll since.
                Heard::Packet(link, unsafe { bytes.as_ref() }.to_vec())
            }
            Notice::Down { link, gone: true } => Heard::Gone(link),
            notice => panic!("unexpected {notice:?}"),
        })
    }

    fn try_put(&mut self, link: Link, packet: &[u8]) -> bool {
        self.send(link, packet.len(), |bytes| bytes.copy_from_slice(packet))
    }

    /// Sleeps with no spinning first, and fails if nothing ends the sleep.
    fn doze(&mut self) {
        let (mut sleep, start) = (Sleep::new(LIMIT, false), Instant::now());
        if self.arm(&mut sleep) {
            sleep.run();
        }
        self.disarm();
        assert!(start.elapsed() < LIMIT, "a wake-up was lost");
    }

    fn hear(&mut self) -> Heard {
        let start = Instant::now();
        loop {
            match self.try_hear() {
                Some(heard) => return heard,
                None => self.doze(),
            }
            assert!(start.elapsed() < LIMIT, "nothing came");
        }
    }

    fn receive(&mut self) -> (Link, Vec<u8>) {
        match self.hear() {
            Heard::Packet(link, bytes) => (link, bytes),
            gone => panic!("unexpected {gone:?}"),
        }
    }

    /// Sends a packet all the way out. Nothing may arrive meanwhile.
    fn put(&mut self, link: Link, packet: &[u8]) {
        while !self.try_put(link, packet) {
            assert_eq!(self.try_hear(), None);
            self.doze();
        }
        while !self.is_drained() {
            self.doze();
            assert_eq!(self.try_hear(), None);
        }
    }

    /// Checks that nothing more comes, and that the transport then agrees to sleep.
    fn settle(&mut self) {
        for _ in 0..3 {
            (0..300).for_each(|_| assert_eq!(self.try_hear(), None));
            let sleeps = self.arm(&mut Sleep::new(LIMIT, false));
            self.disarm();
            if sleeps {
                return;
            }
        }
        panic!("the transport never comes to rest");
    }
}

impl<T: Transport> Blocking for T {}

/// A copy of this program, killed when this is dropped.
pub struct Child {
    pub process: process::Child,
    pub address: Vec<u8>,
}

impl Child {
    /// Runs the test `name` again in a new process, where this call runs `body` with an endpoint
    /// and the parent's address, and exits without dropping anything that `body` leaves.
    pub fn spawn(name: &str, parent: &Loopback, body: impl FnOnce(Loopback, &[u8])) -> Self {
        const PARENT: &str = "LOOPBACK_TEST_PARENT";
        if let Ok(parent) = std::env::var(PARENT) {
            let endpoint = open();
            println!("\naddress {}", hex::encode(endpoint.address()));
            body(endpoint, &hex::decode(parent).unwrap());
            process::exit(0);
        }
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args([name, "--exact", "--nocapture"])
            .env(PARENT, hex::encode(parent.address()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let address = BufReader::new(process.stdout.as_mut().unwrap())
            .lines()
            .find_map(|line| hex::decode(line.unwrap().strip_prefix("address ")?).ok());
        Self { process, address: address.expect("the child did not start") }
    }

    pub fn succeeds(mut self) {
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Keeps a child, and its endpoint, alive and silent until its parent ends it.
pub fn linger(_endpoint: Loopback) {
    let _ = std::io::stdin().read_line(&mut String::new());
}
