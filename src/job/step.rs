//! The steps of a job call over an endpoint: each sends to one rank and receives from one.
//!
//! A step announces a length in a header, which the table can remember with no memory of its own.
//! Data follows once its receiver is ready, so nothing is buffered and any length will do. A rank
//! that learns of a death announces that instead and goes on, so that every rank that depends on
//! the dead one names it, and the living stay in step.

use std::time::Duration;

use rma_core::{
    Access, Driver, EntryOptions, Error, ErrorKind, Lent, Match, Peer, Port, Put, Receive, Request,
    Result, Table,
};

/// The table index that a job opens on each of its endpoints. It lies far from the low indices that
/// programs choose, and from the high ones that [`Table::any`] hands out.
pub const JOB_TABLE: u16 = 512;

/// The match bits of each message.
#[derive(Clone, Copy)]
enum Tag {
    Announcement,
    Ready,
    Data,
}

/// Which call a rank is making.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Barrier = 1,
    AllGather,
    Broadcast,
}

/// A rank that is gone or unreachable.
#[derive(Clone, Copy)]
struct Loss {
    rank: usize,
    kind: ErrorKind,
}

/// An announcement holds its call, the kind of a loss or zero, and the lost rank or a length.
const CALL_SHIFT: u32 = 56;
const KIND_SHIFT: u32 = 48;

pub fn open_table<D: Driver>(port: &mut Port<D>) -> Result<Table> {
    let table = port.table(Table::at(JOB_TABLE)).map_err(|error| {
        error.remedy(format!("leave table {JOB_TABLE} to one job, and connect an endpoint once"))
    })?;
    let nothing = Lent::new(Vec::<u8>::new());
    port.append(table, Match::ANY, &nothing, EntryOptions::new(Access::WRITE).overflow())?;
    Ok(table)
}

fn is_loss(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::PeerGone | ErrorKind::PeerUnreachable)
}

/// Turns the loss of `rank` into a value. Any other error leaves the ranks out of step.
fn or_loss<T>(result: Result<T, impl Into<Error>>, rank: usize) -> Result<Result<T, Loss>> {
    match result.map_err(Into::into) {
        Err(error) if is_loss(&error) => Ok(Err(Loss { rank, kind: error.kind() })),
        result => result.map(Ok),
    }
}

pub fn out_of_step(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, cause.into())
        .remedy("have every rank make the same job calls, in the same order, on the same endpoint")
}

/// One job call in progress.
pub struct Steps<'a, D: Driver> {
    port: &'a mut Port<D>,
    table: Table,
    peers: &'a [Peer],
    call: Call,
    limit: Duration,
    /// Requests keep failures away from the program's own flush.
    sends: Vec<Request<Vec<u8>>>,
    /// A rank whose part never came.
    missing: Option<Loss>,
    /// A rank that never took our part, which spoils nobody else's result.
    unserved: Option<Loss>,
}

impl<'a, D: Driver> Steps<'a, D> {
    pub fn new(
        port: &'a mut Port<D>,
        (table, peers): (Table, &'a [Peer]),
        call: Call,
        limit: Duration,
    ) -> Self {
        Self { port, table, peers, call, limit, sends: Vec::new(), missing: None, unserved: None }
    }

    /// Sends `data` to `to`, and returns what `from` sends, or nothing once a rank is missing.
    pub fn step(&mut self, to: Option<usize>, data: &[u8], from: Option<usize>) -> Result<Vec<u8>> {
        let has_data = self.call != Call::Barrier && self.missing.is_none();
        if let Some(to) = to {
            let news = self.missing.map_or(data.len() as u64, |Loss { rank, kind }| {
                (kind as u64) << KIND_SHIFT | rank as u64
            });
            self.send(to, Tag::Announcement, (self.call as u64) << CALL_SHIFT | news, Vec::new())?;
        }
        let incoming = from.map(|from| self.accept(from)).transpose()?.flatten();
        if let Some(to) = to.filter(|_| has_data) {
            match self.header(to, Tag::Ready)? {
                Ok(_) => self.send(to, Tag::Data, 0, data.to_vec())?,
                Err(loss) => self.unserved = self.unserved.or(Some(loss)),
            }
        }
        let Some((from, incoming)) = from.zip(incoming) else { return Ok(Vec::new()) };
        let received = or_loss(self.port.wait(incoming, self.limit), from)?;
        Ok(self.unless_lost(received).map(|(data, _)| data).unwrap_or_default())
    }

    /// Takes an announcement, and makes room for the data if any will follow.
    fn accept(&mut self, from: usize) -> Result<Option<Receive<Vec<u8>>>> {
        let header = self.header(from, Tag::Announcement)?;
        let Some(header) = self.unless_lost(header) else { return Ok(None) };
        if header >> CALL_SHIFT != self.call as u64 {
            return Err(out_of_step(format!("rank {from} is in a different job call")));
        }
        let number = (header & ((1 << KIND_SHIFT) - 1)) as usize;
        if let Some(kind) = ErrorKind::from_code((header >> KIND_SHIFT) as u8) {
            let rank = if number < self.peers.len() { number } else { from };
            return Ok(self.unless_lost(Err(Loss { rank, kind })));
        }
        if self.call == Call::Barrier {
            return Ok(None);
        }
        let room = bytemuck::try_zeroed_vec(number).map_err(|()| {
            Error::new(ErrorKind::Limit, format!("there is no memory for {number} bytes"))
        })?;
        let incoming = self.expect(from, Tag::Data, room)?;
        self.send(from, Tag::Ready, 0, Vec::new())?;
        Ok(self.unless_lost(incoming))
    }

    fn unless_lost<T>(&mut self, result: Result<T, Loss>) -> Option<T> {
        result.map_err(|loss| self.missing.get_or_insert(loss)).ok()
    }

    fn expect(
        &mut self,
        from: usize,
        tag: Tag,
        room: Vec<u8>,
    ) -> Result<Result<Receive<Vec<u8>>, Loss>> {
        let pattern = Match::bits(tag as u64).from(self.peers[from]);
        or_loss(self.port.append_once(self.table, pattern, room), from)
    }

    fn header(&mut self, from: usize, tag: Tag) -> Result<Result<u64, Loss>> {
        Ok(match self.expect(from, tag, Vec::new())? {
            Ok(entry) => {
                or_loss(self.port.wait(entry, self.limit), from)?.map(|(_, hit)| hit.header)
            }
            Err(loss) => Err(loss),
        })
    }

    /// A send that fails proves nothing: its rank may have finished the call and then ended.
    fn send(&mut self, to: usize, tag: Tag, header: u64, data: Vec<u8>) -> Result<()> {
        let put = Put::new(data, self.peers[to].table(JOB_TABLE).bits(tag as u64)).header(header);
        self.sends.extend(or_loss(self.port.start(put), to)?.ok());
        Ok(())
    }

    /// Whether every part has come so far.
    pub fn is_whole(&self) -> bool {
        self.missing.is_none()
    }

    /// Waits until no rank needs this one to go on, and returns the error for a lost rank.
    pub fn end(self) -> Result<Option<Error>> {
        for send in self.sends {
            match self.port.wait(send, self.limit) {
                Err(refused) if !is_loss(&refused.error) => return Err(refused.error),
                _ => {}
            }
        }
        let loss = self.missing.or(self.unserved);
        Ok(loss.map(|Loss { rank, kind }| {
            Error::from(kind).with_peer(self.peers[rank]).remedy("see that rank's output")
        }))
    }
}
