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
        "What to read: `mongodb://host/database.collection`, or a [file, folder or \
         glob](files.md). Separate several URIs with commas or spaces, and paths with line \
         breaks. `--input` sets it.";
    MULTI_INPUT: "mongo.input.multi_uri.json", "JSON", None,
        "In place of `mongo.input.uri`: an array with the `mongo.input` settings of each of \
         [several inputs](reading.md#several-inputs).";
    INPUT_DIR: "mapreduce.input.fileinputformat.inputdir" | "mapred.input.dir", "paths", None,
        "Files to read, separated by commas. It counts if there is no `mongo.input.uri`, or the \
         input format is one of files.";
    INPUT_FORMAT: "mongo.job.input.format" | "mapreduce.job.inputformat.class"
        | "mapred.input.format.class", "format or class", None,
        "`bson`, `archive`, `json`, `csv`, `tsv`, `parquet`, `text` or `gridfs`, or Hadoop's class \
         for one. By default a file's name decides.";
    PATH_FILTER: "bson.pathfilter.class", "class", None,
        "`com.mongodb.hadoop.BSONPathFilter` reads only the `.bson` files of a folder or glob.";
    ENCODING: "shardmill.input.encoding", "name", None,
        "The encoding of text files, such as `windows-1252`. By default it is UTF-8, unless a \
         byte-order mark says otherwise.";
    INPUT_SEPARATOR: "shardmill.input.separator", "character or `tab`", None,
        "What lies between the cells of a [table](files.md#tables). By default it is detected.";
    SKIP_LINES: "shardmill.input.skip_lines", "count", Some("0"),
        "How many lines come before a table's header.";
    COLUMN_TYPES: "shardmill.input.types", "JSON", Some("{}"),
        "The types of a table's columns, as in `{qty: \"int32\"}`. The others are strings.";
    KEY_COLUMN: "shardmill.input.key", "name", None,
        "The column of a table that is also each row's `_id`.";
    DUMPED_COLLECTION: "shardmill.input.collection", "`database.collection` or name", None,
        "Which collection of an archive or a dump folder to read.";
    DELIMITER: "mongo.gridfs.delimiter.pattern", "regular expression", None,
        "What separates the records of a [GridFS](files.md#gridfs) file. By default, LF or CRLF. \
         Set but empty, nothing does.";
    WHOLE_FILE: "mongo.gridfs.whole_file", "boolean", Some("false"),
        "Keeps each GridFS file in one split and, with no delimiter, in one record.";
    READ_BINARY: "mongo.gridfs.read_binary", "boolean", Some("false"),
        "Gives map the bytes of GridFS files rather than their text.";
    QUERY: "mongo.input.query", "JSON", Some("{}"),
        "A filter: only the documents that match it are mapped. `--query` sets it.";
    FIELDS: "mongo.input.fields", "JSON", Some("{}"),
        "A projection. Naming only the fields that the job uses saves the database work. \
         `--fields` sets it.";
    SORT: "mongo.input.sort", "JSON", Some("{}"),
        "The order of the whole input, which is then read as one split.";
    SKIP: "mongo.input.skip", "count", Some("0"),
        "Documents to skip in the whole input, which is then read as one split.";
    LIMIT: "mongo.input.limit", "count", Some("0"),
        "The most documents to read in the whole input, which is then one split. 0 is no limit.";
    COLLATION: "mongo.input.collation", "JSON", None,
        "How the filter, the sort and the grouping of keys [compare text](jobs.md#keys). By \
         default, as the collection does.";
    NO_TIMEOUT: "mongo.input.notimeout", "boolean", Some("false"),
        "Opens cursors without the server's idle timeout.";
    CONSISTENCY: "mongo.input.consistency", "`live` or `snapshot`", Some("live"),
        "`snapshot` reads everything as it stood at one cluster time.";
    INPUT_RATE: "mongo.input.rate", "documents a second", Some("0"),
        "The most that the whole job may [read](production.md#brakes). 0 is no limit.";
    READERS: "shardmill.readers_per_shard", "count", Some("16"),
        "How many of the job's tasks may read one shard at once.";
    SAMPLE: "shardmill.sample", "count", None,
        "Reads only this many documents of each input, and returns the results rather than \
         writing them. `--sample` sets it.";
    RANDOM_SAMPLE: "shardmill.sample.random", "boolean", Some("false"),
        "Makes that [sample](backfills.md#trying-it-first) a random one, and not the first \
         documents.";
    MONGOS_HOSTS: "mongo.input.mongos_hosts", "addresses", None,
        "The routers to read through, separated by commas or spaces, with or without \
         `mongodb://`. By default they are discovered.";
    AUTH: "mongo.auth.uri", "URI", None,
        "A second login for the input: for the `config` database, for direct reads, and for \
         everything if `mongo.input.uri` has none. Only its login is used.";
    DIRECT_AUTH: "shardmill.direct.auth.uri", "URI", None,
        "The login for direct reads, where it differs from that of `mongo.auth.uri`.";
    SPLIT_SIZE: "mongo.input.split_size", "megabytes", Some("8"),
        "The size that splits aim for. It may be a fraction.";
    SCAN_SIZE: "shardmill.scan.max_size", "megabytes", Some("2048"),
        "The most that one [collection scan](reading.md#collection-scans) reads, and so the most \
         that a lost task reads again. It may be a fraction.";
    CREATE_SPLITS: "mongo.input.split.create_input_splits", "boolean", Some("true"),
        "`false` reads the input as one split.";
    SPLITTER: "mongo.splitter.class", "class", None,
        "`SingleMongoSplitter` reads the input as one split. Any other class is ignored.";
    LEAST_FILE_SPLIT: "mapreduce.input.fileinputformat.split.minsize" | "mapred.min.split.size",
        "bytes", None,
        "A floor for the split size of files.";
    MOST_FILE_SPLIT: "mapreduce.input.fileinputformat.split.maxsize" | "mapred.max.split.size",
        "bytes", None,
        "A ceiling for the split size of files.";
    SPLIT_FILES: "bson.split.read_splits", "boolean", Some("true"),
        "`false` reads each file as one split.";
    READ_CHUNKS: "mongo.input.split.read_shard_chunks" | "mongo.splits.use-chunks", "boolean",
        Some("true"),
        "`false` cuts a sharded collection as if it were unsharded or, with `read_from_shards`, \
         makes one split of each shard.";
    READ_FROM_SHARDS: "mongo.input.split.read_from_shards" | "mongo.splits.use-shards", "boolean",
        Some("false"),
        "Reads from the shards directly, bypassing mongos. A read that a migration may have \
         spoilt is redone through mongos.";
    SPLIT_KEY: "mongo.input.split.split_key_pattern" | "mongo.input.split.split_key", "JSON", None,
        "The index to cut along. By default it is the shard key, or else `{_id: 1}`.";
    SPLIT_MIN: "mongo.input.split.split_key_min", "JSON", Some("{}"),
        "The first key to read, such as `{_id: 100}`. Its fields are those of \
         `split_key_pattern`, or else `_id`.";
    SPLIT_MAX: "mongo.input.split.split_key_max", "JSON", Some("{}"),
        "The key to stop before.";
    SCRIPT: "shardmill.script", "JavaScript", None,
        "Source that defines `map`, and optionally `reduce` and `finalize`. A `.js` job is read \
         into it.";
    SCRIPT_FILE: "shardmill.script_file", "path", None,
        "A JavaScript or `.py` file for the command line to read, relative to the TOML file that \
         names it. Errors refer to the script by this name.";
    SCOPE: "shardmill.scope", "JSON", Some("{}"),
        "Its fields become globals of the script, as with the `scope` of `mapReduce`.";
    MAPPER: "mongo.job.mapper" | "mapreduce.job.map.class" | "mapred.mapper.class", "name", None,
        "A [native](jobs.md#rust) map function, or the class of a stock mongo-hadoop example.";
    REDUCER: "mongo.job.reducer" | "mapreduce.job.reduce.class" | "mapred.reducer.class", "name",
        None,
        "The same for reduce.";
    COMBINER: "mongo.job.combiner" | "mapreduce.job.combine.class" | "mapred.combiner.class",
        "name", None,
        "Ignored, since a native reducer says itself whether it combines. A Java class of your \
         own is refused.";
    STREAM_MAPPER: "stream.map.streamprocessor", "command", None,
        "A [program](streaming.md) that maps. `-mapper` sets it.";
    STREAM_COMBINER: "stream.combine.streamprocessor", "command", None,
        "A program that reduces each map task's output before the shuffle. `-combiner` sets it.";
    STREAM_REDUCER: "stream.reduce.streamprocessor", "command", None,
        "A program that reduces. `-reducer` sets it.";
    MAP_INPUT: "stream.map.input", "`bson`, `json`, `text` or `mongoUpdate`", Some("bson"),
        "What the mapper reads. `mongodb` and `mongo` mean `bson`. `-io` sets this and the next \
         three.";
    MAP_OUTPUT: "stream.map.output", "the same", Some("bson"),
        "What the mapper and the combiner write.";
    REDUCE_INPUT: "stream.reduce.input", "the same", Some("bson"),
        "What the combiner and the reducer read.";
    REDUCE_OUTPUT: "stream.reduce.output", "the same", Some("bson"),
        "What the reducer writes.";
    FILES: "shardmill.files", "JSON", Some("{}"),
        "Files for the programs' working folder, by name, as text or binary. `-file` adds one.";
    ENVIRONMENT: "stream.addenvironment", "`NAME=value` words", None,
        "Variables for the programs, quoted as in a shell. `-cmdenv` adds one.";
    EXIT_MATTERS: "stream.non.zero.exit.is.failure", "boolean", Some("true"),
        "`false` accepts any exit status of a program, though not its death by a signal.";
    REPORTER_PREFIX: "stream.stderr.reporter.prefix", "text", Some("reporter:"),
        "What starts a counter or status line on a program's standard error.";
    PYTHON: "shardmill.python.functions", "base64", None,
        "The pickled functions of a [Python](python.md) job. `shardmill.run` sets this and the \
         next three.";
    PYTHON_VERSION: "shardmill.python.version", "version", None,
        "The Python that pickled them, such as `3.12`. Only workers that have the same one run \
         the job.";
    PYTHON_REDUCES: "shardmill.python.reduces", "boolean", Some("false"),
        "Whether there is a reduce among them.";
    PYTHON_BATCH: "shardmill.python.batch", "count", None,
        "Gives map lists of at most this many documents.";
    PYTHON_SOURCE: "shardmill.python.source", "Python", None,
        "In place of a pickle: a [module](python.md#a-module-as-a-job) that defines the \
         functions. A `.py` job is read into it.";
    PYTHON_MODULES: "shardmill.python.modules", "JSON", Some("{}"),
        "The source of the [modules](python.md#your-own-modules) that the job imports, by path. By \
         default, those beside it are sent.";
    PIG: "shardmill.pig.script", "Pig Latin", None,
        "A [Pig](pig.md) script. The command line sets this, the next three, and the stages that \
         it compiles to.";
    PIG_FILES: "shardmill.pig.files", "JSON", Some("{}"),
        "What it needs from outside, such as the files that it registers.";
    PIG_TIME: "shardmill.pig.time", "milliseconds", Some("0"),
        "What its `CurrentTime` gives.";
    PIG_PART: "shardmill.pig.part", "name", None,
        "Which part of it a stage runs.";
    JAVA_JOB: "shardmill.java.job", "JSON", None,
        "A [Hadoop job](java.md): its configuration and its files. `shardmill jar` sets this and the \
         next.";
    JAVA_SPLITS: "shardmill.java.splits", "JSON", None,
        "The size and the hosts of each split that its input format has made.";
    SPARK_MAPPING: "mongo.columns.mapping", "JSON", Some("{}"),
        "For [Spark](spark.md): the path of the field that each column stands for, by the \
         column's name.";
    SPARK_MISFITS: "shardmill.spark.misfits", "`error` or `null`", Some("error"),
        "For Spark: what becomes of a value that does not fit its column.";
    SPARK_SAMPLE: "shardmill.spark.sample", "count", Some("2000"),
        "For Spark: how many documents of each shard a schema is inferred from.";
    COMBINE: "shardmill.combine", "`auto`, `always` or `never`", Some("auto"),
        "Whether reduce also runs on the map side. `auto` does so if its code \
         [shows that it can](jobs.md#combining). A native reducer combines only if it is \
         registered as able to.";
    VALUE_SORT: "shardmill.reduce.sort", "JSON, `1` or `-1`", None,
        "The [order](jobs.md#sorted-values-and-several-rows) in which reduce gets a key's values, \
         as in `{time: 1}`. `1` and `-1` sort by the whole value.";
    VALUE_LIMIT: "shardmill.reduce.limit", "count", None,
        "Gives reduce only the first so many of each key's sorted values.";
    AS_WRITTEN: "shardmill.as_written", "JSON", None,
        "Set by the command line for a job with an `--id`: the settings whose `${…}` it has filled \
         in, as they were written. A run by the first release is recognised by those.";
    TIME_ZONE: "shardmill.timezone", "name", None,
        "The local time of JavaScript's dates, such as `Europe/Paris`. By default it is UTC.";
    STRICT: "shardmill.strict", "boolean", Some("false"),
        "Makes a job [keep closer](proxy.md#strict-jobs) to the server's `mapReduce`, and fail \
         where it would otherwise warn of a difference. The proxy sets it.";
    SHORTCUTS: "shardmill.shortcuts", "boolean", Some("true"),
        "`false` turns off the [shortcuts](performance.md#shortcuts), none of which changes a \
         result.";
    REDUCERS: "mapreduce.job.reduces" | "mapred.reduce.tasks", "count", None,
        "The number of reduce tasks, at most 4096. 0 makes the job map-only. By default it is 1 \
         for a program, and otherwise follows from the data and the slots.";
    MAP_ATTEMPTS: "mapreduce.map.maxattempts" | "mapred.map.max.attempts", "count", Some("4"),
        "How often a map task may fail for a passing cause before the job fails.";
    REDUCE_ATTEMPTS: "mapreduce.reduce.maxattempts" | "mapred.reduce.max.attempts", "count",
        Some("4"),
        "The same for a reduce task.";
    TASK_TIMEOUT: "mapreduce.task.timeout" | "mapred.task.timeout", "milliseconds or duration",
        Some("600000"),
        "How long job code may spend on one document or key, or the database on one batch. 0 is \
         no limit.";
    MAX_FAILED: "shardmill.max_failed_documents", "count", None,
        "How many documents may be skipped because map fails on them. It is at most 1000, and by \
         default 0. With the next setting, it is at most a million, and by default that.";
    FAILED_OUTPUT: "shardmill.failed.uri", "URI or path", None,
        "A collection to add to, or a folder to create, with the [records that \
         fail](backfills.md#records-that-fail) and their errors.";
    SPECULATE_MAPS: "mapreduce.map.speculative" | "mapred.map.tasks.speculative.execution",
        "boolean", Some("true"),
        "Whether a slow map task gets a second copy.";
    SPECULATE_REDUCES: "mapreduce.reduce.speculative" | "mapred.reduce.tasks.speculative.execution",
        "boolean", Some("true"),
        "The same for a reduce task.";
    LOCALITY_WAIT: "shardmill.locality.wait", "duration", Some("3s"),
        "How long tasks wait for a slot on their own host while another host has one free. It may \
         be `unlimited`.";
    WORKER_LABEL: "shardmill.worker.label", "name", None,
        "Runs the job only on workers that were started with this `--label`.";
    MAX_SLOTS: "shardmill.max_slots", "count", None,
        "The most [slots](teams.md#sharing-slots) that the job may hold at once, over all workers.";
    OUTPUT: "mongo.output.uri", "URI or path", None,
        "The collection to write, or a [folder](files.md#writing) to create. Without it, results \
         go to the client. `--output` sets it.";
    OUTPUT_DIR: "mapreduce.output.fileoutputformat.outputdir" | "mapred.output.dir", "path", None,
        "A folder to create. It counts if there is no `mongo.output.uri`, or the output format is \
         one of files.";
    OUTPUT_FORMAT: "mongo.job.output.format" | "mapreduce.job.outputformat.class"
        | "mapred.output.format.class", "format or class", None,
        "`bson`, `json`, `json-array`, `csv`, `tsv`, `parquet` or `text`, or Hadoop's class for \
         one. By default the folder's name decides.";
    SINGLE_FILE: "shardmill.output.single_file", "boolean", Some("false"),
        "Makes an [export](files.md#writing) one file, and not a folder of parts.";
    COLUMNS: "shardmill.output.columns", "names", None,
        "The columns of a table or of Parquet, in order, separated by commas. By default every \
         field of any result is one.";
    SCHEMA: "shardmill.output.schema", "JSON", Some("{}"),
        "The types of [Parquet](files.md#parquet) columns, where they are not to be inferred.";
    OUTPUT_SEPARATOR: "shardmill.output.separator", "character or `tab`", None,
        "What to put between the cells of a table, if not a comma in CSV or a tab in TSV.";
    ESCAPE_FORMULAS: "shardmill.output.escape_formulas", "boolean", Some("true"),
        "Puts a `'` before a cell that a spreadsheet would take for a formula.";
    OUTPUT_MODE: "mongo.output.mode", "`merge`, `replace`, `insert`, `reduce`, `set` or `update`",
        Some("merge"),
        "What happens to the documents that the target already holds: see [writing](writing.md). \
         `--mode` sets it.";
    COMMIT: "shardmill.output.commit", "`job` or `task`", Some("job"),
        "`task` has each task [write to the target as it goes](backfills.md), with no staging.";
    INCREMENTAL: "shardmill.incremental", "`off`, `refresh` or `follow`", Some("off"),
        "Keeps the target [up to date](incremental.md). `--incremental` sets `refresh`, and \
         `--follow` sets `follow`.";
    FOLLOW_INTERVAL: "shardmill.follow.interval", "duration", Some("500ms"),
        "The least time between the starts of two refreshes of a job that follows its input.";
    KEEP_NUMBER_TYPES: "shardmill.output.keep_number_types", "boolean", Some("false"),
        "In mode `set`, gives a number the type of the one that it replaces, if it fits that.";
    OUTPUT_SHAPE: "shardmill.output.shape", "`value` or `fields`", Some("value"),
        "`fields` makes a value's fields [those of the result](jobs.md#results), as mongo-hadoop \
         does.";
    OUTPUT_VALUE_CLASS: "mongo.job.output.value", "class", None,
        "Tells the two versions of the stock treasury reducer apart, and is otherwise ignored.";
    INDEXES: "shardmill.output.indexes", "JSON", None,
        "Indexes for the target to have, such as `[{key: {a: 1}, unique: true}]`. They are made \
         once the job has decided to publish.";
    ORDERED: "mongo.output.bulk.ordered", "boolean", Some("true"),
        "`false` lets the updates of a batch apply in any order, which is faster on a sharded \
         target.";
    BYPASS_VALIDATION: "shardmill.output.bypass_validation", "boolean", Some("false"),
        "Writes results that fail the target's validator. The login needs the action \
         `bypassDocumentValidation`.";
    OUTPUT_BATCH: "mongo.output.batch.size", "count", Some("1000"),
        "The most documents in each write to the target, and so in each transaction.";
    OUTPUT_RATE: "mongo.output.rate", "documents a second", Some("0"),
        "The most that the whole job may write to MongoDB, in staging and in publishing. 0 is no \
         limit.";
    MAX_LAG: "shardmill.output.max_lag", "duration", Some("5s"),
        "Writes slow to 100 a second while a secondary is further behind than this. It may be \
         `unlimited`.";
    LEASE_WAIT: "shardmill.lease.wait", "duration", Some("1h"),
        "How long to wait for another job that is writing to the same target.";
    ID: "shardmill.id", "name", None,
        "Makes the job [happen once](faults.md#jobs-that-happen-once), however often it is \
         submitted. `--id` sets it.";
    TITLE: "mapreduce.job.name" | "mapred.job.name", "text", None,
        "What lists and receipts call the job. By default it is the name of its file.";
    USER: "shardmill.client.user", "text", None,
        "Whom the job is for, in lists, receipts and metrics. The proxy sets this and the next.";
    APPLICATION: "shardmill.client.application", "text", None,
        "The program that asked for it.";
    OWNER: "shardmill.client.owner", "name", None,
        "Set by the coordinator, in place of any value given, to the [client](teams.md#clients) \
         that has submitted the job.";
    BACKGROUND: "mongo.job.background", "boolean", Some("false"),
        "Makes `run` submit the job to its `--coordinator`, print its id and exit.";
    VERBOSE: "mongo.job.verbose", "boolean", Some("false"),
        "Makes `run` print each phase as it begins, and what programs write to standard error.";
}

/// Keys of mongo-hadoop that are accepted and change nothing, with the reason.
pub const IGNORED: &[(&[&str], &str)] = &[
    (
        &["mongo.input.key", "mongo.input.lazy_bson"],
        "Map is given the whole document, which is decoded as it is read.",
    ),
    (
        &["mongo.input.split.allow_read_from_secondaries", "mongo.splits.slaveok"],
        "The URI's `readPreference` decides.",
    ),
    (
        &[
            "mongo.input.split.use_range_queries",
            "mongo.input.splits.filter_empty",
            "mongo.input.splits.min_docs",
            "mongo.input.splits.samples_per_split",
        ],
        "Shardmill chooses how to cut, and every way reads the same documents.",
    ),
    (
        &["bson.split.write_splits", "bson.split.splits_path", "bson.output.build_splits"],
        "Files are cut afresh for each job, with no sidecars.",
    ),
    (
        &["mongo.job.output.key", "mongo.job.mapper.output.key", "mongo.job.mapper.output.value"],
        "Keys and values are BSON, and carry their types.",
    ),
    (
        &["mongo.job.partitioner", "mongo.job.sort_comparator"],
        "mongo-hadoop did not apply them either.",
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
