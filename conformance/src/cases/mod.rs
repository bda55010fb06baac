//! The cases, one group to a file.

use unirma::Backend;

use crate::case::Case;

macro_rules! groups {
    ($($group:ident)*) => {
        $(mod $group;)*

        pub fn all<B: Backend>() -> Vec<Case<B>> {
            [$($group::cases()),*].into_iter().flatten().collect()
        }
    };
}

groups! {
    peers
    keyed
    signals
    shapes
    atomics
    leases
    safety
    matching
    offsets
    overflow
    search
    flow
    unlink
    oneself
    completion
    order
    triggers
    pressure
    progress
    layers
    threads
    failure
    close
    huge
}
