//! Shows a submitted job on the terminal until it ends, and turns Ctrl-C into a cancellation.

use shardmill_common::{Failure, Result};
use shardmill_proto::{Receipt, SubmitResponse};
use shardmill_rpc::{FollowOptions, JobClient, JobEvent, process::Interrupts};
use tokio_util::sync::CancellationToken;

use crate::{print, progress::ProgressDisplay};

/// What to show beside the progress bars.
#[derive(Clone, Copy, Default)]
pub struct Verbosity {
    /// A line at the start of each phase.
    pub shows_phases: bool,
    /// What job code prints.
    pub shows_log: bool,
}

/// Keeps `receipt` up to date until the job ends, so that it is of use after a failure too.
///
/// The first interrupt cancels the job, and the second gives up on it.
pub async fn follow(
    client: &mut JobClient,
    job: &SubmitResponse,
    receipt: &mut Receipt,
    verbosity: Verbosity,
    interrupts: &mut Interrupts,
) -> Result<()> {
    let mut display = ProgressDisplay::new(verbosity.shows_phases);
    let mut show = |event| match event {
        JobEvent::Receipt(latest) => {
            *receipt = *latest;
            display.show(receipt);
        }
        JobEvent::Printed(line) => display.say(&print::harmless(&line)),
        JobEvent::ContactLost(failure) => {
            display.say(&format!("lost contact with the coordinator ({failure}); looking for it"));
        }
        JobEvent::Cancelling => display.say("cancelling; press Ctrl-C again to stop waiting"),
        JobEvent::CancelRefused(failure) => display.say(&failure.message),
    };
    let cancel = CancellationToken::new();
    let options = FollowOptions { reads_log: verbosity.shows_log, cancel: cancel.clone() };
    let interrupted_twice = async {
        interrupts.next().await;
        cancel.cancel();
        interrupts.next().await;
    };
    tokio::select! {
        followed = client.follow(job, options, &mut show) => followed,
        () = interrupted_twice => Err(Failure::unavailable(
            "interrupted again, so the job may not have stopped or cleaned up",
        )),
    }
}
