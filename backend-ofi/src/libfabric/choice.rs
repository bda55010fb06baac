//! Which provider an endpoint uses, and on which address.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use rma_core::transport::{Error, ErrorKind, Result};
use unirma_libfabric_sys::{FI_ATOMIC, FI_RMA};

use super::offer::{Offer, Query, Terms, core_of};
use super::shm;
use crate::options::OfiOptions;

/// The automatic choice, best first.
const AUTOMATIC: [&str; 5] = ["cxi", "efa", "opx", "verbs", "tcp"];

/// Providers that can use any IP address of the host, loopback included.
const OVER_IP: [&str; 4] = ["tcp", "sockets", "net", "udp"];

/// The best offer for `options`. `tag` makes the endpoint's name unique where we choose that.
pub fn choose(options: &OfiOptions, tag: u32) -> Result<Offer> {
    let named = options.provider.as_deref();
    for provider in named.as_ref().map_or(&AUTOMATIC[..], std::slice::from_ref) {
        let is_allowed = |terms: &Terms| named.is_some() || !is_emulator(terms);
        if let Some(offer) = best_of(provider, options.listen, tag, is_allowed)? {
            return Ok(offer);
        }
    }
    let offers = Offer::all(Query::default())?;
    let present = BTreeSet::from_iter(offers.iter().map(|offer| offer.terms.core()));
    let wanted = named.map_or("suitable provider".into(), |name| format!("provider {name:?}"));
    let place = options.listen.map_or(String::new(), |at| format!(" that can listen on {at}"));
    let remedy = match present.is_empty() {
        true => "check `fi_info` and FI_PROVIDER".to_owned(),
        false => format!(
            "check its device{}, or use one of: {}",
            if place.is_empty() { "" } else { " and that the address is this host's" },
            Vec::from_iter(present).join(", ")
        ),
    };
    Err(Error::new(ErrorKind::Unavailable, format!("libfabric has no {wanted}{place}"))
        .remedy(remedy))
}

/// Soft-RoCE and soft-iWARP are slower than the TCP beneath them.
fn is_emulator(terms: &Terms) -> bool {
    terms.core() == "verbs" && ["rxe", "siw"].iter().any(|kind| terms.domain.starts_with(kind))
}

fn best_of(
    provider: &str,
    listen: Option<SocketAddr>,
    tag: u32,
    is_allowed: impl Fn(&Terms) -> bool,
) -> Result<Option<Offer>> {
    let core = core_of(provider);
    let listen = match listen {
        None if OVER_IP.contains(&core) => Some((Ipv4Addr::LOCALHOST, 0).into()),
        Some(_) if !OVER_IP.contains(&core) && core != "verbs" => None,
        Some(at) if at.ip().is_unspecified() => match network_address(provider)? {
            Some(ip) => Some((ip, at.port()).into()),
            None if OVER_IP.contains(&core) => return Ok(None),
            None => None,
        },
        listen => listen,
    };
    let source = match listen {
        // The default name holds a process id, which a file left by a killed process may too.
        _ if core == "shm" => shm::name(tag).split_once(':').map(|(a, b)| (a.into(), b.into())),
        Some(at) => Some((at.ip().to_string(), at.port().to_string())),
        None => None::<(String, String)>,
    };
    let source = source.as_ref().map(|(node, service)| (node.as_str(), service.as_str()));
    let mut found = Vec::new();
    for caps in [FI_RMA | FI_ATOMIC, FI_RMA, 0] {
        let offers = Offer::all(Query { provider: Some(provider), caps, source })?;
        found.extend(offers.into_iter().filter(|Offer { terms, .. }| {
            let is_there =
                listen.is_none_or(|at| terms.source.is_some_and(|own| own.ip() == at.ip()));
            // A target of efa-direct has to know its initiators beforehand.
            is_there && is_allowed(terms) && terms.fabric != "efa-direct"
        }));
    }
    // A utility provider only emulates what the one beneath it lacks, and the engine does that too.
    let layers = |offer: &Offer| match offer.terms.provider.split_once(';') {
        None => 0,
        Some((_, "ofi_rxm")) => 1,
        Some(_) => 2,
    };
    Ok(found.into_iter().min_by_key(layers))
}

/// The provider's first address beyond loopback, preferring IPv4.
fn network_address(provider: &str) -> Result<Option<IpAddr>> {
    let offers = Offer::all(Query { provider: Some(provider), ..Query::default() })?;
    let addresses = offers.iter().filter_map(|offer| Some(offer.terms.source?.ip()));
    let is_routed = |ip: &IpAddr| match ip {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => false,
        ip => !ip.is_loopback() && !ip.is_unspecified(),
    };
    Ok(addresses.filter(is_routed).min_by_key(IpAddr::is_ipv6))
}
