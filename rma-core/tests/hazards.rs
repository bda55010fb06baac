//! Awkward uses of the safe API, on endpoints of the sim that one thread drives.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rma_core::sim::{Sim, SimOptions};
use rma_core::*;

const LIMIT: Duration = Duration::from_secs(20);

type SimEndpoint = Endpoint<Engine<Sim>>;

fn open() -> SimEndpoint {
    Endpoint::new(Engine::new(vec![Sim::open(SimOptions::default()).unwrap()]).unwrap())
}

/// An endpoint that has attached a region of its own.
fn with_region(bytes: Vec<u8>) -> (SimEndpoint, Lent<u8, Vec<u8>>, Remote<u8>) {
    let mut ep = open();
    let region = ep.expose(bytes, Access::READ_WRITE).unwrap();
    let remote = ep.attach(region.key().unwrap(), LIMIT).unwrap();
    (ep, region, remote)
}

#[test]
fn a_scope_outlasts_an_operation_whose_destination_panics_when_dropped() {
    struct Bomb(Remote<u8>);
    impl Destination<u8> for Bomb {
        fn target(&self) -> raw::Target<'_> {
            self.0.target()
        }
    }
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("dropped");
        }
    }
    let (mut ep, _region, remote) = with_region(vec![7; 5000]);
    let mut sink = vec![0u8; 5000];
    let scope = AssertUnwindSafe(|| {
        ep.scope(LIMIT, |scope| {
            let _request = scope.start(Get::new(&mut sink, Bomb(remote)))?;
            Ok(())
        })
    });
    assert!(catch_unwind(scope).is_err());
    assert!(sink.iter().all(|&byte| byte == 7), "the get outlived its scope");
}

#[test]
fn an_address_with_a_changed_id_does_not_take_over_a_link() {
    let (mut ep, _region, remote) = with_region(vec![7]);
    let mut bytes = ep.address().as_bytes().to_vec();
    bytes[4] ^= 1;
    let alias = ep.connect(&Address::from_bytes(&bytes).unwrap()).unwrap();
    assert_eq!(ep.check_peer(alias).unwrap_err().kind(), ErrorKind::Invalid);
    let mut seen = [0];
    ep.get(&mut seen, remote).unwrap();
    assert_eq!(seen, [7]);
}

#[test]
fn no_layer_runs_once_peers_know_that_its_endpoint_has_closed() {
    struct Onlooker(SimEndpoint, Peer);
    impl Layer<Engine<Sim>> for Onlooker {
        fn on_event(&mut self, _: &mut SimEndpoint, _: Event) {}

        fn on_progress(&mut self, _: &mut SimEndpoint) -> bool {
            self.0.settle();
            self.0.check_peer(self.1).expect("the layer could still use a lease that has ended");
            false
        }
    }
    let (mut ep, mut other) = (open(), open());
    let (peer, queue) = (other.connect(&ep.address()).unwrap(), ep.queue(2).unwrap());
    let joined = ep.queue(2).unwrap();
    ep.watch_peers(joined).unwrap();
    ep.hook(queue, Onlooker(other, peer)).unwrap();
    while ep.test(joined).unwrap().is_none() {}
    ep.close(LIMIT).unwrap();
}

#[test]
fn a_layer_that_feeds_its_own_queue_lets_progress_return() {
    struct Echo(Queue, Table, u32);
    impl Echo {
        fn cause_event(&self, ep: &mut SimEndpoint) {
            let options = EntryOptions::from(Access::WRITE.notify(self.0)).report_link();
            let entry = ep.append(self.1, Match::ANY, Lent::new(vec![0u8]), options).unwrap();
            ep.unlink(entry).unwrap();
        }
    }
    impl Layer<Engine<Sim>> for Echo {
        fn on_event(&mut self, ep: &mut SimEndpoint, _: Event) {
            self.2 += 1;
            assert!(self.2 < 1000, "the round does not end");
            self.cause_event(ep);
        }
    }
    let mut ep = open();
    let echo = Echo(ep.queue(2).unwrap(), ep.table(Table::any()).unwrap(), 0);
    echo.cause_event(&mut ep);
    let hook = ep.hook(echo.0, echo).unwrap();
    assert!(ep.progress() && ep.progress());
    assert_eq!(ep.unhook(hook).unwrap().2, 2);
}

#[test]
fn one_round_frees_all_dropped_requests_that_have_ended() {
    let (mut ep, mut other) = (open(), open());
    let (peer, source) = (ep.connect(&other.address()).unwrap(), Lent::new(vec![1u8]));
    let table = other.table(Table::at(0)).unwrap();
    other.append(table, Match::ANY, Lent::new(vec![0u8]), Access::WRITE).unwrap();
    (0..8).for_each(|_| drop(ep.start(Put::new(source.clone(), peer.table(0))).unwrap()));
    ep.settle();
    other.abandon();
    while ep.check_peer(peer).is_ok() {
        ep.progress();
    }
    ep.progress();
    source.into_inner().unwrap();
}

#[test]
fn a_shared_handle_breaks_a_stall_that_holds_borrowed_memory() {
    let (done, ended) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut ep = open().into_shared().unwrap();
        let (table, queue) = (ep.table(Table::at(0)).unwrap(), ep.queue(1).unwrap());
        let access = Access::READ_WRITE.notify(queue);
        ep.append(table, Match::ANY, Lent::new(vec![0u8]), access).unwrap();
        let (entry, mut seen) = (ep.itself().table(0), [0u8]);
        ep.put(&[7u8], entry).unwrap();
        ep.get(&mut seen, entry).unwrap();
        done.send(seen).unwrap();
    });
    assert_eq!(ended.recv_timeout(LIMIT), Ok([7]));
}

#[test]
fn the_failure_of_a_dropped_request_is_reported_once() {
    let mut ep = open();
    let (nowhere, counter) = (ep.itself().table(0), ep.counter().unwrap());
    let put = || Put::new(vec![1u8], nowhere);
    drop(ep.start(put()).unwrap());
    assert_eq!(ep.flush(LIMIT).unwrap_err().kind(), ErrorKind::NoMatch);
    ep.flush(LIMIT).unwrap();

    drop(ep.start(put().on_remote(counter)).unwrap());
    ep.flush(LIMIT).unwrap();
    assert_eq!(ep.count(counter).unwrap().failure, 1);

    let scope = ep.scope(LIMIT, |scope| {
        drop(scope.start(put())?);
        let later = scope.start(put())?;
        assert!(scope.wait(later, LIMIT).is_err());
        scope.progress();
        Ok(())
    });
    assert_eq!(scope.unwrap_err().kind(), ErrorKind::NoMatch);
    ep.flush(LIMIT).unwrap();

    drop(ep.start(put()).unwrap());
    assert_eq!(ep.close(LIMIT).unwrap_err().kind(), ErrorKind::NoMatch);
}

#[test]
fn a_dropped_receive_does_not_keep_its_table_open() {
    let mut ep = open();
    let table = ep.table(Table::any()).unwrap();
    drop(ep.append_once(table, Match::ANY, vec![0u8]).unwrap());
    ep.close_table(table).unwrap();
}
