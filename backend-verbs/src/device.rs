//! Choosing a device, a port and a GID.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;

use rma_core::{Error, ErrorKind, Result};
use unirma_rdma_sys::*;

use crate::ibv::{DeviceList, Domain, Gid, Listed};
use crate::options::VerbsOptions;

/// The vendor that the kernel's Soft-RoCE driver reports.
const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;

/// An active port of an open device.
pub struct Device {
    pub domain: Arc<Domain>,
    pub name: String,
    sysfs_path: String,
    pub attr: ibv_device_attr,
    pub port: u8,
    pub port_attr: ibv_port_attr,
    pub gid: Gid,
}

impl Device {
    /// The best port that `options` allow: hardware before emulation, then InfiniBand before
    /// RoCE, then the best kind of GID, then the first.
    pub fn choose(functions: &'static Functions, options: &VerbsOptions) -> Result<Self> {
        let list = DeviceList::get(functions)?;
        let names: Vec<_> = list.iter().map(|listed| listed.name()).collect();
        if names.is_empty() {
            return Err(Error::new(ErrorKind::Unavailable, "this host has no RDMA device").remedy(
                "install the package `ibverbs-providers` (`libibverbs` on Red Hat and SUSE) \
                 and load the device's driver; `ibv_devices` then lists it",
            ));
        }
        let (mut usable, mut reasons) = (Vec::new(), Vec::new());
        let is_wanted = |listed: &Listed<'_>| {
            options.device.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(&listed.name()))
        };
        for listed in list.iter().filter(is_wanted) {
            match Self::ports(&listed, options) {
                Ok(ports) => usable.extend(ports),
                Err(reason) => reasons.push(format!("{} {reason}", listed.name())),
            }
        }
        let rank = |d: &Self| (d.is_emulated(), d.is_ethernet(), preference(&d.gid));
        usable.into_iter().min_by_key(rank).ok_or_else(|| match &options.device {
            Some(name) if reasons.is_empty() => {
                Error::new(ErrorKind::Unavailable, format!("there is no RDMA device {name:?}"))
                    .remedy(format!("use one of {}", names.join(", ")))
            }
            _ => Error::new(ErrorKind::Unavailable, reasons.join(", and ")).remedy(
                "see `ibv_devinfo -v`: InfiniBand needs a subnet manager, and RoCE an IP address",
            ),
        })
    }

    /// A device's usable ports, or why it has none.
    fn ports(listed: &Listed<'_>, options: &VerbsOptions) -> Result<Vec<Self>, String> {
        if !listed.speaks_infiniband() {
            return Err("is neither InfiniBand nor RoCE (`ofi` may support it)".into());
        }
        let unusable = |error| format!("cannot be used ({error})");
        let domain = listed.open().map_err(unusable)?;
        let attr = domain.device().map_err(unusable)?;
        if attr.max_srq < 1 || attr.max_qp_rd_atom < 1 || attr.max_qp_init_rd_atom < 1 {
            return Err("lacks shared receive queues or reads".into());
        }
        let (mut usable, mut reason) = (Vec::new(), "has no such port");
        for port in (1..=attr.phys_port_cnt).filter(|&n| options.port.is_none_or(|p| p == n)) {
            let port_attr = domain.port(port).map_err(unusable)?;
            if port_attr.state != IBV_PORT_ACTIVE {
                reason = "has no active port";
                continue;
            }
            let indices = (0..=u8::MAX).take(port_attr.gid_tbl_len as usize);
            let gids = indices
                .filter(|&index| options.gid.is_none_or(|gid| gid == index))
                .filter_map(|index| domain.gid(port, index));
            reason = "has no such GID";
            usable.extend(gids.min_by_key(preference).map(|gid| Self {
                domain: domain.clone(),
                name: listed.name(),
                sysfs_path: listed.sysfs_path(),
                attr,
                port,
                port_attr,
                gid,
            }));
        }
        if usable.is_empty() { Err(reason.into()) } else { Ok(usable) }
    }

    /// The GID's own address on RoCE, or else one of the device's, or else the host's first.
    pub fn nearest_ip(&self) -> Result<IpAddr> {
        let of_gid = Ipv6Addr::from(self.gid.bytes).to_canonical();
        let own_interfaces = Path::new(&self.sysfs_path).join("device/net");
        let all = if_addrs::get_if_addrs().map_err(|e| Error::system("list the interfaces", e))?;
        let nearest = all.iter().filter(|i| !i.is_link_local()).min_by_key(|i| {
            let is_own = own_interfaces.join(&i.name).exists();
            (i.ip() != of_gid, !is_own, i.is_loopback(), !i.is_oper_up(), i.ip().is_ipv6(), i.index)
        });
        Ok(nearest.map_or(Ipv4Addr::LOCALHOST.into(), |interface| interface.ip()))
    }

    pub fn is_emulated(&self) -> bool {
        self.attr.vendor_id == SOFT_ROCE_VENDOR
    }

    pub fn is_ethernet(&self) -> bool {
        self.port_attr.link_layer == IBV_LINK_LAYER_ETHERNET
    }
}

/// Lower is better. Routers pass only RoCE v2 with an address that is not link-local.
fn preference(gid: &Gid) -> (bool, bool, bool) {
    if gid.kind == IBV_GID_TYPE_IB {
        return (false, false, false);
    }
    let ip = Ipv6Addr::from(gid.bytes);
    let v4 = ip.to_ipv4_mapped();
    let link_local = v4.map_or(ip.is_unicast_link_local(), |ip| ip.is_link_local());
    (gid.kind != IBV_GID_TYPE_ROCE_V2, link_local, v4.is_none())
}
