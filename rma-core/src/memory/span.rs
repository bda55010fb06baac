//! Memory as backends see it, with every access checked against its bounds.

use std::ptr::NonNull;
use std::sync::Arc;

use super::layout::{Layout, Run};
use super::{cpu_atomic, racy};
use crate::atomic::AtomicSpec;

/// Keeps lent memory alive. A backend clones it for as long as the fabric may touch the memory,
/// and forgets the clone if it cannot be sure when that ends.
pub type Keep = Arc<dyn Send + Sync>;

/// Bytes that pass through the stack at once, where neither side is contiguous.
const STAGE: usize = 4096;

/// Some memory, contiguous or not.
///
/// Whoever passes one to an `unsafe` method of a backend vouches for it. Inside this crate that
/// promise is what makes the accessors safe.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    /// The first byte, or the base of the layout. It is never null.
    pub start: *mut u8,
    /// The number of bytes, which is the layout's size if there is one.
    pub len: usize,
    /// Where the bytes lie, unless they are contiguous.
    pub layout: Option<&'a Arc<Layout>>,
    /// Present if the memory is lent.
    pub keep: Option<&'a Keep>,
}

impl<'a> Span<'a> {
    /// No memory.
    pub const EMPTY: Self = Self::new(std::ptr::dangling_mut::<u128>().cast(), 0);

    /// Contiguous memory that is not lent.
    #[inline(always)]
    pub const fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len, layout: None, keep: None }
    }

    /// A span that must only be read.
    #[inline(always)]
    pub(crate) fn reading(bytes: &'a [u8]) -> Self {
        Self::new(bytes.as_ptr().cast_mut(), bytes.len())
    }

    /// `len` of the bytes from `position`, if the span is contiguous.
    #[inline(always)]
    pub(crate) fn contiguous(&self, position: usize, len: usize) -> Option<NonNull<[u8]>> {
        self.check(position, len);
        let start = NonNull::new(self.start.wrapping_add(position))?;
        self.layout.is_none().then_some(NonNull::slice_from_raw_parts(start, len))
    }

    /// Whether elements of `size` bytes from `position` are aligned, and each within one piece.
    #[inline(always)]
    pub(crate) fn is_aligned_to(&self, position: usize, size: usize) -> bool {
        match self.layout {
            None => self.start.addr().wrapping_add(position) & (size - 1) == 0,
            Some(layout) => {
                (self.start.addr() | position) & (size - 1) == 0 && layout.is_aligned_to(size)
            }
        }
    }

    #[inline(always)]
    fn check(&self, position: usize, len: usize) {
        assert!(position <= self.len && len <= self.len - position, "access outside a span");
    }

    /// Calls `visit` with each run, its address, and the number of bytes before it.
    #[inline(always)]
    fn runs(&self, position: usize, len: usize, mut visit: impl FnMut(Run, *mut u8, usize)) {
        let mut done = 0;
        while done < len {
            let run = match self.layout {
                Some(layout) => layout.run_at(position + done, len - done),
                None => Run::single(position, len),
            };
            visit(run, self.start.wrapping_add(run.offset), done);
            done += run.block * run.count;
        }
    }

    /// Copies `len` bytes from `from` at `from_position` to this span at `position`.
    #[inline(always)]
    pub(crate) fn copy_from(
        &self,
        position: usize,
        from: Span<'_>,
        from_position: usize,
        len: usize,
    ) {
        self.check(position, len);
        from.check(from_position, len);
        if self.layout.is_some() || from.layout.is_some() {
            return Self::copy_shaped(*self, position, from, from_position, len);
        }
        // SAFETY: both spans are vouched for, and both ranges were checked.
        unsafe { racy::copy(self.start.add(position), from.start.add(from_position), len) }
    }

    #[inline(never)]
    fn copy_shaped(self, position: usize, from: Span<'_>, from_position: usize, len: usize) {
        if from.layout.is_none() {
            self.runs(position, len, |run, to, done| {
                let flat = (from.start.wrapping_add(from_position + done).cast_const(), run.block);
                // SAFETY: the run lies in this span, and as many bytes remain in the other.
                unsafe { racy::copy_blocks((to, run.stride), flat, run.block, run.count) }
            });
        } else if self.layout.is_none() {
            from.runs(from_position, len, |run, from, done| {
                let flat = (self.start.wrapping_add(position + done), run.block);
                // SAFETY: the run lies in the other span, and as many bytes remain in this one.
                unsafe { racy::copy_blocks(flat, (from, run.stride), run.block, run.count) }
            });
        } else {
            staged(len, |done, stage| {
                from.read(from_position + done, stage);
                self.write(position + done, stage);
            });
        }
    }

    #[inline(always)]
    pub(crate) fn read(&self, position: usize, to: &mut [u8]) {
        Span::new(to.as_mut_ptr(), to.len()).copy_from(0, *self, position, to.len());
    }

    #[inline(always)]
    pub(crate) fn write(&self, position: usize, from: &[u8]) {
        self.copy_from(position, Span::reading(from), 0, from.len());
    }

    /// Applies `spec` from `position` with `values`, and leaves the old elements there.
    #[inline(always)]
    pub(crate) fn exchange(&self, position: usize, spec: &AtomicSpec, values: &mut [u8]) {
        self.check(position, values.len());
        assert!(values.is_empty() || self.is_aligned_to(position, spec.datatype.size()));
        if self.layout.is_none() {
            // SAFETY: the span is vouched for, and the range and its alignment were checked.
            return unsafe { cpu_atomic::exchange(spec, self.start.add(position), values) };
        }
        self.runs(position, values.len(), |run, start, done| {
            let blocks = values[done..].chunks_exact_mut(run.block).take(run.count);
            for (index, values) in blocks.enumerate() {
                // SAFETY: as above, and each block is a whole number of aligned elements.
                unsafe { cpu_atomic::exchange(spec, start.add(index * run.stride), values) }
            }
        });
    }

    /// Applies `spec` from `position` with all of `values`, and writes the old elements to `old`.
    pub(crate) fn apply(
        self,
        position: usize,
        spec: AtomicSpec,
        values: Span<'_>,
        old: Option<Span<'_>>,
    ) {
        staged(values.len, |done, stage| {
            values.read(done, stage);
            self.exchange(position + done, &spec, stage);
            old.inspect(|old| old.write(done, stage));
        });
    }
}

fn staged(len: usize, mut step: impl FnMut(usize, &mut [u8])) {
    if len <= 64 {
        return step(0, &mut bytemuck::bytes_of_mut(&mut [0u64; 8])[..len]);
    }
    let mut stage = [0u64; STAGE / 8];
    for done in (0..len).step_by(STAGE) {
        step(done, &mut bytemuck::bytes_of_mut(&mut stage)[..STAGE.min(len - done)]);
    }
}

/// A contiguous span that something else keeps alive.
#[derive(Clone, Copy)]
pub(crate) struct Flat {
    pub start: *mut u8,
    pub len: usize,
}

// SAFETY: as for `Held`.
unsafe impl Send for Flat {}

impl Flat {
    #[inline(always)]
    pub fn span(self) -> Span<'static> {
        Span::new(self.start, self.len)
    }
}

/// A span that the engine keeps beyond a call.
#[derive(Clone)]
pub(crate) struct Held {
    start: *mut u8,
    pub len: usize,
    layout: Option<Arc<Layout>>,
    keep: Option<Keep>,
}

// SAFETY: whoever vouched for the span did so for any thread that the endpoint moves to.
unsafe impl Send for Held {}

impl Held {
    #[inline(always)]
    pub fn new(span: Span<'_>) -> Self {
        Self {
            start: span.start,
            len: span.len,
            layout: span.layout.cloned(),
            keep: span.keep.cloned(),
        }
    }

    /// Holds bytes of the engine's own.
    pub fn owning(mut bytes: Vec<u8>) -> Self {
        Self {
            start: bytes.as_mut_ptr(),
            len: bytes.len(),
            layout: None,
            keep: Some(Arc::new(bytes)),
        }
    }

    /// Holds a copy of the span's bytes.
    pub fn copying(span: Span<'_>) -> Self {
        let mut bytes = vec![0; span.len];
        span.read(0, &mut bytes);
        Self::owning(bytes)
    }

    #[inline(always)]
    pub fn span(&self) -> Span<'_> {
        Span {
            start: self.start,
            len: self.len,
            layout: self.layout.as_ref(),
            keep: self.keep.as_ref(),
        }
    }

    /// The same memory, for use while this keeps it alive.
    #[inline(always)]
    pub fn unkept(&self) -> Self {
        Self::new(Span { keep: None, ..self.span() })
    }

    /// Keeps the memory alive for ever, because a peer may still touch it.
    pub fn leak(&self) {
        std::mem::forget(self.keep.clone());
    }
}

impl Default for Held {
    #[inline(always)]
    fn default() -> Self {
        Self::new(Span::EMPTY)
    }
}
