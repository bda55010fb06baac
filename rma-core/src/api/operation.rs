//! Operations as values: what to move, where to, and who to tell.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::memory::{Memory, Shape, Sink, Source};
use crate::atomic::{AtomicOp, Element};
use crate::raw::{self, AtomicSpec, Attachment, Flag, Notify, Peer, Span, Target};

/// A position in a peer's region of `T`s.
#[derive(Debug, PartialEq, Eq)]
pub struct Remote<T> {
    pub(crate) attachment: Attachment,
    pub(crate) offset: u64,
    item: PhantomData<fn() -> T>,
}

impl<T> Clone for Remote<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Remote<T> {}

impl<T: Pod> Remote<T> {
    pub(crate) fn new(attachment: Attachment) -> Self {
        Self { attachment, offset: 0, item: PhantomData }
    }

    /// The position `index` elements further on. Bounds are checked when it is used.
    #[inline(always)]
    #[must_use]
    pub fn at(self, index: usize) -> Self {
        let bytes = (index as u64).saturating_mul(size_of::<T>() as u64);
        Self { offset: self.offset.saturating_add(bytes), ..self }
    }

    /// The same position, seen as elements of another type.
    #[inline(always)]
    pub fn cast<U: Pod>(self) -> Remote<U> {
        Remote { attachment: self.attachment, offset: self.offset, item: PhantomData }
    }

    /// The elements that `shape` picks, counting from this position.
    pub fn shaped(self, shape: &Shape<T>) -> ShapedRemote<'_, T> {
        ShapedRemote { remote: self, shape }
    }
}

/// Non-contiguous elements of a peer's region; see [`Remote::shaped`].
#[derive(Clone, Copy, Debug)]
pub struct ShapedRemote<'a, T> {
    remote: Remote<T>,
    shape: &'a Shape<T>,
}

/// Whichever entry of a peer's table matches; see [`Peer::table`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matched {
    peer: Peer,
    table: u16,
    bits: u64,
    offset: u64,
}

impl Peer {
    /// The peer's table at `index`, with match bits and offset of zero.
    #[inline(always)]
    pub fn table(self, index: u16) -> Matched {
        Matched { peer: self, table: index, bits: 0, offset: 0 }
    }
}

impl Matched {
    /// Sets the match bits.
    #[inline(always)]
    #[must_use]
    pub fn bits(self, bits: u64) -> Self {
        Self { bits, ..self }
    }

    /// Sets the offset in the entry, in bytes.
    #[inline(always)]
    #[must_use]
    pub fn offset(self, bytes: usize) -> Self {
        Self { offset: bytes as u64, ..self }
    }
}

/// Where an operation on `T`s can go: a [`Remote`], a [`ShapedRemote`] or a [`Matched`].
pub trait Destination<T> {
    /// The destination as backends see it.
    fn target(&self) -> Target<'_>;
}

/// A destination that is reached by a key.
pub trait Keyed {}

impl<T> Keyed for Remote<T> {}
impl<T> Keyed for ShapedRemote<'_, T> {}

impl<T> Destination<T> for Remote<T> {
    #[inline(always)]
    fn target(&self) -> Target<'_> {
        Target::Keyed { attachment: self.attachment, offset: self.offset, layout: None }
    }
}

impl<T> Destination<T> for ShapedRemote<'_, T> {
    fn target(&self) -> Target<'_> {
        let Remote { attachment, offset, .. } = self.remote;
        Target::Keyed { attachment, offset, layout: Some(&self.shape.layout) }
    }
}

impl<T> Destination<T> for Matched {
    #[inline(always)]
    fn target(&self) -> Target<'_> {
        let Self { peer, table, bits, offset } = *self;
        Target::Matched { peer, table, bits, offset }
    }
}

/// The four kinds of [`Operation`].
pub mod verb {
    use super::{AtomicSpec, Element, Memory, Sink, Source, Span, raw};

    /// How a kind of operation uses memory `M`.
    pub trait Verb<M: Memory>: sealed::Sealed {
        /// The type of the elements.
        type Item;

        /// The name in error messages.
        const NAME: &'static str;

        /// The verb, the source and the sink.
        #[doc(hidden)]
        fn describe<'a>(&self, memory: &'a mut M) -> (raw::Verb, Span<'a>, Span<'a>);
    }

    mod sealed {
        pub trait Sealed {}
        impl Sealed for super::Put {}
        impl Sealed for super::Get {}
        impl Sealed for super::Atomic {}
        impl Sealed for super::Fetch {}
    }

    /// See [`crate::Put`].
    #[derive(Clone, Copy, Debug)]
    pub struct Put;
    /// See [`crate::Get`].
    #[derive(Clone, Copy, Debug)]
    pub struct Get;
    /// See [`crate::Atomic`].
    #[derive(Clone, Copy, Debug)]
    pub struct Atomic(pub(super) AtomicSpec);
    /// See [`crate::Fetch`].
    #[derive(Clone, Copy, Debug)]
    pub struct Fetch(pub(super) AtomicSpec);

    impl<M: Source> Verb<M> for Put {
        type Item = M::Item;
        const NAME: &'static str = "put";

        #[inline(always)]
        fn describe<'a>(&self, memory: &'a mut M) -> (raw::Verb, Span<'a>, Span<'a>) {
            (raw::Verb::Put, M::span(memory), Span::EMPTY)
        }
    }

    impl<M: Sink> Verb<M> for Get {
        type Item = M::Item;
        const NAME: &'static str = "get";

        #[inline(always)]
        fn describe<'a>(&self, memory: &'a mut M) -> (raw::Verb, Span<'a>, Span<'a>) {
            (raw::Verb::Get, Span::EMPTY, memory.span_mut())
        }
    }

    impl<M: Source<Item: Element>> Verb<M> for Atomic {
        type Item = M::Item;
        const NAME: &'static str = "atomic";

        #[inline(always)]
        fn describe<'a>(&self, memory: &'a mut M) -> (raw::Verb, Span<'a>, Span<'a>) {
            (raw::Verb::Atomic(self.0), M::span(memory), Span::EMPTY)
        }
    }

    impl<S: Source<Item: Element>, R: Sink<Item = S::Item>> Verb<(S, R)> for Fetch {
        type Item = S::Item;
        const NAME: &'static str = "fetching atomic";

        #[inline(always)]
        fn describe<'a>(&self, (source, sink): &'a mut (S, R)) -> (raw::Verb, Span<'a>, Span<'a>) {
            (raw::Verb::Fetch(self.0), S::span(source), sink.span_mut())
        }
    }
}

/// An operation of kind `V` between memory `M` and destination `D`, not yet posted.
///
/// Build one with [`Put::new`], [`Get::new`], [`Atomic::new`] or [`Fetch::new`].
#[derive(Clone, Copy, Debug)]
#[must_use = "an operation does nothing until it is posted"]
pub struct Operation<V, M, D> {
    pub(crate) memory: M,
    pub(crate) plan: Plan<V, D>,
}

/// An operation without its memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan<V, D> {
    verb: V,
    destination: D,
    header: Option<u64>,
    flag: Option<Flag>,
    on_local: Notify,
    on_remote: Notify,
}

impl<V, D> Plan<V, D> {
    #[inline(always)]
    pub fn raw<'a, M: Memory>(&'a self, memory: &'a mut M) -> raw::Op<'a>
    where
        V: verb::Verb<M>,
        D: Destination<V::Item>,
    {
        let (verb, source, sink) = self.verb.describe(memory);
        let Self { header, flag, on_local, on_remote, .. } = *self;
        raw::Op {
            verb,
            source,
            sink,
            target: self.destination.target(),
            header,
            flag,
            on_local,
            on_remote,
        }
    }
}

/// Copies local memory to a peer.
pub type Put<M, D> = Operation<verb::Put, M, D>;
/// Copies a peer's memory to local memory.
pub type Get<M, D> = Operation<verb::Get, M, D>;
/// Combines local elements into a peer's, each atomically.
pub type Atomic<M, D> = Operation<verb::Atomic, M, D>;
/// An [`Atomic`] that also returns the old elements.
pub type Fetch<S, R, D> = Operation<verb::Fetch, (S, R), D>;

impl<V, M, D> Operation<V, M, D> {
    #[inline(always)]
    fn of(verb: V, memory: M, destination: D) -> Self {
        let (on_local, on_remote) = (Notify::NONE, Notify::NONE);
        Self {
            memory,
            plan: Plan { verb, destination, header: None, flag: None, on_local, on_remote },
        }
    }

    /// Reports when the local memory may be reused. Only an operation that fetches can report a
    /// failure here. Call it twice for both a queue and a counter.
    #[inline(always)]
    pub fn on_local(mut self, notify: impl Into<Notify>) -> Self {
        self.plan.on_local = self.plan.on_local.and(notify);
        self
    }

    /// Reports when the operation has taken effect at the target, or has failed. Call it twice
    /// for both a queue and a counter.
    #[inline(always)]
    pub fn on_remote(mut self, notify: impl Into<Notify>) -> Self {
        self.plan.on_remote = self.plan.on_remote.and(notify);
        self
    }

    /// Takes the memory back from an operation that was not posted.
    pub fn into_memory(self) -> M {
        self.memory
    }
}

impl<V, M> Operation<V, M, Matched> {
    /// Sends 64 bits of header data, which the target gets in its event.
    #[inline(always)]
    pub fn header(mut self, header: u64) -> Self {
        self.plan.header = Some(header);
        self
    }
}

impl<M: Source, D: Destination<M::Item>> Put<M, D> {
    /// Puts all of `source` at `to`.
    #[inline(always)]
    pub fn new(source: M, to: D) -> Self {
        Self::of(verb::Put, source, to)
    }
}

impl<M, D: Keyed> Put<M, D> {
    /// Once the data is visible, reports to the queue and counter that the region was exposed
    /// with. The event has `data` as its header.
    #[inline(always)]
    pub fn imm(mut self, data: u64) -> Self {
        self.plan.header = Some(data);
        self
    }

    /// Once the data is visible, stores `value` in `word`: an aligned word of the same peer.
    #[inline(always)]
    pub fn set_flag(mut self, word: Remote<u64>, value: u64) -> Self {
        self.plan.flag =
            Some(Flag { attachment: word.attachment, offset: word.offset, value, add: false });
        self
    }

    /// As [`set_flag`](Self::set_flag), but adds `value` atomically.
    #[inline(always)]
    pub fn add_flag(self, word: Remote<u64>, value: u64) -> Self {
        let mut put = self.set_flag(word, value);
        put.plan.flag = put.plan.flag.map(|flag| Flag { add: true, ..flag });
        put
    }
}

impl<M: Sink, D: Destination<M::Item>> Get<M, D> {
    /// Fills `sink` from `from`.
    #[inline(always)]
    pub fn new(sink: M, from: D) -> Self {
        Self::of(verb::Get, sink, from)
    }
}

impl<M: Source<Item: Element>, D: Destination<M::Item>> Atomic<M, D> {
    /// Applies `op` at `to`, with one element of `values` for each of the target's.
    #[inline(always)]
    pub fn new(op: AtomicOp, values: M, to: D) -> Self {
        Self::of(
            verb::Atomic(AtomicSpec::new::<M::Item>(op, bytemuck::Zeroable::zeroed())),
            values,
            to,
        )
    }

    /// Sets the operand of a conditional or masked swap, which is otherwise zero.
    #[inline(always)]
    pub fn operand(mut self, operand: M::Item) -> Self {
        self.plan.verb.0 = AtomicSpec::new(self.plan.verb.0.op, operand);
        self
    }
}

impl<S: Source<Item: Element>, R: Sink<Item = S::Item>, D: Destination<S::Item>> Fetch<S, R, D> {
    /// Applies `op` at `to`, and fills `old`, which is as long as `values`, with what was there.
    #[inline(always)]
    pub fn new(op: AtomicOp, values: S, old: R, to: D) -> Self {
        Self::of(
            verb::Fetch(AtomicSpec::new::<S::Item>(op, bytemuck::Zeroable::zeroed())),
            (values, old),
            to,
        )
    }

    /// Sets the operand of a conditional or masked swap, which is otherwise zero.
    #[inline(always)]
    pub fn operand(mut self, operand: S::Item) -> Self {
        self.plan.verb.0 = AtomicSpec::new(self.plan.verb.0.op, operand);
        self
    }
}
