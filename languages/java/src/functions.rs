//! The Java and Jython functions of Pig scripts. `FunctionHost.java` answers for them.

use std::{
    collections::BTreeMap,
    io::Write,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use bson::{Document, RawArrayBuf, cstr, doc, rawdoc};
use shardmill_common::{Failure, Result, datum, shipped::ShippedFile};
use shardmill_languages::TaskEnvironment;
use shardmill_subprocess::ErrorLog;

use crate::{
    class_path::{ClassPath, JavaModule},
    host::JavaHost,
    jvm::Jvm,
};

/// Says, on the client, what a function takes and gives.
pub struct FunctionDescriber(Child);

impl FunctionDescriber {
    pub fn start() -> Result<Self> {
        let mut java = Command::new("java");
        java.arg("-XX:TieredStopAtLevel=1").args(ClassPath::provide(JavaModule::Pig)?.arguments());
        java.args(JavaModule::Pig.host()).stdin(Stdio::piped()).stdout(Stdio::piped());
        java.spawn()
            .map(Self)
            .map_err(|error| Failure::settings(format!("java cannot be started: {error}")))
    }

    /// `call` is `{class, arguments, input}` as JSON. The answer has `input` and `output`.
    pub fn describe(&mut self, call: &str, jars: &[PathBuf]) -> Result<Document> {
        let broke_off = || Failure::job_code("the JVM that loads the script's functions has ended");
        let (Some(input), Some(output)) = (&mut self.0.stdin, &mut self.0.stdout) else {
            return Err(broke_off());
        };
        let jars: Vec<_> = jars.iter().map(|jar| jar.to_string_lossy().into_owned()).collect();
        input
            .write_all(&doc! {"describe": call, "jars": jars}.to_vec()?)
            .map_err(|_| broke_off())?;
        let answer = Document::from_reader(output).map_err(|_| broke_off())?;
        match answer.get_str("failure") {
            Ok(thrown) => Err(Failure::job_code(thrown)),
            Err(_) => Ok(answer),
        }
    }
}

impl Drop for FunctionDescriber {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// Calls functions for one task. It takes a JVM only when the first is called.
pub struct FunctionCaller {
    host: JavaHost,
    files: Vec<ShippedFile>,
    /// They go with the first call, as do the names of the jars.
    settings: Option<BTreeMap<String, String>>,
    environment: TaskEnvironment,
    errors: ErrorLog,
    jvm: Option<Jvm>,
}

impl FunctionCaller {
    pub fn new(
        host: JavaHost,
        files: Vec<ShippedFile>,
        settings: BTreeMap<String, String>,
        environment: &TaskEnvironment,
    ) -> Self {
        let errors = ErrorLog::new(environment, "reporter:");
        Self {
            host,
            files,
            settings: Some(settings),
            environment: environment.clone(),
            errors,
            jvm: None,
        }
    }

    /// `row` is the arguments, and the answer a row of one value.
    pub fn call(&mut self, call: &str, row: &[u8]) -> Result<Vec<u8>> {
        let jvm = match &mut self.jvm {
            Some(jvm) => jvm,
            none => none.insert(self.host.jvm(JavaModule::Pig, &self.files, &self.environment)?),
        };
        let mut request = rawdoc! {"call": call};
        request.append(cstr!("row"), datum::binary(row));
        if let Some(settings) = self.settings.take() {
            let jars =
                self.files.iter().map(|file| file.name.as_str()).filter(|it| it.ends_with(".jar"));
            request.append(cstr!("jars"), jars.collect::<RawArrayBuf>());
            request.append(cstr!("settings"), bson::serialize_to_raw_document_buf(&settings)?);
        }
        jvm.send(&request);
        let answer = jvm.receive(&mut self.errors, &self.environment.watchdog)?;
        Ok(answer.get_binary("value")?.bytes.into())
    }

    /// For a task that has succeeded.
    pub fn finish(self) {
        if let Some(jvm) = self.jvm {
            self.host.keep(self.environment.attempt.job, JavaModule::Pig, jvm);
        }
    }
}
