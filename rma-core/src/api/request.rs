//! Requests: pending operations and entries that hold their memory, and hand it back.

use std::fmt;
use std::mem::MaybeUninit;

use super::memory::{Memory, Source};
use super::orphans::{self, Orphan, Pending};
use super::port::{Driver, Endpoint, Port, Watch};
use super::wait::Wait;
use crate::error::{Error, Refused, Result};
use crate::kind::ErrorKind;
use crate::raw::{Backend, Entry, Event, Peer};

#[derive(Clone, Copy, Debug)]
enum State {
    Pending(Pending),
    /// The fabric is not using the memory.
    Idle,
    Failed(ErrorKind, Peer),
    /// The memory has been handed back.
    Spent,
}

/// Memory that can move without asserting that a borrow is unique. Dropping this leaks it.
pub(super) struct Parked<M>(MaybeUninit<M>);

impl<M> Parked<M> {
    #[inline(always)]
    pub fn new(memory: M) -> Self {
        Self(MaybeUninit::new(memory))
    }

    #[inline(always)]
    pub fn get(&mut self) -> &mut M {
        // SAFETY: `new` initialised it.
        unsafe { self.0.assume_init_mut() }
    }

    #[inline(always)]
    pub fn into_inner(self) -> M {
        // SAFETY: `new` initialised it.
        unsafe { self.0.assume_init() }
    }
}

/// Memory that the fabric may be using.
pub(super) struct InFlight<M: Memory> {
    /// Moved out once it is spent.
    memory: Parked<M>,
    state: State,
    endpoint: u64,
    /// The request alone would hear of a failure.
    pub is_unheard: bool,
}

impl<M: Memory> InFlight<M> {
    /// Takes memory, and what it waits for on the endpoint with this id.
    #[inline(always)]
    pub fn new(memory: Parked<M>, endpoint: u64, pending: Option<Pending>) -> Self {
        Self {
            memory,
            state: pending.map_or(State::Idle, State::Pending),
            endpoint,
            is_unheard: false,
        }
    }

    /// Its endpoint's id and what it waits for, if it is pending.
    #[inline(always)]
    pub fn awaited(&self) -> Option<(u64, Pending)> {
        if let State::Pending(pending) = self.state { Some((self.endpoint, pending)) } else { None }
    }

    /// Hands the memory back. The caller knows that the fabric is done with it.
    #[inline(always)]
    pub fn take(&mut self) -> M {
        assert!(!matches!(std::mem::replace(&mut self.state, State::Spent), State::Spent));
        // SAFETY: it was initialised, and the state keeps it from being read again.
        unsafe { self.memory.0.assume_init_read() }
    }

    /// What it waits for on `endpoint`, or `None` if it has succeeded.
    #[inline(always)]
    fn pending(&self, endpoint: u64) -> Result<Option<Pending>> {
        match self.state {
            State::Pending(pending) if self.endpoint == endpoint => Ok(Some(pending)),
            State::Idle => Ok(None),
            state => Err(unusable(state)),
        }
    }

    /// Ends it, and hands the memory back unless it failed.
    #[inline(always)]
    fn end(&mut self, failure: Option<ErrorKind>, peer: Peer) -> Result<M> {
        let Some(kind) = failure else { return Ok(self.take()) };
        self.state = State::Failed(kind, peer);
        Err(unusable(self.state))
    }

    /// Records that a scope has collected it, which is the only way for its handle to go stale.
    #[inline(always)]
    fn lost(&mut self, error: Error, itself: Peer) -> Error {
        if error.kind() == ErrorKind::Stale {
            self.state = State::Failed(ErrorKind::Stale, itself);
        }
        error
    }

    fn take_if_ended(&mut self) -> Result<M> {
        match self.state {
            State::Pending(_) if !orphans::has_closed_cleanly(self.endpoint) => {
                Err(Error::new(ErrorKind::InUse, "the request is pending")
                    .remedy("wait for it, or cancel it"))
            }
            State::Spent => Err(unusable(State::Spent)),
            _ => Ok(self.take()),
        }
    }
}

#[cold]
fn unusable(state: State) -> Error {
    match state {
        State::Failed(kind, peer) => Error::from(kind).with_peer(peer),
        State::Spent => Error::new(ErrorKind::Stale, "the request has handed its memory back"),
        _ => Error::new(ErrorKind::Stale, "the request belongs to another endpoint"),
    }
}

impl<M: Memory> Drop for InFlight<M> {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(self.state, State::Spent) {
            // SAFETY: it is not spent, and is not used again.
            let_go(
                unsafe { std::ptr::read(&self.memory) },
                self.endpoint,
                self.state,
                self.is_unheard,
            );
        }
    }
}

/// Out of line and by value, so that a request which is waited for can live in registers.
#[cold]
#[inline(never)]
fn let_go<M: Memory>(memory: Parked<M>, endpoint: u64, state: State, is_unheard: bool) {
    let memory = memory.into_inner();
    if let State::Pending(pending) = state {
        orphans::leave(endpoint, Orphan { pending, is_unheard, _memory: memory.abandon() });
    }
}

/// What became of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The bytes that were delivered. After `start_local` of a put, those that were sent.
    pub bytes: usize,
    /// Whether the message hit the target's overflow list; unknown after `start_local` of a put.
    pub overflowed: bool,
}

/// An operation that holds memory `M`. A wait gives `(M, Receipt)`.
///
/// If it is dropped, the operation goes on, and the memory is freed when that has ended. A
/// failure then goes to its scope or to a flush, unless an event or a counter reports it.
#[must_use = "wait for the request to get its memory and its result"]
pub struct Request<M: Memory> {
    pub(super) flight: InFlight<M>,
    pub(super) bytes: usize,
}

impl<B: Backend, M: Memory> Wait<B> for Request<M> {
    type Output = (M, Receipt);
    type Error = Refused<Self>;

    #[inline(always)]
    fn poll(&mut self, endpoint: &mut Endpoint<B>) -> Result<Option<(M, Receipt)>> {
        let Some(Pending::Operation(ticket)) = self.flight.pending(endpoint.id())? else {
            return Ok(Some((
                self.flight.take(),
                Receipt { bytes: self.bytes, overflowed: false },
            )));
        };
        let backend = endpoint.backend();
        let outcome =
            backend.collect(ticket).map_err(|error| self.flight.lost(error, backend.itself()));
        let Some(outcome) = outcome? else { return Ok(None) };
        let receipt = Receipt { bytes: outcome.len, overflowed: outcome.overflowed };
        Ok(Some((self.flight.end(outcome.failure, outcome.peer)?, receipt)))
    }

    fn refuse(self, error: Error) -> Refused<Self> {
        Refused { error, value: self }
    }
}

/// The message that a [`Receive`] took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hit {
    /// Who sent it.
    pub peer: Peer,
    /// Its match bits.
    pub bits: u64,
    /// Its header data.
    pub header: u64,
    /// The whole elements that were delivered.
    pub len: usize,
    /// The bytes that were delivered.
    pub bytes: usize,
    /// The bytes that the initiator asked for; more than `bytes` if the message was truncated.
    pub requested_bytes: usize,
    /// Where the access began, in bytes.
    pub offset: usize,
    /// Whether it came before the entry, and waited on the overflow list.
    pub overflowed: bool,
}

/// A use-once entry that holds memory `M`. A wait gives `(M, Hit)`.
///
/// If it is dropped, the entry is unlinked unless a message has reached it, and the memory is freed
/// when the fabric is done with it.
#[must_use = "wait for the entry to get its memory and its message"]
pub struct Receive<M: Memory> {
    pub(super) flight: InFlight<M>,
}

impl<M: Memory> Receive<M> {
    #[inline(always)]
    fn entry(&self, endpoint: u64) -> Result<Entry> {
        match self.flight.pending(endpoint)? {
            Some(Pending::Entry(entry)) => Ok(entry),
            _ => Err(unusable(State::Spent)),
        }
    }
}

impl<B: Backend, M: Source> Wait<B> for Receive<M> {
    type Output = (M, Hit);
    type Error = Refused<Self>;

    #[inline(always)]
    fn poll(&mut self, endpoint: &mut Endpoint<B>) -> Result<Option<(M, Hit)>> {
        let entry = self.entry(endpoint.id())?;
        let backend = endpoint.backend();
        let event =
            backend.collect_entry(entry).map_err(|error| self.flight.lost(error, backend.itself()));
        let Some(Event { failure, peer, bits, header, len, requested, offset, overflowed, .. }) =
            event?
        else {
            return Ok(None);
        };
        let hit = Hit {
            peer,
            bits,
            header,
            len: len / size_of::<M::Item>().max(1),
            bytes: len,
            requested_bytes: requested,
            offset,
            overflowed,
        };
        Ok(Some((self.flight.end(failure, peer)?, hit)))
    }

    #[inline(always)]
    fn watch(&self) -> Watch {
        let entry = if let State::Pending(Pending::Entry(entry)) = self.flight.state {
            Some(entry)
        } else {
            None
        };
        Watch { entry, ..Watch::default() }
    }

    fn refuse(self, error: Error) -> Refused<Self> {
        Refused { error, value: self }
    }
}

macro_rules! requests {
    ($($name:ident)*) => {$(
        impl<M: Memory> $name<M> {
            /// The memory, after a wait has failed for a reason other than its deadline, or after
            /// the endpoint has closed without error.
            pub fn into_memory(mut self) -> Result<M, Refused<Self>> {
                let memory = self.flight.take_if_ended();
                memory.map_err(|error| Refused { error: error.during("into_memory"), value: self })
            }
        }

        impl<M: Memory> fmt::Debug for $name<M> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.flight.state).finish()
            }
        }
    )*};
}

requests!(Request Receive);

impl<D: Driver> Port<D> {
    /// Unlinks a use-once entry and hands its memory back. It fails with
    /// [`InUse`](ErrorKind::InUse) if a message has reached the entry: wait for that instead.
    pub fn cancel<M: Memory>(&mut self, mut receive: Receive<M>) -> Result<M, Refused<Receive<M>>> {
        use crate::raw::MatchEntry as _;
        let unlinked = self.with(|endpoint| match receive.flight.state {
            State::Failed(..) => Ok(()),
            _ => {
                let entry = receive.entry(endpoint.id())?;
                let unlinked = endpoint.backend().unlink(entry);
                unlinked.or_else(
                    |error| if error.kind() == ErrorKind::Stale { Ok(()) } else { Err(error) },
                )
            }
        });
        match unlinked {
            Ok(()) => Ok(receive.flight.take()),
            Err(error) => Err(Refused { error: self.explain("cancel", error), value: receive }),
        }
    }
}
