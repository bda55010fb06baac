//! Sockets that the kernel keeps watch on.

use std::io;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};

/// A socket that the kernel probes, and fails after `limit` with no answer.
pub fn probed_socket(domain: Domain, limit: Duration) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    let period = Duration::from_secs((limit.as_secs() / 10).max(1));
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(period).with_interval(period))?;
    socket.set_tcp_user_timeout(Some(limit))?;
    Ok(socket)
}
