//! The engine's hot paths, between two loopback endpoints on one thread. No cache line changes
//! cores, so these show the cost of the software alone; `unirma bench` shows the whole.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use unirma::{
    Access, Endpoint, EntryOptions, Lent, Match, Matched, Put, Remote, Result, Selector, Table,
    Value,
};

const LIMIT: Duration = Duration::from_secs(10);

struct Pair {
    initiator: Endpoint,
    target: Endpoint,
    /// The target's table, as each side names it.
    table: Table,
    to: Matched,
    /// A word of the target's, as each side names it.
    word: Lent<u64>,
    remote: Remote<u64>,
}

impl Pair {
    fn open() -> Result<Self> {
        let mut initiator = unirma::open_endpoint(&Selector::Loopback)?;
        let mut target = unirma::open_endpoint(&Selector::Loopback)?;
        let table = target.table(Table::any())?;
        let to = initiator.connect(&target.address())?.table(table.index());
        let word = target.alloc(1)?;
        let word = target.expose(word, Access::READ_WRITE)?;
        let remote = initiator.attach(word.key()?, LIMIT)?;
        Ok(Self { initiator, target, table, to, word, remote })
    }
}

/// Times the step that `prepare` returns, which does `elements` pieces of work.
fn bench<S: FnMut(&mut Pair) -> Result<()>>(
    criterion: &mut Criterion,
    (group, name): (&str, &str),
    elements: u64,
    prepare: impl FnOnce(&mut Pair) -> Result<S>,
) {
    let mut pair = Pair::open().unwrap();
    let mut step = prepare(&mut pair).unwrap();
    criterion
        .benchmark_group(group)
        .throughput(Throughput::Elements(elements))
        .bench_function(name, |bencher| bencher.iter(|| step(&mut pair).unwrap()));
    // On one thread, an orderly close would wait for a peer that cannot answer.
    pair.initiator.abandon();
    pair.target.abandon();
}

fn keyed(criterion: &mut Criterion) {
    bench(criterion, ("keyed", "put"), 1, |_| {
        Ok(|pair: &mut Pair| pair.initiator.put(&[black_box(1)], pair.remote))
    });
    bench(criterion, ("keyed", "fetch-add"), 1, |_| {
        Ok(|pair: &mut Pair| {
            black_box(pair.initiator.fetch_add(pair.remote, 1)?);
            Ok(())
        })
    });
}

fn matched(criterion: &mut Criterion) {
    for (name, depth) in [("append, put, wait", 1), ("4096 deep, in reverse", 4096)] {
        bench(criterion, ("matched", name), depth, |_| {
            let mut buffers = vec![vec![0u64]; depth as usize];
            let mut entries = Vec::with_capacity(buffers.len());
            Ok(move |Pair { initiator, target, table, to, .. }: &mut Pair| {
                for (tag, buffer) in (0..).zip(buffers.drain(..)) {
                    entries.push(target.append_once(*table, Match::bits(tag), buffer)?);
                }
                while let Some(entry) = entries.pop() {
                    let tag = entries.len() as u64;
                    initiator.put(&[tag], to.bits(tag))?;
                    buffers.push(target.wait(entry, LIMIT)?.0);
                }
                Ok(())
            })
        });
    }
    bench(criterion, ("matched", "unexpected, claim"), 1, |pair| {
        let overflow = EntryOptions::new(Access::WRITE).overflow();
        pair.target.append(pair.table, Match::ANY, &pair.word, overflow)?;
        Ok(|Pair { initiator, target, table, to, .. }: &mut Pair| {
            initiator.put(&[1u64], to.bits(7))?;
            target.progress();
            assert!(target.claim(*table, Match::bits(7), LIMIT)?.is_some());
            Ok(())
        })
    });
}

fn completion(criterion: &mut Criterion) {
    bench(criterion, ("completion", "put, event"), 1, |pair| {
        let queue = pair.initiator.queue(16)?;
        Ok(move |Pair { initiator, remote, .. }: &mut Pair| {
            initiator.post(Put::new(&[1], *remote).on_remote(queue))?;
            black_box(initiator.wait(queue, LIMIT)?);
            Ok(())
        })
    });
    bench(criterion, ("completion", "arm, count, fire"), 1, |pair| {
        let (gate, fired) = (pair.initiator.counter()?, pair.initiator.counter()?);
        let mut count = 0;
        Ok(move |Pair { initiator, remote, .. }: &mut Pair| {
            count += 1;
            initiator
                .when(gate.reaches(count), Put::new(Value(count), *remote).on_remote(fired))?;
            initiator.post(gate.add(1))?;
            initiator.wait(fired.reaches(count), LIMIT).map(drop)
        })
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for group in [keyed, matched, completion] {
        group(&mut criterion);
    }
    criterion.final_summary();
}
