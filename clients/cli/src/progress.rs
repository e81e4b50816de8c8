//! A bar for each phase of a running job, drawn only if standard error is a terminal.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use shardmill_proto::{Phase, Receipt};

/// Most waits are over before anyone would wonder about them.
const QUIET_WAIT: Duration = Duration::from_secs(1);

pub struct Progress {
    area: MultiProgress,
    bars: Vec<ProgressBar>,
    /// What the job is waiting for and, until that has been said, since when.
    waiting: Option<(String, Option<Instant>)>,
    is_verbose: bool,
    /// Whether to show what job code prints, and how much of that has been.
    pub shows_log: bool,
    pub lines_seen: u64,
}

impl Progress {
    pub fn new(is_verbose: bool, shows_log: bool) -> Self {
        Self {
            area: MultiProgress::new(),
            bars: Vec::new(),
            waiting: None,
            is_verbose,
            shows_log,
            lines_seen: 0,
        }
    }

    pub fn show(&mut self, receipt: &Receipt) {
        for (index, Phase { name, seconds, done, total }) in receipt.phases.iter().enumerate() {
            if index == self.bars.len() {
                if self.is_verbose {
                    self.say(&format!("job {}: {name}", receipt.job_id));
                }
                let style = ProgressStyle::with_template("{prefix:>8} [{bar:30.cyan}] {msg}")
                    .unwrap_or_else(|_| ProgressStyle::default_bar());
                self.bars.push(
                    self.area.add(
                        ProgressBar::new(100)
                            .with_style(style.progress_chars("=> "))
                            .with_prefix(name.clone()),
                    ),
                );
            }
            let is_over = index + 1 < receipt.phases.len();
            let percent = (100 * done).checked_div(*total).unwrap_or(0).min(99);
            let detail = match name.as_str() {
                "map" => format!("  {} documents", HumanCount(*done)),
                "reduce" => format!("  {done} of {total} tasks"),
                _ => String::new(),
            };
            self.bars[index].set_position(if is_over { 100 } else { percent });
            self.bars[index].set_message(format!("{seconds:.1} s{detail}"));
        }

        if self.waiting.as_ref().map(|(reason, _)| reason) != receipt.waiting.as_ref() {
            self.waiting = receipt.waiting.clone().map(|reason| (reason, Some(Instant::now())));
        }
        if let Some((reason, since)) = &mut self.waiting
            && since.take_if(|since| since.elapsed() >= QUIET_WAIT).is_some()
        {
            let line = format!("job {} is waiting {reason}", receipt.job_id);
            self.say(&line);
        }
    }

    pub fn say(&self, line: &str) {
        self.area.suspend(|| eprintln!("{line}"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bars.iter().for_each(ProgressBar::finish_and_clear);
    }
}
