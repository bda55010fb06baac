//! The automatic choice of a network: which ones a host offers, and which one a job takes.

use rma_core::transport::Capabilities;
use rma_core::{Error, ErrorKind, Result};

use crate::selector::Selector;

/// Best first. A host with a fabric of its own often has a RoCE port too, for management.
const PREFERENCE: [&str; 6] = ["ofi:cxi", "ofi:efa", "ofi:opx", "verbs", "ofi:verbs", TCP];
const TCP: &str = "ofi:tcp";

/// The real networks that open here, best first. There is at least one.
///
/// `backends` are those of the build, and `probe` opens a transport and closes it again.
pub fn networks(
    backends: &[Selector],
    probe: impl Fn(&Selector) -> Result<Capabilities>,
) -> Result<Vec<Selector>> {
    let (mut names, mut reasons) = (Vec::new(), Vec::new());
    for backend in backends.iter().filter(|backend| backend.is_network()) {
        match probe(backend) {
            Ok(found) if found.emulated => reasons.push(format!(
                "{backend} has only an emulated device, which runs when it is named"
            )),
            Ok(found) => names.extend(found.name.split(';').next().map(str::to_owned)),
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                reasons.push(format!("{backend}: {error}"));
            }
            // Hardware that is there and badly set up is not passed over in silence.
            Err(error) => return Err(error),
        }
    }
    // Another host may lack the hardware.
    let has_hardware = names.iter().any(|name| name.starts_with("ofi:") && name != TCP);
    if has_hardware && probe(&TCP.parse()?).is_ok() {
        names.push(TCP.into());
    }
    if names.is_empty() {
        return Err(no_network(&reasons));
    }
    PREFERENCE.into_iter().filter(|&name| names.iter().any(|n| n == name)).map(str::parse).collect()
}

fn no_network(reasons: &[String]) -> Error {
    if reasons.is_empty() {
        return Error::new(ErrorKind::Unavailable, "this build has no network backend")
            .remedy("build with `--features ofi` or `--features verbs`");
    }
    Error::new(ErrorKind::Unavailable, format!("no network is usable ({})", reasons.join(". ")))
}

/// What a rank tells the others. One that has no choice to make offers no network.
pub fn offer(networks: &[Selector]) -> Vec<u8> {
    Vec::from_iter(networks.iter().map(Selector::to_string)).join(", ").into()
}

/// The best of `networks` that is in every rank's offer, so that all ranks take the same.
pub fn common<'a>(networks: &'a [Selector], offers: &[Vec<u8>]) -> Result<&'a Selector> {
    let offers = Vec::from_iter(offers.iter().map(|offer| String::from_utf8_lossy(offer)));
    let lacking = |network: &Selector| {
        let name = network.to_string();
        offers.iter().position(|all| !all.is_empty() && !all.split(", ").any(|one| one == name))
    };
    networks.iter().find(|network| lacking(network).is_none()).ok_or_else(|| {
        let gaps = networks.iter().filter_map(|network| {
            let rank = lacking(network)?;
            Some(format!("rank {rank} has {} and not {network}", offers[rank]))
        });
        let cause = format!("the ranks share no network: {}", Vec::from_iter(gaps).join(", and "));
        Error::new(ErrorKind::Unavailable, cause).remedy("compare `unirma info` on their hosts")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The offer of a host on which `ofi` and `verbs` open these. Soft-RoCE is `rxe`.
    fn offer_of(ofi: &str, verbs: &str) -> Result<String> {
        let backends = ["loopback", "ofi", "verbs", "sim"].map(|name| name.parse().unwrap());
        let probe = |selector: &Selector| {
            let name = match selector.to_string().as_str() {
                "ofi" => ofi,
                "verbs" => verbs,
                TCP => "ofi:tcp;ofi_rxm",
                other => panic!("{other} was probed"),
            };
            let (emulated, name) = (name == "rxe", name.replace("rxe", "verbs"));
            match name.as_str() {
                "" => Err(Error::new(ErrorKind::Unavailable, "it is missing")),
                "limited" => Err(Error::new(ErrorKind::Limit, "`ulimit -l` is too low")),
                _ => Ok(Capabilities { name, max_packet: 0, native: None, emulated }),
            }
        };
        Ok(String::from_utf8(offer(&networks(&backends, probe)?)).unwrap())
    }

    #[test]
    fn hardware_comes_before_tcp_and_an_emulator_never() {
        for (ofi, verbs, expected) in [
            ("ofi:tcp;ofi_rxm", "", "ofi:tcp"),
            ("ofi:tcp", "rxe", "ofi:tcp"),
            ("ofi:tcp", "verbs", "verbs, ofi:tcp"),
            ("ofi:verbs;ofi_rxm", "verbs", "verbs, ofi:verbs, ofi:tcp"),
            ("ofi:cxi", "verbs", "ofi:cxi, verbs, ofi:tcp"),
            ("", "verbs", "verbs"),
        ] {
            assert_eq!(offer_of(ofi, verbs).unwrap(), expected);
        }
    }

    #[test]
    fn having_no_network_gives_each_reason() {
        let message = offer_of("", "rxe").unwrap_err().to_string();
        assert!(message.contains("ofi: it is missing") && message.contains("emulated"));
        assert_eq!(offer_of("ofi:tcp", "limited").unwrap_err().kind(), ErrorKind::Limit);
        assert!(no_network(&[]).to_string().contains("--features ofi"));
    }

    #[test]
    fn a_job_takes_the_best_network_that_every_rank_has() {
        let mine = ["verbs", TCP].map(|name| name.parse().unwrap());
        let with = |theirs: &str| common(&mine, &[offer(&mine), vec![], theirs.into()]).cloned();
        assert_eq!(with("ofi:cxi, verbs, ofi:tcp").unwrap(), mine[0]);
        assert_eq!(with("ofi:verbs, ofi:tcp").unwrap(), mine[1]);
        let message = with("ofi:efa").unwrap_err().to_string();
        assert!(message.contains("rank 2 has ofi:efa and not verbs"), "{message}");
    }
}
