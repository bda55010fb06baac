//! Why an operation fails.

macro_rules! error_kinds {
    ($($name:ident = $code:literal, $cause:literal, $remedy:literal;)*) => {
        /// The class of a failure. A kind means the same on every backend.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum ErrorKind {
            $(#[doc = concat!("Cause: ", $cause, ". Remedy: ", $remedy, ".")] $name = $code,)*
        }

        impl ErrorKind {
            /// What went wrong, in general terms.
            pub fn cause(self) -> &'static str {
                match self { $(Self::$name => $cause,)* }
            }

            /// What usually mends it.
            pub fn remedy(self) -> &'static str {
                match self { $(Self::$name => $remedy,)* }
            }

            /// The kind whose wire code (`kind as u8`) is `code`. Zero is no kind.
            pub fn from_code(code: u8) -> Option<Self> {
                match code { $($code => Some(Self::$name),)* _ => None }
            }
        }
    };
}

error_kinds! {
    Invalid = 1, "an argument is not valid", "correct the call";
    Stale = 2, "the handle was freed or belongs to another endpoint",
        "use a live handle of this endpoint";
    OutOfBounds = 3, "the access lies outside the memory", "check the offset and the length";
    Misaligned = 4, "an atomic's target is not aligned to the size of its type",
        "align the memory and the offset";
    Denied = 5, "the target does not allow this access", "have the owner grant it";
    Revoked = 6, "the key was revoked or never issued", "get a current key from the owner";
    NoMatch = 7, "no entry matched the message",
        "append the entry first, or give the table an overflow entry";
    NoSpace = 8, "the table has no room for another unexpected message",
        "append entries sooner, or raise the table's limit";
    Disabled = 9, "the table is disabled", "have the target enable it, then send again";
    InUse = 10, "the object is still in use", "let what uses it end first";
    QueueFull = 11, "a full event queue blocks the call, and only the caller can drain it",
        "take events from the queue, or make it larger";
    TimedOut = 12, "the deadline passed",
        "check that the peer does its part and makes progress, or wait longer";
    PeerGone = 13, "the peer has died or closed its endpoint", "carry on without it";
    PeerUnreachable = 14, "the peer cannot be reached", "check the network and the peer's host";
    CounterFailed = 15, "the counter has counted a failure",
        "find the failed operation, then set the counter afresh";
    Limit = 16, "a limit is exceeded", "ask for less";
    Unavailable = 17, "the backend cannot be used", "run `unirma info` to see which ones can";
    System = 18, "the system refused a request",
        "check the limits of this process, such as `ulimit -l` and `ulimit -n`";
    Fabric = 19, "the fabric failed the operation", "check the device and its log";
}

impl std::fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.cause())
    }
}
