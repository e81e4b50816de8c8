//! The flags of a worker, whether it is `shardmill worker` or a user's own binary.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use shardmill_builtin_connectors::{FileAccess, with_certificates_under};
use shardmill_builtin_languages::USUAL_PYTHON;
use shardmill_common::Result;
use shardmill_rpc::{ServerArgs, process::LogFormat};

use crate::{
    config::{Config, Resources},
    functions::Functions,
};

/// Runs tasks for a coordinator. Start one on each host that has a shard and a mongos.
#[derive(clap::Parser)]
pub struct Args {
    /// The coordinator's address. Several, separated by commas, are tried in turn
    #[arg(long, value_name = "URL", value_delimiter = ',', required = true)]
    coordinator: Vec<String>,
    /// Where other workers fetch this one's map output
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// That address as they must write it [default: --listen, or the address by which the
    /// coordinator is reached]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// This host, as the shards' configuration names it [default: the machine's name and
    /// addresses]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    #[command(flatten)]
    resources: Resources,
    /// Run Python functions, jars and the programs of streaming jobs, with this process's rights
    #[arg(long)]
    allow_exec: bool,
    /// The interpreter for Python jobs. It needs pymongo and cloudpickle [default: python3, if
    /// there is one]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// A name by which jobs can choose this worker, in shardmill.worker.label. It may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    label: Vec<String>,
    /// The folder under which jobs may read and write files. Repeat it for each s3://bucket/prefix
    /// that they may use
    #[arg(long, value_name = "DIR")]
    file_root: Vec<PathBuf>,
    /// The only folder from which a job's URI may name certificates and keys [default: any]
    #[arg(long, value_name = "DIR")]
    certificate_root: Option<PathBuf>,
    /// After SIGTERM, how long to go on serving files that a job still needs
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = humantime::parse_duration)]
    pub(crate) drain_wait: Duration,
    /// Where to serve /metrics and /healthz
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
    #[command(flatten)]
    security: ServerArgs,
}

impl Args {
    pub(crate) fn into_config(self, mut functions: Functions) -> Result<Config> {
        let confined = with_certificates_under(self.certificate_root.as_deref())?;
        functions.connectors = confined.overridden_by(&functions.connectors);
        Ok(Config {
            files: FileAccess::from_roots(&self.file_root)?,
            trust: self.security.trust()?,
            coordinators: self.coordinator,
            listen: self.listen,
            http: self.http,
            advertise: self.advertise,
            host: self.host,
            resources: self.resources,
            allow_exec: self.allow_exec,
            python: Some(self.python.unwrap_or(USUAL_PYTHON.into())),
            labels: self.label,
            functions,
        })
    }
}
