//! Handles: plain data that name an object of one endpoint.

use std::fmt;
use std::num::NonZeroU64;

/// A slot and its generation, in one word.
///
/// Each endpoint counts generations from a start that its id decides, so one comparison rejects
/// both a stale handle and another endpoint's.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(pub NonZeroU64);

impl Id {
    pub(crate) const SLOT_BITS: u32 = 24;

    /// The index of the object among those of its kind.
    #[inline(always)]
    pub fn slot(self) -> u32 {
        (self.0.get() & ((1 << Self::SLOT_BITS) - 1)) as u32
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{:x}", self.slot(), self.0.get() >> Self::SLOT_BITS)
    }
}

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(#[doc(hidden)] pub Id);
    )*};
}

handles! {
    /// An endpoint that this one knows, possibly itself.
    Peer;
    /// A bounded queue of events.
    Queue;
    /// A count of successes and failures, which can trigger operations.
    Counter;
    /// An open table index, with its priority and overflow lists.
    Table;
    /// A match entry.
    Entry;
    /// Memory that this endpoint has exposed.
    Region;
    /// A key that this endpoint has attached.
    Attachment;
    /// An operation whose end the caller will collect.
    Ticket;
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer {}", self.0.slot())
    }
}
