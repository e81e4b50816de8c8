//! Workers as the public API shows them. It has fields for the built-in languages' capabilities.

use std::time::Duration;

use shardmill_builtin_languages::{
    JAVA_CAPABILITY, MAPPER_CAPABILITY, PYTHON_CAPABILITY, REDUCER_CAPABILITY,
};
use shardmill_proto::WorkerStatus;

use crate::core::{Core, WorkerView};

pub fn worker_statuses(core: &Core, now: Duration) -> Vec<WorkerStatus> {
    core.workers(now).into_iter().map(status_of).collect()
}

fn status_of(worker: WorkerView) -> WorkerStatus {
    let registration = worker.registration;
    let values = |capability| registration.capabilities.values(capability).map(str::to_owned);
    WorkerStatus {
        worker_id: worker.id.0,
        host: registration.host.name,
        address: registration.address,
        labels: registration.labels,
        shards: worker.shards,
        draining: registration.is_draining,
        seconds_since_heartbeat: worker.silence.as_millis() as f64 / 1000.0,
        slots: registration.slots,
        busy_slots: worker.busy_slots,
        memory_bytes: registration.memory_bytes,
        resident_bytes: worker.usage.resident_bytes,
        disk_bytes: worker.usage.disk_bytes,
        mappers: values(MAPPER_CAPABILITY).collect(),
        reducers: values(REDUCER_CAPABILITY).collect(),
        java: registration.capabilities.has(JAVA_CAPABILITY),
        python: values(PYTHON_CAPABILITY).next(),
    }
}
