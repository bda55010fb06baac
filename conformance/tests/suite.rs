//! Every case on every backend of this build, or on the one that `UNIRMA_BACKEND` names.

use std::process::ExitCode;

use rma_conformance::Target;
use unirma::Selector;

fn main() -> unirma::Result<ExitCode> {
    let targets = match Selector::from_env()? {
        Selector::Auto => Target::compiled(),
        selector => vec![Target::from(&selector)],
    };
    Ok(rma_conformance::builtin().test(&targets))
}
