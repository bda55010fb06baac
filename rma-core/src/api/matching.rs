//! Tables, entries and searches.

use std::time::Duration;

use super::memory::{Owned, Pinned, Sink, Source};
use super::orphans::Pending;
use super::port::{Driver, Port, Watch};
use super::request::{InFlight, Parked, Receive};
use crate::error::{Refused, Result};
use crate::options::EntryOptions;
use crate::raw::{Append, Entry, Event, Match, MatchEntry as _, Span, Table, TableOptions};

impl<D: Driver> Port<D> {
    /// Opens a table: `Table::at(index)` or `Table::any()`.
    pub fn table(&mut self, options: TableOptions) -> Result<Table> {
        self.call("open table", |backend| backend.open_table(&options))
    }

    /// Closes a table that has no entries and no unexpected messages.
    pub fn close_table(&mut self, table: Table) -> Result<()> {
        // Receives that were dropped are still entries until this.
        self.with(|endpoint| endpoint.driver.orphans.tend(&mut endpoint.driver.backend));
        self.call("close table", |backend| backend.close_table(table))
    }

    /// Makes a table accept messages again.
    pub fn enable(&mut self, table: Table) -> Result<()> {
        self.call("enable table", |backend| backend.set_enabled(table, true))
    }

    /// Makes a table refuse messages with [`Disabled`](crate::ErrorKind::Disabled).
    pub fn disable(&mut self, table: Table) -> Result<()> {
        self.call("disable table", |backend| backend.set_enabled(table, false))
    }

    /// Appends an entry over lent memory. `options` is an [`EntryOptions`] or just an
    /// [`Access`](crate::Access).
    ///
    /// An entry for the priority list first claims the unexpected messages that it matches.
    #[inline]
    pub fn append(
        &mut self,
        table: Table,
        pattern: Match,
        mut memory: impl Sink + Pinned,
        options: impl Into<EntryOptions>,
    ) -> Result<Entry> {
        let entry = Append { table, pattern, memory: memory.span_mut(), options: options.into() };
        // SAFETY: a pinned sink is lent, so its span has a `Keep`.
        self.call("append", |backend| unsafe { backend.append(&entry, false) })
    }

    /// # Safety
    /// The memory's bytes outlive the entry, even if the request is forgotten, and `span` gives
    /// writable memory if `options` can write.
    #[inline(always)]
    pub(super) unsafe fn append_tracked<M: Source>(
        &mut self,
        (table, pattern, options): (Table, Match, EntryOptions),
        memory: M,
        span: impl FnOnce(&mut M) -> Span<'_>,
    ) -> Result<Receive<M>, Refused<M>> {
        const { assert!(M::STABLE, "an entry needs a buffer, not a `Value`") };
        let mut memory = Parked::new(memory);
        let span = Span { keep: None, ..span(memory.get()) };
        let entry = Append { table, pattern, memory: span, options: options.once() };
        let (appended, endpoint) = self.with(
            #[inline(always)]
            // SAFETY: the request holds the memory until the entry is collected or unlinked.
            |endpoint| (unsafe { endpoint.backend().append(&entry, true) }, endpoint.id()),
        );
        match appended {
            Ok(entry) => {
                Ok(Receive { flight: InFlight::new(memory, endpoint, Some(Pending::Entry(entry))) })
            }
            Err(error) => {
                Err(Refused { error: self.explain("append", error), value: memory.into_inner() })
            }
        }
    }

    /// Receives one put into owned memory. An unexpected put that matches is copied in.
    #[inline(always)]
    pub fn append_once<M: Sink + Owned>(
        &mut self,
        table: Table,
        pattern: Match,
        memory: M,
    ) -> Result<Receive<M>, Refused<M>> {
        self.append_once_with(table, pattern, memory, EntryOptions::RECEIVING)
    }

    /// Appends a use-once entry over owned memory to the priority list, with these options.
    #[inline(always)]
    pub fn append_once_with<M: Sink + Owned>(
        &mut self,
        table: Table,
        pattern: Match,
        memory: M,
        options: impl Into<EntryOptions>,
    ) -> Result<Receive<M>, Refused<M>> {
        // SAFETY: a request that is forgotten leaks owned memory, and the span is writable.
        unsafe { self.append_tracked((table, pattern, options.into()), memory, M::span_mut) }
    }

    /// Removes an entry, with no event. It fails with [`InUse`](crate::ErrorKind::InUse) while a
    /// transfer or an unexpected message refers to it, and with [`Stale`](crate::ErrorKind::Stale)
    /// once it has unlinked itself.
    pub fn unlink(&mut self, entry: Entry) -> Result<()> {
        self.call("unlink", |backend| backend.unlink(entry))
    }

    /// The oldest unexpected message that matches. It stays, and its data may still be arriving.
    pub fn search(&mut self, table: Table, pattern: Match) -> Result<Option<Event>> {
        let mut found = None;
        self.search_each(table, pattern, |event| found.replace(event).is_some())?;
        Ok(found)
    }

    /// Shows `visit` each unexpected message that matches, oldest first, while it returns true.
    pub fn search_each(
        &mut self,
        table: Table,
        pattern: Match,
        mut visit: impl FnMut(Event) -> bool,
    ) -> Result<()> {
        self.call("search", |backend| backend.search(table, &pattern, false, &mut visit)).map(drop)
    }

    /// Removes the oldest unexpected message that matches, waiting only if its data is still
    /// arriving. The event says where in which overflow entry that data lies.
    pub fn claim(
        &mut self,
        table: Table,
        pattern: Match,
        limit: Duration,
    ) -> Result<Option<Event>> {
        self.drive("claim", limit, Watch::default(), |endpoint| {
            let mut found = None;
            let settled = endpoint
                .backend()
                .search(table, &pattern, true, &mut |event| found.replace(event).is_some())?;
            Ok(settled.then_some(found.map(Event::into_result).transpose()?))
        })
    }
}
