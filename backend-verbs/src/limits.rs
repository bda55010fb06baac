//! The sizes of an endpoint's queues, within what its device allows.

use std::time::Duration;

use rma_core::{Error, ErrorKind, Result};
use unirma_rdma_sys::*;

use crate::device::Device;
use crate::ibv::Queues;

pub const MAX_PACKET: usize = 8 << 10;
/// The most inline data that a queue pair is asked to take.
pub const MAX_INLINE: usize = 256;

#[derive(Clone, Copy)]
pub struct Limits {
    pub completions: u32,
    /// The depth of the shared receive queue.
    pub receives: u32,
    /// The depth of each queue of the datagram queue pair.
    pub datagrams: u32,
    /// The depth of each connection's send queue.
    pub depth: u32,
    /// Each has two completions set aside, for a request and a probe, so that none starves.
    pub connections: u32,
    /// How many other requests may be outstanding in all. Any of them may complete if it fails.
    pub requests: i32,
    /// Zero until [`Limits::find_inline`].
    pub inline: u32,
    pub max_transfer: usize,
    pub atomics: bool,
}

impl Limits {
    pub fn of(device: &Device) -> Result<Self> {
        let attr = &device.attr;
        let within = |wish: u32, limit: i32| wish.min(limit.max(0) as u32);
        let completions = within((1 << 14) - 1, attr.max_cqe);
        let receives = within(256, attr.max_srq_wr).min(completions / 4);
        let datagrams = within(256, attr.max_qp_wr).min(completions / 8);
        let sends = completions - receives - 2 * datagrams;
        let depth = within(128, attr.max_qp_wr);
        let max_message = device.port_attr.max_msg_sz as usize;
        if depth.min(receives).min(datagrams) < 4 || max_message < MAX_PACKET {
            let cause = format!("the queues or messages of {} are too small", device.name);
            return Err(Error::new(ErrorKind::Unavailable, cause));
        }
        Ok(Self {
            completions,
            receives,
            datagrams,
            depth,
            connections: sends / 3,
            requests: (sends / 3) as i32,
            inline: 0,
            // Longer requests would pin more of the memory that is not registered. Soft-RoCE is so
            // slow that they would also hold up the packets behind them.
            max_transfer: max_message.min(if device.is_emulated() { 64 << 10 } else { 1 << 20 }),
            atomics: attr.atomic_cap != IBV_ATOMIC_NONE,
        })
    }

    /// No call reports the limit on inline data, so this tries smaller and smaller sizes.
    pub fn find_inline(&mut self, queues: &std::sync::Arc<Queues>) -> Result<()> {
        for inline in [MAX_INLINE as u32, 192, 128, 96, 64, 32] {
            self.inline = inline;
            if queues.pair(IBV_QPT_RC, self.connection()).is_ok() {
                return Ok(());
            }
        }
        self.inline = 0;
        queues.pair(IBV_QPT_RC, self.connection()).map(drop)
    }

    pub fn connection(&self) -> ibv_qp_cap {
        let (max_send_wr, max_inline_data) = (self.depth, self.inline);
        ibv_qp_cap { max_send_wr, max_send_sge: 1, max_inline_data, ..Default::default() }
    }
}

/// The `timeout` and `retry_cnt` with which a NIC gives up as late as it can within `limit`.
///
/// It tries `retry_cnt + 1` times, for 4.096 µs × 2^`timeout` each. Soft-RoCE takes a count of 7
/// to mean for ever.
pub fn retries_within(limit: Duration) -> (u8, u8) {
    let total = |&(timeout, retries): &(u8, u8)| (4096u128 << timeout) * u128::from(retries + 1);
    let choices = (1..32).flat_map(|timeout| (3..=6).map(move |retries| (timeout, retries)));
    choices.filter(|choice| total(choice) <= limit.as_nanos()).max_by_key(total).unwrap_or((1, 3))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_take_most_of_the_limit_and_no_more() {
        for seconds in 1..=6 * 3600 {
            let (timeout, retries) = retries_within(Duration::from_secs(seconds));
            let total = 4.096e-6 * f64::from(timeout).exp2() * f64::from(retries + 1);
            assert!((0.8..=1.0).contains(&(total / seconds as f64)), "{seconds} s gives {total}");
        }
    }
}
