//! One run of one case: starts its ranks, carries their messages, and decides the result.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::hosts::Hosts;
use crate::wire::{Assignment, End, Letter, News, Order, Report};

/// How long the ranks of a case that hangs have to say where they are.
const INQUIRY: Duration = Duration::from_millis(500);
/// How long a host has to end its workers.
const STOPPING: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq)]
enum State {
    Running,
    Gathering {
        bytes: Vec<u8>,
        has_returned: bool,
    },
    /// It has said that it will die, and its process has yet to end.
    Dying,
    Dead,
    Passed,
}

pub struct Referee<'a> {
    hosts: &'a mut Hosts,
    job: Assignment,
    states: Vec<State>,
    /// What went wrong, the first cause first.
    findings: Vec<String>,
    outputs: Vec<String>,
}

impl<'a> Referee<'a> {
    /// Runs all the ranks of `job`. No process of it is left afterwards.
    pub fn run(hosts: &'a mut Hosts, job: Assignment, deadline: Duration) -> Result<(), String> {
        let states = job.ranks.clone().map(|_| State::Running).collect();
        let mut referee = Self { hosts, job, states, findings: Vec::new(), outputs: Vec::new() };
        referee.start();
        if !referee.follow(deadline) {
            referee.findings.push(format!("it did not end within its deadline of {deadline:?}"));
            referee.inquire();
        }
        referee.stop();
        let Self { findings, outputs, .. } = referee;
        if findings.is_empty() { Ok(()) } else { Err([findings, outputs].concat().join("\n")) }
    }

    /// Ranks lie as far apart as they can, so that even a pair crosses between hosts.
    fn host_of(&self, rank: usize) -> usize {
        let last = self.hosts.len() - 1;
        if self.job.are_threads || rank == 0 { 0 } else { rank * last / (self.job.size - 1) }
    }

    fn start(&mut self) {
        let per_process = if self.job.are_threads { self.job.size } else { 1 };
        for first in self.job.ranks.clone().step_by(per_process) {
            let assignment = Assignment { ranks: first..first + per_process, ..self.job.clone() };
            let host = self.host_of(first);
            if !self.hosts.order(host, Order::Start(assignment)) {
                self.lose(host);
            }
        }
    }

    fn deliver(&mut self, rank: usize, letter: Letter) {
        self.hosts.order(self.host_of(rank), Order::Deliver(rank, letter));
    }

    fn next_report(&self, until: Instant) -> Option<Report> {
        self.hosts.reports.recv_timeout(until.checked_duration_since(Instant::now())?).ok()
    }

    /// Returns false at the deadline.
    fn follow(&mut self, deadline: Duration) -> bool {
        let until = Instant::now() + deadline;
        let has_ended = |state: &State| matches!(state, State::Passed | State::Dead);
        while self.findings.is_empty() && !self.states.iter().all(has_ended) {
            match self.next_report(until) {
                None => return false,
                Some(Report::Rank(rank, news)) => self.hear(rank, news),
                Some(Report::Exited { ranks, end, output }) => self.bury(ranks, end, output),
                Some(Report::Lost(host)) => self.lose(host),
                Some(Report::Stopped) => {}
            }
            self.end_gathering();
        }
        true
    }

    fn hear(&mut self, rank: usize, news: News) {
        match news {
            News::Tell { to, bytes } => self.deliver(to, Letter::Told { from: rank, bytes }),
            News::Gather { bytes, has_returned } => {
                self.states[rank] = State::Gathering { bytes, has_returned };
            }
            News::Dying if self.job.are_threads => self.states[rank] = State::Dead,
            News::Dying => self.states[rank] = State::Dying,
            News::Passed => self.states[rank] = State::Passed,
            News::Failed(cause) => self.findings.push(format!("rank {rank}: {cause}")),
            News::Whereabouts(place) => self.findings.push(format!("rank {rank} {place}")),
        }
    }

    fn end_gathering(&mut self) {
        if self.states.iter().any(|state| !matches!(state, State::Gathering { .. } | State::Dead)) {
            return;
        }
        let first = |wanted: bool| {
            self.states.iter().position(
                |state| matches!(state, State::Gathering { has_returned, .. } if *has_returned == wanted),
            )
        };
        if let (Some(done), Some(waiting)) = (first(true), first(false)) {
            return self
                .findings
                .push(format!("rank {waiting} waits for rank {done}, which has returned"));
        }
        let part = |state: &State| match state {
            State::Gathering { bytes, .. } => bytes.clone(),
            _ => Vec::new(),
        };
        let parts: Vec<_> = self.states.iter().map(part).collect();
        for rank in self.job.ranks.clone() {
            if self.states[rank] != State::Dead {
                self.states[rank] = State::Running;
                self.deliver(rank, Letter::Gathered(parts.clone()));
            }
        }
    }

    /// Judges a process that has ended before it was told to.
    fn bury(&mut self, ranks: Range<usize>, end: End, output: String) {
        let end = match end {
            End::Killed if self.states[ranks.start] == State::Dying => {
                self.states[ranks.start] = State::Dead;
                End::Killed
            }
            End::Killed => {
                End::Otherwise("was killed by SIGKILL, perhaps for lack of memory".into())
            }
            End::Clean => End::Otherwise("exited before the case had ended".into()),
            end => end,
        };
        self.record(ranks, end, output);
    }

    fn record(&mut self, ranks: Range<usize>, end: End, output: String) {
        let name = match ranks.len() {
            1 => format!("rank {}", ranks.start),
            _ => "the process of all ranks".to_owned(),
        };
        if let End::Otherwise(how) = end {
            self.findings.push(format!("{name} {how}"));
        }
        if !output.is_empty() {
            self.outputs.push(format!("{name} wrote:\n{output}"));
        }
    }

    fn lose(&mut self, host: usize) {
        self.hosts.give_up(host);
        self.findings.push(format!("the launcher's rank {host} is gone"));
    }

    fn inquire(&mut self) {
        let mut asked = 0;
        for rank in self.job.ranks.clone() {
            if matches!(self.states[rank], State::Running | State::Gathering { .. }) {
                self.deliver(rank, Letter::Where);
                asked += 1;
            }
        }
        let until = Instant::now() + self.job.scale.of(INQUIRY);
        while asked > 0
            && let Some(report) = self.next_report(until)
        {
            match report {
                Report::Rank(rank, news @ News::Whereabouts(_)) => {
                    self.hear(rank, news);
                    asked -= 1;
                }
                Report::Exited { ranks, end, output } => self.bury(ranks, end, output),
                Report::Lost(host) => self.lose(host),
                _ => {}
            }
        }
    }

    fn stop(&mut self) {
        let mut hosts: Vec<_> = self.job.ranks.clone().map(|rank| self.host_of(rank)).collect();
        hosts.dedup();
        hosts.retain(|&host| self.hosts.order(host, Order::Stop));
        let (mut stopped, until) = (0, Instant::now() + self.job.scale.of(STOPPING));
        while stopped < hosts.len() {
            match self.next_report(until) {
                Some(Report::Exited { ranks, end, output }) => self.record(ranks, end, output),
                Some(Report::Stopped) => stopped += 1,
                Some(Report::Lost(host)) => {
                    self.lose(host);
                    stopped += usize::from(hosts.contains(&host));
                }
                // What ranks say now follows from the first failure, or from the others' end.
                Some(Report::Rank(..)) => {}
                // Late reports would be taken for those of the next case.
                None => {
                    return hosts
                        .iter()
                        .filter(|&&host| host != 0)
                        .for_each(|&host| self.lose(host));
                }
            }
        }
    }
}
