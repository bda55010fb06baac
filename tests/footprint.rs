//! The resident memory of endpoints and of their peers.

use std::time::Duration;

use unirma::{Access, Counter, Endpoint, Lent, Match, Result, Selector, Table};

const KIB: usize = 1 << 10;
const PEERS: usize = 16;
const BURST: u64 = 1000;
/// Enough to touch every page of every ring.
const BURSTS: u64 = 40;

/// A page that is mapped twice counts twice, as it would in two processes.
fn resident() -> usize {
    let rollup = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = rollup.lines().find_map(|line| line.strip_prefix("Rss:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * KIB
}

/// An endpoint that counts the messages it is sent.
struct Node {
    ep: Endpoint,
    arrived: Counter,
}

impl Node {
    fn open() -> Result<Self> {
        let mut ep = unirma::open_endpoint(&Selector::Loopback)?;
        let (table, arrived) = (ep.table(Table::at(0))?, ep.counter()?);
        ep.append(table, Match::ANY, Lent::new(vec![0u64]), Access::WRITE.notify(arrived))?;
        ep.progress();
        Ok(Self { ep, arrived })
    }

    /// Sends a burst, as far ahead of the receiver as it is allowed to get.
    fn send_to(&mut self, other: &mut Self) -> Result<()> {
        let to = self.ep.connect(&other.ep.address())?.table(0);
        let expected = other.ep.count(other.arrived)?.success + BURST;
        let mut unsent = BURST;
        other.ep.wait_until(Duration::from_secs(60), |receiver| {
            while unsent > 0
                && !matches!(
                    self.ep.try_post(unirma::Put::new(&[unsent], to))?,
                    unirma::Posting::Retry(_)
                )
            {
                unsent -= 1;
            }
            self.ep.progress();
            Ok((receiver.count(other.arrived)?.success == expected).then_some(()))
        })
    }
}

// One test, because another running beside it would be measured too.
#[test]
fn endpoints_and_their_peers_are_small() -> Result<()> {
    let at_start = resident();
    let mut hub = Node::open()?;
    let first = resident() - at_start;
    assert!(first < 4096 * KIB, "the first idle endpoint costs {} KiB", first / KIB);

    let mut spokes = (0..PEERS).map(|_| Node::open()).collect::<Result<Vec<_>>>()?;
    let when_idle = resident();
    let idle = (when_idle - at_start) / (1 + PEERS);
    assert!(idle < 4096 * KIB, "an idle endpoint costs {} KiB", idle / KIB);

    for _ in 0..BURSTS {
        for spoke in &mut spokes {
            spoke.send_to(&mut hub)?;
            hub.send_to(spoke)?;
        }
    }
    // Both ends of each pair are in this process, and each has gained one peer.
    let peer = (resident() - when_idle) / (2 * PEERS);
    println!("first endpoint {first}, idle endpoint {idle}, peer {peer} bytes");
    assert!((1..256 * KIB).contains(&peer), "a peer costs {} KiB", peer / KIB);

    // On one thread, an orderly close would wait for peers that cannot answer.
    spokes.into_iter().chain([hub]).for_each(|node| node.ep.abandon());
    Ok(())
}
