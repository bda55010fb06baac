//! Operations that wait for a counter.

use super::memory::{Pinned, Sink};
use super::operation::verb::Verb;
use super::operation::{Destination, Operation};
use super::port::{Driver, Port, Watch};
use super::wait::Threshold;
use crate::error::Result;
use crate::options::EntryOptions;
use crate::raw::{
    self, Action, Armed, Counter, CounterUpdate, Entry, Match, Table, TriggeredOp as _,
};

/// What [`Port::when`] can defer: an [`Operation`] on lent memory or a [`Value`](crate::Value), a
/// counter's update, an [`Append`] or an [`Unlink`].
pub trait Trigger: sealed::Sealed {
    /// What arming gives.
    type Output;

    #[doc(hidden)]
    fn action(&mut self) -> Action<'_>;

    #[doc(hidden)]
    fn output(entry: Option<Entry>) -> Self::Output;
}

mod sealed {
    pub trait Sealed {}
    impl<V, M, D> Sealed for super::Operation<V, M, D> {}
    impl Sealed for super::CounterUpdate {}
    impl<M> Sealed for super::Append<M> {}
    impl Sealed for super::Unlink {}
}

/// An entry to append when a trigger fires. Arming gives its handle.
#[derive(Clone, Copy, Debug)]
pub struct Append<M> {
    table: Table,
    pattern: Match,
    memory: M,
    options: EntryOptions,
}

impl<M: Sink + Pinned> Append<M> {
    /// The arguments of [`Port::append`].
    pub fn new(table: Table, pattern: Match, memory: M, options: impl Into<EntryOptions>) -> Self {
        Self { table, pattern, memory, options: options.into() }
    }
}

impl<M: Sink + Pinned> Trigger for Append<M> {
    type Output = Entry;

    fn action(&mut self) -> Action<'_> {
        let Self { table, pattern, options, .. } = *self;
        Action::Append(raw::Append { table, pattern, memory: self.memory.span_mut(), options })
    }

    fn output(entry: Option<Entry>) -> Entry {
        entry.expect("a backend names the entry that it will append")
    }
}

/// An entry to unlink when a trigger fires. It takes no message from then on, and goes as soon as
/// it is not in use.
#[derive(Clone, Copy, Debug)]
pub struct Unlink(pub Entry);

macro_rules! triggers {
    ($([$($generics:tt)*] $type:ty: |$this:ident| $action:expr;)*) => {$(
        impl<$($generics)*> Trigger for $type {
            type Output = ();

            #[inline]
            fn action(&mut self) -> Action<'_> {
                let $this = self;
                $action
            }

            fn output(_: Option<Entry>) {}
        }
    )*};
}

triggers! {
    [V: Verb<M>, M: Pinned, D: Destination<V::Item>] Operation<V, M, D>:
        |operation| Action::Post(operation.plan.raw(&mut operation.memory));
    [] CounterUpdate: |update| Action::Update(*update);
    [] Unlink: |unlink| Action::Unlink(unlink.0);
}

impl<D: Driver> Port<D> {
    /// Does `trigger` exactly once, when a counter's successes and failures add up to a threshold,
    /// which may be now. Lent memory is read then.
    ///
    /// It checks what a post would, so it waits for the key's owner and for a slot in each queue.
    pub fn when<T: Trigger>(&mut self, threshold: Threshold, mut trigger: T) -> Result<T::Output> {
        let action = trigger.action();
        let entry =
            self.drive("arm trigger", self.habits.post_limit, Watch::default(), |endpoint| {
                // SAFETY: pinned memory is lent, so its span has a `Keep`, or it is a small `Value`.
                match unsafe {
                    endpoint.backend().when(threshold.counter, threshold.count, &action)
                }? {
                    Armed::Yes(entry) => Ok(Some(entry)),
                    Armed::Retry(blocked) => {
                        endpoint.check_blocked(blocked, D::IS_SHARED).map(|()| None)
                    }
                }
            })?;
        Ok(T::output(entry))
    }

    /// Discards the triggers that wait on `counter`, with no report, and returns how many.
    pub fn cancel_triggers(&mut self, counter: Counter) -> Result<usize> {
        self.call("cancel triggers", |backend| backend.cancel_triggers(counter))
    }
}
