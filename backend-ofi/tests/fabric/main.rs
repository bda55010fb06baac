//! The transport contract on libfabric's software providers, where the conformance suite does not
//! reach: packing, sleep, strangers, signals, and peers that are killed, stopped or cut off.

/// Makes each function, which takes a provider, a test on each software provider.
macro_rules! on_each_provider {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            on_each_provider!(@ $case: tcp shm sockets);
        }
    )*};
    (@ $case:ident: $($provider:ident)*) => {$(
        #[test]
        fn $provider() {
            super::$case(stringify!($provider));
        }
    )*};
}

mod failure;
mod opening;
mod packets;
mod support;
