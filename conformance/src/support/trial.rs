//! One body of checks for every verb, keyed and matched.

use unirma::raw::Target;

use crate::prelude::*;

/// The four verbs, by the events that they give at a target.
pub const VERBS: [EventKind; 4] =
    [EventKind::Put, EventKind::Get, EventKind::Atomic, EventKind::Fetch];

/// A keyed or a matched way to some words.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    /// By a key.
    Keyed(Remote<u64>),
    /// By an entry.
    Matched(Matched),
}

impl Route {
    /// Word `index` of the region or the entry, given the route to its first.
    pub fn at(self, index: usize) -> Self {
        match self {
            Self::Keyed(remote) => Self::Keyed(remote.at(index)),
            Self::Matched(matched) => Self::Matched(matched.offset(index * 8)),
        }
    }
}

impl Destination<u64> for Route {
    fn target(&self) -> Target<'_> {
        match self {
            Self::Keyed(remote) => remote.target(),
            Self::Matched(matched) => Destination::<u64>::target(matched),
        }
    }
}

/// Words that the previous rank reaches both ways.
pub struct Words {
    /// This rank's, which start as zeros.
    pub local: LentSlice<u64>,
    /// The keyed and the matched route to the next rank's.
    pub routes: [Route; 2],
}

impl Words {
    /// Collective. The entry is alone in its table, and reports nowhere.
    pub fn open<B: Backend>(
        me: &Rank<B>,
        ep: &mut Endpoint<B>,
        place: Place,
        len: usize,
    ) -> Outcome<Self> {
        let window = me.window(ep, place, &vec![0u64; len], Access::READ_WRITE)?;
        let (table, local) = (ep.table(Table::any())?, window.local.range(..)?);
        ep.append(table, Match::ANY, &local, Access::READ_WRITE)?;
        me.barrier(ep)?;
        let matched = me.peer(me.next()).table(table.index());
        Ok(Self { local, routes: [Route::Keyed(window.of(me.next())), Route::Matched(matched)] })
    }
}

/// An operation of any verb on whole words. Its atomics add.
pub struct Work {
    /// One of [`VERBS`].
    pub verb: EventKind,
    /// What it sends, unless it is a get.
    pub source: LentSlice<u64>,
    /// What it fills, if it fetches.
    pub sink: LentSlice<u64>,
    /// Where it goes.
    pub to: Route,
}

/// Evaluates `$body` with `$operation` bound to the work's operation, whose type depends on the verb.
macro_rules! with_operation {
    ($work:expr, |$operation:ident| $body:expr) => {{
        let (source, sink, to) = ($work.source.clone(), $work.sink.clone(), $work.to);
        match $work.verb {
            EventKind::Put => (|$operation: Put<_, _>| $body)(Put::new(source, to)),
            EventKind::Get => (|$operation: Get<_, _>| $body)(Get::new(sink, to)),
            EventKind::Atomic => {
                (|$operation: Atomic<_, _>| $body)(Atomic::new(AtomicOp::Sum, source, to))
            }
            _ => (|$operation: Fetch<_, _, _>| $body)(Fetch::new(AtomicOp::Sum, source, sink, to)),
        }
    }};
}

impl Work {
    /// Matched work whose source is `words` ones, and whose sink is as many zeros.
    pub fn ones<B: Backend>(
        ep: &mut Endpoint<B>,
        verb: EventKind,
        words: usize,
        to: Matched,
    ) -> Outcome<Self> {
        let source = lend(ep, Place::Heap, &vec![1u64; words])?;
        let sink = lend(ep, Place::Endpoint, &vec![0u64; words])?;
        Ok(Self { verb, source, sink, to: Route::Matched(to) })
    }

    /// Its length in bytes.
    pub fn bytes(&self) -> usize {
        self.source.len() * 8
    }

    /// Whether it fills its sink.
    pub fn fetches(&self) -> bool {
        matches!(self.verb, EventKind::Get | EventKind::Fetch)
    }

    /// Whether it changes its target.
    pub fn writes(&self) -> bool {
        self.verb != EventKind::Get
    }

    /// Posts it.
    pub fn post<B: Backend>(
        &self,
        ep: &mut Endpoint<B>,
        local: impl Into<Notify>,
        remote: impl Into<Notify>,
    ) -> Result<()> {
        with_operation!(self, |operation| ep.post(operation.on_local(local).on_remote(remote)))
    }

    /// Arms it.
    pub fn arm<B: Backend>(
        &self,
        ep: &mut Endpoint<B>,
        threshold: Threshold,
        remote: impl Into<Notify>,
    ) -> Result<()> {
        with_operation!(self, |operation| ep.when(threshold, operation.on_remote(remote)))
    }

    /// Starts it, and waits for its request, which ends at local or at remote completion.
    pub fn request<B: Backend>(&self, ep: &mut Endpoint<B>, is_local: bool) -> Result<Receipt> {
        with_operation!(self, |operation| {
            let request = if is_local { ep.start_local(operation) } else { ep.start(operation) }?;
            Ok(ep.wait(request, limit())?.1)
        })
    }

    /// Posts it as a round of `ring`, and returns its remote completion.
    pub fn deliver<B: Backend>(&self, ep: &mut Endpoint<B>, ring: &Ring<'_, B>) -> Outcome<Event> {
        Ok(ring.round(ep, 1, |ep, _, ack| Ok(self.post(ep, Notify::NONE, ack)?))?[0])
    }
}

/// Work whose result is known.
pub struct Trial {
    /// The operation.
    pub work: Work,
    /// This rank's target words, with one more at each end.
    target: LentSlice<u64>,
    before: Vec<u64>,
    after: Vec<u64>,
    /// The sink, with one more word at each end.
    sink: LentSlice<u64>,
    fetched: Vec<u64>,
}

const EDGE: u64 = 0xeeee_eeee_eeee_eeee;

fn series(rank: usize, salt: u64, words: usize) -> Vec<u64> {
    let first = (salt << 56) + ((rank as u64) << 48) + ((words as u64) << 24);
    (first..first + words as u64).collect()
}

fn edged(words: &[u64]) -> Vec<u64> {
    [&[EDGE], words, &[EDGE]].concat()
}

#[track_caller]
fn assert_words(actual: &LentSlice<u64>, expected: &[u64]) {
    assert_bytes(bytemuck::cast_slice(&actual.to_vec()), bytemuck::cast_slice(expected));
}

impl Trial {
    /// `memory` is room for the target, the source and the sink.
    fn prepare<B: Backend>(
        me: &Rank<B>,
        memory: [&LentSlice<u64>; 3],
        (verb, route, words): (EventKind, Route, usize),
    ) -> Outcome<Self> {
        let [target, source, sink] = memory.map(|memory| memory.range(..words + 2));
        let (target, source, sink) = (target?, source?.range(..words)?, sink?);
        let work = Work { verb, source, sink: sink.range(1..=words)?, to: route.at(1) };
        let (own, sent) = (series(me.rank(), 1, words), series(me.previous(), 2, words));
        let blank = vec![0; words];
        target.write(0, &edged(&own))?;
        sink.write(0, &edged(&blank))?;
        work.source.write(0, &series(me.rank(), 2, words))?;
        let after = edged(&match verb {
            EventKind::Put => sent,
            EventKind::Get => own.clone(),
            _ => own.iter().zip(sent).map(|(own, sent)| own + sent).collect(),
        });
        let fetched = edged(&if work.fetches() { series(me.next(), 1, words) } else { blank });
        Ok(Self { work, target, before: edged(&own), after, sink, fetched })
    }

    /// Asserts that the previous rank's operation has had no effect yet.
    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_words(&self.target, &self.before);
    }

    /// Asserts that the previous rank's operation has had its effect.
    #[track_caller]
    pub fn assert_landed(&self) {
        assert_words(&self.target, &self.after);
    }

    /// Does what local completion allows: checks the sink, and wipes the source.
    pub fn reuse(&self) -> Outcome {
        assert_words(&self.sink, &self.fetched);
        Ok(self.work.source.write(0, &vec![u64::MAX; self.work.source.len()])?)
    }
}

/// Runs `body`, which has to complete the trial's work, for each verb and length, by both routes and
/// on both kinds of memory. Then it checks the target and the sink.
pub fn trials<B: Backend>(
    me: &Rank<B>,
    ep: &mut Endpoint<B>,
    verbs: &[EventKind],
    lengths: fn(&mut Endpoint<B>) -> Vec<usize>,
    mut body: impl FnMut(&mut Endpoint<B>, &Trial) -> Outcome,
) -> Outcome {
    let mut lengths: Vec<_> = lengths(ep).into_iter().map(|len| len.div_ceil(8)).collect();
    lengths.dedup();
    let room = vec![0u64; lengths.iter().fold(large_size(ep) / 8, |most, &len| most.max(len)) + 2];
    for far in PLACES {
        let target = Words::open(me, ep, far, room.len())?;
        let near = PLACES[me.rank() % 2];
        let (source, sink) = (lend(ep, near, &room)?, lend(ep, near, &room)?);
        for route in target.routes {
            for (&verb, &words) in
                verbs.iter().flat_map(|verb| lengths.iter().map(move |len| (verb, len)))
            {
                context(format!("{verb:?} of {words} words, {near:?} to {far:?}, {route:?}"));
                let trial =
                    Trial::prepare(me, [&target.local, &source, &sink], (verb, route, words))?;
                me.barrier(ep)?;
                body(ep, &trial)?;
                trial.reuse()?;
                me.barrier(ep)?;
                trial.assert_landed();
            }
        }
    }
    Ok(())
}

/// One length of a single word, for trials in which length does not matter.
pub fn one_word<B: Backend>(_: &mut Endpoint<B>) -> Vec<usize> {
    vec![8]
}
