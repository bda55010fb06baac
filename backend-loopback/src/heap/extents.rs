//! The free ranges of the heap file, with best fit and merging in logarithmic time.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Extents {
    by_start: BTreeMap<u64, u64>,
    by_len: BTreeSet<(u64, u64)>,
}

impl Extents {
    /// Removes `len` bytes whose start is a multiple of `align`, and returns that start.
    pub fn take(&mut self, len: u64, align: u64) -> Option<u64> {
        let smallest = |least| self.by_len.range((least, 0)..).next().copied();
        let fits =
            |&(room, start): &(u64, u64)| start.next_multiple_of(align) + len <= start + room;
        let (room, start) = smallest(len).filter(fits).or_else(|| smallest(len + align))?;
        self.remove(start, room);
        let taken = start.next_multiple_of(align);
        self.insert(start, taken - start);
        self.insert(taken + len, start + room - taken - len);
        Some(taken)
    }

    /// Adds a range. Segments meet at powers of two and are mapped apart, so nothing merges there.
    pub fn give(&mut self, mut start: u64, len: u64) {
        let mut end = start + len;
        if let Some((&before, &len)) = self.by_start.range(..start).next_back()
            && before + len == start
            && !start.is_power_of_two()
        {
            self.remove(before, len);
            start = before;
        }
        if let Some(&len) = self.by_start.get(&end)
            && !end.is_power_of_two()
        {
            self.remove(end, len);
            end += len;
        }
        self.insert(start, end - start);
    }

    fn insert(&mut self, start: u64, len: u64) {
        if len > 0 {
            self.by_start.insert(start, len);
            self.by_len.insert((len, start));
        }
    }

    fn remove(&mut self, start: u64, len: u64) {
        self.by_start.remove(&start);
        self.by_len.remove(&(len, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_never_overlap_and_merge_back_into_their_segments() {
        const SEGMENT: u64 = 1 << 20;
        let (mut extents, mut rng) = (Extents::default(), fastrand::Rng::with_seed(1));
        extents.give(SEGMENT, SEGMENT);
        extents.give(2 * SEGMENT, 2 * SEGMENT);
        let mut taken: Vec<(u64, u64)> = Vec::new();
        for _ in 0..20_000 {
            let (len, align) = (rng.u64(1..200) * 256, 256 << rng.u32(..6));
            if let Some(start) = extents.take(len, align) {
                assert!(start % align == 0 && start.ilog2() == (start + len - 1).ilog2());
                assert!(taken.iter().all(|&(other, n)| other + n <= start || start + len <= other));
                taken.push((start, len));
            } else {
                for _ in 0..rng.usize(1..taken.len()) {
                    let (start, len) = taken.swap_remove(rng.usize(..taken.len()));
                    extents.give(start, len);
                }
            }
        }
        taken.into_iter().for_each(|(start, len)| extents.give(start, len));
        assert_eq!(
            Vec::from_iter(extents.by_start),
            [(SEGMENT, SEGMENT), (2 * SEGMENT, 2 * SEGMENT)]
        );
    }
}
