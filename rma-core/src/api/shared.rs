//! The handle that threads share, and its progress thread.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{EventfdFlags, eventfd};

use super::port::{Driver, Endpoint, Nap, Port, Watch, sealed};
use crate::error::{Error, Refused, Result};
use crate::kind::ErrorKind;
use crate::raw::{Backend, Sleep};

/// A thread that sleeps behind another cannot watch memory or a descriptor, so it looks this often.
const FOLLOWER_NAP: Duration = Duration::from_millis(2);
/// How long the progress thread stands aside for threads that are calling the endpoint.
const STAND_ASIDE: Duration = Duration::from_micros(200);

/// A handle to an endpoint that many threads use, each through a clone. It has the calls of an
/// [`Endpoint`], and never sleeps while it holds the lock. The last handle closes the endpoint.
pub type Shared<B> = Port<Locked<B>>;

/// The [`Driver`] of a [`Shared`] handle.
pub struct Locked<B: Backend> {
    hub: Arc<Hub<B>>,
    is_progress_thread: bool,
}

impl<B: Backend> Locked<B> {
    fn new(hub: Arc<Hub<B>>) -> Self {
        Self { hub, is_progress_thread: false }
    }

    #[inline]
    fn visit(&self) -> MutexGuard<'_, State<B>> {
        let state = self.hub.state.lock();
        if !self.is_progress_thread {
            // The lock makes a plain load and store enough.
            self.hub.visits.store(self.hub.visits.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        }
        state
    }
}

struct Hub<B: Backend> {
    state: Mutex<State<B>>,
    /// Wakes the threads that sleep behind the leader.
    changed: Condvar,
    /// Wakes the leader: the one thread that sleeps on the backend.
    kick: OwnedFd,
    /// Counts the program's calls, so that the progress thread can tell when it is not needed.
    visits: AtomicU64,
}

struct State<B: Backend> {
    endpoint: Endpoint<B>,
    has_leader: bool,
    is_kicked: bool,
    /// How many leaders have woken.
    naps: u64,
}

impl<B: Backend> Hub<B> {
    /// Has the sleepers look again, because what they wait for or armed on may have changed.
    #[inline]
    fn wake(&self, state: &mut State<B>) {
        if state.has_leader && !std::mem::replace(&mut state.is_kicked, true) {
            // An eventfd refuses a write only when it is readable already.
            let _ = rustix::io::write(&self.kick, &1u64.to_ne_bytes());
        }
    }
}

impl<B: Backend> sealed::Sealed for Locked<B> {}

impl<B: Backend> Driver for Locked<B> {
    type Backend = B;
    const IS_SHARED: bool = true;

    #[inline]
    fn with<R>(port: &mut Port<Self>, call: impl FnOnce(&mut Endpoint<B>) -> R) -> R {
        let hub = &*port.driver.hub;
        let mut state = port.driver.visit();
        hub.wake(&mut state);
        call(&mut state.endpoint)
    }

    #[inline]
    fn look<R>(
        port: &mut Port<Self>,
        poll: impl FnOnce(&mut Endpoint<B>) -> Option<R>,
    ) -> Option<R> {
        let mut state = port.driver.visit();
        poll(&mut state.endpoint).inspect(|_| port.driver.hub.wake(&mut state))
    }

    fn prepare_nap(port: &mut Port<Self>, mut sleep: Sleep) -> Nap {
        let hub = &*port.driver.hub;
        let mut state = hub.state.lock();
        if std::mem::replace(&mut state.has_leader, true) {
            if sleep.watches_more_than_the_backend() {
                sleep.at_most(FOLLOWER_NAP);
            }
            return Nap { sleep, may_sleep: true, behind: Some(state.naps) };
        }
        sleep.on(hub.kick.as_fd());
        Nap { may_sleep: state.endpoint.backend().arm(&mut sleep), sleep, behind: None }
    }

    fn end_nap(port: &mut Port<Self>, nap: Nap) {
        let hub = &*port.driver.hub;
        if let Some(naps) = nap.behind {
            let mut state = hub.state.lock();
            if nap.may_sleep && state.naps == naps {
                hub.changed.wait_for(&mut state, nap.sleep.limit());
            }
            return;
        }
        if nap.may_sleep {
            nap.sleep.run();
        }
        let mut state = hub.state.lock();
        (state.has_leader, state.naps) = (false, state.naps + 1);
        if std::mem::take(&mut state.is_kicked) {
            let _ = rustix::io::read(&hub.kick, &mut [0; 8]);
        }
        state.endpoint.backend().disarm();
        hub.changed.notify_all();
    }

    fn on_drop(_: &mut Port<Self>) {}
}

impl<B: Backend> Endpoint<B> {
    /// Wraps the endpoint in a handle that threads can share.
    pub fn into_shared(self) -> Result<Shared<B>, Refused<Box<Self>>> {
        let kick = match eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK) {
            Ok(kick) => kick,
            Err(error) => {
                let error = Error::system("make an eventfd", error).during("into_shared");
                return Err(Refused { error, value: Box::new(self) });
            }
        };
        let habits = self.habits.clone();
        let state =
            Mutex::new(State { endpoint: self, has_leader: false, is_kicked: false, naps: 0 });
        Ok(Port {
            driver: Locked::new(Arc::new(Hub {
                state,
                changed: Condvar::new(),
                kick,
                visits: AtomicU64::new(0),
            })),
            habits,
        })
    }
}

impl<B: Backend> Clone for Shared<B> {
    fn clone(&self) -> Self {
        Self { driver: Locked::new(self.driver.hub.clone()), habits: self.habits.clone() }
    }
}

impl<B: Backend> Shared<B> {
    /// The endpoint, if this is the last handle and no progress thread runs.
    pub fn into_exclusive(self) -> Result<Endpoint<B>, Refused<Self>> {
        let (hub, habits) = (self.driver.hub.clone(), self.habits.clone());
        drop(self);
        Arc::try_unwrap(hub).map(|hub| hub.state.into_inner().endpoint).map_err(|hub| Refused {
            error: Error::new(ErrorKind::InUse, "the endpoint has other handles")
                .remedy("drop the clones and the progress thread first")
                .during("into_exclusive"),
            value: Self { driver: Locked::new(hub), habits },
        })
    }

    /// Starts a thread that keeps matching, triggers and layers moving while the program computes.
    /// It sleeps when there is no work, and stands aside while other threads call the endpoint.
    pub fn spawn_progress(&self) -> Result<ProgressThread> {
        let stop = Arc::new(AtomicBool::new(false));
        let (mut port, stopped) = (self.clone(), stop.clone());
        let thread = std::thread::Builder::new().name("unirma-progress".into());
        let thread = thread
            .spawn(move || port.serve(&stopped))
            .map_err(|error| Error::system("start a thread", error).during("spawn_progress"))?;
        let mut port = self.clone();
        let stop = Box::new(move || port.with(|_| stop.store(true, Ordering::Relaxed)));
        Ok(ProgressThread(Some((stop, thread))))
    }

    fn serve(&mut self, stop: &AtomicBool) {
        self.driver.is_progress_thread = true;
        let hub = self.driver.hub.clone();
        let visits = || hub.visits.load(Ordering::Relaxed);
        while !stop.load(Ordering::Relaxed) {
            let seen = visits();
            std::thread::sleep(STAND_ASIDE);
            // This wait has no limit and its poll no error, so it cannot fail.
            let _ = self.drive("progress", Duration::MAX, Watch::default(), |endpoint| {
                let is_needed = visits() == seen && !stop.load(Ordering::Relaxed);
                // Calls that only post make no progress, so a round is due even then.
                Ok((!is_needed && !endpoint.advance()).then_some(()))
            });
        }
    }
}

/// A running progress thread. Dropping this stops it.
#[must_use = "the thread stops when this is dropped"]
pub struct ProgressThread(Option<(Stop, JoinHandle<()>)>);

type Stop = Box<dyn FnOnce() + Send>;

impl Drop for ProgressThread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            stop();
            // A layer's panic has been printed already, and `Drop` must not repeat it.
            let _ = thread.join();
        }
    }
}

impl std::fmt::Debug for ProgressThread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ProgressThread")
    }
}
