//! The command line.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf};

use clap::{Args, Parser, builder::NonEmptyStringValueParser};
use shardmill_common::settings::keys;
use shardmill_job_files::{JobSources, PigFlags, StreamingFlags};
use shardmill_rpc::{
    ClientArgs, ServerArgs,
    process::{self, LogFormat},
};
use shardmill_worker::Resources;

/// What `-libjars` sets.
pub const LIBRARIES: &str = "mapreduce.job.libjars";

/// Map/reduce beside the shards of a MongoDB cluster.
#[derive(Parser)]
#[command(name = "shardmill", version)]
pub enum Command {
    /// Run a job, in this process or on a cluster
    Run(JobArgs),
    /// Show how a job would be split and placed, without running it
    Explain(JobArgs),
    /// Run a job on a sample both here and with the server's mapReduce, and compare. Nothing is
    /// written
    Verify(JobArgs),
    /// Run a Hadoop jar's main, as `hadoop jar` does. Each job that it submits runs on Shardmill
    Jar(JarArgs),
    /// Print the class path to compile such a jar against. The first time, it is fetched with Maven
    Classpath {
        /// Add Pig's libraries, for the functions of a Pig script
        #[arg(long)]
        pig: bool,
    },
    /// Remove the state that an incremental job keeps beside its target. The target stays
    Forget {
        /// mongodb://host/database.collection
        #[arg(value_name = "URI")]
        target: String,
    },
    /// Accept jobs, and assign their tasks to workers
    Coordinator(CoordinatorArgs),
    /// Run tasks for a coordinator
    Worker(shardmill_worker::Args),
    /// Stand in for a MongoDB server, and run the mapReduce commands of its clients as jobs
    Proxy(ProxyArgs),
    /// List a coordinator's jobs
    Jobs {
        /// Only those that have each of these in their id, name, owner, state, input or target
        #[arg(value_name = "WORD")]
        words: Vec<String>,
        #[command(flatten)]
        query: QueryArgs,
    },
    /// List a coordinator's workers
    Workers(QueryArgs),
    /// Show a job's receipt
    Status {
        id: String,
        #[command(flatten)]
        query: QueryArgs,
    },
    /// Stop a job, and wait until it has cleaned up
    Cancel {
        id: String,
        #[command(flatten)]
        query: QueryArgs,
    },
    /// Stop a job's running tasks, and keep its finished ones
    Pause {
        id: String,
        #[command(flatten)]
        query: QueryArgs,
    },
    /// Let a paused job go on
    Resume {
        id: String,
        #[command(flatten)]
        query: QueryArgs,
    },
    /// Change how many documents a second a running job may read or write. 0 is no limit
    #[command(group = clap::ArgGroup::new("rates").required(true).multiple(true))]
    Rate {
        id: String,
        #[arg(long, value_name = "N", group = "rates")]
        read: Option<u64>,
        #[arg(long, value_name = "N", group = "rates")]
        write: Option<u64>,
        #[command(flatten)]
        query: QueryArgs,
    },
    /// Show what a job's code has printed
    Logs {
        id: String,
        #[command(flatten)]
        query: QueryArgs,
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
    ///
    /// It starts a config server, and two shards with a mongos and a worker beside each. Then it
    /// starts a coordinator with its web page, and a proxy. All listen on free ports of loopback
    /// addresses, which it prints. It needs mongod and mongos on PATH.
    ///
    /// The data and the logs are in a new folder, shardmill-sandbox-…, under $TMPDIR or else /tmp.
    /// That is removed when the sandbox stops. The database demo has the sample data. Jobs may run
    /// programs, and read and write files under the current folder.
    Sandbox {
        /// Start three Cassandra nodes in place of MongoDB, and set $CASSANDRA. It needs Java 11 or
        /// 17, and either $CASSANDRA_HOME or Maven
        #[arg(long)]
        cassandra: bool,
        /// A command to run with $MONGOS, $PROXY and $SHARDMILL_COORDINATOR set. The sandbox stops
        /// when it ends
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// For the Python package: a coordinator and a worker that last as long as standard input
    #[command(hide = true)]
    Local {
        #[arg(long)]
        python: PathBuf,
        #[command(flatten)]
        resources: Resources,
    },
    /// For the Python package: print the compiled .proto files
    #[command(hide = true)]
    Descriptors,
    /// For the Spark data source: answer the request on standard input
    #[command(hide = true)]
    Spark,
}

#[derive(Args)]
pub struct JobArgs {
    /// JavaScript (.js), Python (.py), Pig Latin (.pig), a mapReduce command (.json), or settings
    /// (.toml, .xml). With no code, documents are copied
    pub job: Option<PathBuf>,
    /// A TOML or Hadoop XML file of settings, also written -conf. Later files override earlier
    /// ones, and JOB overrides them all
    #[arg(long, value_name = "FILE")]
    pub conf: Vec<PathBuf>,
    /// One setting, which overrides those of files
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    pub define: Vec<String>,
    /// mongodb://host/database.collection, or a file, folder or quoted glob, on disk or at s3://. It
    /// may be repeated
    #[arg(long, value_name = "URI")]
    pub input: Vec<String>,
    /// mongodb://host/database.collection, or a folder to create, on disk or at s3:// [default:
    /// standard output]
    #[arg(long, value_name = "URI", value_parser = NonEmptyStringValueParser::new())]
    pub output: Option<String>,
    /// Read only the documents that match this filter, such as '{status: "paid"}'
    #[arg(long, value_name = "JSON", value_parser = NonEmptyStringValueParser::new())]
    pub query: Option<String>,
    /// Read only these fields: names separated by commas, or a projection in JSON
    #[arg(long, value_name = "NAMES", value_parser = NonEmptyStringValueParser::new())]
    pub fields: Option<String>,
    /// What becomes of what the target holds: merge, replace, insert, reduce, set or update
    /// [default: merge]
    #[arg(long, value_name = "MODE", value_parser = NonEmptyStringValueParser::new())]
    pub mode: Option<String>,
    /// A name that makes the job happen once: a repeat joins it, finishes it, or prints its
    /// receipt
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub id: Option<String>,
    /// Build the target once, and from then on read only the documents that have changed
    #[arg(long)]
    pub incremental: bool,
    /// The same, and go on keeping the target up to date until the job is cancelled
    #[arg(long)]
    pub follow: bool,
    /// Try the job on this many documents and print the results, writing nothing [default for
    /// verify: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=50_000))]
    pub sample: Option<u64>,
    /// End standard output with the receipt, or print the plan, as one line of JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub session: SessionArgs,
    #[command(flatten, next_help_heading = "Streaming (one dash will do, as in Hadoop)")]
    pub streaming: StreamingArgs,
    #[command(flatten, next_help_heading = "Pig (one dash will do)")]
    pub pig: PigArgs,
}

/// Where a job runs.
#[derive(Args)]
pub struct SessionArgs {
    /// The coordinator to submit to. Without one, the job runs in this process
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    pub coordinator: Vec<String>,
    #[command(flatten, next_help_heading = "Without a coordinator")]
    pub resources: Resources,
    #[command(flatten)]
    pub tls: ClientArgs,
}

#[derive(Args)]
pub struct JarArgs {
    /// The jar, its main class unless its manifest names one, and then that class's arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["JAR", "ARGUMENT"], num_args = 1..)]
    pub words: Vec<OsString>,
    #[command(flatten)]
    pub session: SessionArgs,
}

impl JobArgs {
    /// Those of `-D`, and then those that other flags stand for.
    fn definitions(&self) -> Vec<String> {
        let incremental =
            if self.follow { Some("follow") } else { self.incremental.then_some("refresh") };
        let fields = self.fields.as_deref().map(projection);
        let of_flags = [
            (keys::INCREMENTAL, incremental),
            (keys::QUERY, self.query.as_deref()),
            (keys::FIELDS, fields.as_deref()),
            (keys::OUTPUT_MODE, self.mode.as_deref()),
        ];
        let of_flags = of_flags
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{}={}", key.name, value?)));
        self.define.iter().cloned().chain(of_flags).collect()
    }

    pub fn sources(&self) -> JobSources {
        let Self { streaming, pig, .. } = self;
        JobSources {
            files: self.conf.iter().chain(&self.job).cloned().collect(),
            definitions: self.definitions(),
            inputs: self.input.clone(),
            output: self.output.clone(),
            id: self.id.clone(),
            sample: self.sample,
            streaming: StreamingFlags {
                mapper: streaming.mapper.clone(),
                combiner: streaming.combiner.clone(),
                reducer: streaming.reducer.clone(),
                files: streaming.file.iter().chain(&streaming.files).cloned().collect(),
                environment: streaming.cmdenv.clone(),
                io: streaming.io.clone(),
                input_paths: streaming.input_path.clone(),
            },
            pig: PigFlags {
                parameters: pig.param.clone(),
                parameter_files: pig.param_file.clone(),
            },
        }
    }
}

fn projection(fields: &str) -> String {
    if fields.trim_start().starts_with('{') {
        return fields.into();
    }
    let included = fields.split(',').map(|name| (name.trim(), 1));
    serde_json::Value::from_iter(included.filter(|(name, _)| !name.is_empty())).to_string()
}

#[derive(Args)]
pub struct StreamingArgs {
    /// A program that reads the input's documents, and writes documents whose _id is their key
    #[arg(long, value_name = "COMMAND")]
    pub mapper: Option<String>,
    /// A program that reduces each map task's output before the shuffle
    #[arg(long, value_name = "COMMAND")]
    pub combiner: Option<String>,
    /// A program that reads those documents in order of _id, and writes the results
    #[arg(long, value_name = "COMMAND")]
    pub reducer: Option<String>,
    /// A file or folder to put in the programs' working folder
    #[arg(long, value_name = "PATH")]
    pub file: Vec<PathBuf>,
    #[arg(long, hide = true, value_delimiter = ',')]
    pub files: Vec<PathBuf>,
    /// A variable for the programs
    #[arg(long, value_name = "NAME=VALUE")]
    pub cmdenv: Vec<String>,
    /// What the pipes carry: bson, json (a document on each line), text (a key, a tab and a value
    /// on each line) or mongoUpdate [default: bson]
    #[arg(long, value_name = "FORMAT")]
    pub io: Option<String>,
    /// Hadoop's -input, which is a dummy beside a mongo.input.uri
    #[arg(long, hide = true)]
    pub input_path: Vec<String>,
}

#[derive(Args)]
pub struct PigArgs {
    /// The value of $NAME in the script
    #[arg(long, short, value_name = "NAME=VALUE")]
    pub param: Vec<String>,
    /// A file with one of those on each line
    #[arg(long, value_name = "FILE")]
    pub param_file: Vec<PathBuf>,
}

#[derive(Args)]
pub struct CoordinatorArgs {
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7070")]
    pub listen: SocketAddr,
    /// Where to serve the web page, /metrics and /healthz
    #[arg(long, value_name = "ADDR")]
    pub http: Option<SocketAddr>,
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
    /// mongodb://host/database, where jobs outlive this process. Of coordinators that share one,
    /// all but one stand by
    #[arg(long, value_name = "URI")]
    pub state: Option<String>,
    /// A TOML file of named connections and clients. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The folder under which jobs may read and write files. Repeat it for each s3://bucket/prefix
    /// that they may use
    #[arg(long, value_name = "DIR")]
    pub file_root: Vec<PathBuf>,
    /// The only folder from which a job's URI may name certificates and keys [default: any]
    #[arg(long, value_name = "DIR")]
    pub certificate_root: Option<PathBuf>,
    #[command(flatten)]
    pub security: ServerArgs,
}

#[derive(Args)]
pub struct ProxyArgs {
    /// The address to give applications in place of MongoDB's
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7017")]
    pub listen: SocketAddr,
    /// mongodb://host of a mongos, a replica set or a standalone, with the login that jobs use
    #[arg(long, value_name = "URI")]
    pub upstream: String,
    /// The coordinator to submit to. Without one, jobs run in this process
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    pub coordinator: Vec<String>,
    /// Answer from the server, and log how Shardmill's inline results and times compare
    #[arg(long)]
    pub shadow: bool,
    /// One setting for every job, such as a rate
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    pub define: Vec<String>,
    /// For a replica set: the address by which clients reach the proxy [default: the one that they
    /// arrive at]
    #[arg(long, value_name = "HOST:PORT", value_parser = NonEmptyStringValueParser::new())]
    pub advertise: Option<String>,
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_connections: u32,
    /// Where to serve /metrics and /healthz
    #[arg(long, value_name = "ADDR")]
    pub http: Option<SocketAddr>,
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub security: ServerArgs,
    #[command(flatten, next_help_heading = "Without a coordinator")]
    pub resources: Resources,
}

#[derive(Args)]
pub struct QueryArgs {
    /// The coordinator's address. Several, separated by commas, are tried in turn
    #[arg(long, value_name = "URL", value_delimiter = ',', required = true)]
    pub coordinator: Vec<String>,
    /// Print one line of JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub tls: ClientArgs,
}

pub fn parse() -> Command {
    process::parse_arguments(respell(std::env::args_os()))
}

/// Hadoop spells its flags with one dash, which clap would read as several short ones.
fn respell(mut words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut respelt = Vec::new();
    while let Some(word) = words.next() {
        let mut define = |key: &str| {
            let value = words.next().unwrap_or_default();
            OsString::from_iter([format!("-D{key}=").into(), value])
        };
        respelt.push(match word.to_str().unwrap_or_default() {
            // What follows is another program's.
            "--" => return respelt.into_iter().chain([word]).chain(words).collect(),
            "jar" if respelt.len() == 1 => {
                return respelt.into_iter().chain([word]).chain(words).collect();
            }
            flag @ ("-conf" | "-mapper" | "-combiner" | "-reducer" | "-file" | "-files"
            | "-cmdenv" | "-io" | "-param") => format!("-{flag}").into(),
            "-param_file" => "--param-file".into(),
            "-inputURI" => "--input".into(),
            "-outputURI" => "--output".into(),
            "-input" => "--input-path".into(),
            "-jobconf" => "-D".into(),
            "-verbose" => format!("-D{}=true", keys::VERBOSE.name).into(),
            "-output" => define(keys::OUTPUT_DIR.name),
            "-inputformat" => define(keys::INPUT_FORMAT.name),
            "-outputformat" => define(keys::OUTPUT_FORMAT.name),
            "-numReduceTasks" => define(keys::REDUCERS.name),
            "-partitioner" => define("mongo.job.partitioner"),
            "-libjars" => define(LIBRARIES),
            _ => word,
        });
    }
    respelt
}
