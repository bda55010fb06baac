//! Data whose every byte says where it belongs.

/// Fills memory that nothing has written.
pub const BLANK: u8 = 0xb7;
/// Surrounds memory, and must never change.
pub const GUARD: u8 = 0x6f;
/// Replaces a source once it may be reused.
pub const WIPED: u8 = 0xdf;

/// `len` bytes that depend on `seed` and on their position, and are never [`BLANK`], [`GUARD`] or
/// [`WIPED`]. A shorter pattern is the start of a longer one.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    let start = scramble(seed);
    for (index, chunk) in (0..).zip(bytes.as_chunks_mut().0) {
        let word = scramble(start.wrapping_add(index));
        // The three reserved bytes end in binary 111.
        *chunk = (word ^ (word & word >> 1 & word >> 2 & 0x0101_0101_0101_0101)).to_le_bytes();
    }
    bytes.truncate(len);
    bytes
}

/// A word that looks unrelated to its neighbours' (the SplitMix64 function).
#[inline]
pub fn scramble(word: u64) -> u64 {
    let word = word.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

/// Asserts that two runs of bytes are equal, and otherwise names the first that differs.
#[track_caller]
pub fn assert_bytes(actual: &[u8], expected: &[u8]) {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    if actual == expected {
        return;
    }
    let mut wrong = (0..actual.len()).filter(|&at| actual[at] != expected[at]);
    let first = wrong.next().unwrap_or_default();
    panic!(
        "byte {first} of {} is {} and should be {}; {} later bytes differ too",
        actual.len(),
        describe(actual[first]),
        describe(expected[first]),
        wrong.count()
    );
}

fn describe(byte: u8) -> String {
    match byte {
        BLANK => "blank".to_owned(),
        GUARD => "a guard".to_owned(),
        WIPED => "from a wiped source".to_owned(),
        _ => format!("{byte:#04x}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_avoid_the_reserved_bytes_and_differ_by_seed() {
        let bytes = pattern(1, 100_000);
        assert!(!bytes.iter().any(|byte| [BLANK, GUARD, WIPED].contains(byte)));
        assert_eq!(pattern(1, 13), bytes[..13]);
        assert_ne!(pattern(2, 13), bytes[..13]);
    }

    #[test]
    #[should_panic(expected = "byte 1 of 3 is blank and should be 0x02; 1 later")]
    fn a_difference_is_named() {
        assert_bytes(&[1, BLANK, 4], &[1, 2, 3]);
    }
}
