//! The wire format of PMI-1, which both the client and the launcher use: lines of `key=value`
//! fields, parted by spaces.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;

use rustix::net::{SendFlags, send};

/// The longest line that is sent, with its newline. MPICH and Slurm read no more at a time.
pub const MAX_SENT: usize = 1023;
/// The longest line that is accepted.
const MAX_RECEIVED: usize = 4096;

/// One command or reply.
#[derive(Debug, PartialEq, Eq)]
pub struct Message(String);

impl Message {
    /// The value of a field. Servers differ in the order of fields.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split(' ').find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

/// One end of a PMI socket.
pub struct Connection {
    pub socket: UnixStream,
    received: Vec<u8>,
}

impl Connection {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, received: Vec::new() }
    }

    pub fn send(&mut self, line: &str) -> io::Result<()> {
        let line = format!("{line}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            // A C or Fortran host program may not ignore SIGPIPE.
            let sent = rustix::io::retry_on_intr(|| send(&self.socket, rest, SendFlags::NOSIGNAL))?;
            rest = &rest[sent..];
        }
        Ok(())
    }

    /// Whether `receive` has a message without reading the socket.
    pub fn has_message(&self) -> bool {
        self.received.contains(&b'\n')
    }

    /// The next message. After `WouldBlock`, another call goes on with the same line.
    pub fn receive(&mut self) -> io::Result<Message> {
        loop {
            if let Some(end) = self.received.iter().position(|&byte| byte == b'\n') {
                let line = String::from_utf8_lossy(&self.received[..end]).into_owned();
                self.received.drain(..=end);
                return Ok(Message(line));
            }
            let mut bytes = [0; MAX_RECEIVED];
            let room = &mut bytes[self.received.len()..];
            if room.is_empty() {
                let cause = format!("a line is longer than {MAX_RECEIVED} bytes");
                return Err(io::Error::new(ErrorKind::InvalidData, cause));
            }
            match self.socket.read(room) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(len) => self.received.extend(&room[..len]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn fed(bytes: &[u8]) -> (Connection, UnixStream) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        theirs.write_all(bytes).unwrap();
        (Connection::new(ours), theirs)
    }

    #[test]
    fn fields_come_in_any_order_and_lines_in_any_pieces() {
        let (mut connection, mut theirs) =
            fed(b"rc=0  cmd=get_result keylen=9 key=a=b\n\xff\ncmd=");
        let message = connection.receive().unwrap();
        assert_eq!(message.get("cmd"), Some("get_result"));
        assert_eq!(message.get("key"), Some("a=b"));
        assert_eq!(message.get("value"), None);
        assert_eq!(connection.receive().unwrap().get("cmd"), None);
        assert_eq!(connection.receive().unwrap_err().kind(), ErrorKind::WouldBlock);
        theirs.write_all(b"late\nunfinished").unwrap();
        drop(theirs);
        assert_eq!(connection.receive().unwrap().get("cmd"), Some("late"));
        assert_eq!(connection.receive().unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }

    #[test]
    fn an_endless_line_is_refused() {
        let (mut connection, _theirs) = fed(&[b'x'; 2 * MAX_RECEIVED]);
        assert_eq!(connection.receive().unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
