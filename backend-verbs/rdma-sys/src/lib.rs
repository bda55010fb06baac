//! The part of libibverbs that unirma uses, loaded at run time. It needs rdma-core 35 or later.
//!
//! Names are those of `<infiniband/verbs.h>`, whose manual pages describe them. The package in
//! `layout/` checks every layout, constant and signature against that header.

#[allow(missing_docs, non_camel_case_types, reason = "these mirror the C header")]
mod abi;

use std::sync::OnceLock;

pub use abi::*;
use libc::{pthread_cond_t, pthread_mutex_t};

/// The file that [`load`] asks the dynamic linker for.
pub const LIBRARY: &str = "libibverbs.so.1";

/// Loads the library once, for the rest of the process. The error is the dynamic linker's.
pub fn load() -> Result<&'static Functions, &'static str> {
    static LOADED: OnceLock<Result<Functions, String>> = OnceLock::new();
    let describe = |error: libloading::Error| match std::error::Error::source(&error) {
        Some(source) => source.to_string(),
        None => error.to_string(),
    };
    LOADED.get_or_init(|| open().map_err(describe)).as_ref().map_err(String::as_str)
}

fn open() -> Result<Functions, libloading::Error> {
    // SAFETY: the library's initialisers have no preconditions.
    let library = Box::leak(Box::new(unsafe { libloading::Library::new(LIBRARY) }?));
    macro_rules! resolve {
        ($($name:ident)*) => {
            // SAFETY: each field has its symbol's signature, and the library is never unloaded.
            Functions { $($name: *unsafe { library.get(stringify!($name)) }?,)* }
        };
    }
    Ok(with_function_names!(resolve))
}

/// Calls the macro `$then` with the name of each field of [`Functions`].
#[macro_export]
macro_rules! with_function_names {
    ($then:ident) => {
        $then! {
            ibv_get_device_list ibv_free_device_list ibv_open_device ibv_close_device
            ibv_query_device ibv_query_port _ibv_query_gid_ex ibv_is_fork_initialized ibv_fork_init
            ibv_alloc_pd ibv_dealloc_pd ibv_reg_mr ibv_dereg_mr ibv_create_comp_channel
            ibv_destroy_comp_channel ibv_create_cq ibv_destroy_cq ibv_get_cq_event
            ibv_ack_cq_events ibv_create_srq ibv_destroy_srq ibv_create_qp ibv_modify_qp
            ibv_destroy_qp ibv_create_ah ibv_destroy_ah
        }
    };
}
