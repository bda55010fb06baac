//! Asking a peer's kernel whether the peer still exists.
//!
//! A NIC is silent about a queue pair that is gone, or that a stopped process has yet to make, just
//! as it is behind a cut cable. So each endpoint holds a listening TCP socket, its *witness*. The
//! kernel accepts connections to it for as long as the endpoint exists, and refuses them afterwards.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;

use rma_core::{Error, Result};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};

use crate::device::Device;

pub struct Witness {
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Witness {
    pub fn open(device: &Device) -> Result<Self> {
        let open = || {
            let listener = TcpListener::bind((nearest_ip(device)?, 0))?;
            // Every peer may ask while this process is stopped. The kernel applies its own limit.
            rustix::net::listen(&listener, i32::MAX)?;
            listener.set_nonblocking(true)?;
            std::io::Result::Ok(Self { address: listener.local_addr()?, listener })
        };
        open().map_err(|error| Error::system("listen for peers' probes", error))
    }

    /// Tells those who have asked whose port this is. Nothing that they send is read.
    pub fn answer(&self, name: [u8; 8]) {
        for (stream, _) in std::iter::from_fn(|| self.listener.accept().ok()).take(256) {
            // Whoever has left needs no answer.
            let _ = rustix::net::send(&stream, &name, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        }
    }
}

/// The GID's own address on RoCE, or else one of the device's, or else the host's first.
fn nearest_ip(device: &Device) -> std::io::Result<IpAddr> {
    let of_gid = Ipv6Addr::from(device.gid.bytes).to_canonical();
    let own_interfaces = Path::new(&device.sysfs_path).join("device/net");
    let usable = if_addrs::get_if_addrs()?.into_iter().filter(|i| !i.is_link_local());
    let nearest = usable.min_by_key(|i| {
        let is_own = own_interfaces.join(&i.name).exists();
        (i.ip() != of_gid, !is_own, i.is_loopback(), !i.is_oper_up(), i.ip().is_ipv6(), i.index)
    });
    Ok(nearest.map_or(Ipv4Addr::LOCALHOST.into(), |interface| interface.ip()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Testimony {
    /// The peer's host has not answered.
    Silent,
    /// The host answered once, and has since been silent for the whole time limit.
    Lost,
    /// The kernel holds the port open, or the peer itself has answered.
    Alive,
    /// The port is closed, or is another endpoint's.
    Gone,
}

/// A question to one peer's witness. It is put again whenever it is hung up on.
pub struct Inquiry {
    witness: Option<SocketAddr>,
    name: [u8; 8],
    limit: Duration,
    stream: Option<TcpStream>,
    was_connected: bool,
}

impl Inquiry {
    pub fn new(witness: Option<SocketAddr>, name: [u8; 8], limit: Duration) -> Self {
        Self { witness, name, limit, stream: None, was_connected: false }
    }

    /// Forgets the question, so that the next answer is a fresh one.
    pub fn withdraw(&mut self) {
        self.stream = None;
    }

    /// Asks, or looks for the answer. It never blocks.
    pub fn pursue(&mut self) -> Testimony {
        let Some(witness) = self.witness else { return Testimony::Silent };
        let mut name = [0; 8];
        let heard = self.stream.take().map_or_else(|| self.ask(witness), Ok).and_then(|stream| {
            // TCP can connect a socket to itself if the port is closed.
            let itself = stream.local_addr()? == witness;
            let is_connected = stream.peer_addr().is_ok() && !itself;
            self.was_connected |= is_connected;
            match (&stream).read(&mut name) {
                Ok(8) if name == self.name => Ok(Testimony::Alive),
                Ok(8) => Ok(Testimony::Gone),
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock && !itself => {
                    self.stream = Some(stream);
                    Ok(if is_connected { Testimony::Alive } else { Testimony::Silent })
                }
                other => other.map(|_| Testimony::Silent),
            }
        });
        heard.unwrap_or_else(|error| match Errno::from_io_error(&error) {
            Some(Errno::CONNREFUSED) => Testimony::Gone,
            Some(Errno::TIMEDOUT | Errno::HOSTUNREACH) if self.was_connected => Testimony::Lost,
            _ => Testimony::Silent,
        })
    }

    fn ask(&mut self, witness: SocketAddr) -> std::io::Result<TcpStream> {
        self.was_connected = false;
        let family = if witness.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
        // While the peer is stopped the connection stays open, and the two kernels keep watch.
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, Duration::from_secs(1))?;
        sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(1))?;
        sockopt::set_tcp_user_timeout(&socket, self.limit.as_millis() as u32)?;
        match rustix::net::connect(&socket, &witness) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
            Err(errno) => Err(errno.into()),
        }
    }
}
