//! The suite on unirma's own backends.

use unirma::Selector;
use unirma::core::Endpoint;

use crate::outlined::Outlined;
use crate::run::Target;
use crate::suite::Suite;

/// The suite for every backend of this build. Its targets come from a [`Selector`].
// Inlining would compile every case again in the caller's crate.
#[inline(never)]
pub fn builtin() -> Suite<Outlined> {
    Suite::new(|site| {
        let selector: Selector = site.selector.parse()?;
        let selector = if site.spans_hosts { selector.across_hosts()? } else { selector };
        Ok(Endpoint::new(Outlined(unirma::open_backend(&selector)?)))
    })
}

impl From<&Selector> for Target {
    fn from(selector: &Selector) -> Self {
        let name = selector.to_string();
        let target = match selector {
            Selector::Sim(options) => Self {
                name: name.replace("seed=0,", ""),
                ..Self::processes(&format!("sim:{options}"))
            },
            _ => Self::processes(&name),
        };
        Self { ranks_are_threads: !selector.spans_processes(), ..target }
    }
}

impl Target {
    /// Every backend of this build, and `sim` both with native access and with packets alone.
    pub fn compiled() -> Vec<Self> {
        let packets = Selector::Sim(unirma::sim::SimOptions { seed: 0, packets: true });
        Selector::compiled().iter().chain([&packets]).map(Self::from).collect()
    }
}
