//! Writes one task's results as a file of the output folder.

use std::{
    fs::Permissions,
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
};

use flate2::{Compression, write::GzEncoder};
use shardmill_common::{Failure, Result};
use shardmill_connectors::ResultFile;

use crate::{folder::StagingFolder, format::render::render, settings::FolderOutput};

/// The part appears whole or not at all. No folder is created, so a worker that wakes after the job
/// leaves nothing.
pub fn write(
    output: &FolderOutput,
    staging: &StagingFolder,
    number: usize,
    results: &dyn ResultFile,
) -> Result<()> {
    let failed = |error: io::Error| {
        Failure::unavailable(format!("cannot write in {}: {error}", staging.path.display()))
    };
    let render_to = |content: &mut dyn Write| {
        let mut buffered = BufWriter::new(content);
        render(output.format, results, &mut |bytes| buffered.write_all(bytes).map_err(failed))?;
        buffered.flush().map_err(failed)
    };

    // As for any new file, the umask decides who may read it.
    let permissions = Permissions::from_mode(0o666);
    let part = tempfile::Builder::new().permissions(permissions).tempfile_in(&staging.path);
    let part = part.map_err(failed)?;
    let mut name = format!("part-{number:05}.{}", output.format.extension());
    if output.is_gzipped {
        name += ".gz";
        let mut compressed = GzEncoder::new(part.as_file(), Compression::fast());
        render_to(&mut compressed)?;
        compressed.finish().map_err(failed)?;
    } else {
        render_to(&mut part.as_file())?;
    }
    part.as_file().sync_all().map_err(failed)?;
    part.persist(staging.parts().join(name)).map_err(|error| failed(error.error))?;
    Ok(())
}
