//! Non-contiguous memory.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::kinds::{Memory, Owned, Pinned, Reference, Sink, Source, sealed};
use crate::error::{Error, Refused, Result};
use crate::kind::ErrorKind;
use crate::memory::layout::too_large;
use crate::raw::{Keep, Layout, Span};

/// Which elements of a buffer or a region take part in a transfer, and in what order.
///
/// Build it once and reuse it: locally with [`Shape::over`], and at the target with
/// [`Remote::shaped`](crate::Remote::shaped).
#[derive(Clone, Debug)]
pub struct Shape<T> {
    pub(crate) layout: Arc<Layout>,
    item: PhantomData<T>,
}

impl<T: Pod> Shape<T> {
    fn new(layout: Result<Layout>) -> Result<Self> {
        let layout = layout.map_err(|error| error.during("shape"))?;
        Ok(Self { layout: Arc::new(layout), item: PhantomData })
    }

    fn bytes(elements: usize) -> Result<usize> {
        elements.checked_mul(size_of::<T>()).ok_or_else(|| too_large().during("shape"))
    }

    /// Blocks of `block` elements, repeated in up to three dimensions. Each is a (count, stride),
    /// the innermost first, with the stride in elements from one start to the next.
    pub fn strided(block: usize, dimensions: &[(usize, usize)]) -> Result<Self> {
        let scaled = dimensions.iter().map(|&(count, stride)| Ok((count, Self::bytes(stride)?)));
        Self::new(Layout::strided(Self::bytes(block)?, &scaled.collect::<Result<Vec<_>>>()?))
    }

    /// These ranges of elements, joined end to end in the order given.
    pub fn segments(ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let scaled =
            ranges.into_iter().map(|range| match range.end.checked_sub(range.start) {
                Some(len) => Ok((Self::bytes(range.start)?, Self::bytes(len)?)),
                None => Err(Error::new(ErrorKind::Invalid, format!("{range:?} runs backwards"))
                    .during("shape")),
            });
        let mut failure = None;
        let layout = Layout::segments(
            scaled.map_while(|range| range.map_err(|error| failure = Some(error)).ok()),
        );
        Self::new(failure.map_or(layout, Err))
    }

    /// The number of elements that take part.
    pub fn len(&self) -> usize {
        self.layout.size() / size_of::<T>().max(1)
    }

    /// Whether no element takes part.
    pub fn is_empty(&self) -> bool {
        self.layout.size() == 0
    }

    /// These elements of contiguous `memory`, as a source, a sink or an entry.
    pub fn over<M: Source<Item = T>>(&self, memory: M) -> Result<Shaped<M>, Refused<M>> {
        const { assert!(M::CONTIGUOUS && M::STABLE, "a shape goes over a plain buffer") };
        let (needed, present) = (self.layout.extent(), memory.span().len);
        if needed > present {
            let cause = format!("the shape reaches {needed} bytes, and the memory has {present}");
            let error = Error::new(ErrorKind::OutOfBounds, cause).during("shape");
            return Err(Refused { error, value: memory });
        }
        Ok(Shaped { memory, layout: self.layout.clone() })
    }
}

/// Memory with a [`Shape`].
#[derive(Debug)]
pub struct Shaped<M> {
    memory: M,
    layout: Arc<Layout>,
}

impl<M> Shaped<M> {
    /// The whole memory.
    pub fn into_inner(self) -> M {
        self.memory
    }
}

impl<M: Source> Source for Shaped<M> {
    type Item = M::Item;
    const CONTIGUOUS: bool = false;

    fn span(&self) -> Span<'_> {
        Span { len: self.layout.size(), layout: Some(&self.layout), ..self.memory.span() }
    }
}

impl<M: Sink> Sink for Shaped<M> {
    fn span_mut(&mut self) -> Span<'_> {
        Span { len: self.layout.size(), layout: Some(&self.layout), ..self.memory.span_mut() }
    }
}

/// Separate buffers that act as if joined end to end.
pub struct Iovec<M> {
    parts: Vec<M>,
    layout: Arc<Layout>,
    keep: Option<Keep>,
}

impl<M: Source> Iovec<M> {
    /// Joins contiguous `parts`, of which there may be up to [`MAX_SEGMENTS`](crate::raw::MAX_SEGMENTS).
    pub fn new(parts: Vec<M>) -> Result<Self, Refused<Vec<M>>> {
        const { assert!(M::CONTIGUOUS && M::STABLE, "an iovec joins plain buffers") };
        // Offsets count from `Span::EMPTY`, which lies below every allocation.
        let base = Span::EMPTY.start.addr();
        let spans = parts.iter().map(Source::span);
        let segments =
            spans.clone().map(|span| (span.start.expose_provenance().wrapping_sub(base), span.len));
        let keeps: Option<Vec<Keep>> = spans.map(|span| span.keep.cloned()).collect();
        let keep = keeps.map(|keeps| Arc::new(keeps) as Keep);
        match Layout::segments(segments) {
            Ok(layout) => Ok(Self { parts, layout: Arc::new(layout), keep }),
            Err(error) => Err(Refused { error: error.during("iovec"), value: parts }),
        }
    }

    /// The buffers.
    pub fn into_inner(self) -> Vec<M> {
        self.parts
    }
}

impl<M: Source> Source for Iovec<M> {
    type Item = M::Item;
    const CONTIGUOUS: bool = false;

    fn span(&self) -> Span<'_> {
        Span {
            start: std::ptr::with_exposed_provenance_mut(Span::EMPTY.start.addr()),
            len: self.layout.size(),
            layout: Some(&self.layout),
            keep: self.keep.as_ref(),
        }
    }
}

impl<M: Sink> Sink for Iovec<M> {
    fn span_mut(&mut self) -> Span<'_> {
        for part in &mut self.parts {
            part.span_mut().start.expose_provenance();
        }
        self.span()
    }
}

macro_rules! wrappers {
    ($($wrapper:ident: |$this:ident| $abandon:expr;)*) => {$(
        impl<M: Memory> sealed::Sealed for $wrapper<M> {}
        // SAFETY: all the wrapped memory is abandoned.
        unsafe impl<M: Memory> Memory for $wrapper<M> {
            fn abandon(self) -> Box<dyn Send> {
                let $this = self;
                $abandon
            }
        }
        impl<M: Owned> Owned for $wrapper<M> {}
        impl<M: Reference> Reference for $wrapper<M> {}
        impl<M: Pinned> Pinned for $wrapper<M> {}
    )*};
}

wrappers! {
    Shaped: |shaped| shaped.memory.abandon();
    Iovec: |iovec| Box::new(iovec.parts.into_iter().map(M::abandon).collect::<Vec<_>>());
}
