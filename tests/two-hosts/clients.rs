//! An endpoint on a chosen host and port, and who may talk to it.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::Duration;

use unirma::{Access, Address, EventKind, Job, Lent, Match, Put, Table, Value};

use crate::support::*;

/// On the first host. The endpoint takes the next port too.
const PLACES: [&str; 2] = ["192.0.2.1:7000", "192.0.2.1:7001"];

/// Rank 0 listens. Rank 3 starts each visitor, while the job's ranks go on using the endpoint.
pub fn serve(job: &mut Job) -> Outcome {
    let places = PLACES.map(|place| place.parse::<SocketAddr>().expect("it is one"));
    let selector =
        if job.rank() == 0 { format!("loopback+ofi:tcp,listen={}", places[0]) } else { "".into() };
    let mut ep = job.endpoint_on(&selector.parse()?)?;
    let own = ep.address();
    let address = Address::from_bytes(&job.broadcast(&mut ep, 0, own.as_bytes())?)?;
    if job.rank() == 0 {
        let listeners = listeners()?;
        assert!(places.iter().all(|place| listeners.contains(place)), "{listeners:?}");
    }
    let (table, queue, word) = (ep.table(Table::at(0))?, ep.queue(16)?, Lent::new(vec![0u64]));
    ep.append(table, Match::ANY, &word, Access::READ_WRITE.notify(queue))?;
    let tally = ep.expose(vec![0u64], Access::READ_WRITE)?;
    let tally = job.share(&mut ep, &tally)?.rank(0);
    ep.fetch_add(tally, 0)?;
    job.barrier(&mut ep)?;
    ep.watch_peers(queue)?;
    job.barrier(&mut ep)?;

    // These stay open to the end.
    let mut strangers = Vec::new();
    let mut expected_word = 0;
    for (round, manner) in (1..).zip(["wrong-secret", "garbage", "closes", "wrong-secret", "dies"])
    {
        if job.rank() == 3 && manner == "garbage" {
            strangers = send_garbage(&places)?;
        } else if job.rank() == 3 {
            let program = std::env::current_exe()?;
            run(Command::new(program).args(["client", manner, &address.to_string()]))?;
        }
        meet(job, &mut ep)?;
        ep.fetch_add(tally, 1)?;
        job.barrier(&mut ep)?;
        assert_eq!(ep.fetch_add(tally, 0)?, round * RANKS as u64);
        if job.rank() == 0 && matches!(manner, "closes" | "dies") {
            let seen = (0..3).map(|_| ep.wait_until(LIMIT, |ep| ep.next_event(queue)));
            let seen = seen.collect::<Result<Vec<_>, _>>()?;
            let (client, kinds) = (seen[0].peer, Vec::from_iter(seen.iter().map(|e| e.kind)));
            assert_eq!(kinds, [EventKind::Joined, EventKind::Put, EventKind::Left]);
            assert!(seen.iter().all(|event| event.peer == client) && job.rank_of(client).is_none());
            ep.release_peer(client)?;
            expected_word = mark(manner);
        }
        assert_eq!((ep.next_event(queue)?, word.load(0)?), (None, expected_word), "{manner}");
        job.barrier(&mut ep)?;
    }
    job.close(ep)?;
    drop(strangers);
    Ok(())
}

/// What a visitor writes.
fn mark(manner: &str) -> u64 {
    manner.len() as u64
}

/// A process outside the job, which has only the address.
pub fn visit(manner: &str, address: &Address) -> Outcome {
    let mut ep = unirma::open_endpoint(&unirma::Selector::Auto.across_hosts()?)?;
    let is_welcome = manner != "wrong-secret";
    let mut bytes = address.as_bytes().to_vec();
    if !is_welcome {
        let at = bytes.windows(16).position(|window| window == address.secret());
        bytes[at.ok_or("the address has no secret")?] ^= 1;
    }
    let server = ep.connect(&Address::from_bytes(&bytes)?)?;
    ep.post(Put::new(Value(mark(manner)), server.table(0)))?;
    if !is_welcome {
        assert!(ep.flush(Duration::from_secs(1)).is_err(), "the put was acknowledged");
        ep.abandon();
        return Ok(());
    }
    ep.flush(LIMIT)?;
    if manner == "dies" {
        std::process::exit(0);
    }
    Ok(ep.close(LIMIT)?)
}

fn send_garbage(places: &[SocketAddr]) -> Outcome<Vec<TcpStream>> {
    let mut open = Vec::new();
    for garbage in [&b"GET / HTTP/1.0\r\n\r\n"[..], &pattern(5, 4096), &[0; 3], &[]] {
        for place in places {
            TcpStream::connect(place)?.write_all(garbage)?;
            let mut stranger = TcpStream::connect(place)?;
            stranger.write_all(garbage)?;
            open.push(stranger);
        }
    }
    Ok(open)
}
