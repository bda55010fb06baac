//! The end of an endpoint.

use std::time::Duration;

use super::port::{Endpoint, Watch};
use crate::error::{Error, Result};
use crate::raw::{Backend, Remaining};

/// How long dropping an endpoint waits for its peers.
const DROP_LIMIT: Duration = Duration::from_secs(1);

impl<B: Backend> Endpoint<B> {
    /// Serves peers until this endpoint's operations have completed remotely and its leases are
    /// back, then tells them that it has gone. It reports failures as [`flush`](Self::flush) does.
    ///
    /// At the deadline it reports what remains, and leaks the memory that peers might still touch.
    /// Dropping an endpoint does the same within one second, but runs no layer and reports nothing.
    pub fn close(mut self, limit: Duration) -> Result<()> {
        self.shut(limit)
    }

    /// Ends the endpoint as a crash would: at once, and with no word to its peers, who learn of it
    /// from the fabric. All memory that they might touch is leaked.
    pub fn abandon(mut self) {
        self.driver.is_closed = true;
    }

    pub(super) fn close_on_drop(&mut self) {
        if !self.driver.is_closed {
            // Out of the endpoint, no layer can panic inside this `Drop`.
            let _layers = std::mem::take(&mut self.driver.layers);
            let _ = self.shut(DROP_LIMIT);
        }
    }

    fn shut(&mut self, limit: Duration) -> Result<()> {
        let mut remaining = Remaining::default();
        let mut stopped_layers = Vec::new();
        let closed = self.drive("close", limit, Watch::default(), |endpoint| {
            remaining = endpoint.backend().close();
            endpoint.driver.orphans.is_clean = !remaining.holds_memory();
            if endpoint.driver.orphans.is_clean {
                // Peers now take their memory back, so no layer may reach for it.
                stopped_layers.append(&mut endpoint.driver.layers);
            }
            Ok(remaining.is_empty().then_some(()))
        });
        self.driver.is_closed = true;
        closed.map_err(|error| {
            let Remaining { unflushed_peers, transfers, regions, unsent } = remaining;
            let unsent = if unsent { ", and packets are unsent" } else { "" };
            let cause = format!(
                "after {limit:?}, {unflushed_peers} peers have not completed our operations, \
                 {transfers} of their transfers are under way, {regions} regions are leased{unsent}"
            );
            Error::new(error.kind(), cause).during("close")
        })?;
        self.driver.orphans.tend(&mut self.driver.backend);
        self.try_flush(None).map(drop).map_err(|error| self.explain("close", error))
    }
}
