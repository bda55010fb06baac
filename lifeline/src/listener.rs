//! The side that is watched: it greets connections, and holds them open.

use std::collections::BTreeMap;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rma_core::transport::{Error, Result};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use socket2::{Domain, Socket};

use crate::Beacon;
use crate::socket::probed_socket;

/// The listener's epoll token. Lines have smaller ones, and watchers larger.
const LISTENER: u64 = 1 << 32;

pub struct Listener {
    socket: Socket,
    pub beacon: Beacon,
    watchers: BTreeMap<u64, Socket>,
    last_token: u64,
}

impl Listener {
    pub fn open(address: SocketAddr, limit: Duration, epoll: &OwnedFd) -> Result<Self> {
        let listen = || {
            let socket = probed_socket(Domain::for_address(address), limit)?;
            socket.set_reuse_address(address.port() != 0)?;
            socket.bind(&address.into())?;
            // Watchers of a stopped process wait in the backlog, so it is as long as allowed.
            socket.listen(i32::MAX)?;
            // Edge-triggered, so that running out of descriptors does not make waits spin.
            epoll::add(
                epoll,
                &socket,
                EventData::new_u64(LISTENER),
                EventFlags::IN | EventFlags::ET,
            )?;
            let bound = socket.local_addr()?.as_socket().unwrap_or(address);
            io::Result::Ok((socket, bound))
        };
        let (socket, bound) = listen().map_err(|cause| {
            let kind = cause.kind();
            let error = Error::system(&format!("listen on {address}"), cause);
            match kind {
                io::ErrorKind::AddrInUse => error.remedy("choose another port"),
                io::ErrorKind::AddrNotAvailable => error.remedy("choose an address of this host"),
                _ => error,
            }
        })?;
        let beacon = Beacon::new(bound)?;
        Ok(Self { socket, beacon, watchers: BTreeMap::new(), last_token: LISTENER })
    }

    /// Handles an event. Watchers never send, so any event on one ends it.
    pub fn serve(&mut self, token: u64, epoll: &OwnedFd) {
        if token != LISTENER {
            return self.reset(token, epoll);
        }
        // Anybody can connect, so watchers get only a share of the process's descriptors.
        let share = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit / 3);
        loop {
            let watcher = match self.socket.accept() {
                Ok((watcher, _)) => watcher,
                Err(error) if Errno::from_io_error(&error) == Some(Errno::CONNABORTED) => continue,
                Err(_) => return,
            };
            let _ = rustix::net::send(
                &watcher,
                &self.beacon.greeting,
                rustix::net::SendFlags::NOSIGNAL,
            );
            self.last_token += 1;
            let _ =
                epoll::add(epoll, &watcher, EventData::new_u64(self.last_token), EventFlags::IN);
            self.watchers.insert(self.last_token, watcher);
            if self.watchers.len() as u64 > share
                && let Some(&oldest) = self.watchers.keys().next()
            {
                self.reset(oldest, epoll);
            }
        }
    }

    /// A reset has a watcher dial again, whereas an orderly close would say that we are gone.
    fn reset(&mut self, token: u64, epoll: &OwnedFd) {
        if let Some(watcher) = self.watchers.remove(&token) {
            let _ = epoll::delete(epoll, &watcher);
            let _ = watcher.set_linger(Some(Duration::ZERO));
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Closing is not enough, since a forked child may hold copies.
        for socket in [&self.socket].into_iter().chain(self.watchers.values()) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
