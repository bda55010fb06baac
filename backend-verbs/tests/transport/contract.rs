//! What the transport promises on any device.

use std::ptr::NonNull;
use std::thread;
use std::time::{Duration, Instant};

use rma_core::transport::{AtomicOp, AtomicSpec, ErrorKind, NativeOp, Sleep, Transport};

use crate::support::*;

macro_rules! on_each_device {
    ($($case:ident)*) => {$(
        mod $case {
            use crate::support;

            #[test]
            fn stub() {
                super::$case(support::stub);
            }

            #[test]
            fn tiny_stub() {
                super::$case(|| support::on(support::tiny_spec()).0);
            }

            #[test]
            #[cfg(feature = "device-tests")]
            fn real() {
                super::$case(support::real);
            }
        }
    )*};
}

on_each_device! {
    a_stream_outruns_its_receiver_and_arrives_in_order
    simultaneous_connects_make_one_link
    an_endpoint_reaches_itself
    a_completion_ends_a_sleep
    a_disconnected_peer_arrives_on_a_new_link
    a_peer_that_is_gone_gets_a_link_and_goes_down
    any_local_memory_is_written_and_read
    a_run_of_small_writes_all_finish
    signals_follow_their_data
    atomics_return_the_old_word
    a_bad_key_takes_the_link_down_and_it_can_be_made_again
}

fn a_stream_outruns_its_receiver_and_arrives_in_order(open: fn() -> Node) {
    const COUNT: usize = 1500;
    let nth = |n: usize| packet(n, [8, 33, 256, 257, 8, 64, 8192][n % 7]);
    let (mut sender, mut receiver) = (open(), open());
    let link = sender.connect(&receiver);
    let sending = thread::spawn(move || {
        for n in 0..COUNT {
            if !sender.try_send(link, &nth(n)) {
                sender.until(|sender| sender.try_send(link, &nth(n)));
            }
        }
        sender.until(|sender| sender.verbs.is_drained());
    });
    receiver.until(|receiver| !receiver.packets.is_empty());
    thread::sleep(Duration::from_millis(500));
    receiver.until(|receiver| !receiver.downs.is_empty());
    sending.join().unwrap();
    let link = receiver.packets[0].0;
    assert!(receiver.packets.into_iter().eq((0..COUNT).map(|n| (link, nth(n)))));
    assert_eq!(receiver.downs, [(link, true)]);
}

fn simultaneous_connects_make_one_link(open: fn() -> Node) {
    let (mut a, mut b) = (open(), open());
    let (to_b, to_a) = (a.connect(&b), b.connect(&a));
    assert!(a.try_send(to_b, &packet(1, 8)) && b.try_send(to_a, &packet(2, 999)));
    both(&mut a, &mut b, |a, b| a.packets.len() + b.packets.len() == 2);
    assert_eq!(a.packets, [(to_b, packet(2, 999))]);
    assert_eq!(b.packets, [(to_a, packet(1, 8))]);
    assert_eq!(a.connect(&b), to_b);
}

fn an_endpoint_reaches_itself(open: fn() -> Node) {
    let mut node = open();
    let link = node.verbs.connect(&node.verbs.address()).unwrap();
    (0..300).for_each(|n| node.until(|node| node.try_send(link, &packet(n, 8 + n))));
    node.until(|node| node.packets.len() == 300);
    assert!(node.packets.drain(..).eq((0..300).map(|n| (link, packet(n, 8 + n)))));
    let (target, remote) = node.expose(100);
    node.run(link, NativeOp::Write(Memory::new(100).set(&[5; 100]).0), remote).unwrap();
    assert_eq!(target.get(), [5; 100]);
}

fn a_completion_ends_a_sleep(open: fn() -> Node) {
    let (mut a, mut b) = (open(), open());
    let (link, _) = join(&mut a, &mut b);
    // Sleeps are cut short every 200 ms, so rounds that each lost their wake-up would take longer.
    let (rounds, start) = (400, Instant::now());
    for n in 1..=rounds {
        let mut sleep = Sleep::new(LIMIT, false);
        let sleeps = b.verbs.arm(&mut sleep);
        a.until(|a| a.try_send(link, &packet(n, 8)));
        if sleeps {
            sleep.run();
        }
        b.verbs.disarm();
        b.until(|b| b.packets.len() == n);
    }
    assert!(start.elapsed() < LIMIT);
}

fn a_disconnected_peer_arrives_on_a_new_link(open: fn() -> Node) {
    let (mut a, mut b) = (open(), open());
    let (to_b, to_a) = join(&mut a, &mut b);
    b.verbs.disconnect(to_a);
    assert!(a.try_send(to_b, &packet(1, 8)));
    b.until(|b| !b.packets.is_empty());
    let link = b.connect(&a);
    assert_eq!(b.packets, [(link, packet(1, 8))]);
    b.verbs.disconnect(link);
    drop(a);
    b.stays_up(Duration::from_millis(300));
}

fn a_peer_that_is_gone_gets_a_link_and_goes_down(open: fn() -> Node) {
    let address = open().verbs.address();
    let mut node = open();
    let link = node.verbs.connect(&address).unwrap();
    let write = NativeOp::Write(NonNull::from(&[1u8; 8][..]));
    assert!(
        node.try_send(link, &packet(0, 999)) && node.try_start(link, write, Default::default(), 1)
    );
    node.until(|node| !node.downs.is_empty());
    assert_eq!(std::mem::take(&mut node.finished), [(1, Err(ErrorKind::PeerGone))]);
    assert!((0..1000).all(|n| node.try_send(link, &packet(n, 999))) && node.verbs.is_drained());
    assert_eq!(node.run(link, write, Default::default()), Err(ErrorKind::PeerGone));
    assert_eq!(node.downs, [(link, true)]);
}

fn any_local_memory_is_written_and_read(open: fn() -> Node) {
    let (mut a, mut b) = (open(), open());
    let (link, _) = join(&mut a, &mut b);
    let most = a.verbs.capabilities().native.unwrap().max_transfer;
    let (target, remote) = b.expose(most + 4);
    let block = a.verbs.alloc(most + 1).unwrap().unwrap();
    let pooled = Memory(NonNull::slice_from_raw_parts(block.start(), most + 1));
    for (kind, local) in
        [Memory::new(most + 1), a.expose(most + 1).0, pooled].into_iter().enumerate()
    {
        for len in [1, 8, 255, 256, 257, 8192, 8193, most] {
            let (local, bytes) = (local.part(1, len), &packet(kind + len, len + 8)[8..]);
            target.part(0, len + 4).set(&vec![0; len + 4]);
            a.run(link, NativeOp::Write(local.set(bytes).0), at(remote, 3)).unwrap();
            assert!(target.part(0, len + 4).get() == [&[0; 3], bytes, &[0]].concat());
            a.run(link, NativeOp::Read(local.set(&vec![0; len]).0), at(remote, 3)).unwrap();
            assert!(local.get() == bytes, "{len} bytes of kind {kind}");
        }
    }
    // SAFETY: the memory is never freed.
    assert!(unsafe { a.verbs.start(link, NativeOp::Write(target.0), remote, 0) }.is_err());
}

fn a_run_of_small_writes_all_finish(open: fn() -> Node) {
    let (mut a, mut b) = (open(), open());
    let (link, _) = join(&mut a, &mut b);
    let ((target, remote), source) = (b.expose(8 * 1000), Memory::new(8));
    for n in 0..1000 {
        let write = NativeOp::Write(source.set(&packet(n, 8)).0);
        if !a.try_start(link, write, at(remote, 8 * n), n as u64) {
            a.until(|a| a.try_start(link, write, at(remote, 8 * n), n as u64));
        }
    }
    a.until(|a| a.finished.len() == 1000);
    assert!(a.finished.into_iter().eq((0..1000).map(|n| (n, Ok(0)))));
    assert!(target.get() == (0..1000).flat_map(|n| packet(n, 8)).collect::<Vec<_>>());
}

fn signals_follow_their_data(open: fn() -> Node) {
    let (mut a, mut b) = (open(), open());
    let (to_b, to_a) = join(&mut a, &mut b);
    let ((target, remote), source) = (b.expose(9000), Memory::new(9000));
    // Each uses up a receive, and there are more of them than receives.
    for n in 0..300 {
        let (bytes, data) = (packet(n, [8, 300, 9000][n % 3]), 0x8102_0000 + n as u32);
        let signal = NativeOp::Signal(source.part(0, bytes.len()).set(&bytes).0, data);
        a.run(to_b, signal, remote).unwrap();
        b.until(|b| std::mem::take(&mut b.signals) == [(to_a, data)]);
        assert!(target.part(0, bytes.len()).get() == bytes);
    }
}

fn atomics_return_the_old_word(open: fn() -> Node) {
    let (mut a, mut b) = (open(), open());
    let (link, _) = join(&mut a, &mut b);
    let (target, remote) = b.expose(24);
    let mut old = 0;
    for (op, value, operand, new) in [
        (AtomicOp::Sum, 1 << 40, 0, 1 << 40),
        (AtomicOp::Sum, -3i64, 0, (1 << 40) - 3),
        (AtomicOp::SwapIfEqual, 9, 0, (1 << 40) - 3),
        (AtomicOp::SwapIfEqual, 9, (1 << 40) - 3, 9i64),
    ] {
        let op = NativeOp::Atomic(AtomicSpec::new::<i64>(op, operand), value.to_ne_bytes());
        assert_eq!(a.run(link, op, at(remote, 8)), Ok(old as u64));
        assert_eq!(target.get(), bytemuck::bytes_of(&[0, new, 0]));
        old = new;
    }
}

fn a_bad_key_takes_the_link_down_and_it_can_be_made_again(open: fn() -> Node) {
    let (mut a, mut b) = (open(), open());
    let (to_b, to_a) = join(&mut a, &mut b);
    let target = Memory::new(8);
    // SAFETY: the memory is never freed.
    let read_only = unsafe { b.verbs.register(target.0, false) }.unwrap().remote;
    let write = NativeOp::Write(NonNull::from(&[1u8; 8][..]));
    assert_eq!(a.run(to_b, write, read_only), Err(ErrorKind::Fabric));
    both(&mut a, &mut b, |a, b| a.downs.len() + b.downs.len() == 2);
    assert_eq!((a.downs[0], b.downs[0], target.get()), ((to_b, false), (to_a, false), vec![0; 8]));
    a.verbs.disconnect(to_b);
    b.verbs.disconnect(to_a);
    join(&mut a, &mut b);
}
