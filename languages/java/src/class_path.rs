//! Provides Hadoop's libraries and Shardmill's own classes, in the user's cache.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use include_dir::{Dir, DirEntry, include_dir};
use shardmill_common::{Failure, Result, text};
use xxhash_rust::xxh3::Xxh3;

static HADOOP_SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/hadoop/src/main");
static PIG_SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/pig/src/main");

/// The options of every JVM. Old libraries reach into these parts of the JDK.
const JVM_FLAGS: [&str; 5] = [
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Dfile.encoding=UTF-8",
    "-Dlog4j.configuration=shardmill-log4j.properties",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
];

#[derive(Clone, Copy, PartialEq)]
pub enum JavaModule {
    Hadoop,
    /// It needs the other too.
    Pig,
}

impl JavaModule {
    fn name(self) -> &'static str {
        match self {
            Self::Hadoop => "Hadoop",
            Self::Pig => "Pig",
        }
    }

    /// The last arguments of a JVM that answers for job code.
    pub(crate) fn host(self) -> &'static [&'static str] {
        match self {
            Self::Hadoop => &["dev.shardmill.hadoop.task.TaskHost"],
            // Pig takes dates to be in the JVM's zone, and Shardmill's are in UTC.
            Self::Pig => &[
                "-Duser.timezone=UTC",
                "-Dpython.cachedir.skip=true",
                "dev.shardmill.pig.FunctionHost",
            ],
        }
    }

    fn pom(self) -> &'static str {
        match self {
            Self::Hadoop => include_str!("../hadoop/pom.xml"),
            Self::Pig => include_str!("../pig/pom.xml"),
        }
    }

    fn sources(self) -> &'static Dir<'static> {
        match self {
            Self::Hadoop => &HADOOP_SOURCES,
            Self::Pig => &PIG_SOURCES,
        }
    }

    /// The starts of the names of jars by which a class path shows that it has the libraries.
    fn marks(self) -> &'static [&'static str] {
        match self {
            Self::Hadoop => &["hadoop-", "mongo-hadoop-core"],
            Self::Pig => &["pig-"],
        }
    }
}

#[derive(Default)]
pub struct ClassPath {
    own: Vec<PathBuf>,
    libraries: Vec<PathBuf>,
}

impl ClassPath {
    /// It blocks. The first call on a host may run Maven, and does run `javac`.
    pub fn provide(module: JavaModule) -> Result<Self> {
        let given = given_entries();
        let has = |start: &&str| {
            let mut names = given.iter().filter_map(|entry| entry.file_name()?.to_str());
            names.any(|name| name.starts_with(start))
        };
        let mut path = Self::default();
        let modules: &[_] =
            if module == JavaModule::Pig { &[JavaModule::Hadoop, module] } else { &[module] };
        for module in modules.iter().filter(|module| !module.marks().iter().all(has)) {
            path.libraries.extend(jars_in(&fetch(*module)?));
        }
        // The user's own Hadoop comes first, but not an old driver among other jars.
        let position = if has(&"hadoop-") { 0 } else { path.libraries.len() };
        path.libraries.splice(position..position, given);
        for &module in modules {
            let classes = path.compile(module)?;
            path.own.push(classes);
        }
        Ok(path)
    }

    /// What a job is compiled against.
    pub fn libraries(&self) -> String {
        joined(&self.libraries)
    }

    /// The arguments of `java`, up to those for a main class.
    pub fn arguments(&self) -> Vec<String> {
        let mut arguments = JVM_FLAGS.map(String::from).to_vec();
        arguments.extend(["-cp".into(), self.all()]);
        arguments
    }

    /// Ours come first, since some take the place of mongo-hadoop's.
    fn all(&self) -> String {
        joined(&[&self.own[..], &self.libraries].concat())
    }

    fn compile(&self, module: JavaModule) -> Result<PathBuf> {
        let mut sources = Vec::new();
        list_files(module.sources(), &mut sources);
        let mut hash = Xxh3::new();
        hash.update(self.all().as_bytes());
        sources.iter().for_each(|file| hash.update(file.contents()));
        cached(&format!("classes-{:016x}", hash.digest()), |work, classes| {
            module.sources().extract(work)?;
            if work.join("resources").exists() {
                fs::rename(work.join("resources"), classes)?;
            }
            let mut javac = Command::new("javac");
            javac.args([
                "-J-XX:TieredStopAtLevel=1",
                "-nowarn",
                "-proc:none",
                "-encoding",
                "UTF-8",
            ]);
            javac.args(["-cp", &self.all(), "-d"]).arg(classes);
            let paths = sources.iter().map(|file| work.join(file.path()));
            javac.args(paths.filter(|path| path.extension().is_some_and(|it| it == "java")));
            run(
                javac,
                "install a JDK of release 17 or later; a HADOOP_CLASSPATH must have Hadoop 3",
            )
        })
    }
}

/// Whether a jar has a class, which may be named without its package.
pub fn has_class(jar: &Path, class: &str) -> bool {
    let entry = format!("{}.class", class.replace('.', "/"));
    let Ok(file) = fs::File::open(jar) else { return false };
    let Ok(archive) = zip::ZipArchive::new(std::io::BufReader::new(file)) else { return false };
    archive.file_names().flatten().any(|name| Path::new(&*name).ends_with(&entry))
}

fn given_entries() -> Vec<PathBuf> {
    let mut entries = Vec::new();
    for entry in env::split_paths(&env::var_os("HADOOP_CLASSPATH").unwrap_or_default()) {
        let Ok(entry) = std::path::absolute(entry) else { continue };
        match entry.parent().filter(|_| entry.ends_with("*")) {
            Some(folder) => entries.extend(jars_in(folder)),
            None => entries.push(entry),
        }
    }
    entries
}

fn jars_in(folder: &Path) -> Vec<PathBuf> {
    let pattern = format!("{}/*.jar", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect()
}

fn joined(entries: &[PathBuf]) -> String {
    entries.iter().map(|entry| entry.to_string_lossy()).collect::<Vec<_>>().join(":")
}

fn list_files<'a>(folder: &'a Dir<'a>, files: &mut Vec<&'a include_dir::File<'a>>) {
    for entry in folder.entries() {
        match entry {
            DirEntry::Dir(inner) => list_files(inner, files),
            DirEntry::File(file) => files.push(file),
        }
    }
}

fn fetch(module: JavaModule) -> Result<PathBuf> {
    let hash = xxhash_rust::xxh3::xxh3_64(module.pom().as_bytes());
    cached(&format!("libraries-{hash:016x}"), |work, jars| {
        eprintln!("Fetching {}'s libraries with Maven, which is done once", module.name());
        fs::write(work.join("pom.xml"), module.pom())?;
        let mut maven = Command::new("mvn");
        maven.current_dir(work).args(["-q", "-B", "-P!hadoop", "dependency:copy-dependencies"]);
        maven.arg("-DincludeScope=runtime").arg(format!("-DoutputDirectory={}", jars.display()));
        run(maven, "put Maven's mvn on PATH, or list the libraries in HADOOP_CLASSPATH")
    })
}

/// The cache's folder of this name. `make` gets a folder to work in and the one to make, if no
/// process has made it yet.
fn cached(name: &str, make: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<PathBuf> {
    let usual = env::home_dir().unwrap_or_default().join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or(usual, PathBuf::from).join("shardmill/java");
    let folder = cache.join(name);
    if folder.exists() {
        return Ok(folder);
    }
    let lock = fs::create_dir_all(&cache).and_then(|()| File::open(&cache)).map_err(|error| {
        Failure::settings(format!("{} cannot be made: {error}", cache.display()))
            .advise("set XDG_CACHE_HOME to a folder that may be written")
    })?;
    lock.lock()?;
    if !folder.exists() {
        let work = tempfile::tempdir_in(&cache)?;
        let made = work.path().join("made");
        make(work.path(), &made)?;
        fs::rename(made, &folder)?;
    }
    Ok(folder)
}

fn run(mut command: Command, advice: &str) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let problem = match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => {
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
        }
        Err(error) => error.to_string(),
    };
    Err(Failure::settings(format!("{program} failed: {}", text::shortened(problem.trim(), 1500)))
        .advise(advice))
}
