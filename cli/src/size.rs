//! Sizes as people type and read them.

/// The bytes in `8`, `4k`, `64KiB` or `1 MB`. Every suffix is a power of 1,024.
pub fn parse(text: &str) -> Result<u64, String> {
    parse_size::Config::new().with_binary().parse_size(text.trim()).map_err(|error| {
        format!("{error}; a size is a number with an optional suffix, such as 8, 4k, 64KiB or 1M")
    })
}

/// `bytes` in the largest unit that divides it, so that nothing is rounded.
pub fn show(bytes: usize) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = if bytes == 0 { 0 } else { bytes.trailing_zeros() / 10 };
    format!("{} {}", bytes >> (10 * power), units[power as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_are_binary_however_they_are_spelt() {
        for text in ["65536", "64k", "64K", "64kB", "64KiB", " 64 kib ", "0.0625M"] {
            assert_eq!(parse(text), Ok(65536), "{text:?}");
        }
        for text in ["", "k", "-1", "4x", "99999999999999999999999"] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn shown_sizes_are_exact() {
        let shown = [0, 8, 1025, 4096, 1536 << 10, 16 << 20].map(show);
        assert_eq!(shown, ["0 B", "8 B", "1025 B", "4 KiB", "1536 KiB", "16 MiB"]);
    }
}
