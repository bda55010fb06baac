//! What follows `verbs:` in a backend selector.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use rma_core::{Error, ErrorKind};

/// The settings of a [`Verbs`](crate::Verbs). Whatever is `None` is chosen unasked.
///
/// The text form is `[DEVICE[:PORT]][,gid=INDEX][,listen=IP]`, as in `mlx5_0:1,gid=3`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VerbsOptions {
    /// The device's name, in any case.
    pub device: Option<String>,
    /// The port's number, from 1.
    pub port: Option<u8>,
    /// The index in the port's GID table.
    pub gid: Option<u8>,
    /// Where the lifeline listens. On a loopback address, only this host's peers are in reach.
    pub listen: Option<IpAddr>,
    /// Overrides `UNIRMA_UNREACHABLE_AFTER`. It has no text form.
    pub unreachable_after: Option<Duration>,
}

impl fmt::Display for VerbsOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut place = self.device.clone().unwrap_or_default();
        place.extend(self.port.map(|port| format!(":{port}")));
        let parts = [
            Some(place).filter(|place| !place.is_empty()),
            self.gid.map(|gid| format!("gid={gid}")),
            self.listen.map(|ip| format!("listen={ip}")),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(","))
    }
}

impl FromStr for VerbsOptions {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut options = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            options.set(item).ok_or_else(|| {
                Error::new(ErrorKind::Invalid, format!("{item:?} is not an option of verbs"))
                    .remedy("use `verbs:DEVICE[:PORT][,gid=INDEX][,listen=IP]` with one device, as in `verbs:mlx5_0:1`")
            })?;
        }
        Ok(options)
    }
}

impl VerbsOptions {
    fn set(&mut self, item: &str) -> Option<()> {
        if let Some((name, value)) = item.split_once('=') {
            match name.trim().to_ascii_lowercase().as_str() {
                "gid" => self.gid = Some(value.trim().parse().ok()?),
                "listen" => {
                    let ip = value.trim().parse().ok();
                    self.listen = Some(ip.filter(|ip: &IpAddr| !ip.is_unspecified())?);
                }
                _ => return None,
            }
            return Some(());
        }
        let mut device = item;
        if let Some((name, port)) = item.split_once(':') {
            self.port = Some(port.trim().parse().ok().filter(|&port| port > 0)?);
            device = name.trim();
        }
        (device.is_empty() || self.device.replace(device.into()).is_none()).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_parse_as_people_type_them() {
        for (typed, meant) in [
            ("", ""),
            (" mlx5_0 : 2 , GID = 3,", "mlx5_0:2,gid=3"),
            ("gid=0", "gid=0"),
            ("Listen = ::1, a", "a,listen=::1"),
        ] {
            assert_eq!(typed.parse::<VerbsOptions>().unwrap().to_string(), meant);
        }
        for text in ["a:0", "a:x", "gid=256", "sl=1", "listen=0.0.0.0", "a,b"] {
            let message = text.parse::<VerbsOptions>().unwrap_err().to_string();
            assert!(message.contains("verbs:DEVICE"), "{message}");
        }
    }
}
