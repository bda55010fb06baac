//! The backends of this build, and how a selector opens one.
//!
//! A transport needs a variant of [`AnyTransport`], an arm in `transport`, and its place in
//! `FEATURES` and [`Selector::compiled`].

use std::ptr::NonNull;

use cfg_if::cfg_if;
use rma_core::raw::*;
use rma_core::sim::{Sim, SimOptions};
use rma_core::transport::{
    Capabilities, Link, NativeOp, Notice, Registration, RemoteMemory, SharedMemory, Transport,
};
use rma_core::{Engine, Error, ErrorKind};

use crate::choice;
use crate::selector::Selector;

/// The backends that a feature can add, enabled or not.
const FEATURES: &[&str] = &["loopback", "ofi", "verbs"];

dispatching_enum! {
    /// Any [`Transport`] of this build.
    #[non_exhaustive]
    #[allow(clippy::large_enum_variant, reason = "a box would cost a load on every call")]
    // A tag of its own takes fewer instructions to test than one hidden in a variant.
    #[repr(u8)]
    pub enum AnyTransport {
        /// Shared memory between the threads and processes of one host.
        #[cfg(feature = "loopback")]
        Loopback(rma_backend_loopback::Loopback),
        /// libfabric.
        #[cfg(feature = "ofi")]
        Ofi(rma_backend_ofi::Ofi),
        /// InfiniBand and RoCE, through libibverbs.
        #[cfg(feature = "verbs")]
        Verbs(rma_backend_verbs::Verbs),
        /// The seeded simulation, within one process.
        Sim(Sim),
    }
    marker OneTransport;
    impl transport_methods as TransportMirror;
}

dispatching_enum! {
    /// Any [`Backend`] of this build.
    #[non_exhaustive]
    pub enum AnyBackend {
        /// The software engine.
        Engine(Engine<AnyTransport>),
    }
    marker OneBackend;
    impl endpoint_methods as EndpointMirror;
    impl memory_region_methods as MemoryRegionMirror;
    impl match_entry_methods as MatchEntryMirror;
    impl completion_methods as CompletionMirror;
    impl triggered_op_methods as TriggeredOpMirror;
}

impl Selector {
    /// The plainest selector of each backend of this build.
    pub fn compiled() -> Vec<Self> {
        vec![
            #[cfg(feature = "loopback")]
            Self::Loopback,
            #[cfg(feature = "ofi")]
            Self::Ofi(None),
            #[cfg(feature = "verbs")]
            Self::Verbs(None),
            Self::Sim(SimOptions::default()),
        ]
    }

    /// Whether this build has the backend. It may still fail to open.
    pub fn is_compiled(&self) -> bool {
        match self {
            Self::Auto => true,
            Self::Mixed(network) => Self::Loopback.is_compiled() && network.is_compiled(),
            _ => Self::compiled().iter().any(|other| other.name() == self.name()),
        }
    }

    /// The selector for a rank whose job has other hosts. A backend that listens on loopback by
    /// default then listens on the network, and [`Auto`](Self::Auto) becomes this host's choice.
    pub fn across_hosts(&self) -> Result<Self> {
        match self {
            Self::Auto => Self::automatic_across_hosts()?.listening(true),
            named => named.listening(true),
        }
    }

    /// What [`Auto`](Self::Auto) means in a job on several hosts like this one, such as
    /// `loopback+ofi:tcp`. It opens each network backend to find out.
    pub fn automatic_across_hosts() -> Result<Self> {
        Ok(with_shared_memory(&networks()?[0]))
    }
}

/// The networks that the automatic choice may take on this host, best first.
pub(crate) fn networks() -> Result<Vec<Selector>> {
    let probe =
        |network: &Selector| Ok(Transport::capabilities(&transport(&network.listening(false)?)?));
    choice::networks(&Selector::compiled(), probe).map_err(|error| error.during("choose network"))
}

/// `network`, mixed with loopback if the build has that.
pub(crate) fn with_shared_memory(network: &Selector) -> Selector {
    cfg_if! {
        if #[cfg(feature = "loopback")] {
            Selector::Mixed(network.clone().into())
        } else {
            network.clone()
        }
    }
}

/// The transports behind a selector, in the order in which peers try them.
fn transports(selector: &Selector) -> Result<Vec<AnyTransport>> {
    Ok(match selector {
        Selector::Auto if Selector::Loopback.is_compiled() => vec![transport(&Selector::Loopback)?],
        Selector::Auto => vec![transport(&networks()?[0].listening(false)?)?],
        Selector::Mixed(network) if network.is_network() => {
            vec![transport(&Selector::Loopback)?, transport(network)?]
        }
        Selector::Mixed(other) => {
            let error = Error::new(ErrorKind::Invalid, format!("{other} is not a network"));
            return Err(error.remedy("mix loopback with ofi or verbs"));
        }
        named => vec![transport(named)?],
    })
}

fn transport(selector: &Selector) -> Result<AnyTransport> {
    Ok(match selector {
        #[cfg(feature = "loopback")]
        Selector::Loopback => rma_backend_loopback::Loopback::open()?.into(),
        #[cfg(feature = "ofi")]
        Selector::Ofi(settings) => {
            rma_backend_ofi::Ofi::open(&settings.as_deref().unwrap_or_default().parse()?)?.into()
        }
        #[cfg(feature = "verbs")]
        Selector::Verbs(settings) => {
            rma_backend_verbs::Verbs::open(&settings.as_deref().unwrap_or_default().parse()?)?
                .into()
        }
        Selector::Sim(options) => Sim::open(*options)?.into(),
        _ => return Err(not_compiled(selector)),
    })
}

fn not_compiled(selector: &Selector) -> Error {
    let compiled: Vec<_> = Selector::compiled().iter().map(Selector::name).collect();
    let (name, compiled) = (selector.name(), compiled.join(", "));
    let (cause, remedy) = if FEATURES.contains(&name) {
        ("this build", format!("build with `--features {name}`, or use one of: {compiled}"))
    } else {
        ("this version of unirma", format!("use one of: {compiled}"))
    };
    Error::new(ErrorKind::Unavailable, format!("{cause} has no {name} backend")).remedy(remedy)
}

/// Opens a backend, for code that works on the five traits of [`raw`](crate::raw).
pub fn open_backend(selector: &Selector) -> Result<AnyBackend> {
    let engine = transports(selector).and_then(Engine::new);
    engine.map(AnyBackend::from).map_err(|error| error.during("open backend"))
}

/// Opens an endpoint that has no peers yet. It does not read `UNIRMA_BACKEND`.
pub fn open_endpoint(selector: &Selector) -> Result<crate::Endpoint> {
    open_backend(selector).map(crate::Endpoint::new)
}

/// Opens an endpoint that has no peers yet, on the backend that `UNIRMA_BACKEND` names, or else on
/// the automatic choice.
pub fn open() -> Result<crate::Endpoint> {
    open_endpoint(&Selector::from_env()?)
}
