//! Every key, declared once. Validation and `docs/settings.md` both come from this table.

pub struct Key {
    pub name: &'static str,
    pub old_names: &'static [&'static str],
    /// The type of its value, as the reference page shows it.
    pub kind: &'static str,
    pub default: Option<&'static str>,
    pub help: &'static str,
}

/// Makes a constant of each key, and `ALL` of them.
#[macro_export]
macro_rules! declare_keys {
    ($($constant:ident: $name:literal $(| $old:literal)*, $kind:literal, $default:expr, $help:literal;)*) => {
        $(pub const $constant: Key =
            Key { name: $name, old_names: &[$($old),*], kind: $kind, default: $default, help: $help };)*
        pub const ALL: &[Key] = &[$($constant),*];
    };
}

declare_keys! {
    INPUT: "mongo.input.uri", "URIs or paths", None,
        "What to read: `mongodb://host/database.collection`, or a file, folder or glob. Separate \
         several URIs with commas or spaces, and several paths with line breaks. `--input` sets \
         it.";
    MULTI_INPUT: "mongo.input.multi_uri.json", "JSON", None,
        "An alternative to `mongo.input.uri` for [several inputs](reading.md#several-inputs) that \
         need different settings. It is an array with one document of `mongo.input` settings for \
         each input.";
    INPUT_DIR: "mapreduce.input.fileinputformat.inputdir" | "mapred.input.dir", "paths", None,
        "The files to read, separated by commas. It is used if `mongo.input.uri` is not set, or if \
         `mongo.job.input.format` names a file format.";
    INPUT_FORMAT: "mongo.job.input.format" | "mapreduce.job.inputformat.class"
        | "mapred.input.format.class", "format or class", None,
        "The [format](files.md#reading) of the input: `bson`, `archive`, `json`, `csv`, `tsv`, \
         `parquet`, `text` or `gridfs`, or the matching Hadoop class. By default, each file's name \
         decides.";
    PATH_FILTER: "bson.pathfilter.class", "class", None,
        "Set it to `com.mongodb.hadoop.BSONPathFilter` to read only the `.bson` files of a folder \
         or glob.";
    ENCODING: "shardmill.input.encoding", "name", None,
        "The encoding of text files, such as `windows-1252`. The default is UTF-8, unless a \
         byte-order mark says otherwise.";
    INPUT_SEPARATOR: "shardmill.input.separator", "character or `tab`", None,
        "The character between the cells of a [CSV or TSV](files.md#csv-and-tsv) input. By \
         default, it is detected.";
    SKIP_LINES: "shardmill.input.skip_lines", "count", Some("0"),
        "The number of lines to skip before the header of a CSV or TSV input.";
    COLUMN_TYPES: "shardmill.input.types", "JSON", Some("{}"),
        "The types of the columns of a CSV or TSV input, such as `{qty: \"int32\"}`. Columns that \
         have no type are read as strings.";
    KEY_COLUMN: "shardmill.input.key", "name", None,
        "The column of a CSV or TSV input to copy into each document's `_id`.";
    DUMPED_COLLECTION: "shardmill.input.collection", "`database.collection` or name", None,
        "The collection to read from a `mongodump` [archive or folder](files.md#dumps).";
    DELIMITER: "mongo.gridfs.delimiter.pattern", "regular expression", None,
        "The pattern that separates the records of a [GridFS](files.md#gridfs) file. The default \
         is a line break, LF or CRLF. An empty value means that there is no delimiter.";
    WHOLE_FILE: "mongo.gridfs.whole_file", "boolean", Some("false"),
        "Reads each GridFS file as one split. If there is no delimiter, the whole file is also one \
         record.";
    READ_BINARY: "mongo.gridfs.read_binary", "boolean", Some("false"),
        "Passes the contents of GridFS files to map as bytes instead of text.";
    QUERY: "mongo.input.query", "JSON", Some("{}"),
        "A filter. Only the documents that match it are mapped. `--query` sets it.";
    FIELDS: "mongo.input.fields", "JSON", Some("{}"),
        "A projection. Naming only the fields that the job uses reduces the load on the database. \
         `--fields` sets it.";
    SORT: "mongo.input.sort", "JSON", Some("{}"),
        "The order in which to read the whole input. A sorted input is read as one split.";
    SKIP: "mongo.input.skip", "count", Some("0"),
        "The number of documents to skip at the start of the whole input. If any are skipped, the \
         input is read as one split.";
    LIMIT: "mongo.input.limit", "count", Some("0"),
        "The maximum number of documents to read from the whole input, or 0 for no limit. An input \
         with a limit is read as one split.";
    COLLATION: "mongo.input.collation", "JSON", None,
        "The collation used to [compare text](jobs.md#keys) in the filter, in the sort and when \
         grouping keys. By default, the filter and the sort use the collection's collation.";
    NO_TIMEOUT: "mongo.input.notimeout", "boolean", Some("false"),
        "Opens cursors without the server's idle timeout.";
    CONSISTENCY: "mongo.input.consistency", "`live` or `snapshot`", Some("live"),
        "`live` reads each document as it is when the job reaches it. `snapshot` reads all \
         documents as they were at [one cluster time](reading.md#snapshots).";
    INPUT_RATE: "mongo.input.rate", "documents a second", Some("0"),
        "The [rate limit](production.md#rate-limits) on the whole job's reads, or 0 for no limit.";
    READERS: "shardmill.readers_per_shard", "count", Some("16"),
        "The maximum number of the job's tasks that read one shard at the same time.";
    SAMPLE: "shardmill.sample", "count", None,
        "Tries the job on this many documents of each input, and returns the results instead of \
         writing them. `--sample` sets it.";
    RANDOM_SAMPLE: "shardmill.sample.random", "boolean", Some("false"),
        "Chooses the documents of a [sample](backfills.md#trying-it-first) at random, instead of \
         taking the first documents.";
    MONGOS_HOSTS: "mongo.input.mongos_hosts", "addresses", None,
        "The mongos instances to read through, separated by commas or spaces, with or without \
         `mongodb://`. By default, Shardmill discovers them.";
    AUTH: "mongo.auth.uri", "URI", None,
        "A URI that holds a second set of credentials for the input. They are used for the \
         `config` database and for direct reads, and for all reads if `mongo.input.uri` has no \
         credentials. The URI's hosts are not used.";
    DIRECT_AUTH: "shardmill.direct.auth.uri", "URI", None,
        "A URI that holds the credentials for direct reads, if they differ from those in \
         `mongo.auth.uri`.";
    SPLIT_SIZE: "mongo.input.split_size", "megabytes", Some("8"),
        "The size to aim for when dividing the input into splits. It may be a fraction. Setting it \
         turns off [collection scans](reading.md#collection-scans).";
    SCAN_SIZE: "shardmill.scan.max_size", "megabytes", Some("2048"),
        "The maximum amount of data that one [collection scan](reading.md#collection-scans) reads. \
         This also limits how much must be read again when a task is lost. It may be a fraction.";
    CREATE_SPLITS: "mongo.input.split.create_input_splits", "boolean", Some("true"),
        "`false` reads the whole input as one split.";
    SPLITTER: "mongo.splitter.class", "class", None,
        "`SingleMongoSplitter` reads the whole input as one split. Any other class is ignored.";
    LEAST_FILE_SPLIT: "mapreduce.input.fileinputformat.split.minsize" | "mapred.min.split.size",
        "bytes", None,
        "A lower limit on the split size for files.";
    MOST_FILE_SPLIT: "mapreduce.input.fileinputformat.split.maxsize" | "mapred.max.split.size",
        "bytes", None,
        "An upper limit on the split size for files.";
    SPLIT_FILES: "bson.split.read_splits", "boolean", Some("true"),
        "`false` reads each file as one split.";
    READ_CHUNKS: "mongo.input.split.read_shard_chunks" | "mongo.splits.use-chunks", "boolean",
        Some("true"),
        "`false` ignores the chunks of a sharded collection, and divides it as if it were \
         unsharded. If `read_from_shards` is also set, `false` makes one split for each shard \
         instead.";
    READ_FROM_SHARDS: "mongo.input.split.read_from_shards" | "mongo.splits.use-shards", "boolean",
        Some("false"),
        "Reads [directly from the shards](reading.md#direct-reads), bypassing mongos. If a chunk \
         migration may have invalidated a read, that read is repeated through mongos.";
    SPLIT_KEY: "mongo.input.split.split_key_pattern" | "mongo.input.split.split_key", "JSON", None,
        "The index along which the input is divided into splits. The default is the shard key, or \
         `{_id: 1}` for an unsharded collection.";
    SPLIT_MIN: "mongo.input.split.split_key_min", "JSON", Some("{}"),
        "The key at which to start reading, such as `{_id: 100}`. It has the fields of \
         `split_key_pattern`, or `_id` if that is not set.";
    SPLIT_MAX: "mongo.input.split.split_key_max", "JSON", Some("{}"),
        "The key at which to stop reading. This key itself is not read.";
    SCRIPT: "shardmill.script", "JavaScript", None,
        "Source code that defines `map`, and optionally `reduce` and `finalize`. Running a `.js` \
         file puts the file's text in this setting.";
    SCRIPT_FILE: "shardmill.script_file", "path", None,
        "A JavaScript or `.py` file that the command line reads as the job's code. In a TOML file, \
         the path is relative to that file. Error messages refer to the script by this name.";
    SCOPE: "shardmill.scope", "JSON", Some("{}"),
        "A document whose fields become global variables of the script, like the `scope` of \
         `mapReduce`.";
    MAPPER: "mongo.job.mapper" | "mapreduce.job.map.class" | "mapred.mapper.class", "name", None,
        "The map function: the name of a [Rust function](jobs.md#rust) in the workers, or a [Java \
         class](from-mongo-hadoop.md#java-classes).";
    REDUCER: "mongo.job.reducer" | "mapreduce.job.reduce.class" | "mapred.reducer.class", "name",
        None,
        "The reduce function: the name of a Rust function in the workers, or a Java class.";
    COMBINER: "mongo.job.combiner" | "mapreduce.job.combine.class" | "mapred.combiner.class",
        "name", None,
        "The combiner class of a job that runs [from a jar](java.md). In other jobs it is ignored, \
         because a Rust reducer declares whether it can combine, but a Java class of your own is \
         refused.";
    STREAM_MAPPER: "stream.map.streamprocessor", "command", None,
        "The [streaming program](streaming.md) to run as the mapper. `-mapper` sets it.";
    STREAM_COMBINER: "stream.combine.streamprocessor", "command", None,
        "The streaming program to run as the combiner, which reduces each map task's output before \
         the shuffle. `-combiner` sets it.";
    STREAM_REDUCER: "stream.reduce.streamprocessor", "command", None,
        "The streaming program to run as the reducer. `-reducer` sets it.";
    MAP_INPUT: "stream.map.input", "`bson`, `json`, `text` or `mongoUpdate`", Some("bson"),
        "The format that a streaming mapper reads. `mongodb` and `mongo` are other names for \
         `bson`. `-io` sets all four streaming formats at once.";
    MAP_OUTPUT: "stream.map.output", "streaming format", Some("bson"),
        "The format that a streaming mapper or combiner writes.";
    REDUCE_INPUT: "stream.reduce.input", "streaming format", Some("bson"),
        "The format that a streaming combiner or reducer reads.";
    REDUCE_OUTPUT: "stream.reduce.output", "streaming format", Some("bson"),
        "The format that a streaming reducer writes.";
    FILES: "shardmill.files", "JSON", Some("{}"),
        "Files to put in the working folder of streaming programs. It maps each file's name to its \
         contents, as text or binary. `-file` adds a file.";
    ENVIRONMENT: "stream.addenvironment", "`NAME=value` words", None,
        "Environment variables for streaming programs, quoted as in a shell. `-cmdenv` adds a \
         variable.";
    EXIT_MATTERS: "stream.non.zero.exit.is.failure", "boolean", Some("true"),
        "`false` treats any exit status of a streaming program as success. A program that is \
         killed by a signal still fails.";
    REPORTER_PREFIX: "stream.stderr.reporter.prefix", "text", Some("reporter:"),
        "The prefix that marks a line of a streaming program's standard error as a counter or a \
         status.";
    PYTHON: "shardmill.python.functions", "base64", None,
        "The pickled functions of a [Python](python.md) job. `shardmill.run` sets it.";
    PYTHON_VERSION: "shardmill.python.version", "version", None,
        "The version of Python that pickled the functions, such as `3.12`. Only workers with that \
         version run the job. `shardmill.run` sets it.";
    PYTHON_REDUCES: "shardmill.python.reduces", "boolean", Some("false"),
        "Whether the pickled functions include a reduce function. `shardmill.run` sets it.";
    PYTHON_BATCH: "shardmill.python.batch", "count", None,
        "Calls a Python map function with lists of up to this many documents, instead of one \
         document at a time. `shardmill.run` can set it.";
    PYTHON_SOURCE: "shardmill.python.source", "Python", None,
        "The source of a [module](python.md#a-module-as-a-job) that defines the job's functions, \
         as an alternative to pickled functions. Running a `.py` file puts the file's text in this \
         setting.";
    PYTHON_MODULES: "shardmill.python.modules", "JSON", Some("{}"),
        "The source of [your own modules](python.md#your-own-modules) that a Python job imports, \
         keyed by path. By default, the modules that it imports from the script's folder are sent.";
    PIG: "shardmill.pig.script", "Pig Latin", None,
        "The text of a [Pig](pig.md) script. When you run a `.pig` file, the command line sets all \
         the `shardmill.pig` keys, and the pipeline stages that the script compiles to.";
    PIG_FILES: "shardmill.pig.files", "JSON", Some("{}"),
        "What the Pig script needs from outside its own text, such as the files that it registers.";
    PIG_TIME: "shardmill.pig.time", "milliseconds", Some("0"),
        "The time that `CurrentTime` returns in the Pig script.";
    PIG_PART: "shardmill.pig.part", "name", None,
        "The part of the Pig script that a pipeline stage runs.";
    JAVA_JOB: "shardmill.java.job", "JSON", None,
        "The configuration and files of a [Hadoop job](java.md). `shardmill jar` sets it.";
    JAVA_SPLITS: "shardmill.java.splits", "JSON", None,
        "The size and hosts of each split that a Hadoop job's own input format has computed. \
         `shardmill jar` sets it.";
    SPARK_MAPPING: "mongo.columns.mapping", "JSON", Some("{}"),
        "For [Spark](spark.md): maps a column's name to the path of the field that the column \
         holds.";
    SPARK_MISFITS: "shardmill.spark.misfits", "`error` or `null`", Some("error"),
        "For Spark: whether a value that does not match its column's type causes an error or is \
         read as null.";
    SPARK_SAMPLE: "shardmill.spark.sample", "count", Some("2000"),
        "For Spark: the number of documents to sample from each shard to infer a schema.";
    COMBINE: "shardmill.combine", "`auto`, `always` or `never`", Some("auto"),
        "Whether reduce also runs in map tasks, as a [combiner](jobs.md#combining). `auto` \
         combines if the reducer's code shows that this is safe. A Rust reducer combines only if \
         it was registered as able to.";
    VALUE_SORT: "shardmill.reduce.sort", "JSON, `1` or `-1`", None,
        "The [order](jobs.md#sorted-values-and-several-rows) in which reduce receives each key's \
         values, such as `{time: 1}`. `1` and `-1` sort by the whole value.";
    VALUE_LIMIT: "shardmill.reduce.limit", "count", None,
        "The maximum number of sorted values that reduce receives for each key. It receives those \
         that sort first.";
    AS_WRITTEN: "shardmill.as_written", "JSON", None,
        "The original text of the settings in which the command line expanded a `${…}`. The \
         command line sets it for a job with an `--id`, so that the job still matches a run of \
         it that was made by a release which did not expand them.";
    TIME_ZONE: "shardmill.timezone", "name", None,
        "The local time zone for JavaScript dates, such as `Europe/Paris`. The default is UTC.";
    STRICT: "shardmill.strict", "boolean", Some("false"),
        "Makes a job [behave more like](proxy.md#strict-jobs) the server's `mapReduce`, and fail \
         where it would otherwise warn about a difference. The proxy sets it.";
    SHORTCUTS: "shardmill.shortcuts", "boolean", Some("true"),
        "`false` turns off the [shortcuts](jobs.md#shortcuts), which are optimisations that never \
         change a result.";
    REDUCERS: "mapreduce.job.reduces" | "mapred.reduce.tasks", "count", None,
        "The number of reduce tasks, up to 4096. 0 makes the job map-only. The default is 1 for a \
         streaming job. For other jobs, Shardmill chooses it from the size of the data and the \
         number of slots.";
    MAP_ATTEMPTS: "mapreduce.map.maxattempts" | "mapred.map.max.attempts", "count", Some("4"),
        "The number of times that a map task may fail with a transient error before the job fails.";
    REDUCE_ATTEMPTS: "mapreduce.reduce.maxattempts" | "mapred.reduce.max.attempts", "count",
        Some("4"),
        "The number of times that a reduce task may fail with a transient error before the job \
         fails.";
    TASK_TIMEOUT: "mapreduce.task.timeout" | "mapred.task.timeout", "milliseconds or duration",
        Some("600000"),
        "The time limit for job code to process one document or key, and for the database to \
         answer one batch. 0 means no limit.";
    MAX_FAILED: "shardmill.max_failed_documents", "count", None,
        "The number of documents on which map may fail without failing the job. Those documents \
         are skipped. The default is 0 and the maximum is 1000. If `shardmill.failed.uri` is set, \
         both are a million.";
    FAILED_OUTPUT: "shardmill.failed.uri", "URI or path", None,
        "Where to save the [records that fail](backfills.md#records-that-fail), with their errors: \
         a collection to add to, or a folder to create.";
    SPECULATE_MAPS: "mapreduce.map.speculative" | "mapred.map.tasks.speculative.execution",
        "boolean", Some("true"),
        "Whether to start a second attempt at a slow map task while the first is still running.";
    SPECULATE_REDUCES: "mapreduce.reduce.speculative" | "mapred.reduce.tasks.speculative.execution",
        "boolean", Some("true"),
        "Whether to start a second attempt at a slow reduce task while the first is still running.";
    LOCALITY_WAIT: "shardmill.locality.wait", "duration", Some("3s"),
        "How long a task waits for a slot on the host that stores its data, when another host has \
         a free slot. It may be `unlimited`.";
    WORKER_LABEL: "shardmill.worker.label", "name", None,
        "Runs the job only on workers that were started with this `--label`.";
    MAX_SLOTS: "shardmill.max_slots", "count", None,
        "The maximum number of [slots](teams.md#sharing-slots) that the job may use at once, \
         across all workers.";
    OUTPUT: "mongo.output.uri", "URI or path", None,
        "The collection to write to, or a [folder](files.md#writing) to create. If no output is \
         set, the results are returned to the client. `--output` sets it.";
    OUTPUT_DIR: "mapreduce.output.fileoutputformat.outputdir" | "mapred.output.dir", "path", None,
        "The folder to create. It is used if `mongo.output.uri` is not set, or if \
         `mongo.job.output.format` names a file format.";
    OUTPUT_FORMAT: "mongo.job.output.format" | "mapreduce.job.outputformat.class"
        | "mapred.output.format.class", "format or class", None,
        "The [format](files.md#writing) of output files: `bson`, `json`, `json-array`, `csv`, \
         `tsv`, `parquet` or `text`, or the matching Hadoop class. By default, the folder's name \
         decides.";
    SINGLE_FILE: "shardmill.output.single_file", "boolean", Some("false"),
        "Writes [one file](files.md#one-file-and-chosen-columns) instead of a folder of parts.";
    COLUMNS: "shardmill.output.columns", "names", None,
        "The columns of a CSV, TSV or Parquet output, in order and separated by commas. By \
         default, every field of any result becomes a column.";
    SCHEMA: "shardmill.output.schema", "JSON", Some("{}"),
        "The types of the columns of a [Parquet](files.md#writing-parquet) output. The types of \
         other columns are inferred.";
    OUTPUT_SEPARATOR: "shardmill.output.separator", "character or `tab`", None,
        "The character to write between cells. The default is a comma for CSV and a tab for TSV.";
    ESCAPE_FORMULAS: "shardmill.output.escape_formulas", "boolean", Some("true"),
        "Writes a `'` before any CSV or TSV cell that a spreadsheet would treat as a formula.";
    OUTPUT_MODE: "mongo.output.mode", "`merge`, `replace`, `insert`, `reduce`, `set` or `update`",
        Some("merge"),
        "How the results are [combined with the documents](writing.md#modes) that are already in \
         the target. `--mode` sets it.";
    COMMIT: "shardmill.output.commit", "`job` or `task`", Some("job"),
        "`job` holds the results in a staging area until all of them are ready. `task` makes each \
         task [write straight to the target](backfills.md) as it runs.";
    INCREMENTAL: "shardmill.incremental", "`off`, `refresh` or `follow`", Some("off"),
        "Makes the job [incremental](incremental.md). `refresh` brings the target up to date once, \
         and `follow` keeps doing so. `--incremental` sets `refresh`, and `--follow` sets \
         `follow`.";
    FOLLOW_INTERVAL: "shardmill.follow.interval", "duration", Some("500ms"),
        "With `--follow`, the minimum time from the start of one refresh to the start of the next.";
    KEEP_NUMBER_TYPES: "shardmill.output.keep_number_types", "boolean", Some("false"),
        "In mode `set`, converts a number to the type of the stored number that it replaces, if it \
         fits that type.";
    OUTPUT_SHAPE: "shardmill.output.shape", "`value` or `fields`", Some("value"),
        "The [shape of each result](jobs.md#results). `value` writes `{_id, value}`. `fields` puts \
         the value's own fields beside `_id`, as mongo-hadoop does.";
    OUTPUT_VALUE_CLASS: "mongo.job.output.value", "class", None,
        "Chooses between the two versions of the reducer in mongo-hadoop's [treasury \
         example](from-mongo-hadoop.md#java-classes). Other jobs ignore it, unless they run from a \
         jar.";
    INDEXES: "shardmill.output.indexes", "JSON", None,
        "Indexes to create on the target, such as `[{key: {a: 1}, unique: true}]`. They are not \
         created until the job is ready to publish its results.";
    ORDERED: "mongo.output.bulk.ordered", "boolean", Some("true"),
        "`false` lets the server apply the updates of a batch in any order, which is faster on a \
         sharded target.";
    BYPASS_VALIDATION: "shardmill.output.bypass_validation", "boolean", Some("false"),
        "Writes results even if they fail the target's validator. The MongoDB user needs the \
         `bypassDocumentValidation` action.";
    OUTPUT_BATCH: "mongo.output.batch.size", "count", Some("1000"),
        "The maximum number of documents in each write to the target, and therefore in each \
         transaction.";
    OUTPUT_RATE: "mongo.output.rate", "documents a second", Some("0"),
        "The rate limit on the whole job's writes to MongoDB, or 0 for no limit. It covers writes \
         to both the staging area and the target.";
    MAX_LAG: "shardmill.output.max_lag", "duration", Some("5s"),
        "The replication lag to tolerate. While any secondary is further behind than this, the job \
         writes only 100 documents a second. It may be `unlimited`.";
    LEASE_WAIT: "shardmill.lease.wait", "duration", Some("1h"),
        "How long to wait for another job to finish writing to the same target.";
    ID: "shardmill.id", "name", None,
        "Makes the job a [named job](faults.md#named-jobs), whose results are applied only once \
         however often it is submitted. `--id` sets it.";
    TITLE: "mapreduce.job.name" | "mapred.job.name", "text", None,
        "The title that job lists and receipts show for the job. The default is the name of the \
         job's file.";
    USER: "shardmill.client.user", "text", None,
        "The user for whom the job runs, as shown in job lists, receipts and metrics. The proxy \
         sets it.";
    APPLICATION: "shardmill.client.application", "text", None,
        "The name of the application that asked for the job. The proxy sets it.";
    OWNER: "shardmill.client.owner", "name", None,
        "The [client](teams.md#clients) that submitted the job. The coordinator sets it, and \
         overwrites any value that you give.";
    BACKGROUND: "mongo.job.background", "boolean", Some("false"),
        "Makes `shardmill run` submit the job to its `--coordinator`, print the job's id and exit \
         without waiting.";
    VERBOSE: "mongo.job.verbose", "boolean", Some("false"),
        "Makes `shardmill run` print each phase of the job as it begins, and anything that the \
         job's programs write to standard error.";
}

/// Keys of mongo-hadoop that are accepted and change nothing, with the reason.
pub const IGNORED: &[(&[&str], &str)] = &[
    (
        &["mongo.input.key", "mongo.input.lazy_bson"],
        "Map always receives the whole document, which is decoded as it is read. Only a Java \
         mapper uses `mongo.input.key`.",
    ),
    (
        &["mongo.input.split.allow_read_from_secondaries", "mongo.splits.slaveok"],
        "The URI's `readPreference` decides whether secondaries are read.",
    ),
    (
        &[
            "mongo.input.split.use_range_queries",
            "mongo.input.splits.filter_empty",
            "mongo.input.splits.min_docs",
            "mongo.input.splits.samples_per_split",
        ],
        "Shardmill chooses how to divide the input, and its choice does not change which documents \
         are read.",
    ),
    (
        &["bson.split.write_splits", "bson.split.splits_path", "bson.output.build_splits"],
        "Each job computes the splits of its files again. They are never saved in separate files.",
    ),
    (
        &["mongo.job.output.key", "mongo.job.mapper.output.key", "mongo.job.mapper.output.value"],
        "Keys and values are BSON, which records their types.",
    ),
    (
        &["mongo.job.partitioner", "mongo.job.sort_comparator"],
        "mongo-hadoop did not apply these keys either.",
    ),
];

/// Hadoop has hundreds of keys, which a site's files bring along.
const HADOOP_PREFIXES: [&str; 8] =
    ["mapred.", "mapreduce.", "yarn.", "hadoop.", "dfs.", "fs.", "io.", "stream."];

/// Whether this is a key of Hadoop or mongo-hadoop that has no meaning here.
pub fn is_ignored(name: &str) -> bool {
    IGNORED.iter().any(|(names, _)| names.contains(&name))
        || (find(name).is_none() && HADOOP_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
}

/// The current spelling of a key, which need not be one of ours.
pub fn current_name(name: &str) -> &str {
    find(name.trim()).map_or(name.trim(), |key| key.name)
}

pub fn find(name: &str) -> Option<&'static Key> {
    ALL.iter().find(|key| key.name == name || key.old_names.contains(&name))
}

/// Some keys as a table of the manual.
pub fn markdown_rows(keys: &[Key]) -> String {
    let mut table = String::from("| Key | Type | Default | Meaning |\n|---|---|---|---|\n");
    for Key { name, old_names, kind, default, help } in keys {
        let default = default.map(|text| format!("`{text}`")).unwrap_or_default();
        let old_names: String = old_names.iter().map(|old| format!(" Also `{old}`.")).collect();
        table += &format!("| `{name}` | {kind} | {default} | {help}{old_names} |\n");
    }
    table
}

/// The tables of the reference page.
pub fn markdown_table() -> String {
    let mut table = markdown_rows(ALL);
    table += "\n| Ignored key | Why |\n|---|---|\n";
    for (names, reason) in IGNORED {
        table += &format!("| `{}` | {reason} |\n", names.join("`, `"));
    }
    table
        + &format!(
            "| Any other key that starts with `{}` | It configures Hadoop. |\n",
            HADOOP_PREFIXES.join("`, `")
        )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reference_page_holds_this_table() {
        let table = super::markdown_table();
        assert!(
            include_str!("../../../docs/settings.md").contains(&table),
            "put this in docs/settings.md:\n{table}"
        );
    }
}
