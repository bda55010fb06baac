//! Loopback's heap, boards and direct access.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use rma_backend_loopback::Loopback;
use rma_core::ErrorKind;
use rma_core::transport::{Block, Direction, SharedMemory, Sleep, Transport};

use crate::support::{Blocking, Child, Heard, LIMIT, linger, open, packet};

fn alloc(endpoint: &mut Loopback, len: usize) -> Block {
    Transport::alloc(endpoint, len).unwrap().unwrap()
}

fn bytes(block: &mut Block) -> &mut [u8] {
    // SAFETY: a block owns its bytes.
    unsafe { NonNull::slice_from_raw_parts(block.start(), block.size()).as_mut() }
}

fn word<'a>(at: NonNull<u8>) -> &'a AtomicU64 {
    // SAFETY: the tests pass aligned, shared memory, and keep it mapped while they use it.
    unsafe { at.cast().as_ref() }
}

#[test]
fn blocks_are_zero_aligned_and_apart() {
    let (mut endpoint, mut rng) = (open(), fastrand::Rng::with_seed(3));
    let mut blocks: Vec<(Block, u8)> = Vec::new();
    for _ in 0..2000 {
        let longest = [2, 300, 20_000, 600_000][rng.usize(..4)];
        let (mut block, mark) = (alloc(&mut endpoint, rng.usize(..longest)), rng.u8(1..));
        assert!(block.start().addr().get().is_multiple_of(Block::ALIGN));
        assert!(bytes(&mut block).iter().all(|&byte| byte == 0));
        assert!(endpoint.locate(bytes(&mut block).into()).1);
        bytes(&mut block).fill(mark);
        blocks.push((block, mark));
        if blocks.len() > 50 {
            let (mut block, mark) = blocks.swap_remove(rng.usize(..50));
            assert!(bytes(&mut block).iter().all(|&byte| byte == mark));
        }
    }
}

#[test]
fn absurd_sizes_are_refused() {
    for len in [usize::MAX, usize::MAX / 2] {
        assert_eq!(Transport::alloc(&mut open(), len).unwrap_err().kind(), ErrorKind::Limit);
    }
}

#[test]
fn a_peer_in_this_process_maps_any_place() {
    let (mut owner, mut user) = (open(), open());
    let link = user.connect(&owner.address()).unwrap();
    assert!(user.neighbour(link).unwrap().same_process);
    let (mut block, private) = (alloc(&mut owner, 100), [0u8; 100]);
    for (memory, mappable) in [(&*bytes(&mut block), true), (&private[..], false)] {
        let (place, found) = owner.locate(memory.into());
        assert_eq!(found, mappable);
        assert_eq!(user.map(link, place + 9, 91), Some(NonNull::from(&memory[9])));
    }
}

#[test]
fn another_process_maps_the_heap_and_copies_the_rest() {
    const LARGE: usize = 65 << 20;
    let mut parent = open();
    let name = "memory::another_process_maps_the_heap_and_copies_the_rest";
    let child = Child::spawn(name, &parent, |mut child, to| {
        let link = child.connect(to).unwrap();
        let mut blocks = [8, LARGE].map(|len| alloc(&mut child, len));
        let mut private = vec![3u8; 100_000];
        word(child.directory()).store(11, SeqCst);
        let [small, large] = blocks.each_mut().map(|block| child.locate(bytes(block).into()).0);
        let places = [small, large, child.locate(NonNull::from(&mut private[..])).0];
        child.put(link, bytemuck::bytes_of(&places));
        child.receive();
        assert_eq!((bytes(&mut blocks[0])[7], bytes(&mut blocks[1])[LARGE - 1]), (1, 1));
        assert_eq!(private[4..7], [3, 4, 4]);
        child.put(link, &packet(0, 8));
        linger(child);
    });
    let (link, places) = parent.receive();
    let [small, large, private]: [u64; 3] = bytemuck::pod_read_unaligned(&places);
    let neighbour = parent.neighbour(link).unwrap();
    assert!(neighbour.can_copy && !neighbour.same_process);
    assert_eq!(word(neighbour.directory).load(SeqCst), 11);
    for (place, len) in [(small, 8), (large, LARGE)] {
        // SAFETY: the child keeps the block, and waits.
        unsafe { parent.map(link, place, len).unwrap().add(len - 1).write(1) };
    }
    for (place, len) in [(private, 1), (0, 1), (small, 1 << 30), (large, usize::MAX), (1 << 40, 1)]
    {
        assert_eq!(parent.map(link, place, len), None);
    }
    let copy = |parent: &mut Loopback, direction, local: &mut [u8], place| {
        // SAFETY: the child keeps the vector, and waits.
        unsafe { parent.copy(link, direction, local.into(), place) }
    };
    let mut local = vec![0u8; 100_000];
    copy(&mut parent, Direction::Pull, &mut local, private).unwrap();
    assert_eq!(local, [3; 100_000]);
    copy(&mut parent, Direction::Push, &mut [4, 4], private + 5).unwrap();
    parent.put(link, &packet(0, 8));
    parent.receive();
    drop(child);
    assert_eq!(copy(&mut parent, Direction::Pull, &mut local, private), Err(ErrorKind::PeerGone));
}

#[test]
fn a_board_is_seen_without_a_poll_until_its_keeper_dies() {
    let mut owner = open();
    let name = "memory::a_board_is_seen_without_a_poll_until_its_keeper_dies";
    let child = Child::spawn(name, &owner, |mut child, to| {
        let link = child.connect(to).unwrap();
        word(child.neighbour(link).unwrap().board).store(5, SeqCst);
        linger(child);
    });
    let marked = |owner: &mut Loopback| owner.any_board(&mut |board| word(board).load(SeqCst) == 5);
    let start = Instant::now();
    while !marked(&mut owner) {
        assert!(start.elapsed() < LIMIT);
        std::thread::yield_now();
    }
    assert!(!owner.any_board(&mut |board| word(board).load(SeqCst) != 5));
    let link = owner.connect(&child.address).unwrap();
    let board = owner.board_of(link).unwrap();
    drop(child);
    assert_eq!(owner.hear(), Heard::Gone(link));
    assert!(!marked(&mut owner));
    assert_eq!(word(board).load(SeqCst), 5, "the board lasts until the link is disconnected");
}

#[test]
fn a_board_keeps_its_address_when_its_keeper_reconnects() {
    let (mut visitor, mut host) = (open(), open());
    let mut first_board = None;
    for visit in 1..4 {
        let link = visitor.connect(&host.address()).unwrap();
        assert_eq!(word(visitor.neighbour(link).unwrap().board).swap(visit, SeqCst), 0);
        visitor.put(link, &packet(0, 8));
        let (back, _) = host.receive();
        let board = *first_board.get_or_insert(host.board_of(back).unwrap());
        assert_eq!(word(board).load(SeqCst), visit);
        visitor.disconnect(link);
    }
}

#[test]
fn a_writer_wakes_a_peer_that_watches_memory() {
    let (mut owner, mut writer) = (open(), open());
    let link = writer.connect(&owner.address()).unwrap();
    // SAFETY: the link stays connected.
    let watching = unsafe { writer.neighbour(link).unwrap().watching.as_ref() };
    owner.settle();
    for watches in [false, true] {
        let (mut sleep, start) = (Sleep::new(LIMIT, watches), Instant::now());
        assert!(owner.arm(&mut sleep));
        assert_eq!(watching.load(SeqCst) != 0, watches);
        writer.wake(link);
        sleep.run();
        assert!(watching.load(SeqCst) == 0 && start.elapsed() < LIMIT);
        owner.disarm();
    }
}
