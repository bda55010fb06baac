//! Ending a TCP provider's connections to a host that cannot be reached.
//!
//! libfabric has no call for it. Left alone, the provider would keep the memory of pending
//! operations for as long as the kernel retries, or for ever if it only waits for a reply.

use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{FromRawFd, RawFd};

/// Shuts down the connections that this process made to the endpoint at `theirs`, and those that
/// the endpoint at `ours` accepted from the same host.
pub fn sever(ours: SocketAddr, theirs: SocketAddr) {
    let Ok(entries) = std::fs::read_dir("/proc/self/fd") else { return };
    let descriptors =
        entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_theirs = |descriptor: RawFd| {
        // SAFETY: the stream is never dropped, and asking for its addresses changes nothing,
        // whatever the number refers to by now.
        let socket = std::mem::ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(descriptor) });
        let (Ok(local), Ok(remote)) = (socket.local_addr(), socket.peer_addr()) else {
            return None;
        };
        (remote == theirs || (local == ours && remote.ip() == theirs.ip())).then_some(socket)
    };
    // Another thread may reuse a number, so the check that counts is on a duplicate. Only likely
    // ones are duplicated, since closing the duplicate of a file would drop the process's locks.
    for duplicate in descriptors.filter_map(|descriptor| is_theirs(descriptor)?.try_clone().ok()) {
        if is_theirs(std::os::fd::AsRawFd::as_raw_fd(&duplicate)).is_some() {
            let _ = duplicate.shutdown(Shutdown::Both);
        }
    }
}
