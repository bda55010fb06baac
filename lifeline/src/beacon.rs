//! Where an endpoint can be watched.

use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;

use rma_core::transport::{Error, ErrorKind, Result};
use rustc_hash::FxBuildHasher;

/// Names the listener of one endpoint, for as long as that lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Beacon {
    pub(crate) address: SocketAddr,
    /// The listener's greeting, which tells it from a later one on the same port.
    pub(crate) greeting: [u8; 8],
    /// Equal for endpoints that share a loopback interface.
    host: [u8; 8],
}

impl Beacon {
    /// The length of the wire form.
    pub const BYTES: usize = 34;

    pub(crate) fn new(address: SocketAddr) -> Result<Self> {
        let mut greeting = [0; 8];
        getrandom::fill(&mut greeting).map_err(|error| {
            Error::new(ErrorKind::System, format!("cannot get random bytes: {error}"))
        })?;
        let host = host().map_err(|error| Error::system("identify this host in /proc", error))?;
        Ok(Self { address, greeting, host: host.to_le_bytes() })
    }

    /// The listener's address and port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Whether the two can watch each other: neither is on loopback, or they share a host.
    pub fn reaches(&self, peer: &Self) -> bool {
        self.host == peer.host || [self, peer].iter().all(|end| !end.address.ip().is_loopback())
    }

    /// The wire form.
    pub fn to_bytes(&self) -> Vec<u8> {
        let ip = match self.address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        [&self.host[..], &self.greeting, &ip.octets(), &self.address.port().to_be_bytes()].concat()
    }

    /// Reads the wire form from the start of `bytes`, and returns the rest too.
    pub fn split_from(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&host, rest) = bytes.split_first_chunk()?;
        let (&greeting, rest) = rest.split_first_chunk()?;
        let (&ip, rest) = rest.split_first_chunk::<16>()?;
        let (&port, rest) = rest.split_first_chunk()?;
        let address = SocketAddr::new(Ipv6Addr::from(ip).to_canonical(), u16::from_be_bytes(port));
        Some((Self { address, greeting, host }, rest))
    }
}

fn host() -> std::io::Result<u64> {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id")?;
    let namespace = std::fs::metadata("/proc/thread-self/ns/net")?.ino();
    Ok(FxBuildHasher.hash_one((boot, namespace)))
}

/// This host's first address beyond loopback, preferring IPv4.
pub fn network_address() -> Result<IpAddr> {
    let interfaces =
        if_addrs::get_if_addrs().map_err(|error| Error::system("list the interfaces", error))?;
    let usable = interfaces.iter().filter(|found| !found.is_loopback() && !found.is_link_local());
    usable.map(|found| found.ip()).min_by_key(IpAddr::is_ipv6).ok_or_else(|| {
        Error::new(ErrorKind::Unavailable, "this host has no IP address beyond loopback")
            .remedy("bring up a network interface, or run every rank on one host")
    })
}
