//! The commonest request: a short put for a plain entry.

use super::Engine;
use super::entry::Stage;
use super::tables::PriorityList;
use super::wire::{self, Control, Head, has, kind};
use crate::raw::{Peer, Span};
use crate::transport::{Link, Notice, Transport};

/// Returns the length delivered, if a plain entry takes the put.
#[inline(always)]
fn land(list: &mut PriorityList<'_>, peer: Peer, head: Head, data: Span<'_>) -> Option<usize> {
    let entry = list.take_plain(peer, head.bits)?;
    entry.memory.len = data.len.min(entry.memory.len);
    (entry.bits, entry.source, entry.header) = (head.bits, Some(peer), head.header);
    (entry.requested, entry.stage) = (data.len, Stage::Ended);
    entry.memory.span().copy_from(0, data, 0, entry.memory.len);
    Some(entry.memory.len)
}

/// The head and the data of a put that is all in its packet and wants no ack.
#[inline(always)]
fn silent_put(mut packet: &[u8]) -> Option<(Head, Span<'_>)> {
    match wire::take(&mut packet)? {
        head @ Head { kind: kind::PUT, parts: 0, cookie: 0, offset: 0, .. } => {
            Some((head, Span::reading(packet)))
        }
        _ => None,
    }
}

/// Where a run of puts ended.
pub enum Run {
    /// The transport had nothing more.
    Drained,
    /// It used up its budget.
    Spent,
    /// At a notice of another kind.
    Met(Notice),
}

impl<T: Transport> Engine<T> {
    /// Serves `packet`, and up to `budget` that follow it, while they are silent puts on one link
    /// for the plain entries of one table. The peer and the table are looked up only once.
    #[inline(always)]
    pub(super) fn serve_run(&mut self, rail: usize, first: Notice, budget: &mut usize) -> Run {
        let (mut notice, mut cost) = (first, 0);
        let (Notice::Packet { link, .. }, rail) = (first, &mut self.rails[rail]) else {
            return Run::Met(first);
        };
        let (Some(&Some(peer)), Some((Head { table, .. }, _))) =
            (rail.peers.get(link.0 as usize), packet_of(&first, link).and_then(silent_put))
        else {
            return Run::Met(first);
        };
        let (handle, state) = (Peer(self.peers.id(peer)), &mut self.peers[peer]);
        let is_open = state.gone.is_none() && state.held.is_empty();
        let Some(mut list) = self.tables.priority_list(table).filter(|_| is_open) else {
            return Run::Met(first);
        };
        let end = loop {
            let Some(packet) = packet_of(&notice, link) else { break Run::Met(notice) };
            let put = silent_put(packet).filter(|(head, _)| head.table == table);
            let Some((head, data)) = put else { break Run::Met(notice) };
            if land(&mut list, handle, head, data).is_none() {
                break Run::Met(notice);
            }
            cost += wire::cost(packet.len());
            *budget -= 1;
            if *budget == 0 {
                break Run::Spent;
            }
            let Some(next) = rail.transport.poll() else { break Run::Drained };
            notice = next;
        };
        self.count_served(peer, cost);
        end
    }

    /// Serves one put for a plain entry. It may want an ack, and have its data in mapped memory.
    #[inline(always)]
    pub(super) fn serve_plain_put(&mut self, peer: u32, mut packet: &[u8]) -> Option<()> {
        let head = wire::take::<Head>(&mut packet)
            .filter(|head| head.kind == kind::PUT && head.offset == 0)?;
        let data = match head.parts {
            0 => Span::reading(packet),
            parts if parts == has::EXTENT | has::PLACE => {
                self.short_source(peer, wire::take(&mut packet)?)?
            }
            _ => return None,
        };
        let (handle, cookie) = (self.peer_handle(peer), head.cookie);
        let len = land(&mut self.tables.priority_list(head.table)?, handle, head, data)? as u64;
        if cookie != 0 {
            self.send_control(
                peer,
                Control::Ack { status: 0, overflowed: 0, cookie, len, offset: 0 },
            );
        }
        Some(())
    }
}

/// The bytes of a packet on `link`. Use them before the transport is polled again.
#[inline(always)]
pub fn packet_of(notice: &Notice, link: Link) -> Option<&[u8]> {
    match notice {
        // SAFETY: the bytes stay valid until the next poll or their link's end, and a packet that
        // ends its link is not read after that.
        Notice::Packet { link: on, bytes } if *on == link => Some(unsafe { bytes.as_ref() }),
        _ => None,
    }
}
