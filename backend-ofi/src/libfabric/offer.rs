//! Asking libfabric what a provider can do, and reading its answer.

use std::ffi::{CStr, CString, c_char, c_int};
use std::net::{IpAddr, SocketAddr};
use std::ptr::{self, NonNull};
use std::rc::Rc;

use rma_core::transport::{Error, Result};
use unirma_libfabric_sys::*;

use super::library::library;

/// Every demand that this transport can meet. A provider keeps the ones that it makes.
const MODES: u64 = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
const MR_MODES: c_int =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;

/// A list of `fi_info` that the library allocated.
struct List(&'static Library, NonNull<fi_info>);

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and every `Offer` within it has gone.
        unsafe { (self.0.freeinfo)(self.1.as_ptr()) }
    }
}

/// One way to open an endpoint.
pub struct Offer {
    list: Rc<List>,
    pub(super) info: NonNull<fi_info>,
    pub terms: Terms,
}

/// What an offer grants and demands.
#[derive(Clone, Debug)]
pub struct Terms {
    /// Such as `tcp` or `verbs;ofi_rxm`.
    pub provider: String,
    pub provider_version: u32,
    pub fabric: String,
    pub domain: String,
    /// The address to be bound, if the provider uses IP addresses.
    pub source: Option<SocketAddr>,
    pub has_rma: bool,
    pub has_atomics: bool,
    pub max_message: usize,
    pub max_inject: usize,
    pub receive_depth: usize,
    /// Local memory has to be registered too.
    pub registers_local: bool,
    /// The size of remote CQ data.
    pub signal_bytes: usize,
    pub(super) signals_use_receives: bool,
    pub(super) mr_mode: c_int,
    pub(super) key_bytes: usize,
}

impl Terms {
    /// The provider beneath any utility provider.
    pub fn core(&self) -> &str {
        core_of(&self.provider)
    }

    pub fn is_shm(&self) -> bool {
        self.core() == "shm"
    }

    /// Whether the provider's connections are the kernel's TCP sockets.
    pub fn uses_tcp(&self) -> bool {
        matches!(self.core(), "tcp" | "sockets" | "net")
    }

    /// Whether the target's processor does the work of a read or a write.
    pub fn is_software(&self) -> bool {
        self.uses_tcp() || matches!(self.core(), "shm" | "sm2" | "udp")
    }
}

pub fn core_of(provider: &str) -> &str {
    provider.split(';').next().unwrap_or(provider)
}

/// What to ask for. A node and a service name the endpoint itself.
#[derive(Clone, Copy, Default)]
pub struct Query<'a> {
    pub provider: Option<&'a str>,
    pub caps: u64,
    pub source: Option<(&'a str, &'a str)>,
}

impl Offer {
    /// The offers that meet a query, the library's favourite first.
    pub fn all(query: Query<'_>) -> Result<Vec<Self>> {
        let library = library()?;
        let c_string = |text: &str| CString::new(text).unwrap_or_default();
        let provider = query.provider.map(c_string);
        let source = query.source.map(|(node, service)| (c_string(node), c_string(service)));
        let (node, service, flags) = match &source {
            Some((node, service)) => (node.as_ptr(), service.as_ptr(), FI_SOURCE),
            None => (ptr::null(), ptr::null(), 0),
        };
        let mut found = ptr::null_mut();
        // SAFETY: `fi_dupinfo` of null gives a zeroed `fi_info` with every attribute structure.
        // `fi_freeinfo` frees the provider's name, which therefore comes from `strdup`.
        unsafe {
            let hints = NonNull::new((library.dupinfo)(ptr::null()));
            let hints =
                hints.ok_or_else(|| Error::system("ask libfabric", rustix::io::Errno::NOMEM))?;
            let _hints = List(library, hints);
            let info = &mut *hints.as_ptr();
            (info.caps, info.mode) = (FI_MSG | query.caps, MODES);
            (*info.ep_attr).type_ = FI_EP_RDM;
            if query.caps != 0 {
                (*info.tx_attr).op_flags = FI_DELIVERY_COMPLETE;
            }
            let domain = &mut *info.domain_attr;
            (domain.mr_mode, domain.threading) = (MR_MODES, FI_THREAD_DOMAIN);
            (domain.data_progress, domain.resource_mgmt) = (FI_PROGRESS_MANUAL, FI_RM_ENABLED);
            if let Some(provider) = provider {
                (*info.fabric_attr).prov_name = libc::strdup(provider.as_ptr());
            }
            let version = API_VERSION.min((library.version)());
            if (library.getinfo)(version, node, service, flags, info, &mut found) != 0 {
                return Ok(Vec::new());
            }
        }
        let Some(first) = NonNull::new(found) else { return Ok(Vec::new()) };
        let list = Rc::new(List(library, first));
        // SAFETY: each entry is whole, and lives as long as the list.
        let entries =
            std::iter::successors(Some(first), |info| NonNull::new(unsafe { info.as_ref() }.next));
        let offer = |info: NonNull<fi_info>| Self {
            list: list.clone(),
            info,
            // SAFETY: as above.
            terms: unsafe { terms(info.as_ref()) },
        };
        Ok(entries.map(offer).collect())
    }

    pub(super) fn library(&self) -> &'static Library {
        self.list.0
    }
}

/// # Safety
/// `info` came from `fi_getinfo`.
unsafe fn terms(info: &fi_info) -> Terms {
    // SAFETY: such an `fi_info` has every attribute structure, and null or valid strings.
    unsafe {
        let text = |text: *mut c_char| match text.is_null() {
            true => String::new(),
            false => CStr::from_ptr(text).to_string_lossy().into_owned(),
        };
        let (fabric, domain) = (&*info.fabric_attr, &*info.domain_attr);
        let is_ip = matches!(info.addr_format, FI_SOCKADDR | FI_SOCKADDR_IN | FI_SOCKADDR_IN6);
        let source = (is_ip && !info.src_addr.is_null())
            .then(|| std::slice::from_raw_parts(info.src_addr.cast(), info.src_addrlen));
        Terms {
            provider: text(fabric.prov_name),
            provider_version: fabric.prov_version,
            fabric: text(fabric.name),
            domain: text(domain.name),
            source: source.and_then(socket_address),
            has_rma: info.caps & FI_RMA != 0,
            has_atomics: info.caps & FI_ATOMIC != 0,
            max_message: (*info.ep_attr).max_msg_size,
            max_inject: (*info.tx_attr).inject_size,
            receive_depth: (*info.rx_attr).size,
            registers_local: domain.mr_mode & FI_MR_LOCAL != 0,
            signal_bytes: domain.cq_data_size,
            signals_use_receives: (info.mode | (*info.rx_attr).mode) & FI_RX_CQ_DATA != 0,
            mr_mode: domain.mr_mode,
            key_bytes: domain.mr_key_size,
        }
    }
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
pub fn socket_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (&family, rest) = bytes.split_first_chunk()?;
    let (&port, rest) = rest.split_first_chunk()?;
    let ip = match c_int::from(u16::from_ne_bytes(family)) {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some((ip, u16::from_be_bytes(port)).into())
}
