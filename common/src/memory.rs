//! How much memory a process uses. Only Linux says, so elsewhere the answers are `None`.

/// Of this process.
pub fn resident_bytes() -> Option<u64> {
    status_bytes("self", "VmRSS:")
}

/// Without the code of its libraries, which it shares with other processes.
pub fn private_bytes(process_id: u32) -> Option<u64> {
    status_bytes(&process_id.to_string(), "RssAnon:")
}

fn status_bytes(process: &str, label: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let (_, rest) = status.split_once(label)?;
    let kibibytes: u64 = rest.split_whitespace().next()?.parse().ok()?;
    Some(1024 * kibibytes)
}
