//! Files on a disk, where one rename publishes them.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use rustix::{
    fs::{CWD, RenameFlags, renameat_with},
    io::Errno,
};
use shardmill_common::{Failure, Result};
use tempfile::TempPath;

use super::contract::{EntryKind, FileContent, FilePublication, FileStorage, FileVersion, Fill};

pub struct Disk;

impl FileStorage for Disk {
    fn kind(&self, path: &Path) -> io::Result<Option<EntryKind>> {
        Ok(unless_missing(path.symlink_metadata())?.map(|found| match found {
            _ if found.is_file() => EntryKind::File,
            _ if found.is_dir() => EntryKind::Folder,
            _ => EntryKind::Other,
        }))
    }

    fn version(&self, path: &Path) -> io::Result<FileVersion> {
        let metadata = path.symlink_metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(FileVersion { bytes: metadata.len(), modified: metadata.modified()?, tag: None })
    }

    fn open(&self, path: &Path, _: &FileVersion) -> io::Result<Box<dyn FileContent>> {
        Ok(Box::new(File::open(path)?))
    }

    fn names_in(&self, folder: &Path) -> io::Result<Vec<String>> {
        let entries = unless_missing(folder.read_dir())?.into_iter().flatten();
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)
    }

    /// The file is begun in the folder above, so that its own never holds half of one.
    fn write(&self, path: &Path, fill: Fill) -> Result<()> {
        let failed =
            |error| Failure::unavailable(format!("cannot write {}: {error}", path.display()));
        // As for any new file, the umask decides who may read it.
        let permissions = Permissions::from_mode(0o666);
        let above = path.ancestors().nth(2).unwrap_or(path);
        let file = tempfile::Builder::new().permissions(permissions).tempfile_in(above);
        let file = file.map_err(failed)?;
        let mut buffered = BufWriter::with_capacity(1 << 16, file.as_file());
        fill(&mut buffered)?;
        buffered.flush().and_then(|()| file.as_file().sync_all()).map_err(failed)?;
        drop(buffered);
        file.persist(path).map(drop).map_err(|unmoved| failed(unmoved.error))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match self.kind(path)? {
            None => Ok(()),
            // A part that a worker has just begun can make one try fail.
            Some(EntryKind::Folder) => {
                fs::remove_dir_all(path).or_else(|_| fs::remove_dir_all(path))
            }
            Some(_) => fs::remove_file(path),
        }
    }

    fn publish_file(&self, publication: FilePublication) -> io::Result<()> {
        let staged = TempPath::try_from_path(publication.staged)?;
        let moved = match publication.replaces {
            true => staged.persist(publication.target),
            false => staged.persist_noclobber(publication.target),
        };
        moved.map_err(|unmoved| unmoved.error)
    }

    /// A folder that it replaces ends up in staging, and goes with that.
    fn publish_folder(&self, publication: FilePublication) -> io::Result<Option<Failure>> {
        let FilePublication { staged, target, replaces, .. } = publication;
        File::open(staged)?.sync_all()?;
        if !replaces || self.kind(target)?.is_none() {
            return fs::rename(staged, target).map(|()| None);
        }
        match renameat_with(CWD, staged, CWD, target, RenameFlags::EXCHANGE) {
            Err(Errno::INVAL | Errno::NOTSUP | Errno::NOSYS) => {}
            swapped => return Ok(swapped.map(|()| None)?),
        }
        // NFS cannot swap, so there the name stands for nothing for a moment.
        let old = staged.with_file_name("old");
        fs::rename(target, &old)?;
        let Err(error) = fs::rename(staged, target) else { return Ok(None) };
        match fs::rename(&old, target) {
            Ok(()) => Err(error),
            Err(_) => Ok(Some(Failure::refused(format!("the old output was removed: {error}")))),
        }
    }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
