//! What processes have used, as Linux reports it. Elsewhere the figures are 0.

use std::fs;

/// The unit of the times in `/proc`, on every architecture that MongoDB runs on.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn cpu_seconds(processes: &[u32]) -> f64 {
    let ticks = |process: &u32| {
        let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()
    };
    processes.iter().filter_map(ticks).sum::<f64>() / TICKS_PER_SECOND
}

/// The most that any one of them has held since [`forget_peaks`].
pub fn peak_mebibytes(processes: &[u32]) -> f64 {
    let kibibytes = |process: &u32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()
    };
    processes.iter().filter_map(kibibytes).fold(0.0, f64::max) / 1024.0
}

pub fn forget_peaks(processes: &[u32]) {
    for process in processes {
        fs::write(format!("/proc/{process}/clear_refs"), "5").ok();
    }
}
