//! The workloads. Each is one function, which both ranks call, and one entry of [`WORKLOADS`].
//!
//! Timed loops are functions of their own and never inlined, so that a profile names them.

mod data;
mod keyed;
mod matched;

use std::fmt;

use super::rank::Rank;
use crate::size;

/// The operations that a stream has in flight.
const WINDOW: usize = 64;
const KI: usize = 1 << 10;
const MI: usize = 1 << 20;

pub struct Workload {
    pub name: &'static str,
    pub about: &'static str,
    pub sizes: Sizes,
    /// The iterations of a round at a size, which is not zero.
    pub iterations: fn(usize) -> usize,
    pub metric: Metric,
    /// Gives the seconds of one iteration at a size.
    pub run: fn(&mut Rank<'_>, usize) -> anyhow::Result<f64>,
}

/// What a workload's size means, with its defaults.
#[derive(Clone, Copy)]
pub enum Sizes {
    Bytes(&'static [usize]),
    /// Numbers of entries.
    Depths(&'static [usize]),
    /// Bytes that cannot be chosen.
    Fixed(&'static [usize]),
}

/// What is made of the time of an iteration.
#[derive(Clone, Copy)]
pub enum Metric {
    /// All of it.
    Time,
    /// Half of it, as it is a round trip.
    OneWay,
    /// Its share for each of `size` messages.
    PerMessage,
    /// The messages of a window in that time.
    Rate,
    /// The bytes of a window in that time.
    Bandwidth,
}

impl Metric {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Time | Self::OneWay => "ns",
            Self::PerMessage => "ns/msg",
            Self::Rate => "M/s",
            Self::Bandwidth => "GB/s",
        }
    }

    pub fn value(self, size: usize, seconds: f64) -> f64 {
        match self {
            Self::Time => seconds * 1e9,
            Self::OneWay => seconds / 2.0 * 1e9,
            Self::PerMessage => seconds / size as f64 * 1e9,
            Self::Rate => WINDOW as f64 / seconds / 1e6,
            Self::Bandwidth => size as f64 * WINDOW as f64 / seconds / 1e9,
        }
    }
}

fn round_trips(size: usize) -> usize {
    if size < KI { 50_000 } else { (64 * MI / size).min(10_000) }
}

fn fresh_trips(size: usize) -> usize {
    (32 * MI / size).min(50_000)
}

fn windows<const MOST: usize>(size: usize) -> usize {
    (1 + 4 * MI / size).min(MOST)
}

fn deep_lists(depth: usize) -> usize {
    16 * KI / depth
}

macro_rules! workloads {
    ($($name:literal, $run:path, $metric:ident, $sizes:ident $defaults:tt, $iterations:expr, $about:literal;)*) => {
        pub static WORKLOADS: &[Workload] = &[$(Workload {
            name: $name,
            about: $about,
            sizes: Sizes::$sizes(&$defaults),
            iterations: $iterations,
            metric: Metric::$metric,
            run: $run,
        }),*];
    };
}

workloads! {
    "match-lat", matched::latency, OneWay, Bytes[8, 4 * KI], round_trips,
        "Ping-pong of matched puts, one way";
    "match-fresh", matched::fresh, OneWay, Bytes[4 * KI, 64 * KI, MI], fresh_trips,
        "The same, but each message is written before it is sent and read when it arrives";
    "match-rate", matched::stream, Rate, Bytes[8], windows::<3000>,
        "Matched puts in windows of 64, in messages a second";
    "match-bw", matched::stream, Bandwidth, Bytes[4 * KI, 64 * KI, MI, 16 * MI], windows::<3000>,
        "The same, in bytes a second";
    "match-deep", matched::deep, PerMessage, Depths[4 * KI], deep_lists,
        "Entries with distinct bits, appended and then matched in reverse order";
    "put-lat", keyed::put_latency, OneWay, Bytes[8, 4 * KI], round_trips,
        "Ping-pong of keyed puts that set a flag, one way";
    "put-rate", keyed::put_stream, Rate, Bytes[8], windows::<5000>,
        "Keyed puts with a flush after every 64, in puts a second";
    "put-bw", keyed::put_stream, Bandwidth, Bytes[MI], windows::<5000>,
        "The same, in bytes a second";
    "get-lat", keyed::get_latency, Time, Bytes[8, 4 * KI], round_trips,
        "A keyed get, until its data is here";
    "fetch-add", keyed::fetch_add, Time, Fixed[8], round_trips,
        "A keyed fetch-and-add, until the old value is here";
    "trigger-lat", keyed::trigger_latency, OneWay, Bytes[8], round_trips,
        "Ping-pong in which the reply is a triggered put, one way";
}

/// A workload at one size.
pub struct Case {
    pub workload: &'static Workload,
    pub size: usize,
    pub iterations: usize,
}

impl Case {
    pub fn show_size(&self) -> String {
        match self.workload.sizes {
            Sizes::Depths(_) => format!("depth {}", self.size),
            Sizes::Bytes(_) | Sizes::Fixed(_) => size::show(self.size),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.workload.name, self.show_size())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_scale_an_iteration_to_their_units() {
        let expected = [
            (Metric::Time, 2000.0),
            (Metric::OneWay, 1000.0),
            (Metric::PerMessage, 4.0),
            (Metric::Rate, 32.0),
            (Metric::Bandwidth, 16.0),
        ];
        for (metric, value) in expected {
            assert!((metric.value(500, 2e-6) / value - 1.0).abs() < 1e-9, "{}", metric.unit());
        }
    }
}
