//! Finds the launcher that started this process.

use std::sync::atomic::{AtomicBool, Ordering};

use rma_core::{Error, ErrorKind, Result};

use super::pmi::Pmi;
use super::pmix::Pmix;
use super::{Bootstrap, Seat};

/// Variables in which launchers give the number of ranks.
const SIZES: [&str; 5] = [
    "PMI_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "MV2_COMM_WORLD_SIZE",
    "FLUX_JOB_SIZE",
];
/// Variables of launchers that do not give it.
const MARKS: [&str; 3] = ["PMI_PORT", "PALS_RANKID", "ALPS_APP_PE"];

static JOINED: AtomicBool = AtomicBool::new(false);

enum Launcher {
    Pmi,
    Pmix,
    /// The variable that gives it away.
    Unsupported(&'static str),
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

fn number<N: std::str::FromStr>(name: &str) -> Result<N> {
    let value = variable(name).unwrap_or_default();
    value.parse().map_err(|_| {
        Error::new(ErrorKind::Invalid, format!("{name} is {value:?}, which is not a number"))
            .remedy("leave the launcher's variables as it set them")
    })
}

fn launcher() -> Option<Launcher> {
    if variable("PMI_FD").is_some() {
        return Some(Launcher::Pmi);
    }
    if variable("PMIX_RANK").is_some() {
        return Some(Launcher::Pmix);
    }
    let has_peers = |name: &&str| variable(name).is_some_and(|size| size != "1");
    let mark = || MARKS.into_iter().find(|name| variable(name).is_some());
    SIZES.into_iter().find(has_peers).or_else(mark).map(Launcher::Unsupported)
}

pub fn is_launched() -> bool {
    launcher().is_some()
}

/// The launcher's bootstrap, if there is a launcher.
pub fn from_env() -> Result<Option<Box<dyn Bootstrap>>> {
    Ok(Some(match launcher() {
        None => return Ok(None),
        Some(Launcher::Unsupported(name)) => {
            let cause = format!("{name} shows a launcher, but it offers neither PMI_FD nor PMIx");
            return Err(Error::new(ErrorKind::Unavailable, cause).remedy(
                "use `srun --mpi=pmi2`, `srun --mpi=pmix`, `mpiexec` or `unirma run`, or \
                 pass an all-gather to `Job::from_all_gather`",
            ));
        }
        Some(_) if JOINED.swap(true, Ordering::Relaxed) => {
            return Err(Error::new(ErrorKind::InUse, "this process has joined its job before")
                .remedy("keep the first `Job`, which can open any number of endpoints"));
        }
        Some(Launcher::Pmix) => Box::new(Pmix::join()?),
        Some(Launcher::Pmi) => {
            let seat = Seat::new(number("PMI_RANK")?, number("PMI_SIZE")?)?;
            Box::new(Pmi::join(number("PMI_FD")?, seat)?)
        }
    }))
}
