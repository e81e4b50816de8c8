//! A folder of parts, or one file, as a target.

use std::{
    fmt::Display,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use shardmill_common::{Failure, Result, ids::JobId, job::Format};
use shardmill_connectors::{JobRun, Published};

use crate::{
    access::FileAccess,
    format::render::Columns,
    output::FileOutput,
    staging::StagingFolder,
    storage::{self, EntryKind, FilePublication, FileStorage, INCOMPLETE},
    success,
};

#[derive(Clone)]
pub struct FileTarget {
    /// With links resolved, and so with a parent.
    path: PathBuf,
    pub output: FileOutput,
    storage: Arc<dyn FileStorage>,
}

impl FileTarget {
    pub fn resolve(access: &FileAccess, output: FileOutput) -> Result<Self> {
        let path = &output.path;
        let is_whole =
            |parent: &&Path| storage::is_in_bucket(parent) == storage::is_in_bucket(path);
        let (Some(parent), Some(name)) = (path.parent().filter(is_whole), path.file_name()) else {
            access.resolve(path)?;
            let path = path.display();
            return Err(Failure::settings(format!("{path} is no name for a new folder")));
        };
        let parent = access
            .resolve_new(parent)
            .map_err(|failure| failure.during("the folder that is to hold the output"))?;
        let storage = storage::of(&parent).map_err(Failure::settings)?;
        Ok(Self { path: parent.join(name), output, storage })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Nothing is overwritten but an empty folder or, in mode `replace`, an earlier output.
    pub fn check_is_free(&self) -> Result<()> {
        let FileOutput { is_single_file, replaces, .. } = self.output;
        let problem = match self.storage.kind(&self.path).map_err(|it| self.cannot_create(it))? {
            None => return Ok(()),
            Some(EntryKind::File) if is_single_file && replaces => return Ok(()),
            Some(EntryKind::Folder) if !is_single_file => {
                let names =
                    self.storage.names_in(&self.path).map_err(|it| self.cannot_create(it))?;
                let has = |wanted| names.iter().any(|name| name == wanted);
                let is_abandoned = has(INCOMPLETE) && !has(success::NAME);
                match names.iter().find(|name| !belongs_to_an_output(name)) {
                    None if is_abandoned || names.is_empty() => return Ok(()),
                    None if replaces && has(success::NAME) => return Ok(()),
                    None if replaces => "has no _SUCCESS, so it may not be a job's output".into(),
                    Some(name) if replaces => format!("holds {name}, which no job has written"),
                    _ => "exists already".into(),
                }
            }
            Some(_) if replaces => {
                format!(
                    "exists already, and is no {}",
                    if is_single_file { "file" } else { "folder" }
                )
            }
            Some(_) => "exists already".into(),
        };
        let advice = match replaces {
            true => "remove it, or name another",
            false => "remove it, name another, or use --mode replace",
        };
        Err(Failure::settings(format!("the output {} {problem}; {advice}", self.path.display())))
    }

    /// What the job with the label `run` left, if it made the target.
    pub fn published_by(&self, run: &str) -> Result<Option<Published>> {
        let record = self.record();
        let kind = |path| self.storage.kind(path).map_err(|error| self.cannot_create(error));
        let expected = if self.output.is_single_file { EntryKind::File } else { EntryKind::Folder };
        if kind(&self.path)? != Some(expected) || kind(&record)? != Some(EntryKind::File) {
            return Ok(None);
        }
        let mut text = Vec::new();
        storage::open(&record)?.take(success::MAX_BYTES).read_to_end(&mut text)?;
        success::parse(&String::from_utf8_lossy(&text), run)
            .map_err(|failure| failure.during(format_args!("the output {}", self.path.display())))
    }

    pub fn create_staging(&self, columns: Option<Columns>) -> Result<StagingFolder> {
        let path = self.hidden_neighbour(&format!("shardmill-{}", JobId::random()));
        let staging = StagingFolder { path, columns };
        staging.create().map_err(|error| self.cannot_create(error))?;
        Ok(staging)
    }

    /// For a single file, which is made under its own name.
    pub fn join_parts(&self, staging: &StagingFolder, documents: u64) -> Result<()> {
        staging.join_parts(&self.output.rendering, self.name(), documents)
    }

    /// Makes the `expected` number of finished parts into the target. `Some` means that it stopped
    /// part-way.
    pub fn publish(
        &self,
        staging: &StagingFolder,
        expected: usize,
        run: &JobRun,
        record: Published,
    ) -> Result<Option<Failure>> {
        self.check_is_free()?;
        let parts = staging.parts();
        let found = self.storage.names_in(&parts).map_err(|it| self.cannot_create(it))?.len();
        if found != expected {
            return Err(Failure::data(format!(
                "the workers wrote {expected} parts, but {} has {found}; every host must see the \
                 same folder",
                parts.display()
            )));
        }
        let text = success::text(run, record)?;
        self.storage
            .write(&parts.join(success::NAME), &mut |out| Ok(out.write_all(text.as_bytes())?))?;

        let replaces = self.output.replaces;
        let publication =
            FilePublication { staged: &parts, target: &self.path, replaces, run: &run.label() };
        let stopped = match self.output.is_single_file {
            true => self.publish_file(staging, publication, !text.is_empty()),
            false => self.storage.publish_folder(publication),
        };
        let stopped = stopped.map_err(|error| self.cannot_create(error))?;
        self.discard_all_staging();
        Ok(stopped)
    }

    fn publish_file(
        &self,
        staging: &StagingFolder,
        publication: FilePublication,
        has_record: bool,
    ) -> io::Result<Option<Failure>> {
        let record = self.record();
        self.storage.remove(&record)?;
        let staged = &staging.single().join(self.name());
        self.storage.publish_file(FilePublication { staged, ..publication })?;
        if has_record {
            let staged = &staging.parts().join(success::NAME);
            // If this fails, a repeat finds a file that it does not know, and says so.
            self.storage
                .publish_file(FilePublication { staged, target: &record, ..publication })
                .ok();
        }
        Ok(None)
    }

    /// A single file has its `_SUCCESS` hidden beside it, and only if that says anything.
    fn record(&self) -> PathBuf {
        match self.output.is_single_file {
            true => self.hidden_neighbour(success::NAME),
            false => self.path.join(success::NAME),
        }
    }

    /// Of jobs that race for one name, the first wins. So the staging of any other is of no use.
    fn discard_all_staging(&self) {
        let staging = self.hidden_neighbour("shardmill-");
        let (Some(parent), Some(prefix)) = (staging.parent(), staging.file_name()) else { return };
        for name in self.storage.names_in(parent).unwrap_or_default() {
            if name.starts_with(&*prefix.to_string_lossy()) {
                self.storage.remove(&parent.join(name)).ok();
            }
        }
    }

    fn name(&self) -> &Path {
        self.path.file_name().unwrap_or_default().as_ref()
    }

    fn hidden_neighbour(&self, ending: &str) -> PathBuf {
        self.path.with_file_name(format!(".{}.{ending}", self.name().display()))
    }

    fn cannot_create(&self, error: impl Display) -> Failure {
        Failure::refused(format!("cannot create {}: {error}", self.path.display()))
    }
}

/// Hadoop keeps a checksum beside each file, and macOS its own notes.
fn belongs_to_an_output(name: &str) -> bool {
    [success::NAME, INCOMPLETE, ".DS_Store"].contains(&name)
        || is_part(name)
        || (name.starts_with('.') && name.ends_with(".crc"))
}

/// Ours, or one of Hadoop's or Spark's, such as `part-r-00000`.
fn is_part(name: &str) -> bool {
    let number = name.strip_prefix("part-").unwrap_or_default().trim_start_matches(['m', 'r', '-']);
    let has_known_ending = !name.contains('.') || Format::of_name(name.as_ref()).0.is_some();
    number.bytes().take_while(u8::is_ascii_digit).count() >= 5 && has_known_ending
}
