//! Ordering a store before a load between two parties, with the cost on the one that acts rarely.
//!
//! The frequent side stores, calls [`light`] and loads. The rare side stores, calls [`heavy`] and
//! loads. At least one of them then sees the other's store.

use std::sync::atomic::{Ordering::SeqCst, compiler_fence, fence};
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::{MembarrierCommand, membarrier};

/// Lets other processes' barriers reach this one. Returns whether it can also issue them.
pub fn register() -> bool {
    membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
        && membarrier(MembarrierCommand::GlobalExpedited).is_ok()
}

/// `both_registered` is whether [`register`] succeeded here and at the other party.
#[inline(always)]
pub fn light(both_registered: bool) {
    if both_registered {
        compiler_fence(SeqCst);
    } else {
        std::hint::cold_path();
        fence(SeqCst);
    }
}

pub fn heavy(registered: bool) {
    fence(SeqCst);
    if !registered {
        return;
    }
    // Peers rely on this barrier. If a filter installed since then denies it, the pause gives
    // their stores far longer than they need to become visible.
    while let Err(errno) = membarrier(MembarrierCommand::GlobalExpedited) {
        std::thread::sleep(Duration::from_millis(10));
        if errno != Errno::NOMEM {
            break;
        }
    }
}
