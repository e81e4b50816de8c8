//! Real processes are killed, frozen and starved, and every job must end as a clean run would, or
//! in a clear error.

mod chaos;
mod coordinator;
mod database;
mod job_code;
mod repeats;
mod workers;
