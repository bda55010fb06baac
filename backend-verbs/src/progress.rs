//! Turning completions into notices.

use std::mem::MaybeUninit;

use rma_core::transport::{Link, Notice, racy_copy};
use rma_core::{ErrorKind, Result};
use unirma_rdma_sys::*;

use crate::connection::State;
use crate::endpoint::Verbs;
use crate::limits::MAX_PACKET;
use crate::receives::kind;
use crate::sends::{Held, Local};

const BATCH: usize = 16;

/// The fields of a completion that are valid.
#[derive(Clone, Copy)]
struct Completion {
    id: u64,
    status: u32,
    qp: u32,
    /// What a successful receive put in its buffer.
    len: Option<u32>,
    /// What a peer's write with immediate data brought.
    immediate: Option<u32>,
}

impl Completion {
    /// # Safety
    /// The device has written `wc`.
    #[inline(always)]
    unsafe fn of(wc: *const ibv_wc) -> Self {
        // SAFETY: the caller's promise, and a successful receive has all of these fields.
        unsafe {
            let (id, status, qp) = ((*wc).wr_id, (*wc).status, (*wc).qp_num);
            let received = status == IBV_WC_SUCCESS && id & kind::RECEIVE != 0;
            let is_signal = received && (*wc).opcode == IBV_WC_RECV_RDMA_WITH_IMM;
            let len = (received && !is_signal).then(|| (*wc).byte_len);
            let immediate = is_signal.then(|| u32::from_be((*wc).imm_data));
            Self { id, status, qp, len, immediate }
        }
    }
}

impl Verbs {
    /// Does what earlier calls left for the next poll.
    #[inline]
    pub(crate) fn catch_up(&mut self) {
        self.polls += 1;
        if let Some(index) = self.lent.take() {
            self.receives.give(index);
        }
        while let Some(link) = self.chained.pop() {
            self.ring(link);
        }
    }

    /// Looks for notices, when there are none.
    #[inline]
    pub(crate) fn progress(&mut self) {
        let mut found = self.reap();
        while found && self.notices.is_empty() {
            found = self.reap();
        }
        // Buffers go back in chains, or when there is nothing better to do.
        if self.receives.spare() > if found { self.limits.receives / 16 } else { 0 } {
            self.restock();
        }
        if self.schedule.is_due() {
            self.attend();
        }
    }

    pub(crate) fn repost(&mut self) -> Result<()> {
        // SAFETY: the buffers are spare, and outlive every queue pair that could fill them.
        self.receives.repost(|chain| unsafe { self.queues.post_receives(chain) })
    }

    fn restock(&mut self) {
        if self.repost().is_err() {
            self.connections.links().for_each(|link| self.fail(link, ErrorKind::Fabric));
        }
    }

    #[inline]
    pub(crate) fn next_notice(&mut self) -> Option<Notice> {
        loop {
            let (notice, buffer) = self.notices.pop_front()?;
            self.lent = buffer;
            match notice {
                Notice::Packet { link, .. } => self.connections.get(link)?.is_linked = true,
                Notice::Signal { link, .. } if !self.connections.get(link)?.is_linked => continue,
                Notice::Down { link, .. } if !self.take_down(link) => continue,
                _ => {}
            }
            return Some(notice);
        }
    }

    /// Handles a batch of completions, and returns whether there were any.
    pub(crate) fn reap(&mut self) -> bool {
        let mut room = [MaybeUninit::uninit(); BATCH];
        let batch = self.queues.poll(&mut room);
        for wc in batch.iter().map(MaybeUninit::as_ptr) {
            // SAFETY: the device wrote this completion.
            let completion = unsafe { Completion::of(wc) };
            let index = completion.id as u32;
            match completion.id & kind::MASK {
                kind::SEND => self.on_sent(&completion),
                kind::RECEIVE => self.on_received(&completion),
                kind::DATAGRAM_OUT => {
                    self.datagrams.sent(index);
                    self.send_greetings();
                }
                _ => {
                    if let Some(message) = self.datagrams.receive(index, completion.len) {
                        self.hear(message);
                    }
                }
            }
        }
        !batch.is_empty()
    }

    /// As [`Verbs::reap`], but for a transport that is closing.
    pub(crate) fn reap_datagrams(&mut self) -> bool {
        let mut room = [MaybeUninit::uninit(); BATCH];
        let batch = self.queues.poll(&mut room);
        // SAFETY: the device wrote these completions.
        let ids = batch.iter().map(|wc| unsafe { Completion::of(wc.as_ptr()) }.id);
        let sent = ids.filter(|id| id & kind::MASK == kind::DATAGRAM_OUT);
        sent.for_each(|id| self.datagrams.sent(id as u32));
        !batch.is_empty()
    }

    #[inline]
    fn on_received(&mut self, completion: &Completion) {
        let (index, Completion { qp, len, immediate, .. }) = (completion.id as u32, *completion);
        let Some(&link) = self.by_queue_pair.get(&qp) else { return self.receives.give(index) };
        if let Some(data) = immediate {
            self.receives.give(index);
            return self.notices.push_back((Notice::Signal { link, data }, None));
        }
        let Some(len) = len.map(|len| len as usize).filter(|len| (8..=MAX_PACKET).contains(len))
        else {
            self.receives.give(index);
            return self.fail(link, ErrorKind::Fabric);
        };
        let bytes = self.receives.slab.get(index).bytes(len);
        self.notices.push_back((Notice::Packet { link, bytes }, Some(index)));
        if let Some(connection) = self.connections.get(link) {
            connection.was_heard = true;
            if connection.state == State::Greeting {
                self.establish(link);
            }
        }
    }

    #[inline]
    fn on_sent(&mut self, completion: &Completion) {
        let Some(&link) = self.by_queue_pair.get(&completion.qp) else { return };
        let Some(connection) = self.connections.get(link) else { return };
        let Some(number) = connection.sends.number_of(completion.id) else { return };
        if completion.status != IBV_WC_SUCCESS {
            let is_silent = completion.status == IBV_WC_RETRY_EXC_ERR;
            let kind = if is_silent { ErrorKind::PeerUnreachable } else { ErrorKind::Fabric };
            return self.fail(link, kind);
        }
        connection.was_heard = true;
        self.credit += connection.sends.complete(number);
        self.release(link, None);
        if self.connections.get(link).is_some_and(|connection| connection.sends.needs_probe()) {
            self.probe(link);
        }
    }

    /// Reports the operations of a link that have ended, and frees what they held.
    pub(crate) fn release(&mut self, link: Link, failure: Option<ErrorKind>) {
        self.note_room();
        let Some(connection) = self.connections.get(link) else { return };
        while let Some(Held { context, local }) = connection.sends.release() {
            let mut old = [0; 8];
            match local {
                // SAFETY: the device has filled the buffer, and the sink is valid until the notice.
                Local::Incoming(buffer, sink) if failure.is_none() => unsafe {
                    racy_copy(sink.as_ptr().cast(), buffer.bytes(0).as_ptr().cast(), sink.len());
                },
                // SAFETY: the device is done with the buffer.
                Local::Fetched(buffer) => old = unsafe { buffer.bytes(8).cast().read() },
                Local::Pinned(_) => self.pins -= 1,
                _ => {}
            }
            if let Local::Outgoing(buffer) | Local::Incoming(buffer, _) | Local::Fetched(buffer) =
                local
            {
                self.staging.give(buffer);
            }
            drop(local);
            self.notices
                .extend(context.map(|context| (Notice::Finished { context, failure, old }, None)));
        }
    }

    #[inline]
    pub(crate) fn note_room(&mut self) {
        self.retry_due |= std::mem::take(&mut self.has_refused);
    }
}
