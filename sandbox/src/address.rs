//! Loopback addresses that stand for hosts, and free ports on them.

use std::{net::TcpListener, ops::Range};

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
    for _ in 0..MAX_TRIES {
        let port = fastrand::u16(PORTS);
        if TcpListener::bind((host, port)).is_ok() {
            return Ok(format!("{host}:{port}"));
        }
    }
    Err(Failure::unavailable(format!("no port is free on {host}")))
}
