//! Settings that several backends read from the environment.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::kind::ErrorKind;

const UNREACHABLE_AFTER: &str = "UNIRMA_UNREACHABLE_AFTER";
const DEFAULT: Duration = Duration::from_secs(30);
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(6 * 3600);

/// How long a network backend tries a peer whose host does not answer: `UNIRMA_UNREACHABLE_AFTER`,
/// from 1 s to 6 h, or 30 s if that is unset or empty. A bare number is in seconds.
pub fn unreachable_after() -> Result<Duration> {
    parse(&std::env::var_os(UNREACHABLE_AFTER).unwrap_or_default().to_string_lossy())
}

fn parse(text: &str) -> Result<Duration> {
    let lower = text.trim().to_ascii_lowercase();
    if lower.is_empty() {
        return Ok(DEFAULT);
    }
    let unit = if lower.ends_with(|c: char| c.is_ascii_digit()) { "s" } else { "" };
    let duration = humantime::parse_duration(&format!("{lower}{unit}")).ok();
    duration.filter(|duration| (SHORTEST..=LONGEST).contains(duration)).ok_or_else(|| {
        let cause = format!("{UNREACHABLE_AFTER} is {text:?}, which is no duration from 1s to 6h");
        Error::new(ErrorKind::Invalid, cause)
            .remedy("write it like `30`, `2.5s`, `1500ms` or `5min`")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_parse_as_people_type_them() {
        let typed = [
            (" ", 30_000),
            ("5", 5000),
            ("2.5", 2500),
            (" 10 S ", 10_000),
            ("1500ms", 1500),
            ("2M", 120_000),
            ("1min 30s", 90_000),
            ("3 seconds", 3000),
        ];
        for (text, millis) in typed {
            assert_eq!(parse(text).unwrap(), Duration::from_millis(millis), "{text}");
        }
        for text in ["0", "-1", "10ms", "7h", "soon", "99999999999999999999"] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains(text) && message.contains(UNREACHABLE_AFTER), "{message}");
        }
    }
}
