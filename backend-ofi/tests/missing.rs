//! What a machine without libfabric is told.

use rma_backend_ofi::{Ofi, OfiOptions};
use rma_core::ErrorKind;

#[test]
fn a_missing_library_names_its_package() {
    // SAFETY: this is the only test of its process, so nothing else reads the environment.
    unsafe { std::env::set_var("UNIRMA_LIBFABRIC", "libfabric-that-is-missing.so") };
    let error = Ofi::open(&OfiOptions::default()).err().expect("it opened");
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    let message = error.to_string();
    assert!(message.contains("is-missing.so") && message.contains("`libfabric1`"), "{message}");
}
