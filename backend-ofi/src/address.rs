//! This transport's part of an endpoint's address.

use rma_lifeline::Beacon;

/// The longest address that the engine allows.
pub const MAX_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// Random, and known only to those who hold the address. Messages without it are discarded.
    pub id: u64,
    pub beacon: Beacon,
    /// What `fi_getname` gave.
    pub name: Vec<u8>,
}

impl Address {
    pub const MAX_NAME: usize = MAX_BYTES - 9 - Beacon::BYTES;

    pub fn to_bytes(&self) -> Vec<u8> {
        let (id, beacon) = (self.id.to_le_bytes(), self.beacon.to_bytes());
        [&beacon[..], &id, &[self.name.len() as u8], &self.name].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (beacon, rest) = Beacon::split_from(bytes)?;
        let (&id, rest) = rest.split_first_chunk()?;
        let (&len, name) = rest.split_first()?;
        let is_whole = name.len() == usize::from(len) && (1..=Self::MAX_NAME).contains(&name.len());
        is_whole.then(|| Self { id: u64::from_le_bytes(id), beacon, name: name.to_vec() })
    }
}

/// Names an endpoint's file in `/dev/shm`, where anybody can see it, without giving its id away.
pub fn shm_tag(id: u64) -> u32 {
    (id ^ id >> 32) as u32
}
