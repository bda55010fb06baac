//! Finding peers, and learning of their end.

use super::port::{Driver, Port};
use crate::error::Result;
use crate::raw::{Address, Endpoint as _, Notify, Peer};

impl<D: Driver> Port<D> {
    /// How peers reach this endpoint.
    pub fn address(&mut self) -> Address {
        self.with(|endpoint| endpoint.backend().address())
    }

    /// This endpoint, as a peer that it can address like any other.
    #[inline]
    pub fn itself(&mut self) -> Peer {
        self.with(|endpoint| endpoint.backend().itself())
    }

    /// The peer at `address`, which is the same one each time. Contact is made at first use, and
    /// only one side needs to connect.
    pub fn connect(&mut self, address: &Address) -> Result<Peer> {
        self.call("connect", |backend| backend.connect(address))
    }

    /// Gives a peer a name for error messages, such as `rank 3`.
    pub fn name_peer(&mut self, peer: Peer, name: impl Into<String>) {
        self.with(|endpoint| endpoint.driver.names.insert(peer, name.into()));
    }

    /// Fails if `peer` is known to be gone or unreachable. From now on its end will be noticed.
    pub fn check_peer(&mut self, peer: Peer) -> Result<()> {
        self.call("check peer", |backend| backend.check_peer(peer))
    }

    /// Reports `Joined` when a peer first makes contact, and `Left` when a peer that has been in
    /// contact is gone.
    pub fn watch_peers(&mut self, notify: impl Into<Notify>) -> Result<()> {
        self.call("watch peers", |backend| backend.watch_peers(notify.into()))
    }

    /// Frees the handle of a peer that is gone, once its keys are detached and its unexpected
    /// messages claimed.
    pub fn release_peer(&mut self, peer: Peer) -> Result<()> {
        self.call("release peer", |backend| backend.release_peer(peer))?;
        self.with(|endpoint| endpoint.driver.names.remove(&peer));
        Ok(())
    }
}
