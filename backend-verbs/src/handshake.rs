//! Setting up connections.
//!
//! The exchange is symmetric, so it does not matter who begins or whether both do. Each side
//! repeats `HELLO` until it hears that the other can receive from it, and answers every `HELLO`.

use std::sync::Arc;

use rma_core::transport::Link;
use rma_core::{Error, ErrorKind, Result};
use unirma_rdma_sys::*;

use crate::address::Address;
use crate::connection::{Connection, State};
use crate::datagrams::{Message, says};
use crate::endpoint::Verbs;
use crate::ibv::Route;
use crate::limits::retries_within;
use crate::sends::Sends;

/// The code for 0.64 ms, which a sender waits when it finds no receive posted.
const NOT_READY_DELAY: u8 = 12;
/// A peer that posts no receives is stopped or computing, and is waited for without limit.
const FOR_EVER: u8 = 7;

/// A first packet sequence number that stray packets of an earlier queue pair are unlikely to have.
fn first_sequence(address: &Address, session: u64) -> u32 {
    (u64::from_le_bytes(address.secret).wrapping_add(session.wrapping_mul(0x9e_3779)) & 0xff_ffff)
        as u32
}

impl Verbs {
    pub(crate) fn add_connection(&mut self, peer: Address) -> Result<Link> {
        let most = self.limits.connections;
        if self.connections.len() >= most as usize {
            let cause = format!("{} serves at most {most} peers of an endpoint", self.device.name);
            return Err(Error::new(ErrorKind::Limit, cause).remedy("talk to fewer peers at once"));
        }
        let pair = self.queues.pair(IBV_QPT_RC, self.limits.connection())?;
        let (port_num, qp_access_flags) = (self.device.port, self.registry.remote_access() as u32);
        let attr = ibv_qp_attr { port_num, qp_access_flags, ..Default::default() };
        pair.enter(IBV_QPS_INIT, attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)?;
        self.last_session += 1;
        let (number, session) = (pair.number(), self.last_session);
        let link = self.connections.insert(Connection {
            pair: Some(pair),
            sends: Sends::new(session, self.limits.depth),
            state: State::Greeting,
            is_linked: false,
            peer,
            session,
            peer_session: 0,
            route: None,
            owes_greeting: false,
            was_heard: true,
            is_in_doubt: false,
        });
        self.by_address.insert(peer, link);
        self.by_queue_pair.insert(number, link);
        if peer == self.address && self.join(link, session, number) {
            self.establish(link);
        }
        Ok(link)
    }

    /// Connects our queue pair to the peer's, or fails the link and returns false.
    fn join(&mut self, link: Link, peer_session: u64, peer_qp: u32) -> bool {
        let Some(connection) = self.connections.get(link) else { return false };
        let Some(pair) = &connection.pair else { return false };
        let (peer, reads) = (&connection.peer, self.device.attr.max_qp_init_rd_atom);
        let (timeout, retry_cnt) = retries_within(self.unreachable_after);
        let attr = ibv_qp_attr {
            ah_attr: self.address.path_to(peer, &self.device),
            path_mtu: self.address.mtu.min(peer.mtu).into(),
            dest_qp_num: peer_qp,
            rq_psn: first_sequence(peer, peer_session),
            sq_psn: first_sequence(&self.address, connection.session),
            max_dest_rd_atomic: self.address.reads,
            max_rd_atomic: reads.min(peer.reads.into()) as u8,
            min_rnr_timer: NOT_READY_DELAY,
            rnr_retry: FOR_EVER,
            timeout,
            retry_cnt,
            ..Default::default()
        };
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let receiving = path | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        let retrying = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        let sending = retrying | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
        connection.peer_session = peer_session;
        let joined = pair.enter(IBV_QPS_RTR, attr, receiving).is_ok()
            && pair.enter(IBV_QPS_RTS, attr, sending).is_ok();
        if !joined {
            self.fail(link, ErrorKind::Fabric);
        }
        joined
    }

    /// The peer can receive, so what has waited goes out.
    #[cold]
    pub(crate) fn establish(&mut self, link: Link) {
        if let Some(connection) = self.connections.get(link).filter(|c| c.state == State::Greeting)
        {
            connection.state = State::Open;
            self.trust(link);
            self.ring(link);
            self.note_room();
        }
    }

    /// Tells the peer how far we are, as soon as there is room.
    pub(crate) fn greet(&mut self, link: Link) {
        if let Some(connection) = self.connections.get(link).filter(|c| !c.owes_greeting) {
            connection.owes_greeting = true;
            self.greetings.push_back(link);
        }
        self.send_greetings();
    }

    pub(crate) fn send_greetings(&mut self) {
        while self.datagrams.has_room()
            && let Some(link) = self.greetings.pop_front()
        {
            let Some(connection) = self.connections.get(link) else { continue };
            connection.owes_greeting = false;
            match connection.state {
                State::Greeting => self.tell(link, says::HELLO),
                State::Open => self.tell(link, says::WELCOME),
                _ => {}
            }
        }
    }

    /// On RoCE this fails if the peer's host does not answer the kernel's neighbour request.
    fn route_to(&self, peer: &Address) -> Option<Arc<Route>> {
        self.device.domain.route(self.address.path_to(peer, &self.device)).ok().map(Arc::new)
    }

    fn message(&self, to: &Address, says: u8, answers: u64) -> Message {
        let (secret, from, answers) = (to.secret, self.address, answers.to_le_bytes());
        Message { secret, from, session: [0; 8], answers, qp: [0; 4], says }
    }

    pub(crate) fn tell(&mut self, link: Link, says: u8) {
        let Some(connection) = self.connections.get(link) else { return };
        let (peer, session, answers) =
            (connection.peer, connection.session, connection.peer_session);
        let qp = connection.pair.as_ref().map_or(0, |pair| pair.number()).to_le_bytes();
        let known = connection.route.take();
        let route = known.or_else(|| (says <= says::WELCOME).then(|| self.route_to(&peer))?);
        let Some(route) = route else { return };
        let message = self.message(&peer, says, answers);
        self.datagrams.send(
            &route,
            &peer,
            Message { session: session.to_le_bytes(), qp, ..message },
        );
        if let Some(connection) = self.connections.get(link) {
            connection.route = Some(route);
        }
    }

    /// Ends the sender's session, for which we have no connection.
    fn refuse(&mut self, peer: &Address, session: u64) {
        if let Some(route) = self.route_to(peer) {
            let message = self.message(peer, says::RESET, session);
            self.datagrams.send(&route, peer, message);
        }
    }

    #[cold]
    pub(crate) fn hear(&mut self, message: Message) {
        let peer = message.from;
        if message.secret != self.address.secret || !self.address.reaches(&peer) {
            return;
        }
        let [session, answers] = [message.session, message.answers].map(u64::from_le_bytes);
        let link = self.by_address.get(&peer).copied();
        let ours = link.and_then(|link| self.connections.get(link)).map_or(0, |c| c.session);
        match (message.says, link) {
            (says::GOODBYE, Some(link)) => self.fail(link, ErrorKind::PeerGone),
            (says::RESET, Some(link)) if answers == ours => self.fail(link, ErrorKind::Fabric),
            (says::HELLO | says::WELCOME, _) if answers != 0 && answers != ours => {
                self.refuse(&peer, session);
            }
            (says::HELLO | says::WELCOME, _) if session != 0 => {
                match link.map_or_else(|| self.add_connection(peer), Ok) {
                    Ok(link) => self.hear_greeting(link, session, &message),
                    Err(_) => self.refuse(&peer, session),
                }
            }
            _ => {}
        }
    }

    fn hear_greeting(&mut self, link: Link, session: u64, message: &Message) {
        let Some(connection) = self.connections.get(link).filter(|c| c.is_live()) else { return };
        let known = connection.peer_session;
        if known != 0 && session != known {
            // A later session means that the peer has given up on this one. It will ask again.
            if session > known {
                self.fail(link, ErrorKind::Fabric);
            }
            return;
        }
        self.trust(link);
        if known == 0 && !self.join(link, session, u32::from_le_bytes(message.qp)) {
            return;
        }
        if message.answers != [0; 8] {
            self.establish(link);
        }
        if message.says == says::HELLO {
            self.greet(link);
        }
    }
}
