//! A rank's end of the out-of-band channel.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd};
use unirma::core::{Driver, ErrorKind, Port, Readable, Scope};

use crate::failure::Outcome;
use crate::wire::{self, Letter, News};

/// Another thread of the rank may take the bell's ring, so a wait looks this often.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// What a rank does while it waits for a message from outside the backend.
///
/// An endpoint or a scope keeps making progress. [`Idle`] does not.
pub trait Waiter {
    /// Waits until `bell` is readable, for at most `limit`.
    fn until_readable(&mut self, bell: BorrowedFd<'_>, limit: Duration) -> unirma::Result<()>;
}

/// Waits with no call on any endpoint.
pub struct Idle;

impl Waiter for Idle {
    fn until_readable(&mut self, bell: BorrowedFd<'_>, limit: Duration) -> unirma::Result<()> {
        let limit = Timespec::try_from(limit).ok();
        let mut bell = [PollFd::from_borrowed_fd(bell, PollFlags::IN)];
        let polled = rustix::io::retry_on_intr(|| rustix::event::poll(&mut bell, limit.as_ref()));
        polled.map(drop).map_err(|error| unirma::Error::system("poll a descriptor", error))
    }
}

impl<D: Driver> Waiter for Port<D> {
    fn until_readable(&mut self, bell: BorrowedFd<'_>, limit: Duration) -> unirma::Result<()> {
        self.wait(Readable(bell), limit)
    }
}

impl<D: Driver> Waiter for Scope<'_, '_, D> {
    fn until_readable(&mut self, bell: BorrowedFd<'_>, limit: Duration) -> unirma::Result<()> {
        self.wait(Readable(bell), limit)
    }
}

#[derive(Default)]
struct Contents {
    told: Vec<VecDeque<Vec<u8>>>,
    gathered: Option<Vec<Vec<u8>>>,
    context: String,
    last_wait: Option<&'static Location<'static>>,
    is_waiting: bool,
}

pub struct Mailbox {
    pub rank: usize,
    parent: Arc<Mutex<UnixStream>>,
    contents: Mutex<Contents>,
    bell: OwnedFd,
}

thread_local! {
    static THIS_RANK: OnceCell<Arc<Mailbox>> = const { OnceCell::new() };
}

/// Notes what this rank is doing, such as the size that a sweep has reached. A failure or a hang
/// is reported with the last note.
pub fn context(note: impl Into<String>) {
    Mailbox::of_this_thread().inspect(|mailbox| mailbox.contents.lock().context = note.into());
}

impl Mailbox {
    pub fn new(rank: usize, size: usize, parent: Arc<Mutex<UnixStream>>) -> io::Result<Self> {
        let contents = Contents { told: vec![VecDeque::new(); size], ..Contents::default() };
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { rank, parent, contents: Mutex::new(contents), bell })
    }

    pub fn adopt_this_thread(self: &Arc<Self>) {
        THIS_RANK.with(|mailbox| drop(mailbox.set(self.clone())));
    }

    pub fn of_this_thread() -> Option<Arc<Self>> {
        THIS_RANK.try_with(|mailbox| mailbox.get().cloned()).ok().flatten()
    }

    pub fn send(&self, news: News) -> io::Result<()> {
        wire::send(&*self.parent.lock(), &(self.rank, news))
    }

    /// Reports, then stays as it is until it is killed, so that no peer reports this rank's end
    /// before the referee has its cause.
    pub fn stop_with(&self, news: News) -> ! {
        // If the parent has gone, the thread that listens to it ends the process.
        let _ = self.send(news);
        loop {
            std::thread::park();
        }
    }

    pub fn fail(&self, cause: impl std::fmt::Display) -> ! {
        self.stop_with(News::Failed(self.with_context(cause.to_string())))
    }

    fn with_context(&self, text: String) -> String {
        match self.contents.lock().context.as_str() {
            "" => text,
            context => format!("{text} (while at: {context})"),
        }
    }

    pub fn deliver(&self, letter: Letter) -> io::Result<()> {
        match letter {
            Letter::Told { from, bytes } => self.contents.lock().told[from].push_back(bytes),
            Letter::Gathered(parts) => self.contents.lock().gathered = Some(parts),
            Letter::Where => return self.send(News::Whereabouts(self.whereabouts())),
        }
        Ok(rustix::io::write(&self.bell, &1u64.to_ne_bytes()).map(drop)?)
    }

    fn whereabouts(&self) -> String {
        let place = match *self.contents.lock() {
            Contents { last_wait: None, .. } => "is opening its endpoint".to_owned(),
            Contents { last_wait: Some(line), is_waiting: true, .. } => {
                format!("waits for other ranks at {line}")
            }
            Contents { last_wait: Some(line), .. } => format!("was last seen at {line}"),
        };
        self.with_context(place)
    }

    pub fn has_word_from(&self, from: usize) -> bool {
        !self.contents.lock().told[from].is_empty()
    }

    #[track_caller]
    pub fn hear(&self, via: &mut dyn Waiter, from: usize) -> Outcome<Vec<u8>> {
        self.wait(via, |contents| contents.told[from].pop_front())
    }

    #[track_caller]
    pub fn gather(
        &self,
        via: &mut dyn Waiter,
        bytes: &[u8],
        has_returned: bool,
    ) -> Outcome<Vec<Vec<u8>>> {
        self.send(News::Gather { bytes: bytes.to_vec(), has_returned })?;
        self.wait(via, |contents| contents.gathered.take())
    }

    #[track_caller]
    fn wait<T>(
        &self,
        via: &mut dyn Waiter,
        take: impl Fn(&mut Contents) -> Option<T>,
    ) -> Outcome<T> {
        loop {
            // The bell is silent already unless this read succeeds.
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
            let mut contents = self.contents.lock();
            let taken = take(&mut contents);
            (contents.last_wait, contents.is_waiting) = (Some(Location::caller()), taken.is_none());
            drop(contents);
            if let Some(taken) = taken {
                return Ok(taken);
            }
            match via.until_readable(self.bell.as_fd(), LOOK_AGAIN) {
                Err(error) if error.kind() != ErrorKind::TimedOut => return Err(error.into()),
                _ => {}
            }
        }
    }
}
