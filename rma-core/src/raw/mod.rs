//! The five traits that a backend implements, and the plain data that they exchange.
//!
//! Programs use the safe API above these. Most fabrics need not implement them either: the
//! [engine](crate::Engine) does, over any [`Transport`](crate::transport::Transport).
//!
//! No method blocks. A handle that is stale or another endpoint's is [`ErrorKind::Stale`], and a
//! call that fails has changed nothing. `docs/semantics.md` has the rules that results follow.

mod info;
mod op;
pub(crate) mod sleep;

use std::ptr::NonNull;

pub use info::{Agent, Info, Remaining};
pub use op::{
    Accepted, Action, Append, Armed, Blocked, CounterUpdate, Flag, INLINE_MAX, Op, Outcome, Target,
    Track, Verb,
};
pub use sleep::Sleep;

pub use crate::address::{Address, Key};
pub use crate::atomic::AtomicSpec;
pub use crate::error::Result;
pub use crate::event::{Count, Event, Notify};
pub use crate::handle::{Attachment, Counter, Entry, Id, Peer, Queue, Region, Table, Ticket};
#[cfg(doc)]
use crate::kind::ErrorKind;
pub use crate::memory::block::Block;
pub use crate::memory::layout::{Layout, MAX_SEGMENTS, Run};
pub use crate::memory::span::{Keep, Span};
pub use crate::options::{Access, Match, TableOptions};

/// All five traits: what the safe API runs on.
pub trait Backend: Endpoint + MemoryRegion + MatchEntry + Completion + TriggeredOp {}

impl<B: Endpoint + MemoryRegion + MatchEntry + Completion + TriggeredOp> Backend for B {}

exported_trait! { $ endpoint_methods;
/// Peers, posting and progress.
///
/// # Safety
/// The backend and its fabric touch only memory that they are given, and only while the five
/// traits allow it. They never write a source, or an entry or region without write access. If it
/// is dropped while [`Remaining::holds_memory`], it leaks each [`Keep`] that a peer might need.
pub unsafe trait Endpoint {
    /// Limits, and what is native.
    fn info(&self) -> Info;

    /// How peers reach this endpoint.
    fn address(&self) -> Address;

    /// This endpoint as a peer of its own.
    fn itself(&self) -> Peer;

    /// The peer at `address`, which is the same one each time. Contact waits for first use.
    fn connect(&mut self, address: &Address) -> Result<Peer>;

    /// Fails if `peer` is known to be gone, and makes sure that its end will be noticed.
    fn check_peer(&mut self, peer: Peer) -> Result<()>;

    /// Frees the handle of a peer that is gone.
    fn release_peer(&mut self, peer: Peer) -> Result<()>;

    /// Reports `Joined` and `Left` to `notify` from now on.
    fn watch_peers(&mut self, notify: Notify) -> Result<()>;

    /// Starts an operation, or refuses it. An accepted one ends exactly once.
    ///
    /// # Safety
    /// The spans are valid until the call returns. After [`Accepted::Posted`] they stay valid
    /// until the ticket is collected or their [`Keep`]s are dropped, except that a source of up
    /// to [`INLINE_MAX`] bytes is never used after the call.
    unsafe fn post(&mut self, op: &Op<'_>, track: Track) -> Result<Accepted>;

    /// Holds later operations on `peer` back until the earlier ones have completed remotely.
    fn fence(&mut self, peer: Peer) -> Result<()>;

    /// Does a bounded amount of work, and returns whether there was any.
    fn progress(&mut self) -> bool;

    /// Prepares to sleep. Returns false if there is work; otherwise `sleep` ends when there may
    /// be some. `disarm` follows in either case, and other calls may come between the two.
    fn arm(&mut self, sleep: &mut Sleep) -> bool;

    /// Ends what `arm` began.
    fn disarm(&mut self);

    /// Whether a full queue here holds messages back while one at a peer holds ours back, or holds
    /// back every message that could end the `awaited` entry.
    fn is_stalled(&mut self, awaited: Option<Entry>) -> bool;

    /// Lets the messages that full queues hold back pass, beyond the queues' capacity.
    fn admit_held(&mut self);

    /// Takes closing a step further. Call it, with progress between, until nothing remains.
    fn close(&mut self) -> Remaining;
}
}

exported_trait! { $ memory_region_methods;
/// Exposed memory and leases on it.
///
/// # Safety
/// See [`Endpoint`].
pub unsafe trait MemoryRegion {
    /// `len` zeroed bytes of the memory on which this backend is fastest.
    fn alloc(&mut self, len: usize) -> Result<Block>;

    /// Opens contiguous memory to keyed access.
    ///
    /// # Safety
    /// The span stays valid until its [`Keep`] is dropped.
    unsafe fn expose(&mut self, memory: Span<'_>, access: &Access) -> Result<(Region, Key)>;

    /// Begins or continues revocation. Returns true, and frees the handle, once no peer can touch
    /// the memory through the region.
    fn revoke(&mut self, region: Region) -> Result<bool>;

    /// A handle for the key of a connected peer. The owner checks the key at its first use.
    fn attach(&mut self, key: &Key) -> Result<Attachment>;

    /// Has the owner check the key. Returns the owner, and the region's length once it has answered.
    fn check_key(&mut self, attachment: Attachment) -> Result<(Peer, Option<usize>)>;

    /// Frees the handle. The lease goes back when the operations that use it have ended.
    fn detach(&mut self, attachment: Attachment) -> Result<()>;

    /// The bytes of a checked key's region, if they are mapped in this process. They stay valid,
    /// and revocation waits, until `unmap` or the end of the endpoint.
    fn map(&mut self, attachment: Attachment) -> Result<Option<NonNull<[u8]>>>;

    /// Ends one `map`.
    fn unmap(&mut self, attachment: Attachment) -> Result<()>;
}
}

exported_trait! { $ match_entry_methods;
/// Tables and their entries.
///
/// # Safety
/// See [`Endpoint`].
pub unsafe trait MatchEntry {
    /// Opens a table index. The handle's slot is the index.
    fn open_table(&mut self, options: &TableOptions) -> Result<Table>;

    /// Closes a table that has no entries.
    fn close_table(&mut self, table: Table) -> Result<()>;

    /// Makes a table accept or refuse messages.
    fn set_enabled(&mut self, table: Table, enabled: bool) -> Result<()>;

    /// Appends an entry. A `tracked` one is use-once, on the priority list, and keeps its handle
    /// until `collect_entry` has returned its event.
    ///
    /// # Safety
    /// The span stays valid until its [`Keep`] is dropped, or the entry is unlinked or collected.
    unsafe fn append(&mut self, entry: &Append<'_>, tracked: bool) -> Result<Entry>;

    /// Removes an entry and frees its handle, unless it is in use or has an event to collect.
    fn unlink(&mut self, entry: Entry) -> Result<()>;

    /// The event of a tracked entry that has ended, which frees its handle.
    fn collect_entry(&mut self, entry: Entry) -> Result<Option<Event>>;

    /// Whether the handle has not been freed. Asking costs less than a `Stale` error.
    fn has_entry(&mut self, entry: Entry) -> bool;

    /// Shows `visit` the unexpected messages that match, oldest first, while it returns true, and
    /// removes them if `take`. Returns false if it stopped at one whose data is still arriving,
    /// which happens only with `take`.
    fn search(
        &mut self,
        table: Table,
        pattern: &Match,
        take: bool,
        visit: &mut dyn FnMut(Event) -> bool,
    ) -> Result<bool>;
}
}

exported_trait! { $ completion_methods;
/// Queues, counters, tickets and flush.
///
/// # Safety
/// See [`Endpoint`].
pub unsafe trait Completion {
    /// A queue that admits work while fewer than `capacity` events are waiting or reserved.
    fn open_queue(&mut self, capacity: usize) -> Result<Queue>;

    /// Frees a queue. Its events, present and to come, are discarded.
    fn close_queue(&mut self, queue: Queue) -> Result<()>;

    /// The number of events that are waiting.
    fn queued(&mut self, queue: Queue) -> Result<usize>;

    /// Takes the oldest event.
    fn next_event(&mut self, queue: Queue) -> Result<Option<Event>>;

    /// A counter at zero.
    fn open_counter(&mut self) -> Result<Counter>;

    /// Frees a counter, and cancels the triggers that wait on it.
    fn close_counter(&mut self, counter: Counter) -> Result<()>;

    /// The counter's value.
    fn read_counter(&mut self, counter: Counter) -> Result<Count>;

    /// Changes a counter, which may fire triggers.
    fn update_counter(&mut self, update: &CounterUpdate) -> Result<()>;

    /// The outcome of a tracked operation that has ended, which frees the ticket.
    fn collect(&mut self, ticket: Ticket) -> Result<Option<Outcome>>;

    /// Whether the ticket has not been freed. Asking costs less than a `Stale` error.
    fn has_ticket(&mut self, ticket: Ticket) -> bool;

    /// Whether every operation on `peer`, or on all peers, has completed remotely. Once they have,
    /// failures that nothing else reported are returned, one peer at a time, and forgotten.
    fn flush(&mut self, peer: Option<Peer>) -> Result<bool>;
}
}

exported_trait! { $ triggered_op_methods;
/// Operations that wait for a counter.
///
/// # Safety
/// See [`Endpoint`].
pub unsafe trait TriggeredOp {
    /// Does `action` once, when the counter's successes and failures add up to `threshold`.
    ///
    /// # Safety
    /// Each span stays valid until its [`Keep`] is dropped. A source without one has at most
    /// [`INLINE_MAX`] bytes, and is copied during the call.
    unsafe fn when(&mut self, counter: Counter, threshold: u64, action: &Action<'_>) -> Result<Armed>;

    /// Discards the triggers that wait on `counter`, and returns how many there were.
    fn cancel_triggers(&mut self, counter: Counter) -> Result<usize>;
}
}
