//! Where the bytes of a non-contiguous transfer lie.

use crate::error::{Error, Result};
use crate::kind::ErrorKind;

/// The most segments that one layout has.
pub const MAX_SEGMENTS: usize = 1 << 20;

/// Pieces of memory, in bytes from a base, that act as if joined end to end.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    form: Form,
    len: usize,
    extent: usize,
    /// Every offset and length or-ed together, so that the low bits show their alignment.
    bits: usize,
}

#[derive(Debug, PartialEq, Eq)]
enum Form {
    /// A count and a stride for each dimension, the innermost first.
    Strided { block: usize, dimensions: [(usize, usize); 3] },
    /// Each segment's offset, and its end in the joined bytes.
    Segments(Box<[(usize, usize)]>),
}

/// `count` blocks of `block` bytes, `stride` apart, from `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the summary covers each field")]
pub struct Run {
    pub offset: usize,
    pub block: usize,
    pub count: usize,
    pub stride: usize,
}

impl Run {
    #[inline(always)]
    pub(crate) fn single(offset: usize, block: usize) -> Self {
        Self { offset, block, count: 1, stride: 0 }
    }
}

pub(crate) fn too_large() -> Error {
    Error::new(ErrorKind::Limit, "the shape is larger than the address space")
}

impl Layout {
    /// Blocks of `block` bytes, repeated by a (count, stride) for each dimension, innermost first.
    pub fn strided(block: usize, given: &[(usize, usize)]) -> Result<Self> {
        let mut dimensions = [(1, 0); 3];
        dimensions
            .get_mut(..given.len())
            .ok_or_else(|| Error::new(ErrorKind::Limit, "a shape has at most 3 dimensions"))?
            .copy_from_slice(given);
        if block == 0 || given.iter().any(|&(count, _)| count == 0) {
            return Self::segments([]);
        }
        let (mut len, mut extent, mut bits) = (block, block, block);
        for (count, stride) in dimensions {
            len = len.checked_mul(count).ok_or_else(too_large)?;
            let reach = stride.checked_mul(count - 1).and_then(|reach| reach.checked_add(extent));
            extent = reach.ok_or_else(too_large)?;
            bits |= stride;
        }
        Ok(Self { form: Form::Strided { block, dimensions }, len, extent, bits })
    }

    /// One (offset, length) for each segment, in the order in which they are joined.
    pub fn segments(given: impl IntoIterator<Item = (usize, usize)>) -> Result<Self> {
        let (mut len, mut extent, mut bits) = (0usize, 0, 0);
        let mut segments = Vec::new();
        for (offset, size) in given.into_iter().filter(|&(_, size)| size != 0) {
            if segments.len() == MAX_SEGMENTS {
                let cause = format!("a shape has at most {MAX_SEGMENTS} segments");
                return Err(Error::new(ErrorKind::Limit, cause));
            }
            len = len.checked_add(size).ok_or_else(too_large)?;
            extent = extent.max(offset.checked_add(size).ok_or_else(too_large)?);
            bits |= offset | size;
            segments.push((offset, len));
        }
        Ok(Self { form: Form::Segments(segments.into()), len, extent, bits })
    }

    /// The number of bytes in all the pieces.
    pub fn size(&self) -> usize {
        self.len
    }

    /// The distance from the base to the end of the furthest piece.
    pub fn extent(&self) -> usize {
        self.extent
    }

    /// Whether every piece starts and ends on a multiple of `size`, a power of two.
    pub fn is_aligned_to(&self, size: usize) -> bool {
        self.bits & (size - 1) == 0
    }

    /// The longest run that starts at `position` of the joined bytes and has at most `limit`
    /// bytes. `position` is less than [`Layout::size`], and `limit` is not zero.
    pub fn run_at(&self, position: usize, limit: usize) -> Run {
        match &self.form {
            &Form::Strided { block, dimensions } => {
                let (mut index, within) = (position / block, position % block);
                let (row, stride) = dimensions[0];
                let left_in_row = row - index % row;
                let mut offset = within;
                for (count, stride) in dimensions {
                    offset += index % count * stride;
                    index /= count;
                }
                if within != 0 || limit < block {
                    return Run::single(offset, limit.min(block - within));
                }
                Run { offset, block, count: left_in_row.min(limit / block), stride }
            }
            Form::Segments(segments) => {
                let index = segments.partition_point(|&(_, end)| end <= position);
                let start = index.checked_sub(1).map_or(0, |before| segments[before].1);
                let (offset, end) = segments[index];
                Run::single(offset + (position - start), limit.min(end - position))
            }
        }
    }

    /// The layout as words for [`Layout::decode`]: an odd number if it is strided.
    pub(crate) fn encode(&self) -> Vec<u64> {
        let pairs = |pairs: &[(usize, usize)]| -> Vec<u64> {
            pairs.iter().flat_map(|&(a, b)| [a as u64, b as u64]).collect()
        };
        match &self.form {
            Form::Strided { block, dimensions } => {
                [pairs(dimensions), vec![*block as u64]].concat()
            }
            Form::Segments(segments) => pairs(segments),
        }
    }

    pub(crate) fn decode(words: &[u64]) -> Result<Self> {
        let (pairs, block) = words.as_chunks::<2>();
        let pairs = pairs.iter().map(|&[a, b]| (a as usize, b as usize));
        if let &[block] = block {
            return Self::strided(block as usize, &pairs.collect::<Vec<_>>());
        }
        let mut start = 0;
        Self::segments(
            pairs.map(|(offset, end)| {
                (offset, end.wrapping_sub(std::mem::replace(&mut start, end)))
            }),
        )
    }
}
