//! Memory that is lent to the fabric.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Deref, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;
use parking_lot::Mutex;

use super::kinds::{Owned, Sink, Source, memory};
use crate::error::{Error, Refused, Result};
use crate::kind::ErrorKind;
use crate::raw::{Keep, Key, Region, Span};

/// Holds the owned memory. Its count is that of the fabric's uses, plus the loan's two.
type Vault = Mutex<Option<Box<dyn Any + Send>>>;

/// Its count is that of the user's handles.
struct Loan {
    keep: Keep,
    vault: Arc<Vault>,
    exposure: Option<Exposure>,
}

#[derive(Clone, Copy)]
pub(crate) struct Exposure {
    pub endpoint: u64,
    pub region: Region,
    pub key: Key,
}

/// A clonable handle to part of some lent memory. Peers may change that memory at any time, so
/// it offers copies and loads but no safe slice.
pub struct LentSlice<T> {
    start: *mut T,
    len: usize,
    loan: Arc<Loan>,
}

// SAFETY: the loan keeps the memory alive, and every access tolerates races.
unsafe impl<T: Pod> Send for LentSlice<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Pod> Sync for LentSlice<T> {}

impl<T: Pod> LentSlice<T> {
    /// The number of elements.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first element. The pointer is valid while any handle to the memory lives.
    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        self.start
    }

    /// The memory as a slice.
    ///
    /// # Safety
    /// Nothing writes these elements while the slice lives: no peer, operation or other handle.
    pub unsafe fn as_slice(&self) -> &[T] {
        // SAFETY: the loan keeps the elements alive, and the caller rules out writers.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// The memory as a mutable slice.
    ///
    /// # Safety
    /// Nothing else reads or writes these elements while the slice lives.
    pub unsafe fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: the loan keeps the elements alive, and the caller rules out other users.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    #[inline(always)]
    fn part(&self, operation: &'static str, at: usize, len: usize) -> Result<Span<'_>> {
        if at > self.len || len > self.len - at {
            return Err(outside(operation, at, len, self.len));
        }
        let span = Span::new(self.start.wrapping_add(at).cast(), len * size_of::<T>());
        Ok(Span { keep: Some(&self.loan.keep), ..span })
    }

    #[inline(always)]
    fn whole(&self) -> Span<'_> {
        Span {
            keep: Some(&self.loan.keep),
            ..Span::new(self.start.cast(), self.len * size_of::<T>())
        }
    }

    /// A handle to some of the elements.
    pub fn range(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let at = match range.start_bound() {
            Bound::Included(&at) => at,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        let len = end.wrapping_sub(at);
        Ok(Self { start: self.part("range", at, len)?.start.cast(), len, loan: self.loan.clone() })
    }

    /// Fills `to` with the elements from index `at`. Whatever was written before them is visible
    /// afterwards. A race gives unspecified bytes, but aligned words do not tear.
    #[inline]
    pub fn read(&self, at: usize, to: &mut [T]) -> Result<()> {
        self.part("read", at, to.len())?.read(0, bytemuck::cast_slice_mut(to));
        fence(Ordering::Acquire);
        Ok(())
    }

    /// Copies `from` to the elements from index `at`, after this thread's earlier writes.
    #[inline]
    pub fn write(&self, at: usize, from: &[T]) -> Result<()> {
        fence(Ordering::Release);
        self.part("write", at, from.len())?.write(0, bytemuck::cast_slice(from));
        Ok(())
    }

    /// Reads one element, such as a flag.
    #[inline]
    pub fn load(&self, at: usize) -> Result<T> {
        let mut item = [T::zeroed()];
        self.read(at, &mut item)?;
        Ok(item[0])
    }

    /// A copy of all the elements.
    pub fn to_vec(&self) -> Vec<T> {
        let mut items = vec![T::zeroed(); self.len];
        self.whole().read(0, bytemuck::cast_slice_mut(&mut items));
        items
    }
}

#[cold]
fn outside(operation: &'static str, at: usize, len: usize, all: usize) -> Error {
    let cause = format!("{at}..{} lies outside {all} elements", at.wrapping_add(len));
    Error::new(ErrorKind::OutOfBounds, cause).during(operation)
}

impl<T> Clone for LentSlice<T> {
    fn clone(&self) -> Self {
        Self { loan: self.loan.clone(), ..*self }
    }
}

impl<T> fmt::Debug for LentSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LentSlice({} elements at {:p})", self.len, self.start)
    }
}

/// A clonable handle to owned memory `M` that is lent to the fabric. It derefs to a [`LentSlice`].
///
/// The memory lives until the last handle is dropped and the fabric is done with it.
/// [`reclaim`](crate::Port::reclaim) returns it.
pub struct Lent<T, M = super::Buf<T>> {
    slice: LentSlice<T>,
    memory: PhantomData<fn() -> M>,
}

impl<T: Pod, M: Owned + Sink<Item = T>> Lent<T, M> {
    /// Lends contiguous memory for use in operations and entries, without exposing it.
    pub fn new(memory: M) -> Self {
        const { assert!(M::CONTIGUOUS, "lend the memory first, and give it a shape afterwards") };
        let mut memory = Box::new(memory);
        let Span { start, len, .. } = memory.span_mut();
        let vault = Arc::new(Mutex::new(Some(memory as Box<dyn Any + Send>)));
        Self::over(start.cast(), len / size_of::<T>().max(1), vault)
    }
}

impl<T: Pod> Lent<T, ()> {
    /// Lends memory that Rust does not own, such as a C or Fortran array.
    ///
    /// # Safety
    /// `start` is aligned and not null. Every element that a handle, an operation or a peer touches
    /// is valid until `reclaim` or `into_inner` succeeds, or an endpoint that used it closes
    /// without error; and no reference to it is used meanwhile.
    pub unsafe fn from_raw(start: *mut T, len: usize) -> Self {
        Self::over(start, len, Arc::new(Mutex::new(Some(Box::new(())))))
    }
}

impl<T: Pod, M: 'static> Lent<T, M> {
    fn over(start: *mut T, len: usize, vault: Arc<Vault>) -> Self {
        const { assert!(size_of::<T>() != 0, "elements have at least one byte") };
        let loan = Arc::new(Loan { keep: vault.clone(), vault, exposure: None });
        Self { slice: LentSlice { start, len, loan }, memory: PhantomData }
    }

    /// The key that peers attach. It fails unless this came from [`expose`](crate::Port::expose).
    pub fn key(&self) -> Result<Key> {
        self.exposure().map(|exposure| exposure.key).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "the memory is lent but not exposed")
                .remedy("pass it to `expose`")
                .during("key")
        })
    }

    /// The memory, if this is the last handle and no endpoint still uses it.
    pub fn into_inner(mut self) -> Result<M, Refused<Self>> {
        let memory = self.last_loan().and_then(|loan| {
            let unused = Arc::strong_count(&loan.vault) == 2;
            fence(Ordering::Acquire);
            let memory = unused.then(|| loan.vault.lock().take()?.downcast().ok()).flatten();
            memory.ok_or_else(|| {
                Error::new(ErrorKind::InUse, "a region, an entry or an operation uses the memory")
                    .remedy("use `reclaim`, which waits for them")
            })
        });
        match memory {
            Ok(memory) => Ok(*memory),
            Err(error) => Err(Refused { error: error.during("into_inner"), value: self }),
        }
    }

    fn last_loan(&mut self) -> Result<&mut Loan> {
        Arc::get_mut(&mut self.slice.loan).ok_or_else(|| {
            Error::new(ErrorKind::InUse, "the memory has other handles")
                .remedy("drop its clones and ranges first")
        })
    }

    pub(crate) fn exposure(&self) -> Option<Exposure> {
        self.slice.loan.exposure
    }

    /// Fails unless this is the last handle.
    pub(crate) fn exposure_mut(&mut self) -> Result<&mut Option<Exposure>> {
        Ok(&mut self.last_loan()?.exposure)
    }

    pub(crate) fn is_used_by_fabric(&self) -> bool {
        Arc::strong_count(&self.slice.loan.vault) > 2
    }
}

impl<T, M> Deref for Lent<T, M> {
    type Target = LentSlice<T>;

    #[inline(always)]
    fn deref(&self) -> &LentSlice<T> {
        &self.slice
    }
}

impl<T, M> Clone for Lent<T, M> {
    fn clone(&self) -> Self {
        Self { slice: self.slice.clone(), memory: PhantomData }
    }
}

impl<T, M> fmt::Debug for Lent<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.slice.fmt(f)
    }
}

macro_rules! lent_memory {
    ($([$($generics:tt)*] $type:ty: $($marker:ident)*;)*) => {$(
        memory!([$($generics)*] $type, abandon |lent| lent.loan.keep.clone(); Reference Pinned $($marker)*);

        impl<$($generics)*> Source for $type {
            type Item = T;

            #[inline(always)]
            fn span(&self) -> Span<'_> {
                self.whole()
            }
        }

        impl<$($generics)*> Sink for $type {
            #[inline(always)]
            fn span_mut(&mut self) -> Span<'_> {
                self.whole()
            }
        }
    )*};
}

lent_memory! {
    [T: Pod] LentSlice<T>: Owned;
    [T: Pod] &LentSlice<T>: ;
    [T: Pod, M: 'static] Lent<T, M>: Owned;
    [T: Pod, M] &Lent<T, M>: ;
}
