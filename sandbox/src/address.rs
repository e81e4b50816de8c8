//! Loopback addresses that stand for hosts, and free ports on them.

use std::{io::ErrorKind, net::TcpListener, ops::Range};

use shardmill_common::{Failure, Result};

/// These lie below the ports that the system hands to outgoing connections.
const PORTS: Range<u16> = 20_000..27_000;
const MAX_TRIES: usize = 100;

/// The address that stands for host `number`.
///
/// Where only 127.0.0.1 can be bound, as on macOS, all hosts are that one.
pub fn host(number: usize) -> String {
    let own = format!("127.0.0.{}", 21 + number);
    if TcpListener::bind((own.as_str(), 0)).is_ok() { own } else { "127.0.0.1".into() }
}

/// `host` with a port that is free now.
pub fn free_address(host: &str) -> Result<String> {
    Ok(format!("{host}:{}", free_port(&[host])?))
}

/// A port that is free now on all of `hosts`. One in another network namespace has all ports free.
pub fn free_port(hosts: &[impl AsRef<str>]) -> Result<u16> {
    let is_taken = |host: &str, port| {
        TcpListener::bind((host, port)).is_err_and(|it| it.kind() != ErrorKind::AddrNotAvailable)
    };
    let mut ports = (0..MAX_TRIES).map(|_| fastrand::u16(PORTS));
    let free = ports.find(|&port| !hosts.iter().any(|host| is_taken(host.as_ref(), port)));
    free.ok_or_else(|| Failure::unavailable("no port is free"))
}
