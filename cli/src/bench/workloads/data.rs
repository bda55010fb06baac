//! What the ranks send, and the check that it arrived.

use anyhow::{Result, bail, ensure};
use unirma::{INLINE_MAX, LentSlice};

use crate::bench::rank::Rank;

/// The bytes of one rank. None is zero, and their period is odd, so that a misplaced block shows.
fn pattern(of_leader: bool, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (1..=251).map(|byte| if of_leader { byte } else { !byte }).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

/// The message that a rank sends again and again, and the one that it expects.
pub struct Messages {
    pub mine: Vec<u8>,
    /// A copy of `mine`, in the chosen memory.
    pub lent: LentSlice<u8>,
    theirs: Vec<u8>,
}

impl Messages {
    pub fn new(rank: &mut Rank<'_>, size: usize) -> Result<Self> {
        let (mine, lent) = (pattern(rank.leads, size), rank.lend(size)?);
        lent.write(0, &mine)?;
        Ok(Self { mine, lent, theirs: pattern(!rank.leads, size) })
    }

    /// Whether a post copies the message at once, so that it need not be lent.
    pub fn is_small(&self) -> bool {
        self.mine.len() <= INLINE_MAX
    }

    /// Fails unless `arrived` is the peer's message.
    pub fn check(&self, arrived: &[u8]) -> Result<()> {
        check(arrived, &self.theirs)
    }
}

/// Evaluates `$work` with `$source` as the message: borrowed if it is small, and otherwise lent.
macro_rules! with_source {
    ($messages:expr, |$source:ident| $work:expr) => {
        if $messages.is_small() {
            let $source = &$messages.mine[..];
            $work
        } else {
            let $source = &$messages.lent;
            $work
        }
    };
}
pub(super) use with_source;

/// Clears lent memory, so that what an earlier round left there cannot pass the check.
pub fn wipe<T: unirma::Pod>(memory: &LentSlice<T>) -> Result<()> {
    Ok(memory.write(0, &vec![T::zeroed(); memory.len()])?)
}

/// Fails, naming the first difference, unless the two are equal.
pub fn check<T: PartialEq + std::fmt::Display>(arrived: &[T], sent: &[T]) -> Result<()> {
    ensure!(arrived.len() == sent.len(), "{} elements arrived, not {}", arrived.len(), sent.len());
    if arrived != sent
        && let Some(at) = arrived.iter().zip(sent).position(|(a, b)| a != b)
    {
        bail!(
            "wrong data arrived: element {at} is {}, not {}; run `unirma check` on this backend",
            arrived[at],
            sent[at]
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_misplaced_and_echoed_data_fail_the_check() {
        let sent = pattern(true, 8192);
        assert!(check(&sent, &sent).is_ok());
        assert!(check(&vec![0; 8192], &sent).is_err());
        assert!(check(&sent[..8191], &sent).is_err());
        assert!(check(&sent[..4096].repeat(2), &sent).is_err());
        assert!(check(&pattern(false, 8192), &sent).is_err());
    }
}
