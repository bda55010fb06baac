//! Compares every constant, and the size and offset of every field, with the C compiler's.

#![allow(unused, non_camel_case_types)]

mod declarations;

use declarations::*;

include!(concat!(env!("OUT_DIR"), "/checks.rs"));
