//! Choosing CPUs for the ranks, and staying on them.

use anyhow::{Context as _, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Two CPUs that this process may use, on different cores if it may use more than one core.
pub fn choose_two() -> Result<[usize; 2]> {
    let allowed = sched_getaffinity(None).context("cannot learn which CPUs are allowed")?;
    let mut allowed = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let first = allowed.next().context("no CPU is allowed")?;
    let first_core = core_of(first);
    let second = allowed.min_by_key(|&cpu| core_of(cpu) == first_core).unwrap_or_else(|| {
        crate::tell("only one CPU is allowed, so the ranks share it and the figures are poor");
        first
    });
    Ok([first, second])
}

/// Text that is the same for the hardware threads of one core.
fn core_of(cpu: usize) -> Option<String> {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    std::fs::read_to_string(path).ok()
}

/// Pins the calling thread.
pub fn stay_on(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    if cpu < CpuSet::MAX_CPU {
        only.set(cpu);
    }
    sched_setaffinity(None, &only).with_context(|| format!("cannot pin a rank to CPU {cpu}"))
}
