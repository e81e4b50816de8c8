//! Asks tables and JVMs what compiling a Pig script needs to know.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use bson::{Document, doc};
use shardmill_common::{Failure, Result, json, settings::Settings, shipped::ShippedFile};
use shardmill_java::{FunctionDescriber, has_class};
use shardmill_job_files::{RegisteredFiles, ScriptTools};
use shardmill_rpc::files::hash_of;
use tokio::{runtime::Handle, task::block_in_place};

const JYTHON_FUNCTION: &str = "org.apache.pig.scripting.jython.JythonFunction";

#[derive(Default)]
pub struct PigTools {
    /// Built-in functions are to stand in for those of jars.
    avoids_java: bool,
    describer: RefCell<Option<FunctionDescriber>>,
    /// A function needed a JVM, and none could be started here.
    pub lacks_java: Cell<bool>,
    /// Those that the script's functions need.
    pub files: RefCell<BTreeSet<PathBuf>>,
}

impl PigTools {
    pub fn without_java() -> Self {
        Self { avoids_java: true, ..Self::default() }
    }

    fn ask(&self, call: &Document, jars: &[PathBuf]) -> Result<Document> {
        let mut describer = self.describer.borrow_mut();
        let describer = match &mut *describer {
            Some(describer) => describer,
            none => {
                none.insert(FunctionDescriber::start().inspect_err(|_| self.lacks_java.set(true))?)
            }
        };
        describer.describe(&json::exact(call), jars)
    }

    fn ship(&self, path: &Path, ending: &str) -> Result<ShippedFile> {
        self.files.borrow_mut().insert(path.into());
        let hash = hash_of(path)?;
        Ok(ShippedFile { name: format!("{hash}.{ending}"), hash })
    }
}

impl ScriptTools for PigTools {
    /// Compiling is not asynchronous, so this waits on its thread.
    fn describe_table(&self, place: &str, settings: &Settings) -> Result<String> {
        let describing = shardmill_cassandra::describe(place, settings);
        block_in_place(|| Handle::current().block_on(describing)).map(json::exact)
    }

    fn describe_function(
        &self,
        call: &Document,
        registered: &RegisteredFiles,
    ) -> Result<Option<String>> {
        let name = call.get_str("class")?;
        let script = registered.script_with(name);
        let is_in_a_jar = || {
            name.starts_with("org.apache.pig.builtin.")
                || registered.jars.iter().any(|jar| has_class(jar, name))
        };
        if self.avoids_java || (script.is_none() && !is_in_a_jar()) {
            return Ok(None);
        }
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
        let mut answer = self.ask(&here, &registered.jars)?;
        answer.insert("call", json::exact(there));
        answer.insert("files", bson::serialize_to_bson(&files).map_err(Failure::internal)?);
        Ok(Some(json::exact(answer)))
    }
}
