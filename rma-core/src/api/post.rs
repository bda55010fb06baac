//! Posting operations, and making sure that borrowed memory outlives the fabric's use of it.

use std::time::Duration;

use super::memory::{Memory, Owned, Reference, Sink, Source, Value};
use super::operation::verb::Verb;
use super::operation::{Destination, Fetch, Get, Operation, Plan, Put, Remote};
use super::orphans::Pending;
use super::port::{Driver, Endpoint, Port, Watch};
use super::request::{InFlight, Parked, Request};
use crate::atomic::{AtomicOp, Element};
use crate::error::{Error, Refused, Result};
use crate::kind::ErrorKind;
use crate::raw::{
    Accepted, Backend, Blocked, Completion as _, CounterUpdate, Endpoint as _, INLINE_MAX, Op,
    Target, Ticket, Track,
};

const ACCESSES_PER_ROUND: u32 = 4096;

/// The answer of [`Port::try_post`].
#[derive(Debug)]
#[must_use = "`Retry` means that nothing was posted"]
pub enum Posting<O> {
    /// Accepted, and the local memory may be reused.
    Done,
    /// Accepted, and the lent memory is in use until local completion.
    Posted,
    /// Not accepted. Make progress or drain the queue, and post it again.
    Retry(O),
}

/// What [`Port::post`] takes: an [`Operation`] on borrowed or lent memory, or a counter's update.
pub trait Post {
    #[doc(hidden)]
    fn post<D: Driver>(self, port: &mut Port<D>) -> Result<()>;
}

impl<V: Verb<M>, M: Reference, T: Destination<V::Item>> Post for Operation<V, M, T> {
    #[inline(always)]
    fn post<D: Driver>(self, port: &mut Port<D>) -> Result<()> {
        // Apart from the memory, whose address may be taken, the plan folds to constants.
        let Self { mut memory, plan } = self;
        let op = plan.raw(&mut memory);
        // SAFETY: `end_borrow` outlasts the fabric's use of any memory that is not lent.
        match unsafe { port.submit(V::NAME, &op, borrow_tracking(&op)) }? {
            (Some(ticket), endpoint) => port.end_borrow(V::NAME, endpoint, ticket),
            (None, _) => Ok(()),
        }
    }
}

impl Post for CounterUpdate {
    #[inline]
    fn post<D: Driver>(self, port: &mut Port<D>) -> Result<()> {
        port.call("update counter", |backend| backend.update_counter(&self))
    }
}

/// Tracks local completion if the backend may use memory that it cannot keep alive.
#[inline(always)]
pub(super) fn borrow_tracking(op: &Op<'_>) -> Track {
    let borrows_source = op.source.keep.is_none() && op.source.len > INLINE_MAX;
    let borrows_sink = op.sink.keep.is_none() && op.verb.fetches();
    if borrows_source || borrows_sink { Track::Local } else { Track::Nothing }
}

impl<B: Backend> Endpoint<B> {
    /// Fails if only the caller, who is waiting, could make room.
    pub(super) fn check_blocked(&mut self, blocked: Blocked, is_shared: bool) -> Result<()> {
        match blocked {
            Blocked::Queue(queue) if !is_shared && !self.drains(queue) => {
                Err(ErrorKind::QueueFull.into())
            }
            _ => Ok(()),
        }
    }
}

/// Neither returning nor unwinding is sound while the fabric holds a borrow that cannot be awaited.
#[cold]
pub(super) fn abort_with_borrow() -> ! {
    eprintln!("unirma: an endpoint was replaced while it held borrowed memory");
    std::process::abort()
}

/// Waits again if a layer's panic cuts a wait short. No layer runs during the panic.
struct Outlast<'a, D: Driver, F: FnMut(&mut D::Backend) -> bool> {
    port: &'a mut Port<D>,
    endpoint: u64,
    has_ended: F,
    ended: bool,
}

impl<D: Driver, F: FnMut(&mut D::Backend) -> bool> Outlast<'_, D, F> {
    fn wait(&mut self) {
        let watch = Watch { must_end: true, ..Watch::default() };
        while !self.ended {
            let waited = self.port.drive("wait", Duration::MAX, watch, |current| {
                if current.id() != self.endpoint {
                    abort_with_borrow();
                }
                Ok((self.has_ended)(current.backend()).then_some(()))
            });
            self.ended = waited.is_ok();
        }
    }
}

impl<D: Driver, F: FnMut(&mut D::Backend) -> bool> Drop for Outlast<'_, D, F> {
    fn drop(&mut self) {
        self.wait();
    }
}

impl<D: Driver> Port<D> {
    /// Waits until `has_ended` on the endpoint whose id is `endpoint`, whatever happens meanwhile.
    pub(super) fn outlast(
        &mut self,
        endpoint: u64,
        has_ended: impl FnMut(&mut D::Backend) -> bool,
    ) {
        Outlast { port: self, endpoint, has_ended, ended: false }.wait();
    }

    #[inline(never)]
    fn end_borrow(&mut self, name: &'static str, endpoint: u64, ticket: Ticket) -> Result<()> {
        let mut result = None;
        self.outlast(endpoint, |backend| {
            result = Pending::Operation(ticket).collect(backend);
            result.is_some()
        });
        result.unwrap_or(Ok(())).map_err(|error| self.explain(name, error))
    }

    /// A loop of keyed accesses may never wait, yet it has to serve peers and notice their end.
    #[inline(always)]
    fn count_access(&mut self) {
        self.habits.accesses = self.habits.accesses.wrapping_add(1);
        if self.habits.accesses.is_multiple_of(ACCESSES_PER_ROUND) {
            self.look_around();
        }
    }

    #[cold]
    #[inline(never)]
    fn look_around(&mut self) {
        self.progress();
    }

    /// Posts, waiting for room. Returns the ticket if there is one, and the endpoint's id.
    ///
    /// # Safety
    /// As for [`crate::raw::Endpoint::post`].
    #[inline(always)]
    pub(super) unsafe fn submit(
        &mut self,
        name: &'static str,
        op: &Op<'_>,
        track: Track,
    ) -> Result<(Option<Ticket>, u64)> {
        let (accepted, endpoint) = self.with(
            #[inline(always)]
            // SAFETY: as the caller vouches.
            |endpoint| (unsafe { endpoint.backend().post(op, track) }, endpoint.id()),
        );
        match accepted {
            Ok(Accepted::Done) => {
                if matches!(op.target, Target::Keyed { .. }) {
                    self.count_access();
                }
                Ok((None, endpoint))
            }
            Ok(Accepted::Posted(ticket)) => Ok((ticket, endpoint)),
            // SAFETY: as the caller vouches.
            Ok(Accepted::Retry(_)) => unsafe { self.resubmit(name, op.rebuilt(), track) },
            Err(error) => Err(self.explain(name, error)),
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn resubmit(
        &mut self,
        name: &'static str,
        op: Op<'_>,
        track: Track,
    ) -> Result<(Option<Ticket>, u64)> {
        self.drive(name, self.habits.post_limit, Watch::default(), |endpoint| {
            // SAFETY: as the caller of `submit` vouches.
            match unsafe { endpoint.backend().post(&op, track) }? {
                Accepted::Done => Ok(Some((None, endpoint.id()))),
                Accepted::Posted(ticket) => Ok(Some((ticket, endpoint.id()))),
                Accepted::Retry(blocked) => {
                    endpoint.check_blocked(blocked, D::IS_SHARED).map(|()| None)
                }
            }
        })
    }

    /// # Safety
    /// The memory's bytes outlive the fabric's use of them, even if the request is forgotten.
    /// The caller keeps the plan, because dropping a destination may panic.
    #[inline(always)]
    pub(super) unsafe fn launch<V: Verb<M>, M: Memory, T: Destination<V::Item>>(
        &mut self,
        plan: &Plan<V, T>,
        memory: M,
        track: Track,
    ) -> Result<Request<M>, Refused<M>> {
        let mut memory = Parked::new(memory);
        let op = plan.raw(memory.get());
        let bytes = op.size();
        let is_unheard = op.on_remote.is_none() && (!op.verb.fetches() || op.on_local.is_none());
        // SAFETY: the request holds the memory until the ticket is collected, and a source that
        // moves with it is a `Value`, which is copied at once.
        match unsafe { self.submit(V::NAME, &op, track) } {
            Ok((ticket, endpoint)) => {
                let mut flight = InFlight::new(memory, endpoint, ticket.map(Pending::Operation));
                flight.is_unheard = is_unheard;
                Ok(Request { flight, bytes })
            }
            Err(error) => Err(Refused { error, value: memory.into_inner() }),
        }
    }

    /// Posts an operation, waiting for room, or updates a counter.
    ///
    /// It returns once borrowed memory is free again: a borrowed source may be reused, and a
    /// borrowed sink is filled. That wait has no limit, but ends if the peer is gone. Lent memory
    /// is in use until local completion. A failure at the target is reported by `on_remote`, or
    /// else by [`flush`](Self::flush); one that a borrowed sink waited for is returned.
    #[inline(always)]
    pub fn post(&mut self, operation: impl Post) -> Result<()> {
        operation.post(self)
    }

    /// Posts an operation if there is room. It never blocks, so it takes only lent memory, and
    /// borrowed sources of up to [`INLINE_MAX`] bytes.
    #[inline(always)]
    pub fn try_post<V: Verb<M>, M: Reference, T: Destination<V::Item>>(
        &mut self,
        mut operation: Operation<V, M, T>,
    ) -> Result<Posting<Operation<V, M, T>>> {
        let op = operation.plan.raw(&mut operation.memory);
        if borrow_tracking(&op) != Track::Nothing {
            let cause =
                format!("it would borrow a sink, or a source of more than {INLINE_MAX} bytes");
            let error =
                Error::new(ErrorKind::Invalid, cause).remedy("lend the memory, or use `post`");
            return Err(error.during("try_post"));
        }
        // SAFETY: the memory is lent, or a source that is copied at once.
        Ok(match self.call(V::NAME, |backend| unsafe { backend.post(&op, Track::Nothing) })? {
            Accepted::Done => Posting::Done,
            Accepted::Posted(_) => Posting::Posted,
            Accepted::Retry(_) => Posting::Retry(operation),
        })
    }

    /// Posts an operation on owned memory, waiting for room. The request ends at remote completion,
    /// with the operation's result.
    #[inline(always)]
    pub fn start<V: Verb<M>, M: Owned, T: Destination<V::Item>>(
        &mut self,
        operation: Operation<V, M, T>,
    ) -> Result<Request<M>, Refused<M>> {
        // SAFETY: a request that is forgotten leaks owned memory.
        unsafe { self.launch(&operation.plan, operation.memory, Track::Remote) }
    }

    /// As [`start`](Self::start), but the request ends at local completion. Unless the operation
    /// fetches, a failure is reported as it is after [`post`](Self::post).
    #[inline(always)]
    pub fn start_local<V: Verb<M>, M: Owned, T: Destination<V::Item>>(
        &mut self,
        operation: Operation<V, M, T>,
    ) -> Result<Request<M>, Refused<M>> {
        // SAFETY: a request that is forgotten leaks owned memory.
        unsafe { self.launch(&operation.plan, operation.memory, Track::Local) }
    }

    /// Limits how long a call waits for room to post or arm. There is no limit at first, because a
    /// peer that is stopped or computing is alive.
    pub fn set_post_limit(&mut self, limit: Duration) {
        self.habits.post_limit = limit;
    }

    /// Posts a [`Put`] with no options.
    #[inline(always)]
    pub fn put<M: Source + Reference>(
        &mut self,
        source: M,
        to: impl Destination<M::Item>,
    ) -> Result<()> {
        self.post(Put::new(source, to))
    }

    /// Posts a [`Get`] with no options.
    #[inline(always)]
    pub fn get<M: Sink + Reference>(
        &mut self,
        sink: M,
        from: impl Destination<M::Item>,
    ) -> Result<()> {
        self.post(Get::new(sink, from))
    }

    #[inline(always)]
    fn fetch_with<T: Element>(
        &mut self,
        op: AtomicOp,
        at: Remote<T>,
        value: T,
        operand: T,
    ) -> Result<T> {
        let mut old = [T::zeroed()];
        self.post(Fetch::new(op, Value(value), &mut old, at).operand(operand))?;
        Ok(old[0])
    }

    /// Applies `op` to one element, and waits for the old one.
    #[inline(always)]
    pub fn fetch<T: Element>(&mut self, op: AtomicOp, at: Remote<T>, value: T) -> Result<T> {
        self.fetch_with(op, at, value, T::zeroed())
    }

    /// Adds to one element, and waits for the old one.
    #[inline(always)]
    pub fn fetch_add<T: Element>(&mut self, at: Remote<T>, value: T) -> Result<T> {
        self.fetch(AtomicOp::Sum, at, value)
    }

    /// Stores `new` if the element equals `expected`, and waits for the old one.
    #[inline(always)]
    pub fn compare_swap<T: Element>(&mut self, at: Remote<T>, expected: T, new: T) -> Result<T> {
        self.fetch_with(AtomicOp::SwapIfEqual, at, new, expected)
    }
}
