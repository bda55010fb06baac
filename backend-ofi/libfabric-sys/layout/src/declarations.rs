#![allow(non_camel_case_types)]

#[path = "../../src/abi.rs"]
mod abi;

pub use abi::*;
