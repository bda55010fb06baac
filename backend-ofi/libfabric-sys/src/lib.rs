//! The part of libfabric's ABI that unirma uses. It needs no headers, and links no library.
//!
//! The layouts are those of libfabric 1.17. Later versions keep them for a program that asks for
//! the same symbol versions, though they append fields to some structures.

// libfabric's manual pages document these names.
#[allow(missing_docs, non_camel_case_types)]
mod abi;

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};

pub use abi::*;
use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};

/// The newest API version that these declarations follow.
pub const API_VERSION: u32 = 1 << 16 | 17;

/// The exported functions. Every other call goes through an object's table of operations.
#[derive(Debug)]
pub struct Library {
    /// `fi_version`
    pub version: unsafe extern "C" fn() -> u32,
    /// `fi_getinfo`
    pub getinfo: unsafe extern "C" fn(
        u32,
        *const c_char,
        *const c_char,
        u64,
        *const fi_info,
        *mut *mut fi_info,
    ) -> c_int,
    /// `fi_dupinfo`
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    /// `fi_freeinfo`
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    /// `fi_fabric`
    pub fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    /// `fi_strerror`
    pub strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Library {
    /// Loads `file` for the rest of the process's life, or says why not.
    ///
    /// # Safety
    /// The file is libfabric. Its initialisers run.
    pub unsafe fn load(file: &OsStr) -> Result<Self, String> {
        // SAFETY: the caller vouches for the file, and each type is that of the named version.
        unsafe {
            let library = unix::Library::open(Some(file), RTLD_NOW | RTLD_LOCAL);
            let handle = library.map_err(|error| error.to_string())?.into_raw();
            Ok(Self {
                version: function(handle, c"fi_version", c"FABRIC_1.0")?,
                getinfo: function(handle, c"fi_getinfo", c"FABRIC_1.3")?,
                dupinfo: function(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
                freeinfo: function(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
                fabric: function(handle, c"fi_fabric", c"FABRIC_1.1")?,
                strerror: function(handle, c"fi_strerror", c"FABRIC_1.0")?,
            })
        }
    }
}

/// # Safety
/// `handle` is a loaded library, and `F` is the type of a pointer to this function.
unsafe fn function<F>(handle: *mut c_void, name: &CStr, version: &CStr) -> Result<F, String> {
    // SAFETY: the handle is live, and both strings end in NUL.
    let found = unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) };
    if found.is_null() {
        return Err(format!("it has no function {name:?} of version {version:?}"));
    }
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { std::mem::transmute_copy(&found) })
}
