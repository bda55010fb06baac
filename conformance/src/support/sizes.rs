//! Lengths that cross every protocol of a backend.

use unirma::core::{Driver, INLINE_MAX, Port};

/// The least that a sweep's last length has, so that it spans many packets and pages.
const LARGE: usize = 200_000;

fn boundaries<D: Driver>(ep: &mut Port<D>) -> Vec<usize> {
    let mut boundaries = ep.info().boundaries;
    boundaries.push(INLINE_MAX);
    boundaries
}

fn ending_large(mut sizes: Vec<usize>) -> Vec<usize> {
    sizes.sort_unstable();
    sizes.dedup();
    let last = sizes.last().copied().unwrap_or_default();
    sizes.push((last * 2).max(LARGE) + 13);
    sizes
}

/// Zero, small odd lengths, each boundary with its neighbours, and a length well past the last.
pub fn sizes<D: Driver>(ep: &mut Port<D>) -> Vec<usize> {
    let around = boundaries(ep).into_iter().flat_map(|at| [at.saturating_sub(1), at, at + 1]);
    ending_large(around.chain([0, 1, 2, 3, 7, 8, 9, 16, 31, 101, 4099]).collect())
}

/// Zero, one, and a length for each protocol.
pub fn few_sizes<D: Driver>(ep: &mut Port<D>) -> Vec<usize> {
    ending_large(boundaries(ep).into_iter().map(|at| at + 1).chain([0, 1]).collect())
}

/// A length that takes the backend's last protocol.
pub fn large_size<D: Driver>(ep: &mut Port<D>) -> usize {
    few_sizes(ep).pop().unwrap_or(LARGE)
}
