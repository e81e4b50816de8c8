//! Drives the core as its workers and steps would.

mod commit;
mod faults;
mod fixture;
mod placement;
mod scans;
mod scenario;
mod sharing;
mod simulation;
mod throttle;
