//! What follows `ofi:` in a backend selector.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use rma_core::transport::{Error, ErrorKind, Result};

/// The settings of an [`Ofi`](crate::Ofi). The text form is `PROVIDER,listen=HOST:PORT`, in which
/// every part is optional.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OfiOptions {
    /// A provider as `fi_info` names it. `None` chooses hardware if there is any, or else TCP.
    pub provider: Option<String>,
    /// Where to listen. `None` is loopback, an unspecified host is this host's first network
    /// address, and port 0 is any. The endpoint also takes the port after a chosen one.
    pub listen: Option<SocketAddr>,
}

impl OfiOptions {
    /// These options, listening beyond loopback unless they say where.
    #[must_use]
    pub fn across_hosts(mut self) -> Self {
        self.listen.get_or_insert((Ipv4Addr::UNSPECIFIED, 0).into());
        self
    }
}

impl fmt::Display for OfiOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [self.provider.clone(), self.listen.map(|at| format!("listen={at}"))];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(","))
    }
}

impl FromStr for OfiOptions {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut options = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            match item.split_once('=') {
                Some((name, place)) if name.trim().eq_ignore_ascii_case("listen") => {
                    options.listen = Some(parse_place(place.trim())?);
                }
                None if options.provider.is_none() => {
                    options.provider = Some(item.to_ascii_lowercase());
                }
                _ => {
                    let cause = format!("{item:?} is not an option of ofi");
                    let remedy = "give one provider, `listen=HOST:PORT`, or both";
                    return Err(Error::new(ErrorKind::Invalid, cause).remedy(remedy));
                }
            }
        }
        Ok(options)
    }
}

fn parse_place(text: &str) -> Result<SocketAddr> {
    let refuse = |why: &dyn fmt::Display| {
        Error::new(ErrorKind::Invalid, format!("cannot listen on {text:?}: {why}"))
            .remedy("write `listen=HOST:PORT`, `listen=HOST` or `listen=:PORT`")
    };
    let as_ip = |host: &str| host.trim_matches(['[', ']']).parse::<IpAddr>();
    let (host, port) = match text.rsplit_once(':') {
        _ if text.is_empty() => return Err(refuse(&"it is empty")),
        Some((host, port)) if as_ip(text).is_err() => (host.trim(), port.trim()),
        None if text.bytes().all(|byte| byte.is_ascii_digit()) => ("", text),
        _ => (text, "0"),
    };
    let port: u16 = port.parse().map_err(|_| refuse(&"the port is no number up to 65534"))?;
    match as_ip(host) {
        Ok(ip) => Ok((ip, port).into()),
        Err(_) if matches!(host, "" | "*") => Ok((Ipv4Addr::UNSPECIFIED, port).into()),
        Err(_) => {
            let found = (host, port).to_socket_addrs().map_err(|error| refuse(&error))?;
            found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| refuse(&"the host has no address"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_parse_as_people_type_them() {
        for (typed, meant) in [
            ("", ""),
            (" TCP ", "tcp"),
            ("verbs;ofi_rxm", "verbs;ofi_rxm"),
            ("Listen = localhost:7000, tcp", "tcp,listen=127.0.0.1:7000"),
            ("listen=127.0.0.1", "listen=127.0.0.1:0"),
            ("listen=::1", "listen=[::1]:0"),
            ("listen=[::1]:7000", "listen=[::1]:7000"),
            ("listen=:7000", "listen=0.0.0.0:7000"),
            ("listen=7000", "listen=0.0.0.0:7000"),
        ] {
            let options: OfiOptions = typed.parse().unwrap();
            assert_eq!(options.to_string(), meant);
            assert_eq!(meant.parse::<OfiOptions>().unwrap(), options);
        }
        for typed in ["tcp,shm", "port=1", "listen=", "listen=127.0.0.1:70000", "listen=:http"] {
            let error = typed.parse::<OfiOptions>().unwrap_err();
            assert!(error.to_string().contains("listen=HOST:PORT"), "{error}");
        }
    }
}
