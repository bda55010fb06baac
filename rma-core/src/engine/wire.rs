//! The packets that engines exchange. Both ends have the same byte order.
//!
//! A *request* counts against its sender's window, and may have to wait at the target. A *control*
//! packet never waits, so it passes requests that do. Decoding never trusts a length or a code.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use crate::atomic::{AtomicOp, AtomicSpec, Datatype};
use crate::kind::ErrorKind;
use crate::raw::Verb;
use crate::transport::RemoteMemory;

/// The first byte of a packet.
pub mod kind {
    pub const PUT: u8 = 0;
    pub const GET: u8 = 1;
    pub const ATOMIC: u8 = 2;
    pub const FETCH: u8 = 3;
    /// The signal of a keyed put whose data went another way.
    pub const SIGNAL: u8 = 4;
    /// Words of the layout that the next request uses.
    pub const SHAPE: u8 = 5;
    /// Asks for credit once everything before it has been served.
    pub const SYNC: u8 = 6;
    /// The lowest kind of control packet.
    pub const CONTROL: u8 = 16;
}

/// Which parts follow a request's head, and what they mean.
pub mod has {
    pub const REGION: u8 = 1;
    pub const EXTENT: u8 = 2;
    pub const FLAG: u8 = 4;
    pub const SHAPE: u8 = 8;
    pub const IMMEDIATE: u8 = 16;
    /// The extent names the initiator's memory by its place on the host.
    pub const PLACE: u8 = 32;
    /// The extent names the initiator's memory by a registration.
    pub const REGISTRATION: u8 = 64;
}

/// Room for the longest header.
pub const MAX_HEADER: usize = 128;

/// What a request costs of its sender's window.
#[inline(always)]
pub fn cost(packet_len: usize) -> u64 {
    1 + packet_len as u64 / 64
}

#[inline(always)]
pub fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    let (value, rest) = bytes.split_at_checked(size_of::<T>())?;
    *bytes = rest;
    Some(pod_read_unaligned(value))
}

#[inline(always)]
pub fn put<'a, T: Pod>(bytes: &'a mut [u8], value: &T) -> &'a mut [u8] {
    let (place, rest) = bytes.split_at_mut(size_of::<T>());
    place.copy_from_slice(bytes_of(value));
    rest
}

/// The start of every operation. With up to 24 bytes of data, a matched put fits one cache line.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    pub kind: u8,
    pub parts: u8,
    pub table: u16,
    /// The initiator's slot plus one, or zero if it wants to hear only of failure.
    pub cookie: u32,
    /// Match bits, or a region's generation.
    pub bits: u64,
    pub header: u64,
    pub offset: u64,
}

/// The length of data that is not in the packet, and where the initiator's side of it is.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    pub len: u64,
    pub address: u64,
    pub key: u64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FlagPart {
    pub region: u32,
    pub add: u32,
    pub generation: u64,
    pub offset: u64,
    pub value: u64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
struct AtomicPart {
    op: u32,
    datatype: u32,
    operand: [u8; 16],
}

/// An operation on the wire. Parts that `head.parts` leaves out are zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub head: Head,
    pub region: u64,
    pub extent: Extent,
    pub flag: FlagPart,
    pub atomic: Option<AtomicSpec>,
}

impl Request {
    #[inline(always)]
    pub fn of(verb: &Verb) -> Self {
        let kind = match verb {
            Verb::Put => kind::PUT,
            Verb::Get => kind::GET,
            Verb::Atomic(_) => kind::ATOMIC,
            Verb::Fetch(_) => kind::FETCH,
        };
        Self {
            head: Head { kind, ..Head::default() },
            atomic: verb.atomic().copied(),
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn has(&self, part: u8) -> bool {
        self.head.parts & part != 0
    }

    #[inline(always)]
    pub fn reads(&self) -> bool {
        matches!(self.head.kind, kind::GET | kind::FETCH)
    }

    #[inline(always)]
    pub fn writes(&self) -> bool {
        self.head.kind != kind::GET
    }

    #[inline(always)]
    pub fn encoded_len(&self) -> usize {
        size_of::<Head>()
            + usize::from(self.has(has::REGION)) * size_of::<u64>()
            + usize::from(self.has(has::EXTENT)) * size_of::<Extent>()
            + usize::from(self.has(has::FLAG)) * size_of::<FlagPart>()
            + usize::from(self.atomic.is_some()) * size_of::<AtomicPart>()
    }

    /// Writes the header, and returns the rest of the packet.
    #[inline(always)]
    pub fn encode<'a>(&self, packet: &'a mut [u8]) -> &'a mut [u8] {
        let mut rest = put(packet, &self.head);
        if self.has(has::REGION) {
            rest = put(rest, &self.region);
        }
        if self.has(has::EXTENT) {
            rest = put(rest, &self.extent);
        }
        if self.has(has::FLAG) {
            rest = put(rest, &self.flag);
        }
        if let Some(AtomicSpec { op, datatype, operand }) = self.atomic {
            rest = put(rest, &AtomicPart { op: op as u32, datatype: datatype as u32, operand });
        }
        rest
    }

    /// Returns the request and its data. `extent.len` is filled in even if the part is absent.
    #[inline(always)]
    pub fn decode(mut packet: &[u8]) -> Option<(Self, &[u8])> {
        let mut request = Self { head: take(&mut packet)?, ..Self::default() };
        if request.has(has::REGION) {
            request.region = take(&mut packet)?;
        }
        if request.has(has::EXTENT) {
            request.extent = take(&mut packet)?;
        }
        if request.has(has::FLAG) {
            request.flag = take(&mut packet)?;
        }
        if matches!(request.head.kind, kind::ATOMIC | kind::FETCH) {
            let AtomicPart { op, datatype, operand } = take(&mut packet)?;
            let (op, datatype) =
                (*AtomicOp::ALL.get(op as usize)?, *Datatype::ALL.get(datatype as usize)?);
            request.atomic =
                Some(op.applies_to(datatype).then_some(AtomicSpec { op, datatype, operand })?);
        }
        if !request.has(has::EXTENT) {
            request.extent.len = packet.len() as u64;
        }
        Some((request, packet))
    }
}

/// What an owner says of a region.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Terms {
    pub len: u64,
    /// A place on the host, or the address of a registration.
    pub address: u64,
    pub key: u64,
    /// The declared atomics, with `allows::DECLARED`.
    pub ops: u32,
    pub datatype: u8,
    pub allows: u8,
    /// The low bits of the region's address.
    pub alignment: u16,
}

pub mod allows {
    pub const READ: u8 = 1;
    pub const WRITE: u8 = 2;
    pub const SIGNAL: u8 = 4;
    /// Only the atomics in the terms.
    pub const DECLARED: u8 = 8;
    /// Native access, through the registration in the terms.
    pub const NATIVE: u8 = 16;
    /// The NIC is the agent of atomics.
    pub const NATIVE_ATOMICS: u8 = 32;
}

impl Terms {
    #[inline(always)]
    pub fn allow(&self, what: u8) -> bool {
        self.allows & what == what
    }

    pub fn remote(&self, offset: u64) -> RemoteMemory {
        RemoteMemory { address: self.address.wrapping_add(offset), key: self.key }
    }

    /// Checks an access that `needs` these rights and reaches `extent` bytes from `offset`.
    /// Initiator and owner both do, with this one function.
    #[inline(always)]
    pub fn check(
        &self,
        needs: u8,
        atomic: Option<&AtomicSpec>,
        offset: u64,
        extent: u64,
    ) -> Result<(), ErrorKind> {
        if !self.allow(needs) {
            return Err(ErrorKind::Denied);
        }
        if offset > self.len || extent > self.len - offset {
            return Err(ErrorKind::OutOfBounds);
        }
        let Some(spec) = atomic else { return Ok(()) };
        let is_declared = self.datatype == spec.datatype as u8 && self.ops & spec.op.bit() != 0;
        if self.allow(allows::DECLARED) && !is_declared {
            return Err(ErrorKind::Denied);
        }
        let address = offset.wrapping_add(self.alignment.into());
        if extent != 0 && address & (spec.datatype.size() as u64 - 1) != 0 {
            return Err(ErrorKind::Misaligned);
        }
        Ok(())
    }

    /// Checks that a flag can be at `offset`.
    #[inline(always)]
    pub fn check_flag(&self, offset: u64) -> Result<(), ErrorKind> {
        if self.allow(allows::DECLARED) {
            return Err(ErrorKind::Denied);
        }
        self.check(allows::WRITE, Some(&AtomicSpec::new(AtomicOp::Swap, 0u64)), offset, 8)
    }
}

/// The rights that an access needs.
#[inline(always)]
pub fn needs(reads: bool, writes: bool, signals: bool) -> u8 {
    (u8::from(reads) * allows::READ)
        | (u8::from(writes) * allows::WRITE)
        | (u8::from(signals) * allows::SIGNAL)
}

pub fn status(failure: Option<ErrorKind>) -> u8 {
    failure.map_or(0, |kind| kind as u8)
}

pub fn failure(status: u8) -> Option<ErrorKind> {
    (status != 0).then(|| ErrorKind::from_code(status).unwrap_or(ErrorKind::Fabric))
}

/// Defines the control packets. Each is its kind, its fields in order, and padding to 8 bytes.
macro_rules! controls {
    ($($(#[$doc:meta])* $name:ident = $code:literal { $($field:ident: $type:ty),* })*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Control {
            $($(#[$doc])* $name { $($field: $type),* },)*
        }

        impl Control {
            #[inline(always)]
            pub fn encoded_len(&self) -> usize {
                match self {
                    $(Self::$name { .. } => (1usize $(+ size_of::<$type>())*).next_multiple_of(8),)*
                }
            }

            /// Writes the header, and returns the rest of the packet.
            #[inline(always)]
            pub fn encode<'a>(&self, packet: &'a mut [u8]) -> &'a mut [u8] {
                let (header, payload) = packet.split_at_mut(self.encoded_len());
                match self {
                    $(Self::$name { $($field),* } => {
                        let rest = put(header, &(kind::CONTROL + $code));
                        $(let rest = put(rest, $field);)*
                        rest.fill(0);
                    })*
                }
                payload
            }

            #[inline(always)]
            pub fn decode(packet: &[u8]) -> Option<(Self, &[u8])> {
                let mut rest = packet;
                let control = match take::<u8>(&mut rest)?.checked_sub(kind::CONTROL)? {
                    $($code => Self::$name { $($field: take(&mut rest)?),* },)*
                    _ => return None,
                };
                Some((control, packet.get(control.encoded_len()..)?))
            }
        }
    };
}

controls! {
    /// The first packet on a link: the receiver's secret, and then the sender's address.
    Hello = 0 { secret: [u8; 16] }
    /// The last packet on a link.
    Bye = 1 { served: u64 }
    /// Requests that cost this much in all have been served, and their failures reported.
    Credit = 2 { served: u64 }
    /// Requests wait for room in a queue, until the next credit.
    Held = 3 {}
    /// An operation has ended. A short get's data follows.
    Ack = 4 { status: u8, overflowed: u8, cookie: u32, len: u64, offset: u64 }
    /// Asks for the first `len` bytes of an operation's source, in `Data` packets.
    Send = 5 { cookie: u32, landing: u32, len: u64 }
    /// Bytes of a source.
    Data = 6 { landing: u32 }
    /// Bytes for a sink.
    Reply = 7 { cookie: u32, position: u64 }
    /// Offers the initiator the bytes from `from` to `len` of a copy, if it can claim `cell`.
    /// `place` is the target's side of the whole copy.
    Help = 8 { cell: u8, cookie: u32, landing: u32, claim: u64, place: u64, from: u64, len: u64 }
    /// The initiator has done its part, or could not.
    Helped = 9 { status: u8, landing: u32 }
    /// Asks for a lease, which the holder calls `name`.
    Attach = 10 { region: u32, generation: u64, name: u64 }
    Grant = 11 { status: u8, name: u64, terms: Terms }
    Recall = 12 { name: u64 }
    Release = 13 { region: u32, name: u64 }
    /// The signal that follows is the pattern that native signals will call `index`.
    Teach = 14 { index: u8 }
    Learnt = 15 { index: u8 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_decode_to_what_encodes_them_or_to_nothing() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut requests, mut controls) = (0, 0);
        for _ in 0..100_000 {
            let len = rng.usize(..MAX_HEADER);
            let mut packet: Vec<u8> =
                (0..len).map(|_| if rng.bool() { 0 } else { rng.u8(..32) }).collect();
            if let Some((request, data)) = Request::decode(&packet) {
                let mut again = vec![0; packet.len()];
                request.encode(&mut again).copy_from_slice(data);
                assert_eq!(again, packet);
                requests += 1;
            }
            if let Some((control, payload)) = Control::decode(&packet) {
                assert_eq!(control.encoded_len() + payload.len(), packet.len());
                control.encode(&mut packet);
                assert_eq!(
                    format!("{:?}", Control::decode(&packet).unwrap().0),
                    format!("{control:?}")
                );
                controls += 1;
            }
        }
        assert!(requests > 1000 && controls > 1000);
    }
}
