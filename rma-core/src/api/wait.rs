//! What can be waited for.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use bytemuck::Pod;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::memory::LentSlice;
use super::port::{Driver, Endpoint, Port, Watch};
use crate::error::{Error, Result};
use crate::kind::ErrorKind;
use crate::raw::{Backend, Count, Counter, Event, Peer, Queue};

/// Something that [`Port::wait`] and [`Port::test`] take.
///
/// | Argument | Gives |
/// |---|---|
/// | a [`Queue`] | its oldest [`Event`]; a failed event is an error that holds it |
/// | [`Counter::reaches`] | the [`Count`] |
/// | [`LentSlice::until`] | the element |
/// | a [`Request`](crate::Request) or a [`Receive`](crate::Receive) | its memory and what happened |
/// | [`Readable`] | nothing |
pub trait Wait<B: Backend>: Sized {
    /// What the wait gives.
    type Output;
    /// [`Error`], or [`Refused`](crate::Refused) for a value that has to come back.
    type Error;

    /// Looks once, without making progress.
    fn poll(&mut self, endpoint: &mut Endpoint<B>) -> Result<Option<Self::Output>>;

    /// Turns a failure, which may be a time-out, into the wait's error.
    fn refuse(self, error: Error) -> Self::Error;

    /// What else has to end a sleep.
    #[inline(always)]
    fn watch(&self) -> Watch {
        Watch::default()
    }
}

macro_rules! plain_error {
    () => {
        type Error = Error;

        #[inline(always)]
        fn refuse(self, error: Error) -> Error {
            error
        }
    };
}

impl<B: Backend, W: Wait<B>> Wait<B> for &mut W {
    type Output = W::Output;
    plain_error!();

    #[inline(always)]
    fn poll(&mut self, endpoint: &mut Endpoint<B>) -> Result<Option<W::Output>> {
        W::poll(self, endpoint)
    }

    #[inline(always)]
    fn watch(&self) -> Watch {
        W::watch(self)
    }
}

impl<B: Backend> Wait<B> for Queue {
    type Output = Event;
    plain_error!();

    #[inline(always)]
    fn poll(&mut self, endpoint: &mut Endpoint<B>) -> Result<Option<Event>> {
        endpoint.backend().next_event(*self)?.map(Event::into_result).transpose()
    }
}

/// A count that a counter has to reach, for a wait or a trigger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threshold {
    pub(super) counter: Counter,
    pub(super) count: u64,
}

impl Counter {
    /// A wait ends when this many have succeeded, and fails once any has failed. A trigger fires
    /// when successes and failures add up to this many.
    #[inline(always)]
    pub fn reaches(self, count: u64) -> Threshold {
        Threshold { counter: self, count }
    }
}

impl<B: Backend> Wait<B> for Threshold {
    type Output = Count;
    plain_error!();

    #[inline(always)]
    fn poll(&mut self, endpoint: &mut Endpoint<B>) -> Result<Option<Count>> {
        match endpoint.backend().read_counter(self.counter)? {
            count @ Count { failure: 0, .. } => Ok((count.success >= self.count).then_some(count)),
            Count { success, failure } => {
                let cause = format!("the counter has {failure} failures and {success} successes");
                Err(Error::new(ErrorKind::CounterFailed, cause))
            }
        }
    }
}

/// A condition on an element of lent memory; see [`LentSlice::until`].
#[derive(Clone, Copy, Debug)]
pub struct Until<'a, T, F> {
    memory: &'a LentSlice<T>,
    index: usize,
    test: F,
}

impl<T: Pod> LentSlice<T> {
    /// Waits until `test` holds for the element at `index`, which should be a word or less.
    #[inline(always)]
    pub fn until<F: FnMut(T) -> bool>(&self, index: usize, test: F) -> Until<'_, T, F> {
        Until { memory: self, index, test }
    }
}

impl<B: Backend, T: Pod, F: FnMut(T) -> bool> Wait<B> for Until<'_, T, F> {
    type Output = T;
    plain_error!();

    #[inline(always)]
    fn poll(&mut self, _: &mut Endpoint<B>) -> Result<Option<T>> {
        let item = self.memory.load(self.index)?;
        Ok((self.test)(item).then_some(item))
    }

    #[inline(always)]
    fn watch(&self) -> Watch {
        Watch::MEMORY
    }
}

/// Waits until a descriptor is readable or has hung up, while the endpoint keeps moving.
#[derive(Clone, Copy, Debug)]
pub struct Readable<'a>(pub BorrowedFd<'a>);

impl<B: Backend> Wait<B> for Readable<'_> {
    type Output = ();
    plain_error!();

    fn poll(&mut self, _: &mut Endpoint<B>) -> Result<Option<()>> {
        let mut descriptors = [PollFd::from_borrowed_fd(self.0, PollFlags::IN)];
        let ready = rustix::io::retry_on_intr(|| {
            rustix::event::poll(&mut descriptors, Some(&Timespec::default()))
        });
        Ok((ready.map_err(|error| Error::system("poll a descriptor", error))? > 0).then_some(()))
    }

    fn watch(&self) -> Watch {
        Watch { descriptor: Some(self.0.as_raw_fd()), ..Watch::default() }
    }
}

/// A wait that fails if a peer is gone before it ends.
#[derive(Clone, Copy, Debug)]
pub struct FromPeer<W> {
    wait: W,
    peer: Peer,
}

macro_rules! from_peer {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<$($generics)*> $type {
            /// Makes the wait fail if `peer` is gone, once all that it sent has been delivered.
            #[inline(always)]
            pub fn from(self, peer: Peer) -> FromPeer<Self> {
                FromPeer { wait: self, peer }
            }
        }
    )*};
}

from_peer! {
    [] Queue;
    [] Threshold;
    [T, F] Until<'_, T, F>;
    [W] FromPeer<W>;
}

impl<B: Backend, W: Wait<B>> Wait<B> for FromPeer<W> {
    type Output = W::Output;
    type Error = W::Error;

    #[inline(always)]
    fn poll(&mut self, endpoint: &mut Endpoint<B>) -> Result<Option<W::Output>> {
        // The peer is looked at first, so that its last write is not missed.
        let present = endpoint.backend().check_peer(self.peer);
        self.wait.poll(endpoint)?.map_or(present.map(|()| None), |output| Ok(Some(output)))
    }

    fn refuse(self, error: Error) -> W::Error {
        self.wait.refuse(error)
    }

    #[inline(always)]
    fn watch(&self) -> Watch {
        self.wait.watch()
    }
}

impl<D: Driver> Port<D> {
    /// Makes progress until `what` has happened, and ends up asleep if that takes long.
    #[inline(always)]
    pub fn wait<W: Wait<D::Backend>>(
        &mut self,
        mut what: W,
        limit: Duration,
    ) -> Result<W::Output, W::Error> {
        let answer = self.drive(
            "wait",
            limit,
            what.watch(),
            #[inline(always)]
            |endpoint| what.poll(endpoint),
        );
        match answer {
            Ok(output) => Ok(output),
            Err(error) => Err(what.refuse(error)),
        }
    }

    /// Makes progress once, and says whether `what` has happened. Pass a request by `&mut`.
    #[inline]
    pub fn test<W: Wait<D::Backend, Error = Error>>(
        &mut self,
        mut what: W,
    ) -> Result<Option<W::Output>> {
        let answer = self.with(|endpoint| {
            endpoint.advance();
            what.poll(endpoint)
        });
        answer.map_err(|error| self.explain("test", error))
    }

    /// Makes progress until `poll` gives a value or fails. It runs again after anything has
    /// happened on the endpoint, and should not wait itself.
    #[inline]
    pub fn wait_until<R>(
        &mut self,
        limit: Duration,
        poll: impl FnMut(&mut Endpoint<D::Backend>) -> Result<Option<R>>,
    ) -> Result<R> {
        self.drive("wait", limit, Watch::default(), poll)
    }
}
