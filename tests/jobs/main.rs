//! Selectors, jobs and the launcher, as a program sees them.

mod bootstraps;
mod collectives;
mod launcher;
#[cfg(feature = "loopback")]
mod processes;
mod selectors;
mod support;
