//! What the shm provider needs beyond the others.
//!
//! It reaches a peer of the same process through that peer's own mapping, and crashes if the peer
//! has closed. So the shm endpoints of a process all close with the last of them.

use parking_lot::Mutex;
use unirma_libfabric_sys::fid;

use super::fabric::close;

/// An endpoint and the objects beneath it, in the order in which they close.
pub struct Objects(pub [*mut fid; 5]);

// SAFETY: nothing else refers to the objects, and any thread may close them.
unsafe impl Send for Objects {}

struct Endpoints {
    in_use: usize,
    retired: Vec<Objects>,
}

static ENDPOINTS: Mutex<Endpoints> = Mutex::new(Endpoints { in_use: 0, retired: Vec::new() });

/// The name in `/dev/shm` of the endpoint that was opened with `tag`.
pub fn name(tag: u32) -> String {
    format!("unirma:{tag:08x}")
}

/// Removes an endpoint's file, which would otherwise outlast a process that is killed.
pub fn unlink(tag: u32) {
    let _ = std::fs::remove_file(format!("/dev/shm/{}", name(tag)));
}

/// Counts an endpoint, which ends in [`retire`].
pub(super) fn enlist() {
    ENDPOINTS.lock().in_use += 1;
}

/// Whether every peer is in another process.
pub(super) fn is_alone() -> bool {
    let endpoints = ENDPOINTS.lock();
    endpoints.in_use == 1 && endpoints.retired.is_empty()
}

/// # Safety
/// Each object is null, or open and never used again.
pub(super) unsafe fn retire(objects: Objects) {
    let mut endpoints = ENDPOINTS.lock();
    endpoints.retired.push(objects);
    endpoints.in_use -= 1;
    if endpoints.in_use == 0 {
        for object in endpoints.retired.drain(..).flat_map(|objects| objects.0) {
            // SAFETY: as each caller vouched.
            unsafe { close(object) };
        }
    }
}
