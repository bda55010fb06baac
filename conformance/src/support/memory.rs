//! Memory of both kinds, and buffers that notice stray writes.

use std::cell::Cell;
use std::ops::Deref;

use unirma::core::{Access, Backend, Destination, Driver, Lent, LentSlice, Pod, Port, Put, Remote};

use super::bytes::{BLANK, GUARD, WIPED, assert_bytes};
use crate::failure::Outcome;
use crate::rank::Rank;
use crate::time::limit;

const GUARD_LEN: usize = 64;

/// Where memory comes from. Backends take different paths for the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// `Endpoint::alloc`.
    Endpoint,
    /// A `Vec`.
    Heap,
}

/// Both places.
pub const PLACES: [Place; 2] = [Place::Endpoint, Place::Heap];

/// Lends a copy of `items`.
pub fn lend<T: Pod + Send, D: Driver>(
    ep: &mut Port<D>,
    place: Place,
    items: &[T],
) -> Outcome<LentSlice<T>> {
    let lent = match place {
        Place::Endpoint => {
            let mut memory = ep.alloc(items.len())?;
            memory.copy_from_slice(items);
            Lent::new(memory).range(..)
        }
        Place::Heap => Lent::new(items.to_vec()).range(..),
    };
    Ok(lent?)
}

/// Lent bytes at a misaligned address, between guards.
pub struct Guarded {
    whole: LentSlice<u8>,
    inner: LentSlice<u8>,
    start: usize,
}

impl Guarded {
    /// `len` bytes of [`BLANK`].
    pub fn new<D: Driver>(ep: &mut Port<D>, place: Place, len: usize) -> Outcome<Self> {
        Self::holding(ep, place, &vec![BLANK; len])
    }

    /// A copy of `bytes`.
    pub fn holding<D: Driver>(ep: &mut Port<D>, place: Place, bytes: &[u8]) -> Outcome<Self> {
        thread_local! {
            static SKEW: Cell<usize> = const { Cell::new(0) };
        }
        SKEW.set(SKEW.get() % 7 + 1);
        let start = GUARD_LEN + SKEW.get();
        let whole = lend(ep, place, &[&vec![GUARD; start], bytes, &[GUARD; GUARD_LEN]].concat())?;
        Ok(Self { inner: whole.range(start..start + bytes.len())?, whole, start })
    }

    /// A handle to the bytes between the guards.
    pub fn slice(&self) -> LentSlice<u8> {
        self.inner.clone()
    }

    /// Asserts that the guards are intact, and that the memory holds `expected` and then [`BLANK`].
    #[track_caller]
    pub fn check(&self, expected: &[u8]) {
        self.check_at(0, expected);
    }

    /// Asserts that the guards are intact, and that the memory holds `expected` at `offset` and
    /// [`BLANK`] elsewhere.
    #[track_caller]
    pub fn check_at(&self, offset: usize, expected: &[u8]) {
        let whole = self.whole.to_vec();
        let (before, rest) = whole.split_at(self.start);
        let (inner, after) = rest.split_at(self.len());
        assert!(before.iter().all(|&byte| byte == GUARD), "bytes before the memory were written");
        assert!(after.iter().all(|&byte| byte == GUARD), "bytes after the memory were written");
        let mut image = vec![BLANK; self.len()];
        image[offset..][..expected.len()].copy_from_slice(expected);
        assert_bytes(inner, &image);
    }

    /// Overwrites the memory with [`WIPED`], so that a late read of it shows at the target.
    pub fn wipe(&self) {
        self.fill(WIPED);
    }

    /// Makes the memory [`BLANK`] again.
    pub fn clear(&self) {
        self.fill(BLANK);
    }

    fn fill(&self, byte: u8) {
        self.write(0, &vec![byte; self.len()]).expect("the length is the memory's own");
    }
}

impl Deref for Guarded {
    type Target = LentSlice<u8>;

    fn deref(&self) -> &LentSlice<u8> {
        &self.inner
    }
}

/// Posts the put that `build` makes of a guarded copy of `bytes`, and wipes that copy at local
/// completion, for which it takes the put's `on_local` counter.
#[track_caller]
pub fn put_and_wipe<D: Driver, T: Destination<u8>>(
    ep: &mut Port<D>,
    place: Place,
    bytes: &[u8],
    build: impl FnOnce(LentSlice<u8>) -> Put<LentSlice<u8>, T>,
) -> Outcome {
    let (source, sent) = (Guarded::holding(ep, place, bytes)?, ep.counter()?);
    ep.post(build(source.slice()).on_local(sent))?;
    ep.wait(sent.reaches(1), limit())?;
    source.check(bytes);
    source.wipe();
    Ok(ep.close_counter(sent)?)
}

/// A region of this rank, and the same region of every rank.
pub struct Window<T> {
    /// This rank's memory.
    pub local: Lent<T, LentSlice<T>>,
    remotes: Vec<Remote<T>>,
}

impl<T> Window<T> {
    /// The start of a rank's region.
    pub fn of(&self, rank: usize) -> Remote<T> {
        self.remotes[rank]
    }
}

impl<B: Backend> Rank<B> {
    /// Exposes a copy of `initial`, and attaches every rank's. It is collective.
    #[track_caller]
    pub fn window<T: Pod + Send, D: Driver>(
        &self,
        ep: &mut Port<D>,
        place: Place,
        initial: &[T],
        access: Access,
    ) -> Outcome<Window<T>> {
        let memory = lend(ep, place, initial)?;
        self.window_over(ep, memory, access)
    }

    /// Exposes `memory`, and attaches every rank's. It is collective.
    #[track_caller]
    pub fn window_over<T: Pod + Send, D: Driver>(
        &self,
        ep: &mut Port<D>,
        memory: LentSlice<T>,
        access: Access,
    ) -> Outcome<Window<T>> {
        let local = ep.expose(memory, access)?;
        Ok(Window { remotes: self.share(ep, &local)?, local })
    }
}
