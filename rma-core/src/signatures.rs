//! Lets another crate see a trait's signatures, so that it can dispatch over an enum of its own.

/// Defines a trait, and an exported macro `$export!(callback!(extra))` that expands to
/// `callback! { extra; TraitName { ...methods... } }`. Pass `$` as the first token.
macro_rules! exported_trait {
    ($d:tt $export:ident; $(#[$doc:meta])* pub unsafe trait $name:ident { $($methods:tt)* }) => {
        $(#[$doc])*
        pub unsafe trait $name: Send + 'static { $($methods)* }

        #[doc(hidden)]
        #[macro_export]
        macro_rules! $export {
            ($d callback:ident!($d($d extra:tt)*)) => {
                $d callback! { $d($d extra)*; $name { $($methods)* } }
            };
        }
    };
}
