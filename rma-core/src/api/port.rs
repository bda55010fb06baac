//! The endpoint handle, and the loop behind every wait.

use std::any::Any;
use std::os::fd::RawFd;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::orphans::{Orphans, Pending};
use super::patience::{Crowding, Patience};
use crate::error::{Error, Result};
use crate::kind::ErrorKind;
use crate::raw::{Backend, Entry, Event, Info, Peer, Queue, Sleep};

/// How long a stall lasts, with nothing moving, before a wait gives up on it.
const STALL: Duration = Duration::from_secs(1);
/// Another thread's write to memory wakes nobody, so a wait on memory looks this often.
const MEMORY_NAP: Duration = Duration::from_millis(10);
/// The most rounds that [`Port::settle`] makes.
const SETTLING_ROUNDS: u32 = 10_000;

/// An endpoint that one thread uses at a time. It is `Send`, and takes no lock.
pub type Endpoint<B> = Port<Exclusive<B>>;

/// The calls of an endpoint, whether it is exclusive ([`Endpoint`]) or [`Shared`](crate::Shared).
///
/// Code that is generic over the [`Driver`] accepts either. Any call may make progress. Waits take
/// a limit, for which `Duration::MAX` means none.
pub struct Port<D: Driver> {
    pub(super) driver: D,
    pub(super) habits: Habits,
}

/// What each handle keeps for itself.
#[derive(Clone)]
pub(super) struct Habits {
    crowding: Crowding,
    pub post_limit: Duration,
    /// Keyed operations that were done at once.
    pub accesses: u32,
    /// Storage that scopes reuse.
    pub spare: Vec<(Pending, bool)>,
}

/// A sleep that has been prepared. It is ended whether or not it is taken.
#[doc(hidden)]
pub struct Nap {
    pub(super) sleep: Sleep,
    pub(super) may_sleep: bool,
    /// For a thread that sleeps behind another: how many sleeps had ended when it prepared.
    pub(super) behind: Option<u64>,
}

/// How a [`Port`] reaches its backend: [`Exclusive`] or [`Locked`](crate::Locked).
pub trait Driver: Sized + Send + sealed::Sealed + 'static {
    /// The backend.
    type Backend: Backend;

    #[doc(hidden)]
    const IS_SHARED: bool;

    #[doc(hidden)]
    fn with<R>(port: &mut Port<Self>, call: impl FnOnce(&mut Endpoint<Self::Backend>) -> R) -> R;

    /// As `with`, but other threads hear of it only if `poll` has an answer.
    #[doc(hidden)]
    fn look<R>(
        port: &mut Port<Self>,
        poll: impl FnOnce(&mut Endpoint<Self::Backend>) -> Option<R>,
    ) -> Option<R>;

    #[doc(hidden)]
    fn prepare_nap(port: &mut Port<Self>, sleep: Sleep) -> Nap;

    #[doc(hidden)]
    fn end_nap(port: &mut Port<Self>, nap: Nap);

    #[doc(hidden)]
    fn on_drop(port: &mut Port<Self>);
}

pub(super) mod sealed {
    pub trait Sealed {}
}

/// The [`Driver`] of an [`Endpoint`].
pub struct Exclusive<B: Backend> {
    // The backend goes first, so that the fabric has stopped when orphans are freed.
    pub(super) backend: B,
    pub(super) orphans: Orphans,
    pub(super) layers: Vec<Hooked<B>>,
    pub(super) names: FxHashMap<Peer, String>,
    pub(super) is_closed: bool,
}

/// A layer and the queue that it drains.
pub(super) struct Hooked<B: Backend> {
    pub queue: Queue,
    /// Absent while it runs.
    pub layer: Option<Box<dyn Layer<B>>>,
}

/// Middleware that lives in an endpoint, and runs whenever anything makes progress on it.
///
/// A layer that waits does not run again until it has returned, so it should use `try_post`.
pub trait Layer<B: Backend>: Any + Send {
    /// Handles an event of the layer's queue, failed ones included.
    fn on_event(&mut self, endpoint: &mut Endpoint<B>, event: Event);

    /// Runs after the events of each round. Returns whether it did any work.
    fn on_progress(&mut self, endpoint: &mut Endpoint<B>) -> bool {
        let _ = endpoint;
        false
    }
}

/// What can end a wait, besides the endpoint's own traffic.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watch {
    pub(super) memory: bool,
    pub(super) descriptor: Option<RawFd>,
    /// The entry that the wait is for.
    pub(super) entry: Option<Entry>,
    /// The wait cannot give up, so it breaks a stall instead of failing.
    pub(super) must_end: bool,
}

impl Watch {
    /// Writes to this endpoint's lent memory.
    pub const MEMORY: Self = Self { memory: true, descriptor: None, entry: None, must_end: false };
}

impl<B: Backend> sealed::Sealed for Exclusive<B> {}

impl<B: Backend> Driver for Exclusive<B> {
    type Backend = B;
    const IS_SHARED: bool = false;

    #[inline(always)]
    fn with<R>(port: &mut Port<Self>, call: impl FnOnce(&mut Port<Self>) -> R) -> R {
        call(port)
    }

    #[inline(always)]
    fn look<R>(
        port: &mut Port<Self>,
        poll: impl FnOnce(&mut Port<Self>) -> Option<R>,
    ) -> Option<R> {
        poll(port)
    }

    fn prepare_nap(port: &mut Port<Self>, mut sleep: Sleep) -> Nap {
        Nap { may_sleep: port.backend().arm(&mut sleep), sleep, behind: None }
    }

    fn end_nap(port: &mut Port<Self>, nap: Nap) {
        if nap.may_sleep {
            nap.sleep.run();
        }
        port.backend().disarm();
    }

    fn on_drop(port: &mut Port<Self>) {
        port.close_on_drop();
    }
}

impl<B: Backend> Endpoint<B> {
    /// An endpoint on `backend`.
    pub fn new(backend: B) -> Self {
        let driver = Exclusive {
            backend,
            orphans: Orphans::new(),
            layers: Vec::new(),
            names: FxHashMap::default(),
            is_closed: false,
        };
        let habits = Habits {
            crowding: Crowding::default(),
            post_limit: Duration::MAX,
            accesses: 0,
            spare: Vec::new(),
        };
        Self { driver, habits }
    }

    #[inline(always)]
    pub(super) fn backend(&mut self) -> &mut B {
        &mut self.driver.backend
    }

    #[inline(always)]
    pub(super) fn id(&self) -> u64 {
        self.driver.orphans.endpoint
    }

    #[inline(always)]
    pub(super) fn advance(&mut self) -> bool {
        self.driver.orphans.tend(&mut self.driver.backend);
        let busy = self.driver.backend.progress();
        if self.driver.layers.is_empty() { busy } else { self.run_layers() | busy }
    }
}

impl<D: Driver> Port<D> {
    /// Calls `call` with the endpoint itself. A shared handle holds its lock meanwhile, so `call`
    /// should not wait.
    #[inline(always)]
    pub fn with<R>(&mut self, call: impl FnOnce(&mut Endpoint<D::Backend>) -> R) -> R {
        D::with(self, call)
    }

    /// Calls the backend, and names `operation` in its error.
    #[inline(always)]
    pub(super) fn call<R>(
        &mut self,
        operation: &'static str,
        call: impl FnOnce(&mut D::Backend) -> Result<R>,
    ) -> Result<R> {
        self.with(
            #[inline(always)]
            |endpoint| call(endpoint.backend()),
        )
        .map_err(|error| self.explain(operation, error))
    }

    /// Gives an error the name of `operation`, and the name of its peer if that has one.
    #[cold]
    pub fn explain(&mut self, operation: &'static str, mut error: Error) -> Error {
        if let Some(peer) = error.peer() {
            self.with(|endpoint| {
                endpoint.driver.names.get(&peer).map(|name| error.name_peer(name))
            });
        }
        error.during(operation)
    }

    /// The backend's limits, and what it does natively.
    pub fn info(&mut self) -> Info {
        use crate::raw::Endpoint as _;
        self.with(|endpoint| endpoint.backend().info())
    }

    /// Does a bounded amount of work without blocking, and returns whether there was any.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        D::look(
            self,
            #[inline(always)]
            |endpoint| endpoint.advance().then_some(()),
        )
        .is_some()
    }

    /// Makes progress until only a peer could give the endpoint more to do, or for a few
    /// milliseconds if peers keep it busy. It never sleeps. Call it before blocking elsewhere, so
    /// that no peer waits for an answer that has yet to leave.
    pub fn settle(&mut self) {
        use crate::raw::Endpoint as _;
        let is_idle = |endpoint: &mut Endpoint<D::Backend>| {
            !endpoint.advance() && {
                let may_sleep = endpoint.backend().arm(&mut Sleep::new(Duration::ZERO, false));
                endpoint.backend().disarm();
                may_sleep
            }
        };
        (0..SETTLING_ROUNDS).any(|_| self.with(is_idle));
    }

    /// Makes progress until `poll` gives a value or fails.
    ///
    /// `poll` is called from one place and all else is out of line, so that its state and its
    /// answer stay in registers.
    #[inline(always)]
    pub(super) fn drive<R>(
        &mut self,
        operation: &'static str,
        limit: Duration,
        watch: Watch,
        mut poll: impl FnMut(&mut Endpoint<D::Backend>) -> Result<Option<R>>,
    ) -> Result<R> {
        let mut course = None;
        let waiter = Waiter { port: self, course: &mut course };
        loop {
            let error = match D::look(
                waiter.port,
                #[inline(always)]
                |endpoint| poll(endpoint).transpose(),
            ) {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(error)) => error,
                None => match waiter.port.pass_time(waiter.course, limit, watch) {
                    Ok(()) => continue,
                    Err(error) => error,
                },
            };
            return Err(waiter.port.explain(operation, error));
        }
    }

    /// Does what comes between two looks: a pause or a sleep, and then progress.
    #[inline(never)]
    fn pass_time(
        &mut self,
        course: &mut Option<Course>,
        limit: Duration,
        watch: Watch,
    ) -> Result<()> {
        let Some(Course { patience, busy, nap }) = course else {
            *course =
                Some(Course { patience: Patience::new(limit), busy: self.progress(), nap: None });
            return Ok(());
        };
        if let Some(nap) = nap.take() {
            D::end_nap(self, nap);
        } else if let Some(longest) = patience.pause(*busy, &mut self.habits.crowding)? {
            // The caller looks once more between arming and sleeping.
            *nap = Some(self.prepare_nap(longest, patience.idle(), watch)?);
            return Ok(());
        }
        *busy = self.progress();
        Ok(())
    }

    #[cold]
    fn prepare_nap(&mut self, longest: Duration, idle: Duration, watch: Watch) -> Result<Nap> {
        use crate::raw::Endpoint as _;
        let mut is_stalled = false;
        // With no answer it wakes no other thread, which would then wake this one.
        D::look(self, |endpoint| {
            is_stalled = endpoint.backend().is_stalled(watch.entry) && idle > STALL;
            (is_stalled && watch.must_end).then(|| endpoint.backend().admit_held())
        });
        // Another thread may yet drain a shared endpoint's queue.
        if is_stalled && !watch.must_end && !D::IS_SHARED {
            return Err(ErrorKind::QueueFull.into());
        }
        let mut sleep =
            Sleep::new(if watch.memory { longest.min(MEMORY_NAP) } else { longest }, watch.memory);
        watch.descriptor.into_iter().for_each(|descriptor| sleep.on_raw(descriptor));
        Ok(D::prepare_nap(self, sleep))
    }
}

/// A wait that did not end at its first look.
struct Course {
    patience: Patience,
    /// Whether the last round of progress did any work.
    busy: bool,
    nap: Option<Nap>,
}

/// Ends a nap that a wait prepared and did not take.
struct Waiter<'a, D: Driver> {
    port: &'a mut Port<D>,
    course: &'a mut Option<Course>,
}

impl<D: Driver> Drop for Waiter<'_, D> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(Course { nap: nap @ Some(_), .. }) = self.course {
            skip_nap(self.port, nap);
        }
        // Nothing else needs dropping, and this keeps that code out of every wait.
        std::mem::forget(self.course.take());
    }
}

#[cold]
#[inline(never)]
fn skip_nap<D: Driver>(port: &mut Port<D>, nap: &mut Option<Nap>) {
    if let Some(nap) = nap.take() {
        D::end_nap(port, Nap { may_sleep: false, ..nap });
    }
}

impl<D: Driver> Drop for Port<D> {
    fn drop(&mut self) {
        D::on_drop(self);
    }
}

impl<D: Driver> std::fmt::Debug for Port<D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if D::IS_SHARED { "Shared" } else { "Endpoint" })
    }
}
