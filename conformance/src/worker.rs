//! The process that runs one rank of a case, or all of them as threads.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;
use unirma::core::Backend;

use crate::case::{Body, Case};
use crate::mailbox::Mailbox;
use crate::rank::{Open, Rank};
use crate::wire::{self, Assignment, Letter};

/// Runs the ranks that the parent assigns, and delivers their letters until the parent hangs up.
pub fn serve<B: Backend>(cases: &[Case<B>], open: Open<B>) -> io::Result<()> {
    let parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let assignment: Assignment = wire::receive(&parent)?;
    assignment.scale.apply_to_this_process();
    let body: Body<B> = match &assignment.case {
        None => |_, _| Ok(()),
        Some(name) => (cases.iter().find(|case| case.spec.name == *name).map(|case| case.body))
            .ok_or_else(|| io::Error::other(format!("this program has no case {name}")))?,
    };

    let outbox = Arc::new(Mutex::new(parent.try_clone()?));
    let mailbox = |rank| Mailbox::new(rank, assignment.size, outbox.clone()).map(Arc::new);
    let mailboxes = assignment.ranks.clone().map(mailbox).collect::<io::Result<Vec<_>>>()?;
    report_panics_to(mailboxes[0].clone());
    for mailbox in mailboxes.iter().cloned() {
        let rank = Rank::new(mailbox.clone(), assignment.clone(), open);
        std::thread::Builder::new().name(format!("rank {}", mailbox.rank)).spawn(move || {
            mailbox.adopt_this_thread();
            rank.run(body)
        })?;
    }

    while let Ok((rank, letter)) = wire::receive::<(usize, Letter)>(&parent) {
        mailboxes[rank - assignment.ranks.start].deliver(letter)?;
    }
    Ok(())
}

/// A panic is reported before it unwinds, since a destructor may wait for the fabric.
fn report_panics_to(first: Arc<Mailbox>) {
    std::panic::set_hook(Box::new(move |panic| {
        let trace = std::backtrace::Backtrace::capture();
        if trace.status() == std::backtrace::BacktraceStatus::Captured {
            eprintln!("{trace}");
        }
        Mailbox::of_this_thread().unwrap_or_else(|| first.clone()).fail(panic)
    }));
}
