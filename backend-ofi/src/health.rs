//! How a peer ends: what the lifeline and the provider say, and what the engine is then told.

use std::time::{Duration, Instant};

use rma_core::transport::{ErrorKind, Notice, Result, Sleep};
use rma_lifeline::Verdict;
use rustix::time::{ClockId, clock_gettime};

use crate::address::shm_tag;
use crate::endpoint::{NativeWork, Ofi, Work};
use crate::libfabric::{shm, socket_address};
use crate::peers::Health;
use crate::sockets::sever;

const CHECK_EVERY: Duration = Duration::from_millis(10);
/// How long a failed operation waits for the lifeline to say that its peer has died.
const SUSPECT_FOR: Duration = Duration::from_secs(1);
/// An ended peer has been heard out after this long and this many rounds with no message. The
/// rounds are for its writes, which give no completion, and of which a round may apply only one.
const QUIET_TIME: Duration = Duration::from_millis(20);
const QUIET_ROUNDS: u64 = 512;

impl Ofi {
    /// Has the lifeline watch a peer, if it does not yet.
    pub(crate) fn watch(&mut self, peer: usize) -> Result<()> {
        if self.peers[peer].health != Health::Lost {
            return Ok(());
        }
        self.unsettle(peer, Health::Awaited);
        self.lifelines.watch(peer as u32, self.peers[peer].address.beacon)
    }

    #[cold]
    pub(crate) fn suspect(&mut self, peer: usize) {
        if self.peers[peer].is_live() {
            self.unsettle(peer, Health::Suspect { since: Instant::now() });
        }
    }

    fn unsettle(&mut self, peer: usize, health: Health) {
        self.peers[peer].health = health;
        self.rest.made_room();
        if !self.unsettled.contains(&peer) {
            self.unsettled.push(peer);
        }
    }

    /// Call it only when no message or completion is in hand.
    #[inline]
    pub(crate) fn check_health(&mut self) {
        // This clock takes no system call.
        let now = Duration::try_from(clock_gettime(ClockId::MonotonicCoarse)).unwrap_or_default();
        if now >= self.next_check || !self.unsettled.is_empty() {
            self.next_check = now + CHECK_EVERY;
            self.review_health();
        }
    }

    #[cold]
    fn review_health(&mut self) {
        for (peer, verdict) in self.lifelines.check() {
            self.on_verdict(peer as usize, verdict);
        }
        for peer in std::mem::take(&mut self.unsettled) {
            match self.peers[peer].health {
                Health::Well | Health::Lost => {}
                Health::Suspect { since } if since.elapsed() >= SUSPECT_FOR => {
                    self.end_session(peer, ErrorKind::PeerUnreachable, false);
                    // Its host answers, so it can be told.
                    let _ = self.watch(peer);
                    self.send_note(peer, 0);
                }
                Health::Ending { cause, quiet_since: (time, round) }
                    if time.elapsed() >= QUIET_TIME && self.round - round >= QUIET_ROUNDS =>
                {
                    let is_gone = cause == ErrorKind::PeerGone;
                    self.end_session(peer, cause, is_gone || self.fabric.terms.uses_tcp());
                    if is_gone {
                        self.forget(peer);
                    }
                }
                _ => self.unsettled.push(peer),
            }
        }
        self.flush();
    }

    fn on_verdict(&mut self, peer: usize, verdict: Verdict) {
        let record = &mut self.peers[peer];
        let cause = match verdict {
            Verdict::Answered if record.health == Health::Awaited => {
                record.health = Health::Well;
                return self.rest.made_room();
            }
            Verdict::Answered => return,
            Verdict::Gone => ErrorKind::PeerGone,
            Verdict::Unreachable => ErrorKind::PeerUnreachable,
        };
        if verdict == Verdict::Unreachable
            && self.fabric.terms.uses_tcp()
            && let Some((ours, theirs)) =
                socket_address(&self.address.name).zip(socket_address(&record.address.name))
        {
            sever(ours, theirs);
        }
        self.unsettle(peer, Health::Ending { cause, quiet_since: (Instant::now(), self.round) });
    }

    /// Fails what is pending on a peer, takes its link down, and starts the next epoch.
    ///
    /// A provider cannot be made to give up an operation, and some never do. Unless `is_cut_off`
    /// says that no more data can move, one on the caller's memory has to wait for the provider.
    pub(crate) fn end_session(&mut self, peer: usize, cause: ErrorKind, is_cut_off: bool) {
        self.lifelines.forget(peer as u32);
        let record = &mut self.peers[peer];
        let mut session = std::mem::take(&mut record.session);
        (record.health, record.epoch) = (Health::Lost, record.epoch.wrapping_add(1));
        record.keeps_route |= session.messages + session.natives != 0;
        self.posted -= session.messages + session.natives;
        session.drafts.iter().for_each(|draft| self.pool.give_back(draft.slot));
        for work in self.pool.all_work() {
            match work {
                Work::Message { peer: owner } if *owner == peer => *work = Work::Abandoned,
                Work::Native(native) if native.peer == Some(peer) => {
                    native.peer = None;
                    if is_cut_off || !native.borrows {
                        session.failed.push(native.context);
                        // A copy of the source has to outlast the provider's interest in it.
                        let NativeWork { region, _copy, .. } = native;
                        drop(region.take());
                        std::mem::forget(_copy.take());
                        *work = Work::Abandoned;
                    }
                }
                _ => {}
            }
        }
        let gone = cause == ErrorKind::PeerGone;
        self.notices
            .extend(self.peers.take_down(peer, cause).map(|link| Notice::Down { link, gone }));
        session.failed.into_iter().for_each(|context| self.finish(context, Err(cause)));
        self.rest.made_room();
    }

    fn forget(&mut self, peer: usize) {
        self.outgoing.retain(|&other| other != peer);
        self.unsettled.retain(|&other| other != peer);
        let record = self.peers.remove(peer);
        if let (Some(route), false) = (record.route, record.keeps_route) {
            // SAFETY: every operation on it has completed, and its record has gone.
            unsafe { self.fabric.remove_route(route) };
        }
        if self.fabric.terms.is_shm() {
            shm::unlink(shm_tag(record.address.id));
        }
    }

    /// Has `sleep` end when a peer's health may change. Returns false if it may now.
    pub(crate) fn arm_health(&mut self, sleep: &mut Sleep) -> bool {
        self.lifelines.arm(sleep);
        self.unsettled.iter().all(|&peer| {
            let left = match self.peers[peer].health {
                Health::Suspect { since } => SUSPECT_FOR.saturating_sub(since.elapsed()),
                Health::Ending { quiet_since: (time, _), .. } => {
                    QUIET_TIME.saturating_sub(time.elapsed())
                }
                _ => return true,
            };
            sleep.at_most(left);
            !left.is_zero()
        })
    }
}
