//! Lets `enum_dispatch` implement a trait of the core for an enum of this crate.
//!
//! It links only items of one crate. So each trait gets a local mirror, made from the signatures
//! that the core exports, and a call goes from the trait to the mirror, through the `match`, and
//! back to the trait on the variant.

/// Defines an enum, and implements each listed trait for it. A trait is given as the core's macro
/// that exports it, and a name for its mirror.
macro_rules! dispatching_enum {
    (
        $(#[$meta:meta])*
        pub enum $enum:ident { $(#[doc = $doc:literal] $(#[cfg $cfg:tt])? $variant:ident($type:ty),)* }
        marker $marker:ident;
        $(impl $methods:ident as $mirror:ident;)*
    ) => {
        // The mirrors go first: `enum_dispatch` then rereads them as text, free of macro hygiene.
        $(rma_core::$methods!(bridge!($enum, $marker, $mirror));)*

        $(#[$meta])*
        #[enum_dispatch::enum_dispatch]
        pub enum $enum { $(#[doc = $doc] $(#[cfg $cfg])? $variant($type),)* }

        /// Keeps a mirror's blanket implementation off the enum itself.
        trait $marker {}
        $($(#[cfg $cfg])? impl $marker for $type {})*
    };
}

/// Marks a method that only passes its call on. `enum_dispatch` copies this attribute to its
/// `match` and adds a plain `#[inline]`, which would override an `#[inline(always)]` beside it.
macro_rules! forwarding {
    (#[inline] $($method:tt)*) => { forwarding! { $($method)* } };
    ($($method:tt)*) => {
        #[inline(always)]
        #[allow(unsafe_op_in_unsafe_fn, reason = "the caller's promises are passed on whole")]
        $($method)*
    };
}

/// Reduces a trait's methods to bare signatures, one at a time, and then emits the three layers.
macro_rules! bridge {
    ($enum:ident, $marker:ident, $mirror:ident; $trait:ident { $($methods:tt)* }) => {
        bridge!(@next [$enum $marker $mirror $trait] [] $($methods)*);
    };
    (@next $names:tt $done:tt $(#[$meta:meta])* unsafe fn $($rest:tt)*) => {
        bridge!(@method $names $done [unsafe] $($rest)*);
    };
    (@next $names:tt $done:tt $(#[$meta:meta])* fn $($rest:tt)*) => {
        bridge!(@method $names $done [] $($rest)*);
    };
    (@method $names:tt $done:tt $safety:tt $name:ident $(<$generic:ident: $bound:path>)?
        ($($parameters:tt)*) $(-> $output:ty)?; $($rest:tt)*
    ) => {
        bridge!(@receiver $names $done
            [$safety $name [$(<$generic: $bound>)?] [$(-> $output)?]] ($($parameters)*) $($rest)*);
    };
    (@method $names:tt $done:tt $safety:tt $name:ident $(<$generic:ident: $bound:path>)?
        ($($parameters:tt)*) $(-> $output:ty)? { $($default:tt)* } $($rest:tt)*
    ) => {
        bridge!(@method $names $done $safety $name $(<$generic: $bound>)?
            ($($parameters)*) $(-> $output)?; $($rest)*);
    };
    (@receiver $names:tt [$($done:tt)*] [$($head:tt)*] (&mut self $($arguments:tt)*) $($rest:tt)*) => {
        bridge!(@next $names [$($done)* {$($head)* [&mut] $($arguments)*}] $($rest)*);
    };
    (@receiver $names:tt [$($done:tt)*] [$($head:tt)*] (&self $($arguments:tt)*) $($rest:tt)*) => {
        bridge!(@next $names [$($done)* {$($head)* [&] $($arguments)*}] $($rest)*);
    };
    (@next [$enum:ident $marker:ident $mirror:ident $trait:ident] [$({
        [$($safety:tt)?] $name:ident [$($generics:tt)*] [$($output:tt)*]
        [$($reference:tt)*] $(, $argument:ident: $type:ty)* $(,)?
    })*]) => {
        #[enum_dispatch::enum_dispatch($enum)]
        trait $mirror: $trait {$(
            #[macro_rules_attribute::apply(forwarding!)]
            $($safety)? fn $name $($generics)* ($($reference)* self $(, $argument: $type)*) $($output)* {
                $trait::$name(self $(, $argument)*)
            }
        )*}

        impl<T: $trait + $marker> $mirror for T {}

        // SAFETY: every call goes to the variant, which keeps the trait's promises.
        unsafe impl $trait for $enum {$(
            #[macro_rules_attribute::apply(forwarding!)]
            $($safety)? fn $name $($generics)* ($($reference)* self $(, $argument: $type)*) $($output)* {
                $mirror::$name(self $(, $argument)*)
            }
        )*}
    };
}
