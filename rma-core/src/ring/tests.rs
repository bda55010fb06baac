use super::*;
use crate::transport::Block;

fn ring() -> (Block, Producer, Consumer) {
    let block = Block::on_heap(BYTES).unwrap();
    // SAFETY: the block is zeroed and aligned, and each test keeps it to the end.
    let (producer, consumer) =
        unsafe { (Producer::new(block.start()), Consumer::new(block.start())) };
    (block, producer, consumer)
}

fn len_of(n: u32) -> usize {
    let mut rng = fastrand::Rng::with_seed(n.into());
    let longest = [MAX_INLINE + 2, MAX_INLINE + 2, 2000, MAX_LEN][rng.usize(..4)];
    rng.usize(MIN_LEN..=longest)
}

fn send(producer: &mut Producer, n: u32, len: usize) -> bool {
    producer.send(len, |bytes| bytes.fill((n % 251) as u8))
}

fn check(packet: NonNull<[u8]>, n: u32, len: usize) {
    assert!(packet.cast::<u64>().is_aligned());
    // SAFETY: callers have not polled since.
    assert!(unsafe { packet.as_ref() } == vec![(n % 251) as u8; len], "packet {n} is wrong");
}

#[test]
fn packets_cross_threads_in_order() {
    let (_block, mut producer, mut consumer) = ring();
    let sender = std::thread::spawn(move || {
        for n in 0..50_000 {
            while !send(&mut producer, n, len_of(n)) {
                std::thread::yield_now();
            }
        }
    });
    let mut n = 0;
    while n < 50_000 {
        match consumer.poll(|| ()) {
            Some(packet) => {
                check(packet, n, len_of(n));
                n += 1;
            }
            None => std::thread::yield_now(),
        }
    }
    sender.join().unwrap();
}

#[test]
fn a_full_ring_spares_the_packet_being_read_and_says_when_it_has_room() {
    for len in [MIN_LEN, MAX_INLINE, MAX_INLINE + 1, 5000, MAX_LEN] {
        let (_block, mut producer, mut consumer) = ring();
        let mut sent = 0;
        while send(&mut producer, sent, len) {
            sent += 1;
        }
        for n in 0..2000 {
            let (before, mut told) = (sent, false);
            let packet = consumer.poll(|| told = true).expect("the producer is stuck");
            while send(&mut producer, sent, len) {
                sent += 1;
            }
            assert!(told || sent == before);
            check(packet, n, len);
        }
    }
}

#[test]
fn a_drained_ring_takes_any_packet_even_as_its_counts_wrap() {
    let (_block, mut producer, mut consumer) = ring();
    let (packets, bulk) = (0u32.wrapping_sub(4 * SLOTS), 0u32.wrapping_sub(4 * BULK_BYTES));
    for at in [&mut producer.at, &mut consumer.at] {
        (at.packets, at.bulk) = (packets, bulk);
    }
    producer.discard_backlog();
    for n in 0..5000 {
        assert!(producer.has_room(MAX_LEN) && send(&mut producer, n, len_of(n)));
        check(consumer.poll(|| ()).unwrap(), n, len_of(n));
        assert!(consumer.is_empty());
    }
}

#[test]
fn false_lengths_stay_inside_the_ring() {
    let (block, mut producer, mut consumer) = ring();
    for len in [0, 7, MAX_LEN as u32 + 1, u32::MAX].repeat(100) {
        producer.at.announcement().store(pack(producer.at.packets + 1, len), Release);
        producer.at.packets += 1;
        let packet = consumer.poll(|| ()).unwrap();
        let offset = packet.addr().get() - block.start().addr().get();
        assert!(packet.len() >= MIN_LEN && offset + packet.len() <= BYTES);
    }
}
