//! What opening an endpoint chooses, binds and leaves alone.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;
use std::{fs, mem, ptr, thread};

use rma_backend_ofi::Ofi;
use rma_core::transport::Transport;

use crate::support::{End, in_own_process};

on_each_provider!(signal_handlers_stay_as_they_were, only_loopback_is_bound_by_default);

/// Runs `body` in a new network namespace, which has loopback and the address 10.0.0.1.
fn on_own_host(body: impl FnOnce()) {
    in_own_process(&["unshare", "--map-root-user", "--net"], || {
        let script = "ip link set lo up && ip link add near type veth peer far && ip link set far up \
                      && ip address add 10.0.0.1/24 dev near && ip link set near up";
        assert!(Command::new("sh").args(["-c", script]).status().unwrap().success());
        // Providers pass over an interface until the kernel has marked it as running.
        while !Command::new("sh")
            .args(["-c", "ip link show near | grep -q 'state UP'"])
            .status()
            .unwrap()
            .success()
        {
            thread::sleep(Duration::from_millis(20));
        }
        body();
    });
}

/// The listening TCP sockets of this namespace, as the kernel prints them.
fn listeners() -> Vec<String> {
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/self/net/{name}")));
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    let rows = rows.map(|row| Vec::from_iter(row.split_whitespace()));
    rows.filter(|row| row[3] == "0A").map(|row| row[1].to_owned()).collect()
}

fn assert_listens_only_on(ip: [u8; 4]) {
    let (found, prefix) = (listeners(), format!("{:08X}:", u32::from_ne_bytes(ip)));
    assert!(!found.is_empty() && found.iter().all(|at| at.starts_with(&prefix)), "{found:?}");
}

fn refusal(options: &str) -> String {
    Ofi::open(&options.parse().unwrap()).err().expect("it opened").to_string()
}

fn signal_handlers_stay_as_they_were(provider: &str) {
    let handler = |signal| {
        // SAFETY: zeros are a valid action, and the call only fills it.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action.sa_sigaction
        }
    };
    in_own_process(&[], || {
        let before = Vec::from_iter((1..32).map(handler));
        let mut end = End::open(provider);
        end.connect(&end.ofi.address());
        end.step();
        assert_eq!(Vec::from_iter((1..32).map(handler)), before);
    });
}

fn only_loopback_is_bound_by_default(provider: &str) {
    on_own_host(|| {
        let _end = End::open(provider);
        assert_listens_only_on([127, 0, 0, 1]);
    });
}

#[test]
fn an_unspecified_host_is_the_network_address() {
    on_own_host(|| {
        let _end = End::open("tcp,listen=:0");
        assert_listens_only_on([10, 0, 0, 1]);
    });
}

#[test]
fn a_chosen_port_is_used_and_survives_garbage() {
    on_own_host(|| {
        let mut server = End::open("tcp,listen=127.0.0.1:7000");
        assert!(refusal("tcp,listen=127.0.0.1:7000").contains("choose another port"));
        let address = server.ofi.address();
        let server = thread::spawn(move || server.echo());
        let mut client = End::open("tcp");
        let link = client.connect(&address);
        client.round_trip(link);
        let mut strangers = Vec::new();
        for port in [7000, 7001] {
            for garbage in [&b"GET / HTTP/1.0\r\n\r\n"[..], &[0xff; 4096], &[0; 3], &[]] {
                let mut stranger = TcpStream::connect(("127.0.0.1", port)).unwrap();
                stranger.write_all(garbage).unwrap();
                strangers.push(stranger);
                client.hears_nothing_for(Duration::from_millis(30));
                client.round_trip(link);
            }
        }
        drop(client);
        server.join().unwrap();
    });
}

#[test]
fn what_cannot_open_says_why() {
    on_own_host(|| {
        let unknown = refusal("no-such-provider");
        assert!(
            unknown.contains("no-such-provider") && unknown.contains("sockets, tcp"),
            "{unknown}"
        );
        assert!(refusal("tcp,listen=10.9.9.9:7000").contains("10.9.9.9:7000"));
        assert!(refusal("tcp,listen=127.0.0.1:65535").contains("up to 65534"));
    });
}
