//! What processes have used, as Linux reports it. Elsewhere the figures are 0.

use std::fs;

/// The unit of the times in `/proc`, on every architecture that MongoDB runs on.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn cpu_seconds(processes: &[u32]) -> f64 {
    processes.iter().copied().filter_map(cpu_ticks).sum::<f64>() / TICKS_PER_SECOND
}

fn cpu_ticks(process: u32) -> Option<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // The program's name is in brackets, and may hold spaces.
    let (_, after_name) = stat.rsplit_once(')')?;
    let mut fields = after_name.split_whitespace().skip(11);
    let user: f64 = fields.next()?.parse().ok()?;
    let system: f64 = fields.next()?.parse().ok()?;
    Some(user + system)
}

/// The most that any one of them has held since [`forget_peaks`].
pub fn peak_mebibytes(processes: &[u32]) -> f64 {
    processes.iter().copied().filter_map(peak_kibibytes).fold(0.0, f64::max) / 1024.0
}

fn peak_kibibytes(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let (_, peak) = status.split_once("VmHWM:")?;
    peak.split_whitespace().next()?.parse().ok()
}

pub fn forget_peaks(processes: &[u32]) {
    for process in processes {
        fs::write(format!("/proc/{process}/clear_refs"), "5").ok();
    }
}
