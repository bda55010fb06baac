//! The verbs transport on the stub device, and with the `device-tests` feature on a real one.

mod contract;
mod devices;
mod limits;
#[cfg(feature = "device-tests")]
mod processes;
mod support;
mod trouble;
