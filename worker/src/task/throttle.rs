//! Keeps a task within its job's rates.
//!
//! The coordinator holds each job's one budget, and an operator may change it at any time, so the
//! coordinator is asked before every batch.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use shardmill_common::{Failure, Result};
use shardmill_proto::{Admission, AdmitRequest};
use shardmill_rpc::wire::encode_attempt;
use tokio::time::{sleep, timeout};

use super::context::TaskContext;

const ANSWER_WAIT: Duration = Duration::from_secs(3);
/// A task with no limit does without a coordinator that has not answered, for this long.
const QUIET_FOR: Duration = Duration::from_secs(15);

pub struct TaskThrottle {
    task: Arc<TaskContext>,
    is_output: bool,
    /// As the coordinator last said.
    is_limited: bool,
    quiet_until: Instant,
}

impl TaskThrottle {
    pub fn for_input(task: &Arc<TaskContext>) -> Self {
        Self {
            task: task.clone(),
            is_output: false,
            is_limited: task.options.rates.input > 0,
            quiet_until: Instant::now(),
        }
    }

    pub fn for_output(task: &Arc<TaskContext>) -> Self {
        Self { is_output: true, is_limited: task.options.rates.output > 0, ..Self::for_input(task) }
    }

    /// Whether documents must be admitted by number, which spares counting them if not.
    pub async fn is_limited(&mut self) -> Result<bool> {
        if !self.is_limited {
            self.admit(0).await?;
        }
        Ok(self.is_limited)
    }

    /// Waits until some of `wanted` documents may go, and returns how many.
    pub async fn admit(&mut self, wanted: usize) -> Result<usize> {
        while Instant::now() >= self.quiet_until {
            let Some(admission) = self.ask(wanted).await else {
                if self.is_limited {
                    return Err(Failure::unavailable(
                        "the coordinator, which keeps the job to its rate, does not answer",
                    ));
                }
                self.quiet_until = Instant::now() + QUIET_FOR;
                break;
            };
            self.is_limited = admission.is_limited;
            if admission.wait_microseconds > 0 {
                sleep(Duration::from_micros(admission.wait_microseconds)).await;
                self.task.status.note_reader_is_alive();
            }
            if admission.documents > 0 || wanted == 0 {
                return Ok(wanted.min(admission.documents as usize));
            }
        }
        Ok(wanted)
    }

    pub async fn admit_all(&mut self, mut wanted: usize) -> Result<()> {
        while wanted > 0 {
            wanted -= self.admit(wanted).await?;
        }
        Ok(())
    }

    async fn ask(&self, wanted: usize) -> Option<Admission> {
        let request = AdmitRequest {
            attempt: Some(encode_attempt(self.task.attempt)),
            is_output: self.is_output,
            documents: wanted as u64,
        };
        let mut coordinator = self.task.coordinator.clone();
        match timeout(ANSWER_WAIT, coordinator.admit(request)).await {
            Ok(Ok(answer)) => Some(answer.into_inner()),
            Ok(Err(_)) | Err(_) => None,
        }
    }
}
