//! What endpoints pass out of band: addresses and keys.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, Result};
use crate::kind::ErrorKind;

/// The version of addresses, keys and packets. Endpoints talk only to their own version.
pub const PROTOCOL_VERSION: u8 = 1;

const MAGIC: [u8; 3] = *b"rma";
const TEXT_PREFIX: &str = "unirma:";
const ID_AT: usize = 4;
const SECRET_AT: usize = 12;
const PARTS_AT: usize = 28;

fn check_version(what: &str, bytes: &[u8]) -> Result<()> {
    match bytes.strip_prefix(&MAGIC) {
        Some([PROTOCOL_VERSION, ..]) => Ok(()),
        Some([theirs, ..]) => Err(Error::new(
            ErrorKind::Invalid,
            format!(
                "the {what} has protocol version {theirs}, and this library {PROTOCOL_VERSION}"
            ),
        )
        .remedy("build both sides with the same version of unirma")),
        _ => Err(damaged(what)),
    }
}

fn damaged(what: &str) -> Error {
    Error::new(ErrorKind::Invalid, format!("this is not a whole unirma {what}"))
        .remedy("pass it on unchanged")
}

pub(crate) fn random<T: Pod>() -> Result<T> {
    let mut value = T::zeroed();
    getrandom::fill(bytemuck::bytes_of_mut(&mut value)).map_err(|error| {
        Error::system("get random bytes", std::io::Error::other(error.to_string()))
    })?;
    Ok(value)
}

/// How to reach an endpoint: versioned bytes, with a text form through `Display` and `FromStr`.
///
/// It holds the endpoint's secret, so give it only to peers. `Debug` leaves the secret out.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address(Arc<[u8]>);

impl Address {
    /// The most bytes that an address has.
    pub const MAX_LEN: usize = 480;

    /// A new identity and secret, with one named part for each way to reach the endpoint.
    pub fn generate<'a>(parts: impl IntoIterator<Item = (&'a str, Vec<u8>)>) -> Result<Self> {
        let mut bytes = MAGIC.to_vec();
        bytes.push(PROTOCOL_VERSION);
        bytes.extend(random::<[u8; PARTS_AT - ID_AT]>()?);
        let too_long = || Error::new(ErrorKind::Limit, "a transport's address is too long");
        for (name, part) in parts {
            for field in [name.as_bytes(), &part] {
                bytes.push(u8::try_from(field.len()).map_err(|_| too_long())?);
                bytes.extend(field);
            }
        }
        bytes.push(0);
        Self::from_bytes(&bytes).map_err(|_| too_long())
    }

    /// Checks and copies the bytes of an address.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        check_version("address", bytes)?;
        let mut rest = bytes.get(PARTS_AT..).unwrap_or_default();
        while take_part(&mut rest).is_some() {}
        if rest != [0] || bytes.len() > Self::MAX_LEN {
            return Err(damaged("address"));
        }
        Ok(Self(bytes.into()))
    }

    /// The bytes to send to a peer.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The endpoint's identity, which is random and not secret.
    pub fn id(&self) -> u64 {
        bytemuck::pod_read_unaligned(&self.0[ID_AT..SECRET_AT])
    }

    /// What a peer must show to be heard.
    pub fn secret(&self) -> [u8; 16] {
        bytemuck::pod_read_unaligned(&self.0[SECRET_AT..PARTS_AT])
    }

    /// Each transport's name and its part of the address.
    pub fn parts(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let mut rest = &self.0[PARTS_AT..];
        std::iter::from_fn(move || take_part(&mut rest))
    }
}

/// Takes a name and a part, each with a length byte. An empty name ends the list.
fn take_part<'a>(bytes: &mut &'a [u8]) -> Option<(&'a str, &'a [u8])> {
    fn field(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
        let (&len, rest) = bytes.split_first()?;
        rest.split_at_checked(len.into())
    }
    let (name, rest) = field(bytes).filter(|(name, _)| !name.is_empty())?;
    let (part, rest) = field(rest)?;
    let name = str::from_utf8(name).ok()?;
    *bytes = rest;
    Some((name, part))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TEXT_PREFIX}{}", hex::encode(&self.0))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transports: Vec<_> = self.parts().map(|(name, _)| name).collect();
        write!(f, "Address({:016x} on {})", self.id(), transports.join(", "))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digits = text.trim().strip_prefix(TEXT_PREFIX);
        let bytes = digits.and_then(|digits| hex::decode(digits).ok());
        Self::from_bytes(&bytes.ok_or_else(|| damaged("address"))?)
    }
}

/// The name of an exposed region, for peers to attach. It is plain data, so it can travel in a put.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    magic: [u8; 3],
    version: u8,
    slot: u32,
    owner: u64,
    generation: u64,
}

impl Key {
    /// The number of bytes in a key.
    pub const LEN: usize = size_of::<Self>();

    /// For backends: the key to region `slot` of the endpoint whose [`Address::id`] is `owner`.
    pub fn new(owner: u64, slot: u32, generation: u64) -> Self {
        Self { magic: MAGIC, version: PROTOCOL_VERSION, slot, owner, generation }
    }

    /// For backends: the arguments of [`Key::new`], if this is a key of this version.
    pub fn open(&self) -> Result<(u64, u32, u64)> {
        check_version("key", self.as_bytes())?;
        Ok((self.owner, self.slot, self.generation))
    }

    /// Checks and copies the bytes of a key.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        check_version("key", bytes)?;
        bytemuck::try_pod_read_unaligned(bytes).map_err(|_| damaged("key"))
    }

    /// The bytes to send to a peer.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}
