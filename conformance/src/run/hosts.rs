//! The places where ranks can run: this process's host, and those of a launcher's other ranks.

use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::{io, thread};

use super::host::Host;
use crate::wire::{self, Order, Report};

/// Host 0 is this process. Each of the others is a process that runs [`assist`].
pub struct Hosts {
    local: Host,
    remote: Vec<Option<TcpStream>>,
    pub reports: Receiver<Report>,
    pub are_apart: bool,
}

impl Hosts {
    pub fn new(remote: Vec<TcpStream>, are_apart: bool) -> io::Result<Self> {
        let (sender, reports) = mpsc::channel();
        for (index, stream) in remote.iter().enumerate() {
            let (stream, sender) = (stream.try_clone()?, sender.clone());
            thread::Builder::new().spawn(move || {
                while wire::receive(&stream).is_ok_and(|report| sender.send(report).is_ok()) {}
                let _ = sender.send(Report::Lost(index + 1));
            })?;
        }
        let remote = remote.into_iter().map(Some).collect();
        Ok(Self { local: Host::new(sender), remote, reports, are_apart })
    }

    pub fn len(&self) -> usize {
        1 + self.remote.len()
    }

    /// Returns false if the host is lost.
    pub fn order(&mut self, host: usize, order: Order) -> bool {
        let Some(index) = host.checked_sub(1) else {
            self.local.obey(order);
            return true;
        };
        self.remote[index].as_ref().is_some_and(|stream| wire::send(stream, &order).is_ok())
    }

    /// Hangs up on a remote host, which then ends its workers.
    pub fn give_up(&mut self, host: usize) {
        if let Some(stream) = self.remote[host - 1].take() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        (1..self.len()).for_each(|host| self.give_up(host));
    }
}

/// Runs workers for the referee at the other end of `stream`, until it hangs up.
pub fn assist(stream: TcpStream) -> io::Result<()> {
    let (sender, reports) = mpsc::channel::<Report>();
    let outgoing = stream.try_clone()?;
    thread::Builder::new()
        .spawn(move || reports.iter().try_for_each(|report| wire::send(&outgoing, &report)))?;
    let mut host = Host::new(sender);
    while let Ok(order) = wire::receive(&stream) {
        host.obey(order);
    }
    Ok(())
}
