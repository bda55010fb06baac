//! Loading libfabric, without letting it take the program's signals.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::{env, mem, ptr};

use parking_lot::Mutex;
use rma_core::transport::{Error, ErrorKind, Result};
use unirma_libfabric_sys::Library;

const FILE_VARIABLE: &str = "UNIRMA_LIBFABRIC";

/// Those that providers, and the libraries beneath them, are known to take.
const SIGNALS: [c_int; 7] = {
    use libc::*;
    [SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGFPE]
};

/// The library, loaded on first use. Call it within [`keeping_signals`].
pub fn library() -> Result<&'static Library> {
    static LOADED: OnceLock<Result<Library, String>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| {
        let file = env::var_os(FILE_VARIABLE).filter(|file| !file.is_empty());
        let file = file.unwrap_or("libfabric.so.1".into());
        // SAFETY: the name is libfabric's, or the user says that the file is.
        unsafe { Library::load(&file) }
            .map_err(|why| format!("cannot load {}: {why}", file.display()))
    });
    loaded.as_ref().map_err(|cause| {
        Error::new(ErrorKind::Unavailable, cause.clone()).remedy(format!(
            "install the package `libfabric1` (Debian, Ubuntu) or `libfabric` (Red Hat, conda), \
             or name the library's file in {FILE_VARIABLE}"
        ))
    })
}

/// Runs `open`, and puts back the signal handlers that it replaced. Some are replaced when the
/// library loads, and some when a provider's first endpoint opens.
pub fn keeping_signals<R>(open: impl FnOnce() -> R) -> R {
    // Another thread's `open` would otherwise save the provider's handlers as the program's.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let before = SIGNALS.map(action);
    let result = open();
    for (signal, before) in SIGNALS.into_iter().zip(&before) {
        if action(signal).sa_sigaction != before.sa_sigaction {
            // SAFETY: the action was this signal's a moment ago.
            unsafe { libc::sigaction(signal, before, ptr::null_mut()) };
        }
    }
    result
}

fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and the call only fills it.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// Turns the negative status of a call that tried to do `what` into an error.
pub fn check(status: c_int, what: &str) -> Result<()> {
    if status >= 0 {
        return Ok(());
    }
    // SAFETY: `fi_strerror` gives a string for any number.
    let why = unsafe { CStr::from_ptr((library()?.strerror)(-status)) }.to_string_lossy();
    let error = Error::new(ErrorKind::Fabric, format!("libfabric cannot {what}: {why}"));
    Err(error.remedy(match -status {
        libc::EMFILE => "raise `ulimit -n`",
        libc::EADDRINUSE => "choose another port",
        libc::ENOMEM | libc::EPERM => "raise `ulimit -l`, or ask for less memory",
        libc::ENOSPC => "make room in /dev/shm",
        _ => "run with FI_LOG_LEVEL=warn to see the provider's reason",
    }))
}
