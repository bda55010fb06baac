//! Choosing a device and a GID, and addressing peers through them.

use rma_core::transport::{ErrorKind, Transport};
use unirma_rdma_sys::{
    IBV_GID_TYPE_IB as IB, IBV_GID_TYPE_ROCE_V1 as V1, IBV_GID_TYPE_ROCE_V2 as V2,
};
use unirma_verbs_stub::{Device, Spec, unplug_all};

use crate::support::*;

/// A device whose network interface is the loopback one, so that its lifeline listens there.
fn spec(name: &'static str, gids: &[(u32, &str)]) -> Spec {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/stub-device");
    std::fs::create_dir_all(format!("{path}/device/net/lo")).unwrap();
    let gids = gids.iter().map(|&(kind, gid)| Some((kind, gid.parse().ok()?))).collect();
    Spec { name, path: path.into(), gids, ..Spec::default() }
}

fn choice(selector: &str) -> String {
    open_stub(selector).unwrap().choice().to_string()
}

#[test]
fn the_best_gid_is_chosen_wherever_it_is() {
    let mut gids = vec![(V2, "empty")];
    let worst_first = [
        (V1, "fe80::1"),
        (V1, "::ffff:127.0.0.1"),
        (V2, "fe80::1"),
        (V2, "::1"),
        (V2, "::ffff:127.0.0.1"),
    ];
    for (index, gid) in (1..).zip(worst_first) {
        gids.push(gid);
        unplug_all();
        Device::plug(spec("roce", &[&gids[..], &worst_first[..1]].concat()));
        assert_eq!(choice(""), format!("roce:1,gid={index}"));
    }
    assert_eq!(choice("ROCE:1,gid=2"), "roce:1,gid=2");
}

#[test]
fn hardware_comes_before_emulation_and_infiniband_before_roce() {
    Device::plug(Spec { name: "soft", vendor_id: 0xff_ffff, ..Spec::default() });
    Device::plug(Spec { name: "down", is_active: false, ..Spec::default() });
    assert!(open_stub("").unwrap().capabilities().emulated);
    Device::plug(Spec { name: "roce", ..Spec::default() });
    assert_eq!(choice(""), "roce:1,gid=0");
    Device::plug(spec("ib", &[(IB, "fe80::1")]));
    assert_eq!((choice(""), choice("soft")), ("ib:1,gid=0".into(), "soft:1,gid=0".into()));
}

#[test]
fn errors_name_what_is_missing() {
    let fails_with = |selector, words| {
        let error = open_stub(selector).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unavailable && error.to_string().contains(words),
            "{error}"
        );
    };
    unplug_all();
    fails_with("", "`ibverbs-providers`");
    Device::plug(Spec { name: "down", is_active: false, ..Spec::default() });
    fails_with("", "down has no active port");
    Device::plug(Spec::default());
    fails_with("other", "use one of down, stub0");
    fails_with("stub0:2", "no such port");
    fails_with("stub0,gid=9", "no such GID");
}

#[test]
fn unlike_infiniband_ports_agree_on_a_path() {
    for grh_required in [false, true] {
        let (mut a, _) = on(spec("a", &[(IB, "fe80::1")]));
        let (mut b, _) =
            on(Spec { grh_required, mtu: 3, max_rd_atom: 2, ..spec("b", &[(IB, "fe80::2")]) });
        let (_, to_a) = join(&mut a, &mut b);
        assert!(b.try_send(to_a, &packet(1, 8192)));
        a.until(|a| !a.packets.is_empty());
    }
}

#[test]
fn other_networks_and_malformed_addresses_are_refused() {
    let mut node = stub();
    let mut addresses =
        vec![node.verbs.address()[1..].to_vec(), vec![], vec![0; node.verbs.address().len()]];
    for gid in [(IB, "fe80::1"), (V1, "::ffff:127.0.0.1"), (V2, "::1")] {
        addresses.push(on(spec("other", &[gid])).0.verbs.address());
    }
    for address in addresses {
        assert!(!node.verbs.reaches(&address) && node.verbs.connect(&address).is_err());
    }
}
