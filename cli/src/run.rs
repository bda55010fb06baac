//! `unirma run`: the ranks of a program, on this host.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use unirma::launch::Launch;
use unirma::{BACKEND_VARIABLE, Selector};

#[derive(clap::Args)]
#[command(after_help = "\
If a rank fails, the others are ended, and its status is returned (128 + the number, for a signal).
Only rank 0 reads standard input.

Example:
  unirma run -n 4 -- target/release/examples/hello")]
pub struct Args {
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N")]
    ranks: usize,

    /// The backend that the ranks open, such as loopback; `unirma info` lists them
    #[arg(long, value_name = "B", env = BACKEND_VARIABLE)]
    backend: Option<Selector>,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    // The program has its own features, so only it knows whether the backend opens.
    if let Some(backend) = &args.backend {
        ensure!(
            backend.spans_processes() || args.ranks <= 1,
            "{backend} joins only threads of one process; choose another backend, or use -n 1"
        );
    }
    let outcome = Launch::new(args.ranks).run(|_| {
        let mut command = Command::new(&args.command[0]);
        command.args(&args.command[1..]);
        command.envs(args.backend.iter().map(|backend| (BACKEND_VARIABLE, backend.to_string())));
        command
    })?;
    outcome.failure.iter().for_each(crate::tell);
    Ok(outcome.code().into())
}
