//! What the referee of a case and its ranks say to each other. None of it touches a backend.

use std::io::{self, Read, Write};
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::time::TimeScale;

/// Set in a process that is to run ranks. Its standard input is a socket to its parent.
pub const WORKER_VARIABLE: &str = "UNIRMA_CHECK_WORKER";

const MAX_FRAME: usize = 1 << 28;

/// The ranks that one process runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    /// With none, the ranks only open and close an endpoint.
    pub case: Option<String>,
    pub selector: String,
    pub size: usize,
    pub ranks: Range<usize>,
    pub are_threads: bool,
    pub spans_hosts: bool,
    pub scale: TimeScale,
}

/// From the referee to a host.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Start(Assignment),
    Deliver(usize, Letter),
    /// End every process, then answer `Stopped`.
    Stop,
}

/// From the referee to a rank.
#[derive(Debug, Serialize, Deserialize)]
pub enum Letter {
    Told {
        from: usize,
        bytes: Vec<u8>,
    },
    Gathered(Vec<Vec<u8>>),
    /// Asks for `Whereabouts`.
    Where,
}

/// From a rank to the referee.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Tell { to: usize, bytes: Vec<u8> },
    Gather { bytes: Vec<u8>, has_returned: bool },
    Whereabouts(String),
    Dying,
    Failed(String),
    Passed,
}

/// From a host to the referee.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Rank(usize, News),
    Exited {
        ranks: Range<usize>,
        end: End,
        output: String,
    },
    Stopped,
    /// The host has gone, and will not answer.
    Lost(usize),
}

/// How a process ended.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum End {
    Clean,
    Killed,
    Otherwise(String),
}

pub fn send(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let len = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&len.to_le_bytes());
    stream.write_all(&frame)
}

pub fn receive<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let len = u32::from_le_bytes(len) as usize;
    if len > MAX_FRAME {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut frame = vec![0; len];
    stream.read_exact(&mut frame)?;
    postcard::from_bytes(&frame).map_err(io::Error::other)
}
