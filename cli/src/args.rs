//! The command line.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf};

use clap::{Args, Parser};
use shardmill_common::{
    process,
    rpc::{ClientArgs, ServerArgs},
};
use shardmill_worker::Resources;

/// Map/reduce beside the shards of a MongoDB cluster.
#[derive(Parser)]
#[command(name = "shardmill", version)]
pub enum Command {
    /// Run a job, in this process or on a cluster
    Run(JobArgs),
    /// Show how a job would be split and placed, without running it
    Explain(JobArgs),
    /// Accept jobs, and assign their tasks to workers
    Coordinator(CoordinatorArgs),
    /// Run tasks for a coordinator
    Worker(shardmill_worker::Args),
    /// List a coordinator's jobs
    Jobs(Query),
    /// List a coordinator's workers
    Workers(Query),
    /// Show a job's receipt
    Status {
        id: String,
        #[command(flatten)]
        query: Query,
    },
    /// Stop a job, and wait until it has cleaned up
    Cancel {
        id: String,
        #[command(flatten)]
        query: Query,
    },
    /// Exit with 0 if the coordinator or worker at an address is ready for work
    Health {
        address: String,
        #[command(flatten)]
        tls: ClientArgs,
    },
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Start a sharded MongoDB with sample data, a coordinator and workers, on this machine
    Sandbox {
        /// A command to run with $MONGOS and $SHARDMILL_COORDINATOR set. The sandbox stops when it ends
        #[arg(last = true)]
        command: Vec<OsString>,
    },
}

#[derive(Args)]
pub struct JobArgs {
    /// JavaScript that defines map, reduce and finalize (.js), or settings (.toml). With no code, documents are copied
    pub job: Option<PathBuf>,
    /// A TOML file of settings, also written -conf. Later files override earlier ones, and JOB overrides them all
    #[arg(long, value_name = "FILE")]
    pub conf: Vec<PathBuf>,
    /// One setting, which overrides those of files
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    pub define: Vec<String>,
    /// mongodb://host/database.collection, or a JSON-lines file
    #[arg(long, value_name = "URI")]
    pub input: Option<String>,
    /// mongodb://host/database.collection [default: standard output]
    #[arg(long, value_name = "URI", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub output: Option<String>,
    /// A name that makes the job happen once: a repeat joins it, finishes it, or prints its receipt
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub id: Option<String>,
    /// End standard output with the receipt, or print the plan, as one line of JSON
    #[arg(long)]
    pub json: bool,
    /// The coordinator to submit to. Without one, the job runs in this process
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    pub coordinator: Vec<String>,
    #[command(flatten, next_help_heading = "Without a coordinator")]
    pub resources: Resources,
    #[command(flatten)]
    pub tls: ClientArgs,
}

#[derive(Args)]
pub struct CoordinatorArgs {
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7070")]
    pub listen: SocketAddr,
    /// mongodb://host/database, where jobs outlive this process. Of coordinators that share one, all but one stand by
    #[arg(long, value_name = "URI")]
    pub state: Option<String>,
    /// The folder under which jobs may read files
    #[arg(long, value_name = "DIR")]
    pub file_root: Option<PathBuf>,
    #[command(flatten)]
    pub security: ServerArgs,
}

#[derive(Args)]
pub struct Query {
    /// The coordinator's address. Several, separated by commas, are tried in turn
    #[arg(long, value_name = "URL", value_delimiter = ',', required = true)]
    pub coordinator: Vec<String>,
    /// Print one line of JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub tls: ClientArgs,
}

/// Hadoop spells `-conf` with one dash, which clap would read as four short flags.
pub fn parse() -> Command {
    let mut is_ours = true;
    process::parse_arguments(std::env::args_os().map(|word| {
        is_ours &= word != "--";
        if is_ours && word == "-conf" { "--conf".into() } else { word }
    }))
}
