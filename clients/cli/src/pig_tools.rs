//! Asks tables and JVMs what compiling a Pig script needs to know.

use std::{
    cell::{RefCell, RefMut},
    collections::{BTreeMap, btree_map::Entry},
    path::{Path, PathBuf},
};

use bson::{Document, doc};
use shardmill_common::{Failure, Result, json, settings::Settings, shipped::ShippedFile};
use shardmill_java::{FunctionDescriber, has_class};
use shardmill_job_files::{PIG_PACKAGE, RegisteredFiles, ScriptTools};
use shardmill_rpc::files::hash_of;
use tokio::{runtime::Handle, task::block_in_place};

use crate::{args::SessionArgs, session::JobSession};

const JYTHON_FUNCTION: &str = "org.apache.pig.scripting.jython.JythonFunction";

pub struct PigTools<'a> {
    session: &'a SessionArgs,
    /// Unknown until a function needs Java. An error says why Java cannot run.
    describer: RefCell<Option<Result<FunctionDescriber>>>,
    /// The hashes of the files that the script's functions need.
    files: RefCell<BTreeMap<PathBuf, String>>,
}

impl<'a> PigTools<'a> {
    pub fn new(session: &'a SessionArgs) -> Self {
        Self { session, describer: RefCell::default(), files: RefCell::default() }
    }

    /// Why built-in functions had to stand in for those of jars, if they did.
    pub fn obstacle_to_java(&self) -> Option<Failure> {
        self.describer.borrow().as_ref()?.as_ref().err().cloned()
    }

    pub fn into_files(self) -> Vec<PathBuf> {
        self.files.into_inner().into_keys().collect()
    }

    /// `None` if Java cannot run here, or on any worker.
    fn describer(&self) -> Result<Option<RefMut<'_, FunctionDescriber>>> {
        let mut describer = self.describer.borrow_mut();
        if describer.is_none() {
            let mut started = FunctionDescriber::start();
            if started.is_ok() && !wait_for(has_worker_with_java(self.session))? {
                started = Err(Failure::settings(
                    "no worker can run Java; start one with --allow-exec, and java on its PATH",
                ));
            }
            *describer = Some(started);
        }
        Ok(RefMut::filter_map(describer, |it| it.as_mut()?.as_mut().ok()).ok())
    }

    fn ship(&self, path: &Path, ending: &str) -> Result<ShippedFile> {
        let hash = match self.files.borrow_mut().entry(path.into()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(hash_of(path)?).clone(),
        };
        Ok(ShippedFile { name: format!("{hash}.{ending}"), hash })
    }
}

async fn has_worker_with_java(args: &SessionArgs) -> Result<bool> {
    let mut session = JobSession::open(args, false).await?;
    let workers = session.client.workers().await;
    session.close().await;
    Ok(workers?.iter().any(|worker| worker.java))
}

/// Compiling is not asynchronous, so it waits on its thread.
fn wait_for<T>(work: impl Future<Output = T>) -> T {
    block_in_place(|| Handle::current().block_on(work))
}

impl ScriptTools for PigTools<'_> {
    fn describe_table(&self, place: &str, settings: &Settings) -> Result<String> {
        wait_for(shardmill_cassandra::describe(place, settings)).map(json::exact)
    }

    fn describe_function(
        &self,
        call: &Document,
        registered: &RegisteredFiles,
    ) -> Result<Option<String>> {
        let name = call.get_str("class")?;
        let script = registered.script_with(name);
        let is_in_a_jar = || registered.jars.iter().any(|jar| has_class(jar, name));
        if script.is_none() && !name.starts_with(PIG_PACKAGE) && !is_in_a_jar() {
            return Ok(None);
        }
        let Some(mut describer) = self.describer()? else { return Ok(None) };
        let mut files =
            registered.jars.iter().map(|jar| self.ship(jar, "jar")).collect::<Result<Vec<_>>>()?;
        let (mut here, mut there) = (call.clone(), call.clone());
        if let Some((path, function)) = script {
            let file = self.ship(path, "py")?;
            here.extend(
                doc! {"class": JYTHON_FUNCTION, "arguments": [&*path.to_string_lossy(), function]},
            );
            there.extend(doc! {"class": JYTHON_FUNCTION, "arguments": [&file.name, function]});
            files.push(file);
            for module in RegisteredFiles::imported_by(path) {
                let name = module.file_name().unwrap_or_default().to_string_lossy().into();
                files.push(ShippedFile { name, ..self.ship(&module, "py")? });
            }
        }
        let mut answer = describer.describe(&json::exact(&here), &registered.jars)?;
        answer.insert("call", json::exact(there));
        answer.insert("files", bson::serialize_to_bson(&files).map_err(Failure::internal)?);
        Ok(Some(json::exact(answer)))
    }
}
