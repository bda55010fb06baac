//! The seeded choices of one sim, and its clock, which counts polls.

use fastrand::Rng;

pub(super) struct Dice {
    pub rng: Rng,
    polls: u64,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), polls: 0 }
    }

    pub fn tick(&mut self) {
        self.polls += 1;
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    /// A time to hold something until: mostly now or soon, and sometimes much later.
    pub fn later(&mut self) -> u64 {
        let longest = match self.rng.u32(..32) {
            0 => 64,
            1..=8 => 4,
            _ => 0,
        };
        self.polls + self.rng.u64(..=longest)
    }

    pub fn has_reached(&self, time: u64) -> bool {
        self.polls >= time
    }

    /// An index into `len` items, if there are any.
    pub fn index(&mut self, len: usize) -> Option<usize> {
        (len > 0).then(|| self.rng.usize(..len))
    }
}

/// Items that come out late and in any order.
pub(super) struct Delayed<T>(Vec<(u64, T)>);

impl<T> Default for Delayed<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Delayed<T> {
    pub fn push(&mut self, dice: &mut Dice, item: T) {
        self.0.push((dice.later(), item));
    }

    pub fn pop(&mut self, dice: &mut Dice) -> Option<T> {
        let index = dice.index(self.0.len())?;
        dice.has_reached(self.0[index].0).then(|| self.0.swap_remove(index).1)
    }

    pub fn extract(&mut self, mut test: impl FnMut(&T) -> bool) -> Vec<T> {
        self.0.extract_if(.., |(_, item)| test(item)).map(|(_, item)| item).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, item)| item)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
