//! All that a worker is started with.

use std::{net::SocketAddr, path::PathBuf};

use bytesize::ByteSize;
use shardmill_builtin_connectors::FileAccess;
use shardmill_rpc::Trust;

use crate::functions::Functions;

/// The same choices as the flags of `shardmill worker`, for a program that embeds a worker.
pub struct Config {
    pub coordinators: Vec<String>,
    pub listen: SocketAddr,
    pub http: Option<SocketAddr>,
    pub advertise: Option<String>,
    pub host: Option<String>,
    pub resources: Resources,
    pub allow_exec: bool,
    /// The interpreter, which counts only with `allow_exec`.
    pub python: Option<PathBuf>,
    pub labels: Vec<String>,
    pub files: FileAccess,
    pub trust: Trust,
    pub functions: Functions,
}

#[derive(clap::Parser, Clone, Default, PartialEq)]
pub struct Resources {
    /// Where shuffle files go [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// How many tasks run at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub slots: Option<u32>,
    /// The memory that all tasks share, such as 512MiB [default: 128MiB a slot, and at least
    /// 512MiB]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<ByteSize>,
}
