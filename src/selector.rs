//! The strings that name backends.

use std::fmt;
use std::str::FromStr;

use rma_core::sim::SimOptions;
use rma_core::{Error, ErrorKind, Result};

/// The environment variable that holds a [`Selector`].
pub const BACKEND_VARIABLE: &str = "UNIRMA_BACKEND";

const FORMS: &str = "auto, loopback, sim, sim:seed=N,packets, ofi, ofi:PROVIDER, verbs, \
                     verbs:DEVICE, loopback+ofi, loopback+verbs, portals, tofu or tofu:fjmpi";

/// A backend and its settings. The text form is `NAME` or `NAME:SETTINGS`, in which spaces round
/// each part are ignored, and so is case, except in a device's name.
///
/// Every name parses, and opening one that this build lacks is [`ErrorKind::Unavailable`].
///
/// ```
/// let selector: unirma::Selector = " SIM: Packets, seed = 7 ".parse()?;
/// assert_eq!(selector.to_string(), "sim:seed=7,packets");
/// # Ok::<(), unirma::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Selector {
    /// `auto`, or nothing: shared memory, and in a job on several hosts the best real network
    /// too. It is never an emulator.
    #[default]
    Auto,
    /// `loopback`: shared memory on one host.
    Loopback,
    /// `sim` or `sim:seed=7,packets`: a seeded simulation within one process.
    Sim(SimOptions),
    /// `ofi`, `ofi:PROVIDER` or `ofi:PROVIDER,listen=HOST:PORT`: libfabric.
    Ofi(Option<String>),
    /// `verbs` or `verbs:DEVICE`: libibverbs.
    Verbs(Option<String>),
    /// `loopback+NETWORK`, such as `loopback+ofi:tcp`: shared memory on the host and this network
    /// beyond it, behind one endpoint.
    Mixed(Box<Selector>),
    /// `portals`: Portals 4.
    Portals,
    /// `tofu` or `tofu:fjmpi`.
    Tofu {
        /// Go through FJMPI instead of uTofu.
        fjmpi: bool,
    },
}

impl Selector {
    /// The selector in `UNIRMA_BACKEND`, or [`Auto`](Self::Auto) if that is unset or empty.
    pub fn from_env() -> Result<Self> {
        let text = std::env::var_os(BACKEND_VARIABLE).unwrap_or_default();
        text.to_string_lossy().parse().map_err(|error: Error| error.during("read UNIRMA_BACKEND"))
    }

    /// The backend's name, without its settings.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Loopback => "loopback",
            Self::Sim(_) => "sim",
            Self::Ofi(_) => "ofi",
            Self::Verbs(_) => "verbs",
            Self::Mixed(_) => "mixed",
            Self::Portals => "portals",
            Self::Tofu { .. } => "tofu",
        }
    }

    /// Whether it is a transport that reaches other hosts.
    pub(crate) fn is_network(&self) -> bool {
        matches!(self, Self::Ofi(_) | Self::Verbs(_))
    }

    /// This selector, listening on the network or on loopback unless it says where.
    pub(crate) fn listening(&self, on_network: bool) -> Result<Self> {
        Ok(match (self, on_network) {
            (Self::Mixed(network), _) => Self::Mixed(network.listening(on_network)?.into()),
            #[cfg(feature = "ofi")]
            (Self::Ofi(settings), true) => {
                let options: crate::OfiOptions = settings.as_deref().unwrap_or_default().parse()?;
                options.across_hosts().into()
            }
            #[cfg(feature = "verbs")]
            (Self::Verbs(settings), false) => {
                let mut options: rma_backend_verbs::VerbsOptions =
                    settings.as_deref().unwrap_or_default().parse()?;
                options.listen.get_or_insert(std::net::Ipv4Addr::LOCALHOST.into());
                Self::Verbs(Some(options.to_string()))
            }
            _ => self.clone(),
        })
    }

    /// Whether ranks may be processes. Otherwise they have to be threads.
    pub fn spans_processes(&self) -> bool {
        !matches!(self, Self::Sim(_))
    }
}

#[cfg(feature = "ofi")]
impl From<crate::OfiOptions> for Selector {
    fn from(options: crate::OfiOptions) -> Self {
        Self::Ofi(Some(options.to_string()).filter(|settings| !settings.is_empty()))
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some((near, far)) = text.split_once('+')
            && near.trim().eq_ignore_ascii_case("loopback")
            && !far.contains('+')
            && let Ok(network) = far.parse::<Self>()
            && network.is_network()
        {
            return Ok(Self::Mixed(network.into()));
        }
        let (name, settings) = text.split_once(':').unwrap_or((text, ""));
        let (name, settings) = (name.trim().to_ascii_lowercase(), settings.trim());
        let given = Some(settings).filter(|settings| !settings.is_empty());
        Ok(match (name.as_str(), given) {
            ("" | "auto", None) => Self::Auto,
            ("loopback", None) => Self::Loopback,
            ("sim", _) => Self::Sim(settings.parse()?),
            ("ofi", provider) => Self::Ofi(provider.map(str::to_ascii_lowercase)),
            ("verbs", device) => Self::Verbs(device.map(str::to_owned)),
            ("portals", None) => Self::Portals,
            ("tofu", None) => Self::Tofu { fjmpi: false },
            ("tofu", _) if settings.eq_ignore_ascii_case("fjmpi") => Self::Tofu { fjmpi: true },
            _ => {
                let cause = format!("{:?} is not a backend", text.trim());
                return Err(Error::new(ErrorKind::Invalid, cause).remedy(format!("use {FORMS}")));
            }
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name();
        match self {
            Self::Sim(options) if *options != SimOptions::default() => {
                f.pad(&format!("{name}:{options}"))
            }
            Self::Ofi(Some(setting)) | Self::Verbs(Some(setting)) => {
                f.pad(&format!("{name}:{setting}"))
            }
            Self::Mixed(network) => f.pad(&format!("loopback+{network}")),
            Self::Tofu { fjmpi: true } => f.pad("tofu:fjmpi"),
            _ => f.pad(name),
        }
    }
}
