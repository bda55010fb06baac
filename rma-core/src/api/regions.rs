//! Allocating, exposing and reclaiming memory, and attaching peers' keys.

use std::ptr::NonNull;
use std::time::Duration;

use bytemuck::Pod;

use super::memory::{Buf, Exposure, Lent, Owned, Sink, Source as _};
use super::operation::Remote;
use super::port::{Driver, Port, Watch};
use crate::error::{Error, Refused, Result};
use crate::kind::ErrorKind;
use crate::raw::{Access, Attachment, Key, MemoryRegion as _, Peer};

/// A peer's region, mapped in this process. Its owner cannot reclaim it until [`Port::unmap`].
#[derive(Debug)]
#[must_use = "the owner cannot reclaim its memory until this is unmapped"]
pub struct Mapping<T> {
    attachment: Attachment,
    items: NonNull<[T]>,
}

// SAFETY: a mapping only carries an address, and every use of that is `unsafe`.
unsafe impl<T: Pod> Send for Mapping<T> {}

impl<T> Mapping<T> {
    /// The elements from the mapped position to the end of the region. They are valid until
    /// `unmap` or the end of the endpoint. Keeping to the region's rights is up to the caller.
    pub fn as_ptr(&self) -> *mut [T] {
        self.items.as_ptr()
    }
}

impl<D: Driver> Port<D> {
    /// `len` zeroed elements of the memory on which this endpoint is fastest.
    pub fn alloc<T: Pod>(&mut self, len: usize) -> Result<Buf<T>> {
        self.call("alloc", |backend| Buf::new(len, |bytes| backend.alloc(bytes)))
    }

    /// Lends owned memory to the fabric, without a copy, and opens it to peers that have its key.
    ///
    /// Lent memory counts as owned, so a clone or a range of it can be exposed again: on another
    /// endpoint, or with other rights.
    pub fn expose<M: Owned + Sink>(
        &mut self,
        memory: M,
        access: Access,
    ) -> Result<Lent<M::Item, M>, Refused<M>> {
        let mut lent = Lent::new(memory);
        let exposed = self.with(|endpoint| {
            // SAFETY: the span of lent memory has a `Keep`.
            let (region, key) = unsafe { endpoint.backend().expose(lent.span(), &access) }?;
            *lent.exposure_mut()? = Some(Exposure { endpoint: endpoint.id(), region, key });
            Ok(())
        });
        match exposed {
            Ok(()) => Ok(lent),
            Err(error) => Err(Refused {
                error: self.explain("expose", error),
                value: lent.into_inner().expect("a backend keeps nothing that it refuses"),
            }),
        }
    }

    /// Revokes the key, waits until no peer, entry or operation can touch the memory, and hands it
    /// back. It takes the last handle. After a time-out the key stays revoked; call it again.
    pub fn reclaim<T: Pod, M: 'static>(
        &mut self,
        mut lent: Lent<T, M>,
        limit: Duration,
    ) -> Result<M, Refused<Lent<T, M>>> {
        let unused = self.drive("reclaim", limit, Watch::MEMORY, |endpoint| {
            let exposure = lent.exposure_mut()?;
            if let Some(Exposure { endpoint: owner, region, .. }) = *exposure {
                if owner != endpoint.id() {
                    return Err(Error::new(
                        ErrorKind::Stale,
                        "another endpoint exposed the memory",
                    ));
                }
                if endpoint.backend().revoke(region)? {
                    *exposure = None;
                }
            }
            Ok((!lent.is_used_by_fabric()).then_some(()))
        });
        match unused {
            Ok(()) => lent.into_inner(),
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                let remedy = "let the key's holders make progress, unlink the entries and cancel \
                              the triggers that use the memory, and reclaim it again";
                Err(Refused { error: error.remedy(remedy), value: lent })
            }
            Err(error) => Err(Refused { error, value: lent }),
        }
    }

    /// Attaches the key of a connected peer, and waits until its owner has checked it.
    pub fn attach<T: Pod>(&mut self, key: Key, limit: Duration) -> Result<Remote<T>> {
        let remote = self.attach_lazily(key)?;
        self.remote_len(remote, limit).map(|_| remote).map_err(|error| {
            // The first error is the one to report.
            let _ = self.detach(remote);
            error.during("attach")
        })
    }

    /// Attaches the key of a connected peer. Its owner checks it at its first use.
    pub fn attach_lazily<T: Pod>(&mut self, key: Key) -> Result<Remote<T>> {
        self.call("attach", |backend| backend.attach(&key)).map(Remote::new)
    }

    /// Gives a key up. Operations that were posted with it still complete.
    pub fn detach<T>(&mut self, remote: Remote<T>) -> Result<()> {
        self.call("detach", |backend| backend.detach(remote.attachment))
    }

    /// The peer that owns a region.
    pub fn owner<T>(&mut self, remote: Remote<T>) -> Result<Peer> {
        self.call("owner", |backend| backend.check_key(remote.attachment)).map(|(peer, _)| peer)
    }

    /// The number of elements from `remote` to the end of its region. It waits until the owner has
    /// checked the key.
    pub fn remote_len<T: Pod>(&mut self, remote: Remote<T>, limit: Duration) -> Result<usize> {
        let bytes = self.drive("check key", limit, Watch::default(), |endpoint| {
            Ok(endpoint.backend().check_key(remote.attachment)?.1)
        })?;
        Ok(bytes.saturating_sub(remote.offset as usize) / size_of::<T>().max(1))
    }

    /// The region from `remote` on, if it can be mapped: endpoint memory of a peer on this host.
    pub fn map<T: Pod>(
        &mut self,
        remote: Remote<T>,
        limit: Duration,
    ) -> Result<Option<Mapping<T>>> {
        let len = self.remote_len(remote, limit)?;
        let attachment = remote.attachment;
        Ok(self.call("map", |backend| backend.map(attachment))?.map(|bytes| {
            // SAFETY: the offset is within the mapped region, or just past it.
            let start = unsafe { bytes.cast::<u8>().add(bytes.len().min(remote.offset as usize)) };
            Mapping { attachment, items: NonNull::slice_from_raw_parts(start.cast(), len) }
        }))
    }

    /// Ends a mapping, which lets its owner reclaim the memory.
    pub fn unmap<T>(&mut self, mapping: Mapping<T>) -> Result<(), Refused<Mapping<T>>> {
        let unmapped = self.call("unmap", |backend| backend.unmap(mapping.attachment));
        unmapped.map_err(|error| Refused { error, value: mapping })
    }
}
