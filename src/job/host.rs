//! Which host a process is on.

use rma_core::{Error, Result};

/// Bytes that are equal for processes that can share memory: one user's, on one running kernel, in
/// the same PID and network namespaces. Host names will not do, because containers repeat them.
pub fn identity() -> Result<Vec<u8>> {
    let read = || {
        let mut identity = std::fs::read("/proc/sys/kernel/random/boot_id")?;
        for kind in ["pid", "net"] {
            let namespace = std::fs::read_link(format!("/proc/thread-self/ns/{kind}"))?;
            identity.extend(namespace.as_os_str().as_encoded_bytes());
        }
        identity.extend(rustix::process::geteuid().as_raw().to_le_bytes());
        std::io::Result::Ok(identity)
    };
    read().map_err(|error| Error::system("identify this host", error).remedy("mount /proc"))
}
