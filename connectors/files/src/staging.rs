//! The hidden folder beside a target, in which workers write their parts.
//!
//! ```text
//! .NAME.shardmill-RANDOM/open       there until the folder is discarded
//! .NAME.shardmill-RANDOM/surveys/   the columns of each part, if all must agree on theirs
//! .NAME.shardmill-RANDOM/parts/     finished parts, then _SUCCESS; this becomes NAME
//! .NAME.shardmill-RANDOM/single/    the one file that the coordinator has made of the parts
//! ```

use std::{
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use shardmill_common::{Failure, MIB, Result, Spec, job::Format};
use shardmill_connectors::{ResultFile, WriteRequest};

use crate::{
    access::FileAccess,
    batcher::ReadError,
    format::{
        dump,
        render::{Columns, Rendering},
    },
    output::FileOutput,
    storage,
};

/// What is gathered of a part before it is passed on.
const BLOCK_BYTES: usize = MIB / 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct StagingFolder {
    pub path: PathBuf,
    /// Those of all the parts, once those have been surveyed.
    pub columns: Option<Columns>,
}

impl StagingFolder {
    pub fn create(&self) -> Result<()> {
        let storage = storage::of(&self.path)?;
        for folder in [self.surveys(), self.parts(), self.single()] {
            storage.create_folder(&folder)?;
        }
        storage.write(&self.open_mark(), &mut |out| Ok(out.write_all(b"\n")?))
    }

    /// The same folder as a worker sees it, if it may.
    pub fn resolve(self, access: &FileAccess) -> Result<Self> {
        match access.resolve(&self.path) {
            Ok(path) => Ok(Self { path, ..self }),
            Err(failure) => Err(failure.advise("every worker must see the output's folder")),
        }
    }

    pub fn parts(&self) -> PathBuf {
        self.path.join("parts")
    }

    pub fn single(&self) -> PathBuf {
        self.path.join("single")
    }

    fn surveys(&self) -> PathBuf {
        self.path.join("surveys")
    }

    fn open_mark(&self) -> PathBuf {
        self.path.join("open")
    }

    pub fn write_part(&self, output: &FileOutput, request: &WriteRequest) -> Result<()> {
        self.write_part_or_survey(output, request)?;
        // A bucket takes a part even after its job has ended.
        if storage::of(&self.path)?.kind(&self.open_mark())?.is_none() {
            self.discard()?;
            return Err(Failure::stopped());
        }
        Ok(())
    }

    fn write_part_or_survey(&self, output: &FileOutput, request: &WriteRequest) -> Result<()> {
        let storage = storage::of(&self.path)?;
        let (results, name) = (&*request.results, format!("part-{:05}", request.part));
        let rendering = &if output.is_single_file {
            Rendering::plain(Format::Bson)
        } else {
            output.rendering.clone()
        };
        let columns = match &self.columns {
            Some(columns) => columns.clone(),
            None if rendering.needs_survey() && !request.is_only_part => {
                let survey = Spec::new(&rendering.survey(results)?)?;
                return storage.write(&self.surveys().join(name), &mut |out| {
                    Ok(out.write_all(survey.as_bytes())?)
                });
            }
            None => rendering.survey(results)?,
        };
        let path = self.parts().join(format!("{name}.{}", rendering.extension()));
        storage.write(&path, &mut |out| rendering.render(&columns, results, out))
    }

    /// `None` if the workers have left no surveys.
    pub fn merged_surveys(&self) -> Result<Option<Columns>> {
        let mut merged: Option<Columns> = None;
        for path in in_order(&self.surveys())? {
            let mut bytes = Vec::new();
            storage::open(&path)?.read_to_end(&mut bytes)?;
            merged.get_or_insert_default().merge(Spec::from_bytes(&bytes).decode()?)?;
        }
        Ok(merged)
    }

    /// Makes one file called `name` of the parts, which must hold so many `documents` as BSON.
    pub fn join_parts(&self, rendering: &Rendering, name: &Path, documents: u64) -> Result<()> {
        let parts = StagedParts { paths: in_order(&self.parts())?, documents };
        let columns = rendering.survey(&parts)?;
        let mut render = |out: &mut (dyn io::Write + Send)| rendering.render(&columns, &parts, out);
        storage::of(&self.path)?.write(&self.single().join(name), &mut render)
    }

    pub fn discard(&self) -> io::Result<()> {
        let storage = storage::of(&self.path)?;
        storage.remove(&self.open_mark())?;
        storage.remove(&self.path)
    }
}

struct StagedParts {
    paths: Vec<PathBuf>,
    documents: u64,
}

impl ResultFile for StagedParts {
    fn for_each_block(&self, visit: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let mut found = 0;
        let mut block = Vec::new();
        let mut document = Vec::new();
        for path in &self.paths {
            let mut part = BufReader::with_capacity(BLOCK_BYTES, storage::open(path)?);
            while dump::read_next(&mut part, &mut document).map_err(|it| unreadable(path, it))? {
                block.extend_from_slice(&document);
                found += 1;
                if block.len() >= BLOCK_BYTES {
                    visit(std::mem::take(&mut block))?;
                }
            }
        }
        if found != self.documents {
            return Err(Failure::data(format!(
                "the workers wrote {} results, but {found} are there; every host must see the same folder",
                self.documents
            )));
        }
        visit(block)
    }
}

fn unreadable(part: &Path, error: ReadError) -> Failure {
    match error {
        ReadError::Malformed(problem) => Failure::data(problem).during(part.display()),
        other => other.into_io().into(),
    }
}

/// A longer name has a larger number.
fn in_order(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut names = storage::of(folder)?.names_in(folder)?;
    names.sort_by(|one, other| (one.len(), one).cmp(&(other.len(), other)));
    Ok(names.iter().map(|name| folder.join(name)).collect())
}
