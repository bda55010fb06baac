//! The device's limits, and what each operation costs it. The stub aborts if a limit is broken.

use std::ptr::NonNull;

use rma_core::transport::{AtomicOp, AtomicSpec, NativeOp, Transport};
use unirma_verbs_stub::{Device, Spec};

use crate::support::*;

#[test]
fn a_lone_small_write_is_one_inline_request() {
    let ((mut a, device), mut b) = (on(Spec::default()), stub());
    let (link, _) = join(&mut a, &mut b);
    let ((target, remote), before) = (b.expose(8), device.counts());
    assert!(a.try_start(link, NativeOp::Write(NonNull::from(&[1u8; 8][..])), remote, 0));
    let after = device.counts();
    assert_eq!(target.get(), [1; 8]);
    assert_eq!((after.requests - before.requests, after.inline - before.inline), (1, 1));
}

#[test]
fn small_writes_behind_unsignalled_packets_finish_at_the_next_poll() {
    let (mut a, mut b) = (stub(), stub());
    let (link, _) = join(&mut a, &mut b);
    let (remote, write) = (b.expose(8).1, NativeOp::Write(NonNull::from(&[1u8; 8][..])));
    assert!((0..6).all(|n| a.try_send(link, &packet(n, 8))));
    assert!((0..3).all(|n| a.try_start(link, write, remote, n)));
    a.poll();
    assert_eq!(a.finished, [(0, Ok(0)), (1, Ok(0)), (2, Ok(0))]);
}

#[test]
fn a_burst_shares_doorbells_and_signals() {
    let ((mut a, device), mut b) = (on(Spec::default()), stub());
    let (link, _) = join(&mut a, &mut b);
    let before = device.counts();
    assert!((0..120).all(|n| a.try_send(link, &packet(n, 8))));
    both(&mut a, &mut b, |_, b| b.packets.len() == 120);
    let after = device.counts();
    assert!(after.doorbells - before.doorbells <= 20 && after.signalled - before.signalled <= 5);
}

#[test]
fn peers_that_stall_and_then_die_neither_overrun_a_queue_nor_starve_another() {
    let (mut hub, _) = on(Spec { max_qp_wr: 16, max_cqe: 64, ..Spec::default() });
    let mut stalled: Vec<_> = (0..9).map(|_| on(tiny_spec()).0).collect();
    let mut accepted = 0;
    for peer in &mut stalled {
        let (link, _) = join(&mut hub, peer);
        let write = NativeOp::Write(NonNull::from(&[1u8; 8][..]));
        let remote = peer.expose(8).1;
        for _ in 0..50 {
            hub.try_send(link, &packet(0, 8));
            accepted += usize::from(hub.try_start(link, write, remote, 0));
            hub.poll();
        }
        assert!(!hub.try_send(link, &packet(0, 8)));
    }
    let mut lively = stub();
    let (link, _) = join(&mut hub, &mut lively);
    (0..100).for_each(|n| hub.until(|hub| hub.try_send(link, &packet(n, 8))));
    both(&mut hub, &mut lively, |_, lively| lively.packets.len() == 100);
    drop(stalled);
    hub.until(|hub| hub.downs.len() == 9);
    assert_eq!(hub.finished.len(), accepted);
}

#[test]
fn too_many_peers_are_refused_with_the_limit() {
    let (mut hub, _) = on(tiny_spec());
    let peers: Vec<_> = (0..20).map(|_| on(tiny_spec()).0).collect();
    let error = peers.iter().find_map(|peer| hub.verbs.connect(&peer.verbs.address()).err());
    assert!(error.unwrap().to_string().contains("at most 17 peers"));
}

#[test]
fn a_low_locked_memory_limit_is_named() {
    let names_it =
        |error: rma_core::Error| assert!(error.to_string().contains("`ulimit -l`"), "{error}");
    Device::plug(Spec { memlock: 64 << 10, ..Spec::default() });
    names_it(open_stub("").unwrap_err());
    let ((mut a, _), mut b) = (on(Spec { memlock: 3 << 20, ..Spec::default() }), stub());
    let (link, _) = join(&mut a, &mut b);
    let (large, remote) = b.expose(1 << 20);
    names_it(a.verbs.alloc(1 << 20).unwrap_err());
    // SAFETY: the memory is never freed.
    unsafe {
        names_it(a.verbs.register(large.0, true).unwrap_err());
        names_it(a.verbs.start(link, NativeOp::Write(large.0), remote, 0).unwrap_err());
    }
    // There is room for one of these at a time.
    let write = NativeOp::Write(Memory::new(400 << 10).0);
    assert!(a.try_start(link, write, remote, 1) && !a.try_start(link, write, remote, 2));
    a.until(|a| a.try_start(link, write, remote, 2));
    a.until(|a| a.finished == [(1, Ok(0)), (2, Ok(0))]);
}

#[test]
fn blocks_are_pooled_zeroed_and_outlive_the_transport() {
    let ((mut a, device), mut b) = (on(Spec::default()), stub());
    let (link, _) = join(&mut a, &mut b);
    let (remote, _kept) = (b.expose(1 << 16).1, a.verbs.alloc(0).unwrap());
    let before = device.counts().registrations;
    let mut blocks = Vec::new();
    for n in 0..200 {
        let block = a.verbs.alloc(1 + n * 97).unwrap().unwrap();
        let memory = Memory(NonNull::slice_from_raw_parts(block.start(), block.size()));
        assert!(block.start().addr().get() % 256 == 0 && memory.get() == vec![0; block.size()]);
        a.run(link, NativeOp::Write(memory.set(&vec![7; block.size()]).0), remote).unwrap();
        blocks.push((block, memory));
        blocks.drain(..blocks.len().saturating_sub(5));
    }
    assert_eq!(device.counts().registrations, before);
    assert!(a.verbs.alloc(usize::MAX).is_err());
    drop(a);
    let left = device.counts();
    assert_eq!((left.locked, left.queue_pairs, left.contexts), (0, 0, 0));
    assert!(blocks.iter().all(|(block, memory)| memory.get() == vec![7; block.size()]));
}

#[test]
fn a_read_only_registration_is_not_used_as_a_sink() {
    let (mut a, mut b) = (stub(), stub());
    let (link, _) = join(&mut a, &mut b);
    let (sink, (source, remote)) = (Memory::new(9000), b.expose(9000));
    source.set(&[3; 9000]);
    // SAFETY: the memory is never freed.
    unsafe { a.verbs.register(sink.0, false) }.unwrap();
    a.run(link, NativeOp::Read(sink.0), remote).unwrap();
    assert_eq!(sink.get(), [3; 9000]);
}

#[test]
fn a_device_without_atomics_offers_none() {
    let ((mut a, _), mut b) = (on(Spec { atomics: false, ..Spec::default() }), stub());
    let (link, _) = join(&mut a, &mut b);
    a.expose(8);
    assert_eq!(a.verbs.capabilities().native.unwrap().atomics, [0; 12]);
    let add = NativeOp::Atomic(AtomicSpec::new(AtomicOp::Sum, 0u64), [0; 8]);
    // SAFETY: an atomic has no local memory.
    assert!(unsafe { a.verbs.start(link, add, b.expose(8).1, 0) }.is_err());
}
