//! The side that watches: one connection, dialled again if it is reset.

use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use socket2::{Domain, Socket};

use crate::Beacon;
use crate::socket::probed_socket;

const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What the kernel has learnt about a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Its port has accepted a connection. This may come more than once.
    Answered,
    /// Its kernel says that the endpoint no longer exists. This is final.
    Gone,
    /// Its kernel has not answered for the time allowed. This is final.
    Unreachable,
}

enum State {
    Resting { until: Instant },
    Dialling(Socket),
    Connected { socket: Socket, greeted: usize },
    Refused,
}

pub struct Line {
    key: u32,
    peer: Beacon,
    limit: Duration,
    state: State,
    /// When the line began or was last reset.
    broken_since: Instant,
    pause: Duration,
}

impl Line {
    pub fn new(key: u32, peer: Beacon, limit: Duration) -> Self {
        let now = Instant::now();
        let state = State::Resting { until: now };
        Self { key, peer, limit, state, broken_since: now, pause: Duration::ZERO }
    }

    /// When `advance` is next due, if no event on a socket will say.
    pub fn redial_at(&self) -> Option<Instant> {
        match self.state {
            State::Resting { until } => Some(until),
            State::Refused => Some(self.broken_since),
            State::Dialling(_) | State::Connected { .. } => None,
        }
    }

    /// Starts to connect. It fails only for a local reason.
    pub fn dial(&mut self, epoll: &OwnedFd) -> io::Result<()> {
        let socket = probed_socket(Domain::for_address(self.peer.address), self.limit)?;
        socket.set_linger(Some(Duration::ZERO))?;
        match socket
            .connect(&self.peer.address.into())
            .map_err(|error| Errno::from_io_error(&error))
        {
            Ok(()) | Err(Some(Errno::INPROGRESS)) => {
                epoll::add(epoll, &socket, self.token(), EventFlags::OUT)?;
                self.state = State::Dialling(socket);
            }
            Err(Some(Errno::CONNREFUSED)) => self.state = State::Refused,
            Err(_) => {}
        }
        Ok(())
    }

    pub fn advance(&mut self, epoll: &OwnedFd) -> Option<Verdict> {
        let token = self.token();
        match &mut self.state {
            State::Refused => Some(Verdict::Gone),
            State::Resting { until } if Instant::now() < *until => None,
            State::Resting { .. } => {
                let _ = self.dial(epoll);
                matches!(self.state, State::Resting { .. }).then(|| self.retry(epoll))?
            }
            State::Dialling(socket) => match socket.take_error() {
                // TCP can connect a socket to itself, if nothing else has the port.
                Ok(None)
                    if socket.local_addr().ok() == Some(self.peer.address.into())
                        && socket.peer_addr().ok() == socket.local_addr().ok() =>
                {
                    Some(Verdict::Gone)
                }
                Ok(None) if epoll::modify(epoll, &*socket, token, EventFlags::IN).is_ok() => {
                    if let State::Dialling(socket) =
                        std::mem::replace(&mut self.state, State::Refused)
                    {
                        self.state = State::Connected { socket, greeted: 0 };
                    }
                    Some(Verdict::Answered)
                }
                Ok(Some(error)) if error.kind() == ErrorKind::ConnectionRefused => {
                    Some(Verdict::Gone)
                }
                Ok(Some(error)) if error.kind() == ErrorKind::ConnectionReset => {
                    self.was_reset(epoll)
                }
                _ => self.retry(epoll),
            },
            State::Connected { socket, greeted } => {
                let mut bytes = [0; 16];
                match socket.read(&mut bytes).map_err(|error| error.kind()) {
                    Ok(len @ 1..) if self.peer.greeting[*greeted..].starts_with(&bytes[..len]) => {
                        *greeted += len;
                        None
                    }
                    // It has closed, or something else has its port now.
                    Ok(_) => Some(Verdict::Gone),
                    Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => None,
                    Err(ErrorKind::ConnectionReset) => self.was_reset(epoll),
                    Err(_) => Some(Verdict::Unreachable),
                }
            }
        }
    }

    /// Closing the socket is not enough, since a forked child may hold a copy.
    pub fn hang_up(&mut self, epoll: &OwnedFd) {
        if let State::Dialling(socket) | State::Connected { socket, .. } = &self.state {
            let _ = epoll::delete(epoll, socket);
        }
        self.state = State::Resting { until: Instant::now() + self.pause };
    }

    /// A reset proves nothing: a firewall can send one, and so can a peer that is short of
    /// descriptors. Whether the port still accepts connections does.
    fn was_reset(&mut self, epoll: &OwnedFd) -> Option<Verdict> {
        self.broken_since = Instant::now();
        self.retry(epoll)
    }

    fn retry(&mut self, epoll: &OwnedFd) -> Option<Verdict> {
        self.hang_up(epoll);
        self.pause = (self.pause * 2).clamp(Duration::from_millis(1), LONGEST_PAUSE);
        (self.broken_since.elapsed() >= self.limit).then_some(Verdict::Unreachable)
    }

    fn token(&self) -> EventData {
        EventData::new_u64(self.key.into())
    }
}
