//! How a case's body gives up.

use std::fmt;
use std::panic::Location;

/// The result of a case, and of the calls that it makes.
pub type Outcome<T = ()> = Result<T, Failure>;

/// An error that a case did not expect, and the line whose `?` met it.
#[derive(Debug)]
pub struct Failure {
    message: String,
    location: &'static Location<'static>,
}

impl Failure {
    /// The message, without the line.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl<E: std::error::Error> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        Self { message: error.to_string(), location: Location::caller() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.message)
    }
}
