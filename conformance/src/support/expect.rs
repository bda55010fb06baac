//! Expectations about errors, events and counts.

use std::time::{Duration, Instant};

use unirma::core::{Count, Counter, Driver, Error, ErrorKind, Event, Port, Queue, Refused};

use crate::failure::Outcome;
use crate::time::{limit, moment};

/// Asserts that a call failed with `kind`, and gives the error.
#[track_caller]
pub fn fails<T>(result: Result<T, impl Into<Error>>, kind: ErrorKind) -> Error {
    let Err(error) = result else { panic!("the call succeeded, and should fail with {kind:?}") };
    let error = error.into();
    assert!(error.kind() == kind, "the call should fail with {kind:?}, but: {error:?}");
    error
}

/// Asserts that a call was refused with `kind`, and gives the value that it handed back.
#[track_caller]
pub fn refused<T, X>(result: Result<T, Refused<X>>, kind: ErrorKind) -> X {
    let Err(Refused { error, value }) = result else {
        panic!("the call succeeded, and should be refused with {kind:?}")
    };
    fails(Err::<(), _>(error), kind);
    value
}

/// Waits for the next event, whether it reports success or failure.
#[track_caller]
pub fn event<D: Driver>(ep: &mut Port<D>, queue: Queue) -> Outcome<Event> {
    Ok(ep.wait_until(limit(), |ep| ep.next_event(queue))?)
}

/// Waits for the next `count` events, whether they report success or failure.
#[track_caller]
pub fn events<D: Driver>(ep: &mut Port<D>, queue: Queue, count: usize) -> Outcome<Vec<Event>> {
    let mut events = Vec::with_capacity(count);
    while events.len() < count {
        events.push(event(ep, queue)?);
    }
    Ok(events)
}

/// Makes progress for a moment, and asserts that `queue` has no event.
#[track_caller]
pub fn assert_quiet<D: Driver>(ep: &mut Port<D>, queue: Queue) -> Outcome {
    linger(ep, moment())?;
    assert_eq!(ep.next_event(queue)?, None, "there should be no event");
    Ok(())
}

/// Makes progress for `time`.
#[track_caller]
pub fn linger<D: Driver>(ep: &mut Port<D>, time: Duration) -> Outcome {
    let started = Instant::now();
    match ep.wait_until(time, |_| Ok(None::<()>)) {
        Err(error) if error.kind() != ErrorKind::TimedOut => return Err(error.into()),
        _ => assert!(started.elapsed() >= time, "a wait gave up before its limit"),
    }
    Ok(())
}

/// A counter's value.
pub fn count(success: u64, failure: u64) -> Count {
    Count { success, failure }
}

/// Waits until a counter's successes and failures add up to `total`, and gives them.
#[track_caller]
pub fn settled<D: Driver>(ep: &mut Port<D>, counter: Counter, total: u64) -> Outcome<Count> {
    let is_settled = |count: &Count| count.success + count.failure >= total;
    Ok(ep.wait_until(limit(), |ep| Ok(Some(ep.count(counter)?).filter(is_settled)))?)
}
