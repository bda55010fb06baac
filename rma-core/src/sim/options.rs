//! What follows `sim:` in a backend selector.

use std::fmt;
use std::str::FromStr;

use crate::transport::{Error, ErrorKind};

/// The settings of a [`Sim`](super::Sim). The text form is a comma-separated list of `seed=N` and
/// `packets`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SimOptions {
    /// Decides every delay, refusal and reordering.
    pub seed: u64,
    /// Offer no native access, so that everything travels as packets.
    pub packets: bool,
}

impl fmt::Display for SimOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed={}{}", self.seed, if self.packets { ",packets" } else { "" })
    }
}

impl FromStr for SimOptions {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut options = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            if item.eq_ignore_ascii_case("packets") {
                options.packets = true;
            } else {
                options.seed = seed_in(item).ok_or_else(|| {
                    Error::new(ErrorKind::Invalid, format!("{item:?} is not an option of sim"))
                        .remedy("use `seed=N` (N from 0 to 2^64 - 1), `packets`, or both")
                })?;
            }
        }
        Ok(options)
    }
}

fn seed_in(item: &str) -> Option<u64> {
    let item = item.to_ascii_lowercase();
    let number = item.strip_prefix("seed")?.trim_start().strip_prefix('=')?.trim_start();
    match number.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => number.parse().ok(),
    }
}
