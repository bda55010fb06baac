//! A hash table of slots in which each bucket keeps its order of insertion.

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Link {
    /// The first of a bucket points back to the last.
    previous: u32,
    next: u32,
    hash: u32,
}

pub struct Chains {
    firsts: Vec<u32>,
    links: Vec<Link>,
}

/// Mixes all the bits of a key, but keeps each 16 consecutive keys in neighbouring buckets.
#[inline(always)]
pub fn hash(key: u64, salt: u64) -> u32 {
    let product =
        u128::from(key >> 4 ^ salt.wrapping_mul(0xa076_1d64_78bd_642f)) * 0x9e37_79b9_7f4a_7c15;
    ((product >> 64) as u64 ^ product as u64 >> 32).wrapping_add(key & 15) as u32
}

impl Chains {
    /// `buckets` is a power of two. Hashes below it never share a bucket.
    pub fn new(buckets: usize) -> Self {
        Self { firsts: vec![NONE; buckets], links: Vec::new() }
    }

    #[inline(always)]
    fn bucket(&self, hash: u32) -> usize {
        hash as usize & (self.firsts.len() - 1)
    }

    #[inline(always)]
    pub fn push(&mut self, slot: u32, hash: u32) {
        if slot as usize >= self.links.len() {
            self.grow(slot);
        }
        self.link(slot, hash);
    }

    #[inline(always)]
    fn link(&mut self, slot: u32, hash: u32) {
        let bucket = self.bucket(hash);
        let previous = match self.firsts[bucket] {
            NONE => {
                self.firsts[bucket] = slot;
                slot
            }
            first => {
                let last = std::mem::replace(&mut self.links[first as usize].previous, slot);
                self.links[last as usize].next = slot;
                last
            }
        };
        self.links[slot as usize] = Link { previous, next: NONE, hash };
    }

    #[cold]
    fn grow(&mut self, slot: u32) {
        let slots = (slot as usize + 1).next_power_of_two();
        self.links.resize(slots, Link::default());
        if self.firsts.len() >= 4 * slots {
            return;
        }
        for mut slot in std::mem::replace(&mut self.firsts, vec![NONE; 4 * slots]) {
            while slot != NONE {
                let Link { next, hash, .. } = self.links[slot as usize];
                self.link(slot, hash);
                slot = next;
            }
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: u32) {
        let Link { previous, next, hash } = self.links[slot as usize];
        let bucket = self.bucket(hash);
        let first = self.firsts[bucket];
        if first == slot {
            self.firsts[bucket] = next;
        } else {
            self.links[previous as usize].next = next;
        }
        self.links[if next == NONE { first } else { next } as usize].previous = previous;
    }

    /// The oldest slot in the bucket of `hash`. A bucket also holds other hashes.
    #[inline(always)]
    pub fn first(&self, hash: u32) -> Option<u32> {
        Some(self.firsts[self.bucket(hash)]).filter(|&slot| slot != NONE)
    }

    #[inline(always)]
    pub fn next(&self, slot: u32) -> Option<u32> {
        Some(self.links[slot as usize].next).filter(|&slot| slot != NONE)
    }
}
