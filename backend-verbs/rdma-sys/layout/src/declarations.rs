#![allow(non_camel_case_types)]

#[path = "../../src/abi.rs"]
mod abi;

pub use abi::*;

// The generator expands this file with no dependencies, and needs only the names.
#[cfg(generating)]
use std::primitive::{u8 as pthread_cond_t, u8 as pthread_mutex_t};

#[cfg(not(generating))]
pub use libc::{pthread_cond_t, pthread_mutex_t};
