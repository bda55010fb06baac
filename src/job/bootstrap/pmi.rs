//! The client of PMI-1, which MPICH's `mpiexec`, `srun --mpi=pmi2` and `unirma run` serve.

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rma_core::{Error, ErrorKind, Result};

use super::{Bootstrap, MAX_EXCHANGE, Seat, has_left, timed_out};
use crate::pmi::{Connection, MAX_SENT, Message};

/// A launcher answers its first command at once, so silence means that something else listens.
const GREETING_LIMIT: Duration = Duration::from_secs(60);
/// How long an aborting rank waits for its launcher to end it.
const ABORT_LIMIT: Duration = Duration::from_secs(2);
/// Room in a `put` for everything but the store's name and the value.
const PUT_OVERHEAD: usize = 96;

pub struct Pmi {
    connection: Connection,
    seat: Seat,
    limit: Duration,
    store: String,
    /// The bytes that fit in one value.
    piece_len: usize,
    round: u64,
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::System, format!("cannot talk to the launcher over PMI: {cause}"))
        .remedy("see the launcher's output; unset PMI_FD in a program that is not one of its ranks")
}

impl Pmi {
    pub fn join(descriptor: RawFd, seat: Seat) -> Result<Self> {
        if descriptor < 0 {
            return Err(broken("PMI_FD is negative"));
        }
        // The original stays open until the process ends. MPICH kills a rank that closes it early,
        // before that rank can say what went wrong.
        // SAFETY: the launcher left it open for this process, and it is only duplicated.
        let socket = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
        let connection = Connection::new(UnixStream::from(socket.map_err(broken)?));
        let (limit, store) = (Duration::MAX, String::new());
        let mut pmi = Self { connection, seat, limit, store, piece_len: 0, round: 0 };
        pmi.set_limit(GREETING_LIMIT)?;
        pmi.ask("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        pmi.store = pmi.ask_for("cmd=get_my_kvsname", "my_kvsname", "kvsname")?;
        let max_value = pmi.ask_for("cmd=get_maxes", "maxes", "vallen_max")?;
        let max_value = max_value.parse::<usize>().map_err(broken)?.saturating_sub(1);
        pmi.piece_len = max_value.min(MAX_SENT.saturating_sub(PUT_OVERHEAD + pmi.store.len())) / 2;
        if pmi.piece_len < size_of::<u32>() {
            return Err(broken("its values are too short"));
        }
        Ok(pmi)
    }

    fn set_limit(&mut self, limit: Duration) -> Result<()> {
        self.limit = limit;
        // A socket takes zero to mean no limit.
        let limit = Some(limit.max(Duration::from_micros(1))).filter(|&set| set < Duration::MAX);
        self.connection.socket.set_read_timeout(limit).map_err(broken)
    }

    fn ask(&mut self, command: &str, expected: &str) -> Result<Message> {
        let reply = self.connection.send(command).and_then(|()| self.connection.receive());
        let reply = reply.map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => timed_out(self.limit),
            io::ErrorKind::UnexpectedEof => broken("it has hung up"),
            _ => broken(error),
        })?;
        if reply.get("cmd") == Some(expected) && reply.get("rc").is_none_or(|code| code == "0") {
            return Ok(reply);
        }
        Err(match reply.get("left").and_then(|rank| rank.parse().ok()) {
            Some(rank) => has_left(rank),
            None => broken(format_args!("it sent {:?} in place of {expected}", reply.text())),
        })
    }

    fn ask_for(&mut self, command: &str, expected: &str, field: &str) -> Result<String> {
        let value = self.ask(command, expected)?.get(field).map(str::to_owned);
        value.ok_or_else(|| broken(format_args!("its {expected} has no {field}")))
    }

    fn name(&self, rank: usize, piece: usize) -> String {
        format!("kvsname={} key=unirma-{:x}-{rank:x}-{piece:x}", self.store, self.round)
    }

    /// A rank's bytes, which follow their length, in as many values as they need.
    fn fetch(&mut self, rank: usize) -> Result<Vec<u8>> {
        let mut framed = Vec::new();
        for piece in 0.. {
            let command = format!("cmd=get {}", self.name(rank, piece));
            let bytes = hex::decode(self.ask_for(&command, "get_result", "value")?);
            let Some(bytes) = bytes.ok().filter(|bytes| !bytes.is_empty()) else { break };
            framed.extend(bytes);
            let Some((&len, body)) = framed.split_first_chunk() else { break };
            match u32::from_le_bytes(len) as usize {
                len if len == body.len() => return Ok(body.to_vec()),
                len if len < body.len() || len > MAX_EXCHANGE => break,
                _ => {}
            }
        }
        Err(broken(format_args!("it has garbled the bytes of rank {rank}")))
    }
}

impl Bootstrap for Pmi {
    fn seat(&self) -> Seat {
        self.seat
    }

    fn all_gather(&mut self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        self.set_limit(limit)?;
        self.round += 1;
        let Seat { rank: me, size } = self.seat;
        let framed = [&(mine.len() as u32).to_le_bytes(), mine].concat();
        for (piece, bytes) in framed.chunks(self.piece_len).enumerate() {
            let command = format!("cmd=put {} value={}", self.name(me, piece), hex::encode(bytes));
            self.ask(&command, "put_result")?;
        }
        self.ask("cmd=barrier_in", "barrier_out")?;
        (0..size)
            .map(|rank| if rank == me { Ok(mine.to_vec()) } else { self.fetch(rank) })
            .collect()
    }

    fn leave(&mut self) -> Result<()> {
        self.ask("cmd=finalize", "finalize_ack").map(drop)
    }

    fn abort(&mut self, code: u8) {
        // No reply comes. Staying a moment lets the launcher see the abort before the exit.
        if self.set_limit(ABORT_LIMIT).is_ok() {
            let _ = self.ask(&format!("cmd=abort exitcode={code}"), "nothing");
        }
    }
}
