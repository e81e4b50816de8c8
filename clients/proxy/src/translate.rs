//! Makes a job's settings of a command, and proves that they mean what the server has authorised.

use bson::{Bson, Document, doc};
use shardmill_builtin_connectors::FileAccess;
use shardmill_common::{
    Failure, Result,
    job::Job,
    settings::{Key, Settings, keys},
    uri::DatabaseUri,
};
use shardmill_js::Script;
use shardmill_mongo::{MongoInput, output::MongoOutput};

use crate::{command::WireCommand, query};

/// What an operator may set for every job. None changes what a command computes, but for the zone.
const SETTABLE: [Key; 18] = [
    keys::AUTH,
    keys::CONSISTENCY,
    keys::DIRECT_AUTH,
    keys::INPUT_RATE,
    keys::LEASE_WAIT,
    keys::LOCALITY_WAIT,
    keys::MAX_LAG,
    keys::MONGOS_HOSTS,
    keys::OUTPUT_BATCH,
    keys::OUTPUT_RATE,
    keys::READERS,
    keys::READ_FROM_SHARDS,
    keys::SCAN_SIZE,
    keys::SHORTCUTS,
    keys::SPLIT_SIZE,
    keys::TASK_TIMEOUT,
    keys::TIME_ZONE,
    keys::WORKER_LABEL,
];
/// Each command says these for itself.
const OPTIONS_OF_COMMANDS: [&str; 11] = [
    "readPreference",
    "readPreferenceTags",
    "maxStalenessSeconds",
    "slaveOk",
    "readConcernLevel",
    "w",
    "j",
    "journal",
    "fsync",
    "wtimeout",
    "wtimeoutMS",
];
const MAX_LABEL_BYTES: usize = 200;

/// What all of the proxy's jobs have in common.
#[derive(Clone)]
pub struct JobTemplate {
    pub uri: DatabaseUri,
    defaults: Settings,
}

/// Whom a job is for.
#[derive(Clone, Default)]
pub struct Requester {
    pub user: Option<String>,
    pub application: Option<String>,
}

pub struct TranslatedJob {
    pub settings: Settings,
    pub job: Job,
    pub script: Script,
}

impl JobTemplate {
    /// `definitions` are `key=value`.
    pub fn new(uri: &DatabaseUri, definitions: &[String]) -> Result<Self> {
        let mut defaults = Settings::default();
        for definition in definitions {
            let (name, value) = definition
                .split_once('=')
                .ok_or_else(|| Failure::settings("-D takes key=value"))?;
            defaults.set(name, value)?;
        }
        if let Some((name, _)) = defaults.without(&SETTABLE).iter().next() {
            let settable = SETTABLE.map(|key| key.name).join(", ");
            return Err(Failure::settings(format!(
                "the proxy cannot set {name}; it takes {settable}"
            )));
        }
        let template =
            Self { uri: uri.with_options_replaced(&OPTIONS_OF_COMMANDS, Vec::new()), defaults };
        // A wrong value would otherwise only have every command forwarded.
        let trial =
            doc! {"mapReduce": "in", "map": "0", "reduce": "0", "out": "out", "$db": "trial"};
        template.translate(
            &WireCommand::parse(&bson::RawDocumentBuf::try_from(trial)?)?,
            Vec::new(),
            &Requester::default(),
        )?;
        Ok(template)
    }

    /// It parses JavaScript, and so may block.
    pub fn translate(
        &self,
        command: &WireCommand,
        read_options: Vec<String>,
        requester: &Requester,
    ) -> Result<TranslatedJob> {
        let mut computation = command.computation();
        if let Ok(query) = computation.get_document_mut("query") {
            query::respell_patterns(query);
        }
        if let Some(concern) = command.write_concern() {
            computation.insert("writeConcern", concern);
        }
        let input = self.uri.with_options_replaced(&[], read_options);
        let input = input.moved_to(&command.database, &command.collection).to_text(&[]);
        let own =
            shardmill_job_files::command_settings(computation.clone(), &input, &mut Vec::new())?;

        let mut settings = self.defaults.clone().overridden_by(&own);
        settings.set(keys::STRICT.name, "true")?;
        let comment = command
            .document
            .get("comment")
            .map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into));
        for (key, text) in [
            (keys::TITLE, &comment),
            (keys::USER, &requester.user),
            (keys::APPLICATION, &requester.application),
        ] {
            if let Some(text) = text {
                settings.set(key.name, one_short_line(text))?;
            }
        }

        let connectors = shardmill_builtin_connectors::connectors(FileAccess::None);
        let job = Job::parse(&settings, &connectors, &shardmill_builtin_languages::for_parsing())?;
        let script = script_if_faithful(&job, command, &computation).ok_or_else(|| {
            Failure::settings(
                "a name, the query, the sort or the scope would change its meaning as a setting",
            )
        })?;
        Ok(TranslatedJob { settings, job, script })
    }
}

/// Settings are text, in which a name could pass for a URI, or a field for a type of Extended JSON.
fn script_if_faithful(job: &Job, command: &WireCommand, computation: &Document) -> Option<Script> {
    let [input] = &job.inputs.raw[..] else { return None };
    let input = MongoInput::of(input)?;
    let script = Script::of(job.operators().next()?.code.as_ref()?).ok()??;
    let output = job.outputs().next().and_then(MongoOutput::of);
    let written = output.as_ref().map(|output| place_of(&output.uri));

    let is_kept = |field: &str, kept: &Document| {
        let given = computation.get(field).and_then(Bson::as_document);
        given.cloned().unwrap_or_default().to_vec().ok() == kept.to_vec().ok()
    };
    let is_faithful = place_of(&input.uri) == (&command.database, &command.collection)
        && written == command.target.as_ref().map(|_| command.last_place())
        && is_kept("query", &input.query)
        && is_kept("sort", &input.sort)
        && is_kept("scope", &script.scope);
    is_faithful.then_some(script)
}

fn place_of(uri: &DatabaseUri) -> (&str, &str) {
    (&uri.database, &uri.collection)
}

fn one_short_line(text: &str) -> String {
    let line = text.replace(char::is_control, " ");
    line[..line.floor_char_boundary(MAX_LABEL_BYTES)].into()
}

#[cfg(test)]
mod tests {
    use bson::RawDocumentBuf;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn translate(changes: Document) -> Result<TranslatedJob> {
        let uri =
            DatabaseUri::parse("mongodb://mill:secret@host/?w=0&readPreference=nearest").unwrap();
        let mut command =
            doc! {"mapReduce": "in", "map": "0", "reduce": "0", "out": "out", "$db": "shop"};
        command.extend(changes);
        let command = WireCommand::parse(&RawDocumentBuf::try_from(command).unwrap())?;
        JobTemplate::new(&uri, &[])?.translate(&command, Vec::new(), &Requester::default())
    }

    #[test]
    fn the_commands_own_write_concern_counts_and_is_never_unconfirmed() {
        let settings = translate(doc! {"writeConcern": {"w": 0, "fsync": true}}).unwrap().settings;
        let expected = "mongodb://mill:secret@host/shop.out?defaultAuthDb=admin&w=1&journal=true";
        assert_eq!(settings.given(&keys::OUTPUT), Some(expected));
    }

    #[test]
    fn a_document_that_looks_like_extended_json_is_left_to_the_server() {
        assert!(translate(doc! {"scope": {"n": 5_i64}}).is_ok());
        assert!(translate(doc! {"scope": {"n": {"$numberLong": "5"}}}).is_err());
    }

    #[test]
    fn an_operator_cannot_change_what_is_computed() {
        let uri = DatabaseUri::parse("mongodb://host").unwrap();
        let refusal = |text: &str| JobTemplate::new(&uri, &[text.into()]).err().unwrap().message;
        assert!(refusal("mongo.input.query={}").contains("cannot set mongo.input.query"));
        assert!(refusal("mongo.output.rate=fast").contains("mongo.output.rate"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..Default::default() })]

        #[test]
        fn no_name_reaches_another_place(name in "(a|mongodb://h/b.c|[ ,.?@%&\n])+", database in "[a./]{1,3}") {
            let changes = doc! {"mapReduce": &name, "out": {"merge": &name, "db": &database}};
            if let Ok(TranslatedJob { job, .. }) = translate(changes) {
                prop_assert_eq!(job.describe_inputs(), format!("mongodb://host/shop.{name}"));
                let output = MongoOutput::of(job.outputs().next().unwrap()).unwrap();
                prop_assert_eq!((output.uri.database, output.uri.collection), (database, name));
            }
        }
    }
}
