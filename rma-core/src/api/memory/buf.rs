//! Owned memory from an endpoint.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use crate::error::{Error, Result};
use crate::kind::ErrorKind;
use crate::raw::Block;

/// An owned slice of the memory on which its endpoint is fastest. It may outlive the endpoint.
pub struct Buf<T> {
    block: Block,
    len: usize,
    item: PhantomData<T>,
}

impl<T: Pod> Buf<T> {
    pub(crate) fn new(len: usize, alloc: impl FnOnce(usize) -> Result<Block>) -> Result<Self> {
        const { assert!(align_of::<T>() <= Block::ALIGN) };
        let layout = std::alloc::Layout::array::<T>(len).map_err(|_| {
            Error::new(ErrorKind::Limit, format!("{len} elements exceed the address space"))
        })?;
        let block = alloc(layout.size())?;
        assert!(block.size() >= layout.size(), "the backend allocated too little");
        Ok(Self { block, len, item: PhantomData })
    }
}

impl<T> Deref for Buf<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the block is ours, aligned and long enough, and `new` takes only `Pod` types.
        unsafe { std::slice::from_raw_parts(self.block.start().as_ptr().cast(), self.len) }
    }
}

impl<T> DerefMut for Buf<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.block.start().as_ptr().cast(), self.len) }
    }
}

impl<T: fmt::Debug> fmt::Debug for Buf<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
