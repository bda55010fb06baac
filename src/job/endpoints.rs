//! The job calls that connect endpoints, run over them and close them.

use std::time::Duration;

use rma_core::{
    Address, Backend, Driver, Error, ErrorKind, Key, Lent, Peer, Pod, Port, Result, Table,
};

use super::bootstrap::Seat;
use super::ranks::{Peers, Remotes};
use super::step::{self, Call, Steps};
use super::{Job, collectives, timed_out_before};
use crate::backend::{networks, open_endpoint, with_shared_memory};
use crate::choice;
use crate::selector::Selector;

/// How long closing waits. Every rank is closing by then, so only a fault takes this long.
const CLOSE_LIMIT: Duration = Duration::from_secs(60);

/// What a job keeps for an endpoint that it has connected.
pub(super) struct Channel {
    table: Table,
    peers: Peers,
    /// The fabric may hold this endpoint's answers back until it makes more progress.
    needs_settling: bool,
    is_out_of_step: bool,
}

/// The error of a rank whose own step worked, when another's did not.
fn failed_elsewhere(rank: usize, what: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("rank {rank} could not {what}"))
        .remedy("see that rank's error")
}

impl Job {
    /// Opens an endpoint on the backend that `UNIRMA_BACKEND` names, or else on the automatic
    /// choice, and [connects](Self::connect) it. It is collective.
    pub fn endpoint(&mut self) -> Result<crate::Endpoint> {
        self.open_and_connect(Selector::from_env())
    }

    /// As [`endpoint`](Self::endpoint), on the backend that `selector` names.
    pub fn endpoint_on(&mut self, selector: &Selector) -> Result<crate::Endpoint> {
        self.open_and_connect(Ok(selector.clone()))
    }

    /// Opens an endpoint that every rank can reach, and does not connect it. In a job on one host,
    /// it listens on loopback only.
    ///
    /// It is not collective, so the automatic choice is this host's own.
    pub fn open(&self, selector: &Selector) -> Result<crate::Endpoint> {
        match self.spans_hosts() {
            true => open_endpoint(&selector.across_hosts()?),
            false => open_endpoint(&selector.listening(false)?),
        }
    }

    fn spans_hosts(&self) -> bool {
        self.local_ranks().len() != self.size()
    }

    fn open_and_connect(&mut self, mut selector: Result<Selector>) -> Result<crate::Endpoint> {
        if self.spans_hosts() {
            selector = self.agree(selector);
        }
        let opened = selector.and_then(|selector| self.open(&selector));
        let mut endpoint = opened.map_err(|error| self.withdraw(error))?;
        self.connect(&mut endpoint)?;
        Ok(endpoint)
    }

    /// Turns the automatic choice into one that suits every host. A rank that has named a backend
    /// or has failed takes part too, so that the ranks stay in step.
    fn agree(&mut self, selector: Result<Selector>) -> Result<Selector> {
        let networks = if matches!(selector, Ok(Selector::Auto)) { networks() } else { Ok(vec![]) };
        let offers = self.exchange(&choice::offer(networks.as_deref().unwrap_or_default()));
        match (selector?, networks?, offers?) {
            (Selector::Auto, networks, offers) => choice::common(&networks, &offers)
                .map(with_shared_memory)
                .map_err(|error| error.during("choose network")),
            (named, ..) => Ok(named),
        }
    }

    /// Gives no address, so that the other ranks fail too, and do not wait for one.
    fn withdraw(&mut self, error: Error) -> Error {
        // The first error is the one to report.
        let _ = self.exchange(&[]);
        error
    }

    /// Connects an endpoint of any backend to its counterpart on every rank, names those peers
    /// `rank N`, and opens [`JOB_TABLE`](crate::JOB_TABLE). It is collective.
    ///
    /// A job may have many endpoints. No other moves during this call.
    pub fn connect<D: Driver>(&mut self, endpoint: &mut Port<D>) -> Result<Peers> {
        self.meet(endpoint).map_err(|error| error.during("connect job"))
    }

    fn meet<D: Driver>(&mut self, endpoint: &mut Port<D>) -> Result<Peers> {
        // The table is open before any rank has the address, so no message can miss it.
        let table = step::open_table(endpoint).map_err(|error| self.withdraw(error))?;
        let address = endpoint.address();
        let addresses = self.exchange_moving(endpoint, address.as_bytes())?;
        let mut peers = Vec::with_capacity(addresses.len());
        for (rank, address) in addresses.iter().enumerate() {
            let peer = match &address[..] {
                _ if rank == self.rank() => endpoint.itself(),
                [] => return Err(failed_elsewhere(rank, "open its endpoint")),
                bytes => Address::from_bytes(bytes)
                    .and_then(|address| endpoint.connect(&address))
                    .map_err(|error| error.about(format!("rank {rank}")))?,
            };
            endpoint.name_peer(peer, format!("rank {rank}"));
            peers.push(peer);
        }
        let (peers, needs_settling) = (Peers::new(peers), !endpoint.info().passive_target);
        let channel =
            Channel { table, peers: peers.clone(), needs_settling, is_out_of_step: false };
        self.channels.push(channel);
        Ok(peers)
    }

    fn channel_of<D: Driver>(&self, endpoint: &mut Port<D>) -> Option<usize> {
        let itself = endpoint.itself();
        self.channels.iter().position(|channel| channel.peers[self.rank()] == itself)
    }

    /// `rank` as a peer of the job's oldest endpoint that [`close`](Self::close) has not ended.
    /// For another endpoint, use [`peers`](Self::peers).
    pub fn peer(&self, rank: usize) -> Result<Peer> {
        let found = Seat::new(rank, self.size())
            .and_then(|_| self.channels.first().ok_or_else(not_connected));
        found.map(|channel| channel.peers[rank]).map_err(|error| error.during("find peer"))
    }

    /// Every rank, as a peer of `endpoint`.
    pub fn peers<D: Driver>(&self, endpoint: &mut Port<D>) -> Result<Peers> {
        let index =
            self.channel_of(endpoint).ok_or_else(|| not_connected().during("find peers"))?;
        Ok(self.channels[index].peers.clone())
    }

    /// The rank of a peer of any of the job's endpoints.
    pub fn rank_of(&self, peer: Peer) -> Option<usize> {
        self.channels.iter().find_map(|channel| channel.peers.rank_of(peer))
    }

    /// Runs `algorithm` over the endpoint if the job has connected it. Otherwise it exchanges
    /// `mine` over the bootstrap, and `pick` makes the result of that.
    fn collective<D: Driver, R>(
        &mut self,
        endpoint: &mut Port<D>,
        (call, name): (Call, &'static str),
        algorithm: impl FnOnce(&mut Steps<'_, D>, Seat) -> Result<R>,
        (mine, pick): (&[u8], impl FnOnce(Vec<Vec<u8>>) -> R),
    ) -> Result<R> {
        let Some(index) = self.channel_of(endpoint) else {
            let all = self.exchange_moving(endpoint, mine);
            return all.map(pick).map_err(|error| error.during(name));
        };
        let channel = &mut self.channels[index];
        let run = || {
            if std::mem::replace(&mut channel.is_out_of_step, true) {
                return Err(timed_out_before());
            }
            let mut steps = Steps::new(endpoint, (channel.table, &channel.peers), call, self.limit);
            let result = algorithm(&mut steps, self.seat)?;
            let loss = steps.end()?;
            channel.is_out_of_step = false;
            if channel.needs_settling {
                endpoint.settle();
            }
            loss.map_or(Ok(result), Err)
        };
        run().map_err(|error| endpoint.explain(name, error))
    }

    /// Returns once every rank has called it. It does not [flush](Port::flush).
    ///
    /// Like [`all_gather`](Self::all_gather) and [`broadcast`](Self::broadcast), it keeps `endpoint`
    /// moving, and fails with the name of a rank that it needs and that is gone. It sends matched
    /// messages, which wait behind any of the program's that a fence or a full queue holds back.
    /// With an endpoint that the job has not connected, it uses the bootstrap.
    pub fn barrier<D: Driver>(&mut self, endpoint: &mut Port<D>) -> Result<()> {
        self.collective(endpoint, (Call::Barrier, "barrier"), collectives::barrier, (&[], drop))
    }

    /// Every rank's bytes, in the order of the ranks. Their lengths may differ.
    pub fn all_gather<D: Driver>(
        &mut self,
        endpoint: &mut Port<D>,
        mine: &[u8],
    ) -> Result<Vec<Vec<u8>>> {
        let algorithm = |steps: &mut Steps<'_, D>, seat| collectives::all_gather(steps, seat, mine);
        self.collective(endpoint, (Call::AllGather, "all-gather"), algorithm, (mine, |all| all))
    }

    /// The `data` of rank `root`. That of the other ranks is ignored.
    pub fn broadcast<D: Driver>(
        &mut self,
        endpoint: &mut Port<D>,
        root: usize,
        data: &[u8],
    ) -> Result<Vec<u8>> {
        Seat::new(root, self.size()).map_err(|error| error.during("broadcast"))?;
        let data = if root == self.rank() { data } else { &[] };
        self.collective(
            endpoint,
            (Call::Broadcast, "broadcast"),
            |steps, seat| collectives::broadcast(steps, seat, root, data),
            (data, |mut all: Vec<_>| all.swap_remove(root)),
        )
    }

    /// Gives the key of exposed memory to every rank, and attaches theirs, which their owners check
    /// at first use. It is collective. The regions may differ in length.
    pub fn share<D: Driver, T: Pod, M: 'static>(
        &mut self,
        endpoint: &mut Port<D>,
        memory: &Lent<T, M>,
    ) -> Result<Remotes<T>> {
        self.attach_all(endpoint, memory.key()).map_err(|error| error.during("share"))
    }

    fn attach_all<D: Driver, T: Pod>(
        &mut self,
        endpoint: &mut Port<D>,
        mine: Result<Key>,
    ) -> Result<Remotes<T>> {
        let keys = self.all_gather(endpoint, mine.as_ref().map_or(&[], Key::as_bytes));
        let mut remotes = Remotes(Vec::with_capacity(self.size()));
        for (rank, key) in mine.and(keys)?.iter().enumerate() {
            let attached = match &key[..] {
                [] => Err(failed_elsewhere(rank, "give a key")),
                bytes => Key::from_bytes(bytes).and_then(|key| endpoint.attach_lazily(key)),
            };
            match attached {
                Ok(remote) => remotes.0.push(remote),
                Err(error) => return Err(error).inspect_err(|_| drop(remotes.detach(endpoint))),
            }
        }
        Ok(remotes)
    }

    /// Flushes an endpoint, waits until every rank has, and closes it. It is collective, and the
    /// job goes on. It does all three whatever fails, and returns the first failure.
    pub fn close<B: Backend>(&mut self, mut endpoint: rma_core::Endpoint<B>) -> Result<()> {
        let flushed = endpoint.flush(self.limit);
        let met = self.barrier(&mut endpoint);
        if let Some(index) = self.channel_of(&mut endpoint) {
            self.channels.remove(index);
        }
        flushed.and(met).and(endpoint.close(self.limit.min(CLOSE_LIMIT)))
    }

    /// [Closes](Self::close) the endpoint and, if that worked, [leaves](Self::leave) the job. It is
    /// collective.
    pub fn finish<B: Backend>(mut self, endpoint: rma_core::Endpoint<B>) -> Result<()> {
        self.close(endpoint)?;
        self.leave()
    }
}

fn not_connected() -> Error {
    Error::new(ErrorKind::Invalid, "the job has not connected the endpoint")
        .remedy("get one from `Job::endpoint`, or pass it to `Job::connect`")
}
