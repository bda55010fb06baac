//! Connects a launcher's ranks to rank 0 over TCP.
//!
//! A launcher's own exchange is collective and slow, so it carries only the invitation.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// How long one address may take to answer, and a caller to say who it is.
const ANSWER: Duration = Duration::from_secs(3);
/// How long rank 0 waits for the others.
const ARRIVAL: Duration = Duration::from_secs(60);

/// Gives every rank's bytes, by rank.
pub type AllGather<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<Vec<Vec<u8>>>;

pub enum Role {
    Referee { others: Vec<TcpStream>, are_apart: bool },
    Assistant(TcpStream),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Invitation {
    port: u16,
    /// What rank 0 says first, so that the password goes to nobody else.
    greeting: [u8; 16],
    password: [u8; 16],
}

pub fn meet(rank: usize, all_gather: AllGather<'_>) -> io::Result<Role> {
    let addresses = exchange(all_gather, &own_addresses()?)?;
    let are_apart = addresses.iter().any(|theirs| *theirs != addresses[0]);
    if rank != 0 {
        let invitation = exchange(all_gather, &Invitation::default())?[0];
        // An address that both hosts have, such as a container bridge's, would lead back here.
        let mut candidates = addresses[0].clone();
        candidates.retain(|address| !addresses[rank].contains(address));
        if addresses[rank] == addresses[0] {
            candidates.push(Ipv4Addr::LOCALHOST.into());
        }
        return call(rank, &candidates, invitation).map(Role::Assistant);
    }
    let interface = if are_apart { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
    let listener = TcpListener::bind((interface, 0))?;
    let mut invitation = Invitation { port: listener.local_addr()?.port(), ..Default::default() };
    for secret in [&mut invitation.greeting, &mut invitation.password] {
        getrandom::fill(secret).map_err(|error| io::Error::other(error.to_string()))?;
    }
    exchange(all_gather, &invitation)?;
    Ok(Role::Referee { others: admit(&listener, addresses.len(), invitation)?, are_apart })
}

fn exchange<T: Serialize + DeserializeOwned>(all: AllGather<'_>, own: &T) -> io::Result<Vec<T>> {
    let parts = all(&postcard::to_stdvec(own).map_err(io::Error::other)?)?;
    parts.iter().map(|part| postcard::from_bytes(part).map_err(io::Error::other)).collect()
}

fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let addresses = if_addrs::get_if_addrs()?.into_iter().map(|interface| interface.ip());
    Ok(addresses.filter(|address| address.is_ipv4() && !address.is_loopback()).collect())
}

fn call(rank: usize, candidates: &[IpAddr], invitation: Invitation) -> io::Result<TcpStream> {
    let attempt = |&address: &IpAddr| {
        let address = SocketAddr::new(address, invitation.port);
        let mut stream = TcpStream::connect_timeout(&address, ANSWER)?;
        stream.set_read_timeout(Some(ARRIVAL))?;
        expect(&mut stream, invitation.greeting)?;
        stream.write_all(&[&invitation.password[..], &(rank as u64).to_le_bytes()].concat())?;
        settle(stream)
    };
    candidates.iter().find_map(|address| attempt(address).ok()).ok_or_else(|| {
        io::Error::other(format!(
            "rank {rank} cannot reach rank 0 on TCP port {} at any of {candidates:?}; \
             the hosts need an IPv4 route between them",
            invitation.port
        ))
    })
}

fn admit(
    listener: &TcpListener,
    size: usize,
    invitation: Invitation,
) -> io::Result<Vec<TcpStream>> {
    let mut others: Vec<Option<TcpStream>> = (1..size).map(|_| None).collect();
    let started = Instant::now();
    // On Linux the time limit for reads holds for `accept` too.
    rustix::net::sockopt::set_socket_timeout(
        listener,
        rustix::net::sockopt::Timeout::Recv,
        Some(ANSWER),
    )?;
    while let Some(missing) = others.iter().position(Option::is_none) {
        if started.elapsed() > ARRIVAL {
            let cause =
                format!("rank {} did not reach rank 0 over TCP in {ARRIVAL:?}", missing + 1);
            return Err(io::Error::other(cause));
        }
        if let Ok((rank, stream)) = listener.accept().and_then(|(s, _)| identify(s, invitation))
            && let Some(place) = others.get_mut(rank.wrapping_sub(1))
        {
            *place = Some(stream);
        }
    }
    Ok(others.into_iter().flatten().collect())
}

fn identify(mut stream: TcpStream, invitation: Invitation) -> io::Result<(usize, TcpStream)> {
    stream.set_read_timeout(Some(ANSWER))?;
    stream.write_all(&invitation.greeting)?;
    expect(&mut stream, invitation.password)?;
    let mut rank = [0; 8];
    stream.read_exact(&mut rank)?;
    Ok((u64::from_le_bytes(rank) as usize, settle(stream)?))
}

fn expect(stream: &mut TcpStream, secret: [u8; 16]) -> io::Result<()> {
    let mut said = [0; 16];
    stream.read_exact(&mut said)?;
    if said == secret { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

fn settle(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_read_timeout(None)?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
