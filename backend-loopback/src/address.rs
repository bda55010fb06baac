//! Where an endpoint is, and who can reach it.

use bytemuck::{Pod, Zeroable};
use rma_core::{Error, Result};
use rustix::process::{Pid, geteuid, getpid};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::files::FileId;

/// What two processes must have in common to be peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
struct Host {
    boot: [u8; 16],
    pid_namespace: u64,
    network_namespace: u64,
}

impl Host {
    fn current() -> std::io::Result<Self> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let boot = u128::from_str_radix(&boot.trim().replace('-', ""), 16);
        let namespace = |kind| rustix::fs::stat(format!("/proc/thread-self/ns/{kind}"));
        Ok(Self {
            boot: boot.map_err(std::io::Error::other)?.to_be_bytes(),
            pid_namespace: namespace("pid")?.st_ino as _,
            network_namespace: namespace("net")?.st_ino as _,
        })
    }
}

/// An endpoint's address. It never leaves the host's byte order, since no other host can use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    host: Host,
    user: u32,
    pid: i32,
    pub control: FileId,
    /// Random, and repeated in the control file, since every other number here gets reused.
    pub nonce: u64,
}

impl Address {
    pub fn new(control: FileId) -> Result<Self> {
        let host = Host::current().map_err(|error| {
            Error::system("identify this host", error).remedy("mount /proc, or use another backend")
        })?;
        let mut nonce = [0; 8];
        rustix::io::retry_on_intr(|| getrandom(&mut nonce, GetRandomFlags::empty()))
            .map_err(|errno| Error::system("get random bytes", errno))?;
        let (user, pid) = (geteuid().as_raw(), getpid().as_raw_nonzero().get());
        Ok(Self { host, user, pid, control, nonce: u64::from_ne_bytes(nonce) })
    }

    /// The address in `bytes`, if it is one that this endpoint can reach.
    pub fn neighbour(&self, bytes: &[u8]) -> Option<Self> {
        let other: Self = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        (other.host == self.host && other.user == self.user && other.pid > 0).then_some(other)
    }

    pub fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.pid.max(0))
    }

    pub fn is_in_this_process(&self) -> bool {
        self.pid() == Some(getpid())
    }
}
