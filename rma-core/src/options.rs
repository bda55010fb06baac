//! How regions, tables and entries are set up.

use std::ops::BitOr;

use crate::atomic::{AtomicOp, Datatype, Element};
use crate::event::Notify;
use crate::handle::Peer;

/// The number of table indices that an endpoint has.
pub const TABLES: u16 = 1024;

/// What peers may do to a region or an entry, and where that is reported.
///
/// An atomic needs `WRITE`, and a fetching one needs `READ` as well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// Gets are allowed.
    pub read: bool,
    /// Puts are allowed.
    pub write: bool,
    /// Where a region's signals, or an entry's messages, are reported.
    pub notify: Notify,
    /// The only atomics that a region allows: a type and a set of [`AtomicOp::bit`]s.
    pub atomics: Option<(Datatype, u32)>,
}

impl Access {
    /// Gets only.
    pub const READ: Self = Self { write: false, ..Self::READ_WRITE };
    /// Puts, and atomics that do not fetch.
    pub const WRITE: Self = Self { read: false, ..Self::READ_WRITE };
    /// Everything.
    pub const READ_WRITE: Self =
        Self { read: true, write: true, notify: Notify::NONE, atomics: None };

    /// Reports to a queue or a counter; call it twice for both. A region reports only puts with
    /// immediate data, and an entry reports every message.
    #[inline(always)]
    #[must_use]
    pub fn notify(mut self, notify: impl Into<Notify>) -> Self {
        self.notify = self.notify.and(notify);
        self
    }

    /// Allows a region only these atomics, which lets the NIC do them if it can do them all.
    /// Such a region holds no flags, and its memory takes no atomics through another region or entry.
    #[must_use]
    pub fn only_atomics<T: Element>(mut self, ops: &[AtomicOp]) -> Self {
        self.atomics = Some((T::DATATYPE, ops.iter().fold(0, |set, op| set | op.bit())));
        self
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            read: self.read || other.read,
            write: self.write || other.write,
            notify: self.notify.and(other.notify),
            atomics: other.atomics.or(self.atomics),
        }
    }
}

/// Which messages an entry or a search accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Match {
    /// A message's bits equal these, apart from the ignored ones.
    pub bits: u64,
    /// The bits that are not compared.
    pub ignore: u64,
    /// The only peer that is accepted.
    pub source: Option<Peer>,
}

impl Match {
    /// Every message.
    pub const ANY: Self = Self { bits: 0, ignore: u64::MAX, source: None };

    /// Messages with exactly these bits, from any peer.
    #[inline(always)]
    pub fn bits(bits: u64) -> Self {
        Self { bits, ignore: 0, source: None }
    }

    /// Does not compare the bits that are set in `mask`.
    #[inline(always)]
    #[must_use]
    pub fn ignore(self, mask: u64) -> Self {
        Self { ignore: mask, ..self }
    }

    /// Accepts only `peer`. An entry with this filter fails when that peer is gone.
    #[inline(always)]
    #[must_use]
    pub fn from(self, peer: Peer) -> Self {
        Self { source: Some(peer), ..self }
    }
}

/// How a table is opened; see [`Table::at`](crate::Table::at).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableOptions {
    /// The index, or `None` for the highest that is free.
    pub index: Option<u16>,
    /// Where flow control reports, if the table has it.
    pub flow_control: Option<Notify>,
    /// The most unexpected messages that the table remembers.
    pub max_unexpected: usize,
}

impl TableOptions {
    /// Makes the table disable itself, and report `Disabled`, when a message finds no entry, no
    /// room among the unexpected messages, or a full queue.
    #[must_use]
    pub fn flow_control(self, notify: impl Into<Notify>) -> Self {
        Self { flow_control: Some(notify.into()), ..self }
    }

    /// Changes the limit on unexpected messages from 65,536.
    #[must_use]
    pub fn max_unexpected(self, max_unexpected: usize) -> Self {
        Self { max_unexpected, ..self }
    }
}

impl crate::handle::Table {
    /// Options for the table at `index`, which is less than [`TABLES`].
    pub fn at(index: u16) -> TableOptions {
        TableOptions { index: Some(index), ..Self::any() }
    }

    /// Options for the highest free index, so ranks that open tables in the same order agree.
    pub fn any() -> TableOptions {
        TableOptions { index: None, flow_control: None, max_unexpected: 1 << 16 }
    }

    /// The index by which peers address this table.
    #[inline(always)]
    pub fn index(self) -> u16 {
        self.0.slot() as u16
    }
}

/// How an entry behaves. An [`Access`] converts into a persistent entry on the priority list that
/// uses the initiator's offset and truncates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntryOptions {
    /// The rights, and where messages are reported.
    pub access: Access,
    /// See [`EntryOptions::once`].
    pub once: bool,
    /// See [`EntryOptions::overflow`].
    pub overflow: bool,
    /// See [`EntryOptions::forget_unexpected`].
    pub forget_unexpected: bool,
    /// The `min_free` of [`EntryOptions::local_offset`].
    pub local_offset: Option<usize>,
    /// See [`EntryOptions::no_truncate`].
    pub no_truncate: bool,
    /// See [`EntryOptions::copy_unexpected`].
    pub copy_unexpected: bool,
    /// See [`EntryOptions::report_link`].
    pub report_link: bool,
}

macro_rules! switches {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        #[must_use]
        pub fn $name(self) -> Self {
            Self { $name: true, ..self }
        }
    )*};
}

impl EntryOptions {
    /// The entry of `append_once`.
    pub(crate) const RECEIVING: Self =
        Self { once: true, copy_unexpected: true, ..Self::new(Access::WRITE) };

    /// Whether this is `RECEIVING`, in a form that the compiler folds.
    #[inline(always)]
    pub(crate) fn is_receiving(&self) -> bool {
        let Access { read, write, notify, .. } = self.access;
        let has_others =
            self.overflow || self.no_truncate || self.report_link || self.local_offset.is_some();
        self.once && self.copy_unexpected && write && !read && notify.is_none() && !has_others
    }

    /// The defaults, with these rights.
    #[inline(always)]
    pub const fn new(access: Access) -> Self {
        Self {
            access,
            once: false,
            overflow: false,
            forget_unexpected: false,
            local_offset: None,
            no_truncate: false,
            copy_unexpected: false,
            report_link: false,
        }
    }

    switches! {
        /// Unlinks the entry at its first message.
        once;
        /// Puts the entry on the overflow list, which takes what the priority list does not. The
        /// table remembers such messages as unexpected, for later entries and searches to claim.
        overflow;
        /// The table does not remember the messages of this overflow entry.
        forget_unexpected;
        /// A message that does not fit is not a match.
        no_truncate;
        /// An unexpected put that this entry claims is copied into it, as if it had come later.
        copy_unexpected;
        /// Reports `Linked` to the entry's queue when it joins its list.
        report_link;
    }

    /// Places each message after the last, whatever offset the initiator gave, and unlinks the
    /// entry when fewer than `min_free` bytes remain.
    #[inline(always)]
    #[must_use]
    pub fn local_offset(self, min_free: usize) -> Self {
        Self { local_offset: Some(min_free), ..self }
    }
}

impl From<Access> for EntryOptions {
    #[inline(always)]
    fn from(access: Access) -> Self {
        Self::new(access)
    }
}
