//! The transport contract on loopback and the sim, and what loopback adds to it.

mod contract;
mod memory;
mod processes;
mod support;
