//! The server of PMI-1: a store of keys, a barrier, and what MPICH asks for as it starts.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use crate::pmi::{Connection, Message};

/// The most bytes of keys and values that a job may put.
const MAX_STORED: usize = 1 << 30;
/// The commands of one rank after which the others get a turn.
const TURN: usize = 64;

pub struct Server {
    /// Absent once the rank has left.
    connections: Vec<Option<Connection>>,
    store: HashMap<String, String>,
    stored: usize,
    in_barrier: Vec<usize>,
    /// No barrier can end once a rank has left without entering it.
    first_to_leave: Option<usize>,
}

impl Server {
    pub fn new(sockets: Vec<UnixStream>) -> Self {
        let one_host = format!("(vector,(0,1,{}))", sockets.len());
        Self {
            connections: sockets.into_iter().map(Connection::new).map(Some).collect(),
            store: HashMap::from([("PMI_process_mapping".into(), one_host)]),
            stored: 0,
            in_barrier: Vec::new(),
            first_to_leave: None,
        }
    }

    pub fn sockets(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        let connections = self.connections.iter().enumerate();
        connections
            .filter_map(|(rank, connection)| Some((rank, connection.as_ref()?.socket.as_fd())))
    }

    /// Answers what a rank has sent, without blocking. Returns its code if it aborts the job.
    pub fn serve(&mut self, rank: usize) -> Option<u8> {
        for served in 0.. {
            let connection = self.connections[rank].as_mut()?;
            // Polling would not show a command that has been read already.
            if served >= TURN && !connection.has_message() {
                break;
            }
            match connection.receive() {
                Ok(command) if command.get("cmd") == Some("abort") => {
                    let code = command.get("exitcode").and_then(|code| code.parse::<i32>().ok());
                    // As with `exit`, only the low byte counts.
                    return Some(code.unwrap_or(1) as u8);
                }
                Ok(command) => self.answer(rank, &command),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => self.dismiss(rank),
            }
        }
        None
    }

    /// Hangs up on a rank, and fails the barrier that can no longer end.
    pub fn dismiss(&mut self, rank: usize) {
        self.connections[rank] = None;
        self.first_to_leave.get_or_insert(rank);
        self.end_barrier();
    }

    fn answer(&mut self, rank: usize, command: &Message) {
        let reply = match command.get("cmd").unwrap_or_default() {
            "init" => {
                let code = if command.get("pmi_version") == Some("1") { 0 } else { -1 };
                format!("cmd=response_to_init pmi_version=1 pmi_subversion=1 rc={code}")
            }
            "get_maxes" => "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => "cmd=appnum appnum=0".into(),
            "get_universe_size" => format!("cmd=universe_size size={}", self.connections.len()),
            "get_my_kvsname" => format!("cmd=my_kvsname kvsname=unirma_{}", std::process::id()),
            "put" => format!("cmd=put_result {}", self.put(command)),
            "get" => match command.get("key").and_then(|key| self.store.get(key)) {
                Some(value) => format!("cmd=get_result rc=0 msg=success value={value}"),
                None => "cmd=get_result rc=-1 msg=key_not_found value=unknown".into(),
            },
            "barrier_in" => {
                if !self.in_barrier.contains(&rank) {
                    self.in_barrier.push(rank);
                }
                return self.end_barrier();
            }
            "finalize" => {
                self.reply(rank, "cmd=finalize_ack");
                return self.dismiss(rank);
            }
            _ => "cmd=unknown rc=-1 msg=this_launcher_has_no_such_command".into(),
        };
        self.reply(rank, &reply);
    }

    fn put(&mut self, command: &Message) -> &'static str {
        let Some((key, value)) = command.get("key").zip(command.get("value")) else {
            return "rc=-1 msg=no_key_or_no_value";
        };
        if self.stored > MAX_STORED {
            return "rc=-1 msg=the_job_has_put_more_than_1_GiB";
        }
        self.stored += key.len() + value.len();
        self.store.insert(key.into(), value.into());
        "rc=0 msg=success"
    }

    fn end_barrier(&mut self) {
        let reply = match self.first_to_leave {
            // MPICH reads no code in this reply, but it does stop at another command.
            Some(rank) => format!("cmd=barrier_failed rc=-1 left={rank}"),
            None if self.in_barrier.len() == self.connections.len() => "cmd=barrier_out".into(),
            None => return,
        };
        for rank in std::mem::take(&mut self.in_barrier) {
            self.reply(rank, &reply);
        }
    }

    fn reply(&mut self, rank: usize, line: &str) {
        // A rank reads each reply before its next command, so only a faulty one fills its socket.
        if self.connections[rank].as_mut().is_some_and(|rank| rank.send(line).is_err()) {
            self.dismiss(rank);
        }
    }
}
