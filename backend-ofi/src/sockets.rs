//! What has to be done to a TCP provider's sockets, and libfabric has no call for.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd};

/// Shuts down the connections that this process made to the endpoint at `theirs`, and those that
/// the endpoint at `ours` accepted from the same host, which cannot be reached.
///
/// Left alone, the provider would keep the memory of pending operations for as long as the kernel
/// retries, or for ever if it only waits for a reply.
pub fn sever(ours: SocketAddr, theirs: SocketAddr) {
    let found = find(|local, remote| {
        remote
            .is_some_and(|remote| remote == theirs || (local == ours && remote.ip() == theirs.ip()))
    });
    for socket in found {
        let _ = socket.shutdown(Shutdown::Both);
    }
}

/// Enlarges the receive buffers of this process's sockets that have `endpoint` at either end.
///
/// The sockets provider reads nothing until a whole header has come. Part of one can pin enough of
/// a small buffer to keep TCP's window shut, and then the rest never comes.
pub fn widen(endpoint: SocketAddr) {
    for socket in find(|local, remote| local == endpoint || remote == Some(endpoint)) {
        // Linux grows the buffer to fit a low-water mark, even past the limit on `SO_RCVBUF`.
        for mark in [2 << 20, 1 as c_int] {
            let (value, len) = ((&raw const mark).cast(), size_of::<c_int>() as libc::socklen_t);
            // SAFETY: the socket is open, and the value is an `int`.
            unsafe {
                libc::setsockopt(
                    socket.as_raw_fd(),
                    libc::SOL_SOCKET,
                    libc::SO_RCVLOWAT,
                    value,
                    len,
                )
            };
        }
    }
}

/// Duplicates of the sockets whose local and remote addresses pass `test`.
fn find(test: impl Fn(SocketAddr, Option<SocketAddr>) -> bool) -> Vec<TcpStream> {
    let passes = |socket: &TcpStream| {
        socket.local_addr().is_ok_and(|local| test(local, socket.peer_addr().ok()))
    };
    let duplicate = |entry: std::fs::DirEntry| {
        let descriptor = entry.file_name().to_str()?.parse().ok()?;
        // SAFETY: the stream is never dropped, and asking for its addresses changes nothing,
        // whatever the number refers to by now.
        let socket = ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(descriptor) });
        // Closing the duplicate of a file would drop the process's locks on it, so check first.
        // Another thread may reuse the number, so check again.
        passes(&socket).then(|| socket.try_clone().ok())?.filter(passes)
    };
    std::fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(duplicate)
        .collect()
}
