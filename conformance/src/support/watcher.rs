//! Looking inside an endpoint's progress.

use rustix::time::{ClockId, clock_gettime};

use crate::prelude::*;

/// The processor time that this thread has used.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("a thread's clock is not negative")
}

/// What a [`Watcher`] does with each event.
type Reaction<B> = Box<dyn FnMut(&mut Endpoint<B>, Event) -> Result<()> + Send>;

/// A layer that records its events, and reacts to each.
pub struct Watcher<B: Backend> {
    /// The events so far.
    pub seen: Vec<Event>,
    /// The rounds of progress so far.
    pub rounds: usize,
    react: Reaction<B>,
}

impl<B: Backend> Watcher<B> {
    /// A layer that calls `react`, which must not fail.
    pub fn new(react: impl FnMut(&mut Endpoint<B>, Event) -> Result<()> + Send + 'static) -> Self {
        Self { seen: Vec::new(), rounds: 0, react: Box::new(react) }
    }

    /// A layer that adds 1 to `counter` for each event.
    pub fn counting(counter: Counter) -> Self {
        Self::new(move |ep, _| ep.post(counter.add(1)))
    }
}

impl<B: Backend> Layer<B> for Watcher<B> {
    fn on_event(&mut self, ep: &mut Endpoint<B>, event: Event) {
        self.seen.push(event);
        (self.react)(ep, event).expect("a layer can use its endpoint");
    }

    fn on_progress(&mut self, _: &mut Endpoint<B>) -> bool {
        self.rounds += 1;
        false
    }
}
