//! Real `shardmill` processes against real MongoDB. Run them with `make test`, which puts MongoDB
//! on `PATH`.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod backfills;
mod bad_input;
mod bounds;
mod buckets;
mod cassandra;
mod collections;
mod combining;
mod commands;
mod decimals;
mod differential;
mod dumps;
mod elections;
mod examples;
mod exports;
mod extension;
mod faults;
mod files;
mod from_hadoop;
mod from_map_reduce;
mod generated;
mod hosts;
mod incremental;
mod java;
mod javascript;
mod job_code;
mod key_order;
mod locality;
mod manual;
mod members;
mod moments;
mod odd_values;
mod pig;
mod pipelines;
mod planning;
mod preflight;
mod privileges;
mod proxy;
mod publishing;
mod released;
mod scans;
mod server_settings;
mod shortcuts;
mod shuffle;
mod sorted_values;
mod splits;
mod streaming;
mod support;
mod target_definitions;
mod targets;
mod teams;
mod throttle;
mod trust;
mod updates;
mod web;
