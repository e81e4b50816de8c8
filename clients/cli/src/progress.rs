//! A bar for each phase of a running job, drawn only if standard error is a terminal.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use shardmill_proto::{Phase, Receipt};

/// Most waits are over before anyone would wonder about them.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// The bars are cleared when it is dropped.
pub struct ProgressDisplay {
    area: MultiProgress,
    bars: Vec<ProgressBar>,
    holdup: Option<Holdup>,
    announces_phases: bool,
}

/// What the job is waiting for.
struct Holdup {
    reason: String,
    since: Instant,
    is_announced: bool,
}

impl ProgressDisplay {
    pub fn new(announces_phases: bool) -> Self {
        Self { area: MultiProgress::new(), bars: Vec::new(), holdup: None, announces_phases }
    }

    pub fn show(&mut self, receipt: &Receipt) {
        for (index, phase) in receipt.phases.iter().enumerate() {
            if index == self.bars.len() {
                self.begin_phase(&receipt.job_id, &phase.name);
            }
            let is_over = index + 1 < receipt.phases.len();
            self.bars[index].set_position(if is_over { 100 } else { percent_done(phase) });
            self.bars[index].set_message(caption(phase));
        }
        self.announce_holdup(receipt);
    }

    /// Prints a line above the bars.
    pub fn say(&self, line: &str) {
        self.area.suspend(|| eprintln!("{line}"));
    }

    fn begin_phase(&mut self, job_id: &str, name: &str) {
        if self.announces_phases {
            self.say(&format!("job {job_id}: {name}"));
        }
        let style = ProgressStyle::with_template("{prefix:>8} [{bar:30.cyan}] {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar())
            .progress_chars("=> ");
        let bar = ProgressBar::new(100).with_style(style).with_prefix(name.to_owned());
        self.bars.push(self.area.add(bar));
    }

    /// Says once why the job waits, if it has for a while.
    fn announce_holdup(&mut self, receipt: &Receipt) {
        self.holdup.take_if(|holdup| receipt.waiting.as_ref() != Some(&holdup.reason));
        let Some(reason) = &receipt.waiting else { return };
        let holdup = self.holdup.get_or_insert_with(|| Holdup {
            reason: reason.clone(),
            since: Instant::now(),
            is_announced: false,
        });
        if !holdup.is_announced && holdup.since.elapsed() >= QUIET_WAIT {
            holdup.is_announced = true;
            self.say(&format!("job {} is waiting {reason}", receipt.job_id));
        }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        for bar in &self.bars {
            bar.finish_and_clear();
        }
    }
}

/// Under 100, since the total may be an estimate.
fn percent_done(phase: &Phase) -> u64 {
    (100 * phase.done).checked_div(phase.total).unwrap_or(0).min(99)
}

fn caption(Phase { name, seconds, done, total }: &Phase) -> String {
    match name.as_str() {
        "map" => format!("{seconds:.1} s  {} documents", HumanCount(*done)),
        "reduce" => format!("{seconds:.1} s  {done} of {total} tasks"),
        _ => format!("{seconds:.1} s"),
    }
}
