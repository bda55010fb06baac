//! Once warm, small operations allocate nothing: to oneself, and between two threads.

use std::hint::black_box;
use std::thread;
use std::time::Duration;

use allocation_counter::measure;
use unirma::{
    Access, Atomic, AtomicOp, Counter, Endpoint, Job, Lent, Match, Peer, Put, Queue, Remote,
    Result, Selector, Table, Value,
};

const LIMIT: Duration = Duration::from_secs(60);
/// Enough to take every ring round several times.
const STEPS: u64 = 10_000;
const DATA: u16 = 0;
const MEETINGS: u16 = 1;

/// A rank that does to its peer what its peer does to it.
struct Rank {
    ep: Endpoint,
    peer: Peer,
    table: Table,
    queue: Queue,
    counter: Counter,
    mine: Lent<u64>,
    theirs: Remote<u64>,
    /// Counts the signals on `mine`.
    signals: Counter,
    meetings: Counter,
    met: u64,
}

impl Rank {
    fn open(job: &mut Job) -> Result<Self> {
        let mut ep = job.endpoint_on(&Selector::Loopback)?;
        let other = job.size() - 1 - job.rank();
        let (table, queue) = (ep.table(Table::at(DATA))?, ep.queue(16)?);
        let (counter, signals, meetings) = (ep.counter()?, ep.counter()?, ep.counter()?);
        let meeting_table = ep.table(Table::at(MEETINGS))?;
        let nothing = Lent::new(Vec::<u8>::new());
        ep.append(meeting_table, Match::ANY, nothing, Access::WRITE.notify(meetings))?;
        let mine = ep.alloc(8)?;
        let mine = ep.expose(mine, Access::READ_WRITE.notify(signals))?;
        let (peer, theirs) = (job.peer(other)?, job.share(&mut ep, &mine)?.rank(other));
        Ok(Self { ep, peer, table, queue, counter, mine, theirs, signals, meetings, met: 0 })
    }

    fn meet(&mut self) -> Result<()> {
        self.met += 1;
        self.ep.put(&[0u8; 0], self.peer.table(MEETINGS))?;
        self.ep.wait(self.meetings.reaches(self.met).from(self.peer), LIMIT).map(drop)
    }
}

/// The allocations of each rank in `STEPS` steps, after as many to warm up. Steps count from 1.
fn allocations<S>(ranks: usize, prepare: impl Fn(&mut Rank) -> Result<S> + Sync) -> Vec<u64>
where
    S: FnMut(&mut Rank, u64) -> Result<()>,
{
    let be_rank = |mut job: Job| -> Result<u64> {
        let mut rank = Rank::open(&mut job)?;
        let mut step = prepare(&mut rank)?;
        let mut run = |first: u64| {
            for number in first..first + STEPS {
                // One rank is late now and then, so that the other's wait falls asleep.
                if number % 2500 == 1 && number / 2500 % 2 == job.rank() as u64 {
                    thread::sleep(Duration::from_millis(5));
                }
                rank.meet().and_then(|()| step(&mut rank, number)).unwrap();
            }
        };
        run(1);
        let count = measure(|| run(1 + STEPS)).count_total;
        // The job's last barrier must not reach a rank that is still counting.
        rank.meet()?;
        job.finish(rank.ep).map(|()| count)
    };
    thread::scope(|scope| {
        let jobs = Job::threads(ranks).unwrap().into_iter();
        let threads: Vec<_> = jobs.map(|job| scope.spawn(|| be_rank(job))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap().unwrap()).collect()
    })
}

#[track_caller]
fn assert_steady_after<S>(prepare: impl Fn(&mut Rank) -> Result<S> + Sync)
where
    S: FnMut(&mut Rank, u64) -> Result<()>,
{
    assert_eq!(allocations(1, &prepare), [0], "allocations of a rank that addresses itself");
    assert_eq!(allocations(2, &prepare), [0, 0], "allocations of two ranks");
}

#[track_caller]
fn assert_steady(step: fn(&mut Rank, u64) -> Result<()>) {
    assert_steady_after(|_| Ok(step));
}

#[test]
fn the_count_sees_an_allocation_in_a_step() {
    let step = |_: &mut Rank, number| {
        black_box(Box::new(number));
        Ok(())
    };
    assert_eq!(allocations(2, |_| Ok(step)), [STEPS, STEPS]);
}

#[test]
fn keyed_puts_flushes_and_gets() {
    assert_steady(|Rank { ep, theirs, .. }, number| {
        ep.put(&[number; 4], *theirs)?;
        ep.flush(LIMIT)?;
        let mut got = [0; 4];
        ep.get(&mut got, *theirs)?;
        assert_eq!(got, [number; 4]);
        Ok(())
    });
}

#[test]
fn keyed_atomics_and_fences() {
    assert_steady(|Rank { ep, peer, theirs, .. }, number| {
        ep.post(Atomic::new(AtomicOp::Sum, &[1], *theirs))?;
        ep.fence(*peer)?;
        assert_eq!(ep.fetch_add(*theirs, 1)?, 2 * number - 1);
        assert_eq!(ep.compare_swap(theirs.at(1), number - 1, number)?, number - 1);
        Ok(())
    });
}

#[test]
fn signals_and_flags() {
    assert_steady(|Rank { ep, mine, theirs, signals, .. }, number| {
        ep.post(Put::new(&[number], theirs.at(1)).set_flag(*theirs, number))?;
        ep.wait(mine.until(0, |flag| flag == number), LIMIT)?;
        ep.post(Put::new(&[number], theirs.at(2)).imm(number))?;
        ep.wait(signals.reaches(number), LIMIT)?;
        assert_eq!((mine.load(1)?, mine.load(2)?), (number, number));
        Ok(())
    });
}

#[test]
fn matched_puts_to_use_once_entries() {
    assert_steady_after(|rank| {
        let mut spare = Some(rank.ep.alloc::<u64>(1)?);
        Ok(move |rank: &mut Rank, number| {
            let pattern = Match::bits(number).from(rank.peer);
            let entry = rank.ep.append_once(rank.table, pattern, spare.take().unwrap())?;
            rank.meet()?;
            rank.ep.put(&[number], rank.peer.table(DATA).bits(number))?;
            assert_eq!(spare.insert(rank.ep.wait(entry, LIMIT)?.0)[0], number);
            rank.ep.flush(LIMIT)
        })
    });
}

#[test]
fn matched_puts_to_a_persistent_entry_with_events() {
    assert_steady_after(|Rank { ep, table, queue, mine, .. }| {
        ep.append(*table, Match::ANY, &*mine, Access::WRITE.notify(*queue))?;
        Ok(|Rank { ep, peer, queue, mine, .. }: &mut Rank, number| {
            ep.post(Put::new(&[number], peer.table(DATA)).header(number))?;
            assert_eq!((ep.wait(*queue, LIMIT)?.header, mine.load(0)?), (number, number));
            Ok(())
        })
    });
}

#[test]
fn scopes() {
    assert_steady(|Rank { ep, peer, table, meetings, met, .. }, number| {
        let (sent, mut got) = ([number], [0]);
        *met += 1;
        ep.scope(LIMIT, |scope| {
            let entry = scope.append_once(*table, Match::ANY, &mut got)?;
            scope.post(Put::new(&[0u8; 0], peer.table(MEETINGS)))?;
            scope.wait(meetings.reaches(*met), LIMIT)?;
            let put = scope.start(Put::new(&sent, peer.table(DATA)))?;
            scope.wait(entry, LIMIT)?;
            Ok(scope.wait(put, LIMIT).map(drop)?)
        })?;
        assert_eq!(got, sent);
        Ok(())
    });
}

#[test]
fn completions_on_queues_and_counters() {
    assert_steady_after(|Rank { ep, table, mine, .. }| {
        ep.append(*table, Match::ANY, &*mine, Access::WRITE)?;
        Ok(|Rank { ep, peer, queue, counter, theirs, .. }: &mut Rank, number| {
            ep.post(Put::new(&[number], *theirs).on_local(*counter).on_remote(queue.token(1)))?;
            assert_eq!(ep.wait(*queue, LIMIT)?.token, 1);
            let matched = Put::new(Value(number), peer.table(DATA));
            ep.post(matched.on_local(queue.token(2)).on_remote(*counter))?;
            assert_eq!(ep.wait(*queue, LIMIT)?.token, 2);
            ep.wait(counter.reaches(2 * number), LIMIT).map(drop)
        })
    });
}

#[test]
fn triggers() {
    assert_steady(|Rank { ep, counter, mine, theirs, signals, .. }, number| {
        ep.when(counter.reaches(2 * number), Put::new(Value(number), *theirs).imm(0))?;
        ep.when(counter.reaches(2 * number - 1), counter.add(1))?;
        ep.post(counter.add(1))?;
        ep.wait(signals.reaches(number), LIMIT)?;
        assert_eq!(mine.load(0)?, number);
        Ok(())
    });
}
