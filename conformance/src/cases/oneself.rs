//! Cases of other groups, in a job of one rank that is its own peer.

use super::completion::{counters_count_each_completion, events_report_each_completion_once};
use super::matching::{
    atomic_of_every_size, fetch_of_every_size, get_of_every_size, iovec_entries_sources_and_sinks,
    no_match_at_every_size, put_of_every_size, receive_of_every_size,
    strided_entries_sources_and_sinks, zero_length_messages_and_entries,
};
use super::offsets::long_puts_are_truncated;
use super::order::{fence_orders_writes, messages_match_in_posting_order};
use super::overflow::unexpected_puts_are_copied_in;
use super::triggers::every_verb_waits_for_its_threshold;

cases! {
    put_of_every_size: 1, "MAT-11";
    get_of_every_size: 1, "MAT-11";
    atomic_of_every_size: 1, "MAT-11";
    fetch_of_every_size: 1, "MAT-11";
    receive_of_every_size: 1, "MAT-11";
    no_match_at_every_size: 1, "MAT-11 MAT-4";
    strided_entries_sources_and_sinks: 1, "MAT-11 MAT-9";
    iovec_entries_sources_and_sinks: 1, "MAT-11 MAT-9";
    zero_length_messages_and_entries: 1, "MAT-11 MAT-10";
    long_puts_are_truncated: 1, "MAT-11 OFF-2";
    unexpected_puts_are_copied_in: 1, "MAT-11 OVF-4";
    events_report_each_completion_once: 1, "MAT-11 CMP-1";
    counters_count_each_completion: 1, "MAT-11 CMP-5";
    messages_match_in_posting_order: 1, "MAT-11 ORD-1";
    fence_orders_writes: 1, "MAT-11 ORD-2";
    every_verb_waits_for_its_threshold: 1, "MAT-11 TRG-1";
}
