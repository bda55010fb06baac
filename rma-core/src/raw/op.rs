//! Operations and their answers, as backends see them.

use std::sync::Arc;

use crate::atomic::AtomicSpec;
use crate::event::{Count, Notify};
use crate::handle::{Attachment, Counter, Entry, Peer, Queue, Table, Ticket};
use crate::kind::ErrorKind;
use crate::memory::layout::Layout;
use crate::memory::span::Span;
use crate::options::{EntryOptions, Match};

/// A source of up to this many bytes is copied before a post returns, on every backend.
pub const INLINE_MAX: usize = 256;

/// What an operation does.
#[derive(Clone, Copy, Debug)]
pub enum Verb {
    /// Copies the source to the target.
    Put,
    /// Copies the target to the sink.
    Get,
    /// Combines the source into the target.
    Atomic(AtomicSpec),
    /// Combines the source into the target, and copies the old elements to the sink.
    Fetch(AtomicSpec),
}

impl Verb {
    /// Whether the operation reads the target into a sink.
    #[inline(always)]
    pub fn fetches(&self) -> bool {
        matches!(self, Self::Get | Self::Fetch(_))
    }

    /// The atomic, if this is one.
    #[inline(always)]
    pub fn atomic(&self) -> Option<&AtomicSpec> {
        match self {
            Self::Atomic(spec) | Self::Fetch(spec) => Some(spec),
            Self::Put | Self::Get => None,
        }
    }
}

/// Where an operation goes. Offsets are in bytes.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the summaries cover each field")]
pub enum Target<'a> {
    /// An attached region from `offset`, contiguous or in a layout of the operation's length.
    Keyed { attachment: Attachment, offset: u64, layout: Option<&'a Arc<Layout>> },
    /// Whichever entry of a peer's table matches `bits`.
    Matched { peer: Peer, table: u16, bits: u64, offset: u64 },
}

/// A word at the target that changes once a keyed put's data is visible.
#[derive(Clone, Copy, Debug)]
pub struct Flag {
    /// A writable region of the put's peer.
    pub attachment: Attachment,
    /// The word's offset in bytes.
    pub offset: u64,
    /// What to store or add.
    pub value: u64,
    /// Adds atomically instead of storing.
    pub add: bool,
}

/// A put, get or atomic.
#[derive(Clone, Copy)]
pub struct Op<'a> {
    /// What it does.
    pub verb: Verb,
    /// The memory that it reads; empty for a get.
    pub source: Span<'a>,
    /// The memory that it writes; empty unless the verb fetches.
    pub sink: Span<'a>,
    /// Where it goes.
    pub target: Target<'a>,
    /// Header data of a matched operation, or the immediate data of a keyed put.
    pub header: Option<u64>,
    /// The flag of a keyed put.
    pub flag: Option<Flag>,
    /// Where local completion is reported.
    pub on_local: Notify,
    /// Where remote completion is reported.
    pub on_remote: Notify,
}

impl Op<'_> {
    /// A copy for a cold path. Making it field by field lets the original stay in registers.
    #[inline(always)]
    pub(crate) fn rebuilt(&self) -> Self {
        let Self { verb, source, sink, target, header, flag, on_local, on_remote } = *self;
        Self { verb, source, sink, target, header, flag, on_local, on_remote }
    }

    /// The number of bytes asked for.
    #[inline(always)]
    pub fn size(&self) -> usize {
        if self.verb.fetches() { self.sink.len } else { self.source.len }
    }
}

/// Which completion a ticket stands for. The two are the same for an operation that fetches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Track {
    /// No ticket.
    Nothing,
    /// Local completion. Unless the operation fetches, its failure is reported as if untracked.
    Local,
    /// Remote completion, with any failure.
    Remote,
}

/// The answer to a post.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepted {
    /// The tracked completion, or else the local one, has happened. With [`Track::Remote`] or an
    /// operation that fetches, it succeeded and delivered its whole length at its own offset.
    Done,
    /// The operation is under way, with a ticket if one was asked for.
    Posted(Option<Ticket>),
    /// Nothing happened, for this reason.
    Retry(Blocked),
}

/// Why an operation has to be tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Blocked {
    /// Progress will make room, or attach the key, or complete the fence.
    Peer(Peer),
    /// This queue has no slot to reserve for the operation's event.
    Queue(Queue),
}

/// How an operation ended. Lengths and offsets are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Its target.
    pub peer: Peer,
    /// Why it failed.
    pub failure: Option<ErrorKind>,
    /// The length delivered.
    pub len: usize,
    /// Where it began in the target's entry or region.
    pub offset: usize,
    /// Whether it hit the overflow list.
    pub overflowed: bool,
}

/// A change to a counter; see [`Counter::add`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterUpdate {
    /// The counter.
    pub counter: Counter,
    /// What to add or store.
    pub count: Count,
    /// Stores instead of adding.
    pub replace: bool,
}

/// An entry to append.
#[derive(Clone, Copy)]
pub struct Append<'a> {
    /// Its table.
    pub table: Table,
    /// The messages that it accepts.
    pub pattern: Match,
    /// Its memory.
    pub memory: Span<'a>,
    /// How it behaves.
    pub options: EntryOptions,
}

/// What a trigger does.
#[derive(Clone, Copy)]
pub enum Action<'a> {
    /// Posts an operation, reading its source then.
    Post(Op<'a>),
    /// Changes a counter.
    Update(CounterUpdate),
    /// Appends an entry.
    Append(Append<'a>),
    /// Unlinks an entry, as soon as it is not in use.
    Unlink(Entry),
}

/// The answer to arming a trigger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Armed {
    /// It will fire. An append's entry has this handle from now on.
    Yes(Option<Entry>),
    /// Nothing happened, for this reason.
    Retry(Blocked),
}
