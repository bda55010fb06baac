//! unirma's backend behind plain calls.
//!
//! The engine inlines its fast paths into their callers. The cases have thousands of calls, and
//! would take minutes to compile with a copy of the engine in each.

use std::ptr::NonNull;

use unirma::AnyBackend;
use unirma::raw::*;

/// [`AnyBackend`], with each method compiled once.
pub struct Outlined(pub(crate) AnyBackend);

/// Implements a trait, given the signatures that the core exports.
macro_rules! outline {
    (; $trait:ident { $($methods:tt)* }) => {
        // SAFETY: every call goes to the backend, which keeps the trait's promises.
        unsafe impl $trait for Outlined {
            outline!(@next $($methods)*);
        }
    };
    (@next) => {};
    (@next $(#[$meta:meta])* unsafe fn $($rest:tt)*) => { outline!(@receiver [unsafe] $($rest)*); };
    (@next $(#[$meta:meta])* fn $($rest:tt)*) => { outline!(@receiver [] $($rest)*); };
    (@receiver $safety:tt $name:ident(&mut self $($arguments:tt)*) $($rest:tt)*) => {
        outline!(@method $safety $name [&mut] ($($arguments)*) $($rest)*);
    };
    (@receiver $safety:tt $name:ident(&self $($arguments:tt)*) $($rest:tt)*) => {
        outline!(@method $safety $name [&] ($($arguments)*) $($rest)*);
    };
    (@method [$($safety:tt)?] $name:ident [$($reference:tt)*]
        ($(, $argument:ident: $type:ty)* $(,)?) $(-> $output:ty)?; $($rest:tt)*
    ) => {
        #[inline(never)]
        #[allow(unsafe_op_in_unsafe_fn, reason = "the caller's promises are passed on whole")]
        $($safety)? fn $name($($reference)* self $(, $argument: $type)*) $(-> $output)? {
            self.0.$name($($argument),*)
        }
        outline!(@next $($rest)*);
    };
}

unirma::endpoint_methods!(outline!());
unirma::memory_region_methods!(outline!());
unirma::match_entry_methods!(outline!());
unirma::completion_methods!(outline!());
unirma::triggered_op_methods!(outline!());
