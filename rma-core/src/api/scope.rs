//! Scopes, in which the fabric may use borrowed memory while the program goes on.

use std::marker::PhantomData;
use std::time::Duration;

use super::memory::{Memory, Reference, Sink, Source};
use super::operation::verb::Verb;
use super::operation::{Destination, Operation};
use super::orphans::Pending;
use super::port::{Driver, Port, Watch};
use super::post::{abort_with_borrow, borrow_tracking};
use super::request::{Receive, Request};
use super::wait::Wait;
use crate::error::{Error, Refused, Result};
use crate::options::EntryOptions;
use crate::raw::{Access, Match, Peer, Table, Track};

/// Lets operations and entries borrow memory for `'scope`; see [`Port::scope`].
pub struct Scope<'scope, 'env: 'scope, D: Driver> {
    port: &'scope mut Port<D>,
    endpoint: u64,
    /// What may be pending, and whether a request will collect it.
    pending: Vec<(Pending, bool)>,
    failure: Option<Error>,
    invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<D: Driver> Port<D> {
    /// Runs `body`, whose operations and entries may borrow memory from outside it, and then waits
    /// up to `limit` for all that it began. It returns the first failure among them.
    ///
    /// On an error, a panic or the deadline it unlinks the entries that no message has reached,
    /// and waits for the rest without limit, because a borrow cannot be leaked. Use owned memory
    /// where that will not do.
    pub fn scope<'env, R>(
        &'env mut self,
        limit: Duration,
        body: impl for<'scope> FnOnce(&mut Scope<'scope, 'env, D>) -> Result<R>,
    ) -> Result<R> {
        let endpoint = self.with(|endpoint| endpoint.id());
        let pending = std::mem::take(&mut self.habits.spare);
        let mut scope =
            Scope { port: self, endpoint, pending, failure: None, invariant: PhantomData };
        let value = body(&mut scope)?;
        scope.finish(limit)?;
        Ok(value)
    }
}

impl<'scope, D: Driver> Scope<'scope, '_, D> {
    fn finish(&mut self, limit: Duration) -> Result<()> {
        let Self { port, endpoint: id, pending, failure, .. } = self;
        port.drive("scope", limit, Watch::default(), |endpoint| {
            while endpoint.id() == *id
                && let Some(&(last, _)) = pending.last()
                && let Some(result) = last.collect(endpoint.backend())
            {
                pending.pop();
                result?;
                endpoint.driver.orphans.failure_of(last)?;
            }
            failure.take().map_or(Ok(pending.is_empty().then_some(())), Err)
        })
    }

    #[inline(always)]
    fn remember(&mut self, pending: Option<Pending>, has_request: bool) {
        let Some(pending) = pending else { return };
        self.pending.push((pending, has_request));
        if self.pending.len() == self.pending.capacity() && self.pending.len() >= 1024 {
            self.prune();
        }
    }

    /// Keeps a long scope's memory in step with what is pending.
    #[cold]
    fn prune(&mut self) {
        let Self { port, endpoint: id, pending, failure, .. } = self;
        // Of the handles that share a slot, only the newest can be live.
        let slot = |&(pending, _): &(Pending, bool)| match pending {
            Pending::Operation(ticket) => (false, ticket.0.slot()),
            Pending::Entry(entry) => (true, entry.0.slot()),
        };
        port.with(|endpoint| {
            if endpoint.id() != *id {
                return;
            }
            pending.reverse();
            pending.sort_by_key(slot);
            pending.dedup_by_key(|item| slot(item));
            pending.retain(|&(pending, has_request)| {
                let Some(result) =
                    (!has_request).then(|| pending.collect(endpoint.backend())).flatten()
                else {
                    return true;
                };
                *failure = failure.take().or(result.err());
                false
            });
        });
        pending.reserve(pending.len());
    }

    /// Aborts unless new work would go to the endpoint that the scope will wait on.
    #[inline(always)]
    fn began_on(&mut self, endpoint: u64) {
        if endpoint != self.endpoint {
            abort_with_borrow();
        }
    }

    /// As [`Port::post`], but it does not wait for borrowed memory: the scope does.
    #[inline(always)]
    pub fn post<V: Verb<M>, M: Reference + 'scope, T: Destination<V::Item>>(
        &mut self,
        mut operation: Operation<V, M, T>,
    ) -> Result<()> {
        let op = operation.plan.raw(&mut operation.memory);
        // SAFETY: the memory is lent, or borrowed for the scope, which outlasts the ticket.
        let (ticket, endpoint) = unsafe { self.port.submit(V::NAME, &op, borrow_tracking(&op)) }?;
        self.began_on(endpoint);
        self.remember(ticket.map(Pending::Operation), false);
        Ok(())
    }

    #[inline(always)]
    fn launch<V: Verb<M>, M: Memory + 'scope, T: Destination<V::Item>>(
        &mut self,
        operation: Operation<V, M, T>,
        track: Track,
    ) -> Result<Request<M>, Refused<M>> {
        let Operation { memory, plan } = operation;
        // SAFETY: the memory is owned, or borrowed for the scope, which outlasts the ticket.
        let request = unsafe { self.port.launch(&plan, memory, track) }?;
        self.adopt(request.flight.awaited());
        Ok(request)
    }

    #[inline(always)]
    fn adopt(&mut self, awaited: Option<(u64, Pending)>) {
        if let Some((endpoint, pending)) = awaited {
            self.began_on(endpoint);
            self.remember(Some(pending), true);
        }
    }

    /// As [`Port::start`], on memory that may be borrowed.
    #[inline(always)]
    pub fn start<V: Verb<M>, M: Memory + 'scope, T: Destination<V::Item>>(
        &mut self,
        operation: Operation<V, M, T>,
    ) -> Result<Request<M>, Refused<M>> {
        self.launch(operation, Track::Remote)
    }

    /// As [`Port::start_local`], on memory that may be borrowed.
    #[inline(always)]
    pub fn start_local<V: Verb<M>, M: Memory + 'scope, T: Destination<V::Item>>(
        &mut self,
        operation: Operation<V, M, T>,
    ) -> Result<Request<M>, Refused<M>> {
        self.launch(operation, Track::Local)
    }

    /// As [`Port::append_once`], on memory that may be borrowed.
    #[inline(always)]
    pub fn append_once<M: Sink + 'scope>(
        &mut self,
        table: Table,
        pattern: Match,
        memory: M,
    ) -> Result<Receive<M>, Refused<M>> {
        self.append_once_with(table, pattern, memory, EntryOptions::RECEIVING)
    }

    /// As [`Port::append_once_with`], on memory that may be borrowed.
    #[inline(always)]
    pub fn append_once_with<M: Sink + 'scope>(
        &mut self,
        table: Table,
        pattern: Match,
        memory: M,
        options: impl Into<EntryOptions>,
    ) -> Result<Receive<M>, Refused<M>> {
        // SAFETY: the scope outlasts the entry, and the span is writable.
        let receive = unsafe {
            self.port.append_tracked((table, pattern, options.into()), memory, M::span_mut)
        }?;
        self.adopt(receive.flight.awaited());
        Ok(receive)
    }

    /// Serves one get from memory that may be borrowed immutably.
    pub fn serve_once<M: Source + 'scope>(
        &mut self,
        table: Table,
        pattern: Match,
        memory: M,
    ) -> Result<Receive<M>, Refused<M>> {
        let entry = (table, pattern, Access::READ.into());
        // SAFETY: the scope outlasts the entry, which cannot write.
        let receive = unsafe { self.port.append_tracked(entry, memory, |memory| M::span(memory)) }?;
        self.adopt(receive.flight.awaited());
        Ok(receive)
    }

    /// See [`Port::wait`].
    #[inline(always)]
    pub fn wait<W: Wait<D::Backend>>(
        &mut self,
        what: W,
        limit: Duration,
    ) -> Result<W::Output, W::Error> {
        self.port.wait(what, limit)
    }

    /// See [`Port::test`].
    #[inline]
    pub fn test<W: Wait<D::Backend, Error = Error>>(
        &mut self,
        what: W,
    ) -> Result<Option<W::Output>> {
        self.port.test(what)
    }

    /// See [`Port::cancel`].
    pub fn cancel<M: Memory>(&mut self, receive: Receive<M>) -> Result<M, Refused<Receive<M>>> {
        self.port.cancel(receive)
    }

    /// See [`Port::progress`].
    pub fn progress(&mut self) -> bool {
        self.port.progress()
    }

    /// See [`Port::flush`].
    pub fn flush(&mut self, limit: Duration) -> Result<()> {
        self.port.flush(limit)
    }

    /// See [`Port::fence`].
    pub fn fence(&mut self, peer: Peer) -> Result<()> {
        self.port.fence(peer)
    }
}

impl<D: Driver> Drop for Scope<'_, '_, D> {
    fn drop(&mut self) {
        let mut pending = std::mem::take(&mut self.pending);
        if !pending.is_empty() {
            self.port.outlast(self.endpoint, |backend| {
                pending.retain(|(pending, _)| pending.abandon(backend).is_none());
                pending.is_empty()
            });
        }
        self.port.habits.spare = pending;
    }
}
