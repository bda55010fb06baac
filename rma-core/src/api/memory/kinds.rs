//! What each kind of memory may be used for.

use bytemuck::Pod;

use super::buf::Buf;
use crate::raw::{INLINE_MAX, Span};

/// Memory that an operation or an entry can take.
///
/// # Safety
/// Only this crate implements it: the safe API trusts the spans and the marker traits.
pub unsafe trait Memory: Sized + sealed::Sealed {
    /// What has to outlive the fabric's use of this memory, if its request is dropped.
    #[doc(hidden)]
    fn abandon(self) -> Box<dyn Send> {
        Box::new(())
    }
}

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// Memory that can be read: a slice, an array or a buffer, borrowed, owned or lent.
pub trait Source: Memory {
    /// The type of its elements.
    type Item: Pod;

    /// Whether the bytes stay where they are when the value moves.
    #[doc(hidden)]
    const STABLE: bool = true;

    /// Whether the span never has a layout.
    #[doc(hidden)]
    const CONTIGUOUS: bool = true;

    /// The memory, for reading.
    fn span(&self) -> Span<'_>;
}

/// Memory that can be written.
pub trait Sink: Source {
    /// The memory, for writing.
    fn span_mut(&mut self) -> Span<'_>;
}

/// Memory that borrows nothing, so a request can hold it for any time and hand it back.
#[diagnostic::on_unimplemented(note = "borrowed memory needs `Endpoint::scope`")]
pub trait Owned: Memory + Send + 'static {}

/// Memory that a call can take without handing it back: borrows, lent memory and values.
#[diagnostic::on_unimplemented(note = "borrow it, or use `start`, which hands it back")]
pub trait Reference: Memory {}

/// Memory that the endpoint can keep with no request to hold it: lent memory and values.
#[diagnostic::on_unimplemented(note = "lend it first, with `Lent::new` or `Endpoint::expose`")]
pub trait Pinned: Reference {}

/// A small source that is copied when its operation is posted or armed.
#[derive(Clone, Copy, Debug)]
pub struct Value<T>(pub T);

#[inline(always)]
fn span_of<'a, T>(items: *const [T]) -> Span<'a> {
    Span::new(items.cast_mut().cast(), items.len() * size_of::<T>())
}

/// Implements [`Memory`] and the given marker traits, and [`Source`] and [`Sink`] if asked.
macro_rules! memory {
    ($generics:tt $type:ty $(, abandon |$this:ident| $kept:expr)?; $($marker:ident)+) => {
        $crate::api::memory::kinds::memory!(@base $generics $type $(, $this $kept)?);
        $($crate::api::memory::kinds::memory!(@marker $generics $type: $marker);)+
    };
    (@base [$($generics:tt)*] $type:ty $(, $this:ident $kept:expr)?) => {
        impl<$($generics)*> $crate::api::memory::kinds::sealed::Sealed for $type {}
        // SAFETY: whatever keeps owned or lent bytes alive is boxed when it is abandoned.
        unsafe impl<$($generics)*> $crate::api::memory::Memory for $type {
            $(fn abandon(self) -> Box<dyn Send> {
                let $this = self;
                Box::new($kept)
            })?
        }
    };
    (@marker [$($generics:tt)*] $type:ty: Source) => {
        impl<$($generics)*> Source for $type {
            type Item = T;

            #[inline(always)]
            fn span(&self) -> Span<'_> {
                span_of(&self[..])
            }
        }
    };
    (@marker [$($generics:tt)*] $type:ty: Sink) => {
        impl<$($generics)*> Sink for $type {
            #[inline(always)]
            fn span_mut(&mut self) -> Span<'_> {
                span_of(&raw mut self[..])
            }
        }
    };
    (@marker [$($generics:tt)*] $type:ty: $marker:ident) => {
        impl<$($generics)*> $crate::api::memory::$marker for $type {}
    };
}
pub(crate) use memory;

memory!([T: Pod] &[T]; Source Reference);
memory!([T: Pod] &mut [T]; Source Sink Reference);
memory!([T: Pod, const N: usize] &[T; N]; Source Reference);
memory!([T: Pod, const N: usize] &mut [T; N]; Source Sink Reference);
memory!([T: Pod] &Vec<T>; Source Reference);
memory!([T: Pod] &mut Vec<T>; Source Sink Reference);
memory!([T: Pod] &Buf<T>; Source Reference);
memory!([T: Pod] &mut Buf<T>; Source Sink Reference);
memory!([T: Pod + Send] Vec<T>, abandon |vec| vec; Source Sink Owned);
memory!([T: Pod + Send] Box<[T]>, abandon |boxed| boxed; Source Sink Owned);
memory!([T: Pod + Send] Buf<T>, abandon |buf| buf; Source Sink Owned);
memory!([T: Pod + Send] Value<T>; Owned Reference Pinned);

impl<T: Pod + Send> Source for Value<T> {
    type Item = T;
    const STABLE: bool = false;

    #[inline(always)]
    fn span(&self) -> Span<'_> {
        const { assert!(size_of::<T>() <= INLINE_MAX, "a `Value` has at most 256 bytes") };
        span_of(std::slice::from_ref(&self.0))
    }
}

// The source and the sink of a fetching atomic.
impl<A: Memory, B: Memory> sealed::Sealed for (A, B) {}
// SAFETY: both halves are abandoned.
unsafe impl<A: Memory, B: Memory> Memory for (A, B) {
    fn abandon(self) -> Box<dyn Send> {
        Box::new((self.0.abandon(), self.1.abandon()))
    }
}
impl<A: Owned, B: Owned> Owned for (A, B) {}
impl<A: Reference, B: Reference> Reference for (A, B) {}
impl<A: Pinned, B: Pinned> Pinned for (A, B) {}
