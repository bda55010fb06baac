//! The ranks of `scripts/two-hosts`, which makes the hosts that they need.
//!
//! Unless a check says otherwise, ranks 0 and 1 are on one host and ranks 2 and 3 on the other.
//! The launcher's exchange does not cross the link between them.

mod clients;
mod mixing;
mod outages;
mod support;

use unirma::Job;

fn main() -> support::Outcome {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let check = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["mixed"] => mixing::mixed,
        ["named"] => mixing::named,
        ["one-host"] => mixing::one_host,
        ["no-network"] => mixing::no_network,
        ["cut"] => outages::cut,
        ["stop"] => outages::stop,
        ["clients"] => clients::serve,
        ["client", manner, address] => return clients::visit(manner, &address.parse()?),
        _ => return Err("run this through scripts/two-hosts".into()),
    };
    let mut job = Job::from_env()?;
    assert_eq!(job.size(), support::RANKS);
    job.set_limit(support::LIMIT);
    check(&mut job)?;
    Ok(job.leave()?)
}
