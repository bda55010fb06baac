//! Events and counts, and where to send them.

use std::fmt;

use crate::atomic::{AtomicOp, Datatype};
use crate::handle::{Counter, Entry, Peer, Queue};
use crate::kind::ErrorKind;

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// Initiator: the operation is done with its local memory.
    Local,
    /// Initiator: the operation has taken effect at the target, or has failed.
    Remote,
    /// Target: a put has landed in an entry.
    Put,
    /// Target: a get has been served from an entry.
    Get,
    /// Target: an atomic has been applied to an entry.
    Atomic,
    /// Target: a fetching atomic has been applied to an entry.
    Fetch,
    /// Target: a put with immediate data has landed in a region.
    Signal,
    /// Target: an entry that asked for this event has joined its list.
    Linked,
    /// Target: an entry has left its list because the only peer that it accepts is gone.
    Abandoned,
    /// Target: an overflow entry has unlinked itself, and no unexpected message refers to it.
    Freed,
    /// Target: flow control has disabled a table.
    Disabled,
    /// A peer has made contact.
    Joined,
    /// A peer has closed its endpoint, died or become unreachable.
    Left,
}

/// One report from a queue. Lengths and offsets are in bytes; fields that do not apply are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// Why it failed, if it did.
    pub failure: Option<ErrorKind>,
    /// The token given with the queue.
    pub token: u64,
    /// The other side; the endpoint itself where there is none.
    pub peer: Peer,
    /// Target: the table index.
    pub table: u16,
    /// Target: the message's match bits.
    pub bits: u64,
    /// Target: the message's header data, or a signal's immediate data.
    pub header: u64,
    /// The length that was delivered.
    pub len: usize,
    /// The length that the initiator asked for.
    pub requested: usize,
    /// Where the access began in the target's entry or region.
    pub offset: usize,
    /// Target: the offset that the initiator asked for.
    pub requested_offset: usize,
    /// Whether the message hit the overflow list.
    pub overflowed: bool,
    /// Target: the entry whose memory `offset` refers to. For an unexpected message that is the
    /// overflow entry, not the one that claimed it.
    pub entry: Option<Entry>,
    /// Target: the entry has unlinked itself, and this is the last message that it reports.
    pub unlinked: bool,
    /// Target: what an atomic did.
    pub atomic: Option<(AtomicOp, Datatype)>,
}

impl Event {
    /// A successful event with every other field empty.
    #[inline(always)]
    pub fn new(kind: EventKind, peer: Peer) -> Self {
        Self {
            kind,
            failure: None,
            token: 0,
            peer,
            table: 0,
            bits: 0,
            header: 0,
            len: 0,
            requested: 0,
            offset: 0,
            requested_offset: 0,
            overflowed: false,
            entry: None,
            unlinked: false,
            atomic: None,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peer, len, requested, offset, table, bits, header, .. } = *self;
        let verb = match self.kind {
            EventKind::Put => "put",
            EventKind::Get => "get",
            EventKind::Atomic => "atomic",
            _ => "fetching atomic",
        };
        match self.kind {
            EventKind::Local => write!(f, "local completion of {requested} bytes to {peer}"),
            EventKind::Remote => write!(f, "remote completion of {len} bytes at {peer}"),
            EventKind::Signal => {
                write!(f, "signal {header} from {peer}, {len} bytes at offset {offset}")
            }
            EventKind::Put | EventKind::Get | EventKind::Atomic | EventKind::Fetch => write!(
                f,
                "{verb} from {peer} on table {table}, bits {bits:#x}, header {header}, \
                 {len} of {requested} bytes at offset {offset}"
            ),
            EventKind::Linked => write!(f, "entry linked on table {table}"),
            EventKind::Abandoned => write!(f, "entry for {peer} abandoned on table {table}"),
            EventKind::Freed => write!(f, "overflow entry freed on table {table}"),
            EventKind::Disabled => write!(f, "table {table} disabled by a message from {peer}"),
            EventKind::Joined => write!(f, "{peer} joined"),
            EventKind::Left => write!(f, "{peer} left"),
        }?;
        if self.token != 0 {
            write!(f, ", token {}", self.token)?;
        }
        self.failure.map_or(Ok(()), |failure| write!(f, ", failed: {failure}"))
    }
}

/// The value of a counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// Operations, or bytes, that succeeded.
    pub success: u64,
    /// Operations that failed.
    pub failure: u64,
}

/// Where a completion is reported: a queue, a counter, both or neither.
///
/// A [`Queue`] or a [`Counter`] converts into one; see also [`Queue::token`] and [`Counter::bytes`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notify {
    /// Gets an event.
    pub queue: Option<Queue>,
    /// Comes back in the event.
    pub token: u64,
    /// Counts one success or failure.
    pub counter: Option<Counter>,
    /// A success adds the delivered length instead of one.
    pub count_bytes: bool,
}

impl Notify {
    /// Reports nowhere.
    pub const NONE: Self = Self { queue: None, token: 0, counter: None, count_bytes: false };

    /// Whether this reports nowhere.
    #[inline(always)]
    pub fn is_none(&self) -> bool {
        self.queue.is_none() && self.counter.is_none()
    }

    /// Reports to the queue and the counter of either; `other` wins where both have one.
    #[inline(always)]
    #[must_use]
    pub fn and(mut self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if other.queue.is_some() {
            (self.queue, self.token) = (other.queue, other.token);
        }
        if other.counter.is_some() {
            (self.counter, self.count_bytes) = (other.counter, other.count_bytes);
        }
        self
    }
}

impl Queue {
    /// Reports to this queue, with `token` in the event.
    #[inline(always)]
    pub fn token(self, token: u64) -> Notify {
        Notify { queue: Some(self), token, ..Notify::NONE }
    }
}

impl Counter {
    /// Counts bytes on this counter instead of operations.
    #[inline(always)]
    pub fn bytes(self) -> Notify {
        Notify { count_bytes: true, ..self.into() }
    }
}

impl From<Queue> for Notify {
    #[inline(always)]
    fn from(queue: Queue) -> Self {
        queue.token(0)
    }
}

impl From<Counter> for Notify {
    #[inline(always)]
    fn from(counter: Counter) -> Self {
        Self { counter: Some(counter), ..Self::NONE }
    }
}
