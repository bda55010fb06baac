//! The one error type, and its form that hands a value back.

use std::borrow::Cow;
use std::fmt;

use crate::event::Event;
use crate::handle::Peer;
use crate::kind::ErrorKind;

/// The result of most calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: its operation, cause and remedy, and the peer if one is involved.
#[derive(thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<Report>);

struct Report {
    kind: ErrorKind,
    operation: Option<&'static str>,
    cause: Cow<'static, str>,
    remedy: Cow<'static, str>,
    peer: Option<Peer>,
    peer_name: Option<String>,
    event: Option<Event>,
}

impl Error {
    /// An error with a particular cause, and the usual remedy of its kind.
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Report {
            kind,
            operation: None,
            cause: cause.into(),
            remedy: kind.remedy().into(),
            peer: None,
            peer_name: None,
            event: None,
        }))
    }

    /// A system call's failure while trying to do `what`, such as "map shared memory".
    #[cold]
    pub fn system(what: &str, source: impl Into<std::io::Error>) -> Self {
        use rustix::io::Errno;
        let source = source.into();
        let error = Self::new(ErrorKind::System, format!("cannot {what}: {source}"));
        match Errno::from_io_error(&source) {
            Some(Errno::MFILE) => error.remedy("raise `ulimit -n`"),
            Some(Errno::NOMEM | Errno::NOSPC) => {
                error.remedy("ask for less memory, or raise `ulimit -v` or the container's limit")
            }
            _ => error,
        }
    }

    /// Replaces the remedy.
    #[must_use]
    pub fn remedy(mut self, remedy: impl Into<Cow<'static, str>>) -> Self {
        self.0.remedy = remedy.into();
        self
    }

    /// Names the operation. The outermost caller has the last word.
    #[must_use]
    pub fn during(mut self, operation: &'static str) -> Self {
        self.0.operation = Some(operation);
        self
    }

    /// Names the peer.
    #[must_use]
    pub fn with_peer(mut self, peer: Peer) -> Self {
        self.0.peer = Some(peer);
        self
    }

    /// Says whom the failure concerns, such as `rank 3`, where there is no peer to name.
    #[must_use]
    pub fn about(mut self, name: impl Into<String>) -> Self {
        self.0.peer_name = Some(name.into());
        self
    }

    pub(crate) fn name_peer(&mut self, name: &str) {
        self.0.peer_name = Some(name.to_owned());
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The call that failed.
    pub fn operation(&self) -> Option<&'static str> {
        self.0.operation
    }

    /// The peer that the failure concerns.
    pub fn peer(&self) -> Option<Peer> {
        self.0.peer
    }

    /// The event, where a wait took a failed one from a queue. It holds the token.
    pub fn event(&self) -> Option<&Event> {
        self.0.event.as_ref()
    }
}

impl From<ErrorKind> for Error {
    #[cold]
    fn from(kind: ErrorKind) -> Self {
        Self::new(kind, kind.cause())
    }
}

impl Event {
    /// The event if it reports success, and otherwise an error that holds it.
    #[inline]
    pub fn into_result(self) -> Result<Self> {
        let Some(kind) = self.failure else { return Ok(self) };
        let mut error = Error::from(kind).with_peer(self.peer);
        error.0.event = Some(self);
        Err(error)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(operation) = self.operation {
            write!(f, "{operation} failed: ")?;
        }
        match (&self.peer_name, self.peer) {
            (Some(name), _) => write!(f, "{name}: ")?,
            (None, Some(peer)) => write!(f, "{peer}: ")?,
            (None, None) => {}
        }
        write!(f, "{}; {}", self.cause, self.remedy)
    }
}

// `main` and `unwrap` print this form, so it has to read well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{:?}]", self.0, self.0.kind)
    }
}

/// The failure of a call that consumed `X`, which it hands back. `?` turns it into an [`Error`].
#[derive(thiserror::Error)]
#[error("{error}")]
pub struct Refused<X> {
    /// Why the call failed.
    pub error: Error,
    /// What the call was given.
    pub value: X,
}

impl<X> Refused<X> {
    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }
}

impl<X> fmt::Debug for Refused<X> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<X> From<Refused<X>> for Error {
    fn from(refused: Refused<X>) -> Self {
        refused.error
    }
}
