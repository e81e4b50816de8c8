//! One bucket. It has no rename, so a folder is published by copying its parts, and `_SUCCESS` last.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt};
use object_store::{
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, aws::AmazonS3Builder,
    path::Path as ObjectPath,
};
use shardmill_common::{Failure, Result};

use super::transfer::{ObjectReader, ObjectWriter, wait};
use crate::{
    storage::contract::{
        EntryKind, FileContent, FilePublication, FileStorage, FileVersion, Fill, INCOMPLETE,
    },
    success,
};

const KEPT_CLIENTS: usize = 64;
/// S3 copies no larger object by itself.
const MAX_COPIED_BYTES: u64 = 5 << 30;
/// The mark of a job that is publishing is renewed with each part. One this old is a dead job's.
const MARK_LASTS: Duration = Duration::from_secs(120);
/// Tasks have retries of their own.
const RETRY_FOR: Duration = Duration::from_secs(20);

pub struct S3Bucket {
    store: Arc<dyn ObjectStore>,
}

/// The bucket and the key of an `s3://` path.
pub fn locate(path: &Path) -> io::Result<(String, ObjectPath)> {
    let path = path.to_string_lossy();
    let rest = path.trim_start_matches("s3://");
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || ".-_".contains(letter);
    // It is not shown, since it may have a secret key in it.
    if !(bucket.starts_with(char::is_alphanumeric) && bucket.chars().all(is_in_name)) {
        return Err(io::Error::other(
            "expected s3://bucket/path; credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        ));
    }
    Ok((bucket.into(), ObjectPath::parse(key).map_err(io::Error::other)?))
}

fn key(path: &Path) -> io::Result<ObjectPath> {
    Ok(locate(path)?.1)
}

impl S3Bucket {
    pub fn of(path: &Path) -> io::Result<Arc<Self>> {
        static CLIENTS: Mutex<BTreeMap<String, Arc<S3Bucket>>> = Mutex::new(BTreeMap::new());
        let (name, _) = locate(path)?;
        let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bucket) = clients.get(&name) {
            return Ok(bucket.clone());
        }
        let retries = RetryConfig { retry_timeout: RETRY_FOR, ..RetryConfig::default() };
        let store =
            AmazonS3Builder::from_env().with_bucket_name(&name).with_retry(retries).build()?;
        if clients.len() == KEPT_CLIENTS {
            clients.pop_first();
        }
        Ok(clients.entry(name).or_insert(Arc::new(Self { store: Arc::new(store) })).clone())
    }

    /// The first `most` objects under a folder, at any depth.
    pub fn objects_under(
        &self,
        folder: &Path,
        most: usize,
    ) -> io::Result<Vec<(PathBuf, FileVersion)>> {
        let (bucket, prefix) = locate(folder)?;
        let found = |object: ObjectMeta| {
            (format!("s3://{bucket}/{}", object.location).into(), version_of(object))
        };
        wait(self.store.list(Some(&prefix)).take(most).map_ok(found).try_collect())
    }

    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        let version = self.version(from)?;
        if version.bytes <= MAX_COPIED_BYTES {
            return wait(self.store.copy(&key(from)?, &key(to)?));
        }
        let mut content = self.open(from, &version)?;
        let mut fill = |out: &mut (dyn Write + Send)| Ok(io::copy(&mut content, out).map(drop)?);
        self.write(to, &mut fill).map_err(io::Error::other)
    }

    /// Keeps other jobs from publishing the same folder meanwhile.
    fn take_mark(&self, mark: &ObjectPath, run: &str) -> io::Result<()> {
        match wait(self.store.put_opts(mark, run.to_owned().into(), PutMode::Create.into())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            taken => return taken.map(drop),
        }
        let found = wait(self.store.get(mark))?;
        let age = version_of(found.meta.clone()).modified.elapsed().unwrap_or_default();
        let holder = wait(found.bytes())?;
        if holder != run && age < MARK_LASTS {
            let holder = String::from_utf8_lossy(&holder);
            return Err(io::Error::other(format!(
                "job {holder} is publishing it; try again later"
            )));
        }
        wait(self.store.put(mark, run.to_owned().into())).map(drop)
    }

    fn copy_parts(&self, publication: FilePublication, mark: &ObjectPath) -> io::Result<()> {
        let FilePublication { staged, target, run, .. } = publication;
        let parts = self.names_in(staged)?;
        let mut old = self.names_in(target)?;
        old.retain(|name| name != INCOMPLETE && !parts.contains(name));
        for name in [success::NAME].into_iter().chain(old.iter().map(String::as_str)) {
            self.remove(&target.join(name))?;
        }
        for name in parts.iter().filter(|name| *name != success::NAME) {
            self.copy(&staged.join(name), &target.join(name))?;
            if wait(async { self.store.get(mark).await?.bytes().await })? != run {
                return Err(io::Error::other("another job has taken over"));
            }
            wait(self.store.put(mark, run.to_owned().into()))?;
        }
        self.copy(&staged.join(success::NAME), &target.join(success::NAME))
    }
}

impl FileStorage for S3Bucket {
    fn kind(&self, path: &Path) -> io::Result<Option<EntryKind>> {
        if !self.objects_under(path, 1)?.is_empty() {
            return Ok(Some(EntryKind::Folder));
        }
        match self.version(path) {
            // Some stores keep an empty object for a folder.
            Ok(version) => Ok((version.bytes > 0).then_some(EntryKind::File)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn version(&self, path: &Path) -> io::Result<FileVersion> {
        wait(self.store.head(&key(path)?)).map(version_of)
    }

    fn open(&self, path: &Path, version: &FileVersion) -> io::Result<Box<dyn FileContent>> {
        Ok(Box::new(ObjectReader::new(self.store.clone(), key(path)?, version.clone())))
    }

    fn names_in(&self, folder: &Path) -> io::Result<Vec<String>> {
        let folder = key(folder)?;
        let listed = wait(self.store.list_with_delimiter(Some(&folder)))?;
        let objects = listed.objects.iter().map(|object| &object.location);
        let inside = objects.chain(&listed.common_prefixes).filter(|path| **path != folder);
        Ok(inside.filter_map(ObjectPath::filename).map(Into::into).collect())
    }

    fn create_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn write(&self, path: &Path, fill: Fill) -> Result<()> {
        let failed =
            |error| Failure::unavailable(format!("cannot write {}: {error}", path.display()));
        let mut upload = ObjectWriter::new(self.store.clone(), key(path).map_err(failed)?);
        match fill(&mut upload) {
            Ok(()) => upload.finish().map_err(failed),
            Err(failure) => {
                upload.abort();
                Err(failure)
            }
        }
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let path = key(path)?;
        let under = self.store.list(Some(&path)).map_ok(|object| object.location).boxed();
        wait(self.store.delete_stream(under).try_for_each(async |_| Ok(())))?;
        match wait(self.store.delete(&path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    fn publish_file(&self, publication: FilePublication) -> io::Result<()> {
        self.copy(publication.staged, publication.target)
    }

    fn publish_folder(&self, publication: FilePublication) -> io::Result<Option<Failure>> {
        let mark = key(&publication.target.join(INCOMPLETE))?;
        self.take_mark(&mark, publication.run)?;
        let is_whole = self.kind(&publication.target.join(success::NAME))?.is_some();
        if is_whole && !publication.replaces {
            wait(self.store.delete(&mark))?;
            return Err(ErrorKind::AlreadyExists.into());
        }
        if let Err(error) = self.copy_parts(publication, &mark) {
            let failure = Failure::unavailable(error).during("the output has no _SUCCESS");
            return Ok(Some(failure.advise("run the job again")));
        }
        // If this fails, `_SUCCESS` counts all the same.
        wait(self.store.delete(&mark)).ok();
        Ok(None)
    }
}

fn version_of(object: ObjectMeta) -> FileVersion {
    // Some stores quote it in a header, and not in a listing.
    let tag = object.e_tag.map(|tag| format!("\"{}\"", tag.trim_matches('"')));
    FileVersion { bytes: object.size, modified: object.last_modified.into(), tag }
}
