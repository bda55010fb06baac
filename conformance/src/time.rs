//! Time limits, which stretch for slow emulators.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The factor by which every deadline and time limit of the suite is multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeScale(f64);

impl TimeScale {
    /// The variable that [`TimeScale::from_env`] reads.
    pub const VARIABLE: &str = "UNIRMA_TIME_SCALE";

    /// The value of `UNIRMA_TIME_SCALE`, or 1 if that is unset or empty.
    pub fn from_env() -> Result<Self, String> {
        let text = std::env::var_os(Self::VARIABLE).unwrap_or_default();
        match text.to_string_lossy().trim() {
            "" => Ok(Self::default()),
            text => text.parse().map_err(|error| format!("{}: {error}", Self::VARIABLE)),
        }
    }

    pub(crate) fn of(self, time: Duration) -> Duration {
        time.mul_f64(self.0)
    }

    pub(crate) fn apply_to_this_process(self) {
        SCALE.get_or_init(|| self);
    }
}

impl Default for TimeScale {
    fn default() -> Self {
        Self(1.0)
    }
}

impl fmt::Display for TimeScale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for TimeScale {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let factor = text.trim().trim_end_matches(['x', 'X']).parse().ok();
        factor.filter(|factor| (0.1..=1000.0).contains(factor)).map(Self).ok_or_else(|| {
            format!("{text:?} is not a time scale; give a number from 0.1 to 1000, such as 10")
        })
    }
}

static SCALE: OnceLock<TimeScale> = OnceLock::new();

/// `time`, stretched by the run's [`TimeScale`].
pub fn scaled(time: Duration) -> Duration {
    SCALE.get().copied().unwrap_or_default().of(time)
}

/// The limit for a wait that has to succeed.
pub fn limit() -> Duration {
    scaled(Duration::from_secs(10))
}

/// The limit for a wait that has to time out, and how long to watch for what must not happen.
pub fn moment() -> Duration {
    scaled(Duration::from_millis(20))
}
