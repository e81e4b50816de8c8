//! Every key, declared once. Validation and `docs/settings.md` both come from this table.

pub struct Key {
    pub name: &'static str,
    pub old_names: &'static [&'static str],
    /// The type of its value, as the reference page shows it.
    pub kind: &'static str,
    pub default: Option<&'static str>,
    pub help: &'static str,
}

macro_rules! keys {
    ($($constant:ident: $name:literal $(| $old:literal)*, $kind:literal, $default:expr, $help:literal;)*) => {
        $(pub const $constant: Key =
            Key { name: $name, old_names: &[$($old),*], kind: $kind, default: $default, help: $help };)*
        pub const ALL: &[Key] = &[$($constant),*];
    };
}

keys! {
    INPUT: "mongo.input.uri", "URI or path", None,
        "The collection to read, as `mongodb://host/database.collection`, or a JSON-lines file. `--input` sets it.";
    QUERY: "mongo.input.query", "JSON", Some("{}"),
        "A filter: only the documents that match it are mapped.";
    FIELDS: "mongo.input.fields", "JSON", Some("{}"),
        "A projection. Naming only the fields that the job uses saves the database work.";
    SORT: "mongo.input.sort", "JSON", Some("{}"),
        "The order of the whole input, which is then read as one split.";
    SKIP: "mongo.input.skip", "count", Some("0"),
        "Documents to skip in the whole input, which is then read as one split.";
    LIMIT: "mongo.input.limit", "count", Some("0"),
        "The most documents to read in the whole input, which is then one split. 0 is no limit.";
    CONSISTENCY: "mongo.input.consistency", "`live` or `snapshot`", Some("live"),
        "`snapshot` reads everything as it stood at one cluster time.";
    MONGOS_HOSTS: "mongo.input.mongos_hosts", "addresses", None,
        "The routers to read through, separated by commas or spaces, with or without `mongodb://`. \
         By default they are discovered.";
    AUTH: "mongo.auth.uri", "URI", None,
        "A second login for the input: for the `config` database, for direct reads, and for everything \
         if `mongo.input.uri` has none. Only its login is used.";
    DIRECT_AUTH: "shardmill.direct.auth.uri", "URI", None,
        "The login for direct reads, where it differs from that of `mongo.auth.uri`.";
    SPLIT_SIZE: "mongo.input.split_size", "megabytes", Some("8"),
        "The size that splits aim for. It may be a fraction.";
    CREATE_SPLITS: "mongo.input.split.create_input_splits", "boolean", Some("true"),
        "`false` reads the input as one split.";
    READ_CHUNKS: "mongo.input.split.read_shard_chunks" | "mongo.splits.use-chunks", "boolean", Some("true"),
        "`false` cuts a sharded collection as if it were unsharded or, with `read_from_shards`, \
         makes one split of each shard.";
    READ_FROM_SHARDS: "mongo.input.split.read_from_shards" | "mongo.splits.use-shards", "boolean", Some("false"),
        "Reads from the shards directly, bypassing mongos. A read that a migration may have spoilt \
         is redone through mongos.";
    SPLIT_KEY: "mongo.input.split.split_key_pattern" | "mongo.input.split.split_key", "JSON", None,
        "The index to cut along. By default it is the shard key, or else `{_id: 1}`.";
    SPLIT_MIN: "mongo.input.split.split_key_min", "JSON", Some("{}"),
        "The first key to read, such as `{_id: 100}`. Its fields are those of `split_key_pattern`, or else `_id`.";
    SPLIT_MAX: "mongo.input.split.split_key_max", "JSON", Some("{}"),
        "The key to stop before.";
    SCRIPT: "shardmill.script", "JavaScript", None,
        "Source that defines `map`, and optionally `reduce` and `finalize`. A `.js` job is read into it.";
    SCRIPT_FILE: "shardmill.script_file", "path", None,
        "A file for the command line to read into `shardmill.script`, relative to the TOML file that names it. \
         Errors refer to the script by this name.";
    MAPPER: "mongo.job.mapper", "name", None,
        "A native map function. `wordcount` and `treasury` are built in.";
    REDUCER: "mongo.job.reducer", "name", None,
        "A native reduce function. `sum` and `mean` are built in.";
    COMBINE: "shardmill.combine", "`auto`, `always` or `never`", Some("auto"),
        "Whether reduce also runs on the map side. `auto` tests a JavaScript reducer on the job's own values. \
         A native reducer combines only if it is registered as able to.";
    SHORTCUTS: "shardmill.shortcuts", "boolean", Some("true"),
        "`false` turns off the [shortcuts](performance.md#shortcuts), none of which changes a result.";
    REDUCERS: "mapreduce.job.reduces" | "mapred.reduce.tasks", "count", None,
        "The number of reduce tasks, at most 4096. 0 makes the job map-only. By default it follows from the data and the slots.";
    MAP_ATTEMPTS: "mapreduce.map.maxattempts" | "mapred.map.max.attempts", "count", Some("4"),
        "How often a map task may fail for a passing cause before the job fails.";
    REDUCE_ATTEMPTS: "mapreduce.reduce.maxattempts" | "mapred.reduce.max.attempts", "count", Some("4"),
        "The same for a reduce task.";
    TASK_TIMEOUT: "mapreduce.task.timeout" | "mapred.task.timeout", "milliseconds or duration", Some("600000"),
        "How long job code may spend on one document or key, or the database on one batch. 0 is no limit.";
    MAX_FAILED: "shardmill.max_failed_documents", "count", Some("0"),
        "How many documents, at most 1000, may be skipped because map fails on them. The receipt lists them.";
    SPECULATE_MAPS: "mapreduce.map.speculative" | "mapred.map.tasks.speculative.execution", "boolean", Some("true"),
        "Whether a slow map task gets a second copy.";
    SPECULATE_REDUCES: "mapreduce.reduce.speculative" | "mapred.reduce.tasks.speculative.execution", "boolean", Some("true"),
        "The same for a reduce task.";
    LOCALITY_WAIT: "shardmill.locality.wait", "duration", Some("3s"),
        "How long tasks wait for a slot on their own host while another host has one free. It may be `unlimited`.";
    OUTPUT: "mongo.output.uri", "URI", None,
        "The collection to write. Without it, results go to the client. `--output` sets it.";
    OUTPUT_MODE: "mongo.output.mode", "`merge`, `replace`, `insert`, `reduce` or `set`", Some("merge"),
        "What happens to the documents that the target already holds: see [writing](writing.md).";
    OUTPUT_BATCH: "mongo.output.batch.size", "count", Some("1000"),
        "Documents in each write, and so in each transaction, while publishing.";
    LEASE_WAIT: "shardmill.lease.wait", "duration", Some("1h"),
        "How long to wait for another job that is writing to the same target.";
    ID: "shardmill.id", "name", None,
        "Makes the job [happen once](faults.md#jobs-that-happen-once), however often it is submitted. `--id` sets it.";
}

pub fn find(name: &str) -> Option<&'static Key> {
    ALL.iter().find(|key| key.name == name || key.old_names.contains(&name))
}

/// The table of the reference page.
pub fn markdown_table() -> String {
    let mut table = String::from("| Key | Type | Default | Meaning |\n|---|---|---|---|\n");
    for Key { name, old_names, kind, default, help } in ALL {
        let default = default.map(|text| format!("`{text}`")).unwrap_or_default();
        let old_names: String = old_names.iter().map(|old| format!(" Old name: `{old}`.")).collect();
        table += &format!("| `{name}` | {kind} | {default} | {help}{old_names} |\n");
    }
    table
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reference_page_holds_this_table() {
        let table = super::markdown_table();
        assert!(include_str!("../../../docs/settings.md").contains(&table), "put this in docs/settings.md:\n{table}");
    }
}
