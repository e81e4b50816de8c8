//! The flags of Hadoop streaming, as settings.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use bson::{Binary, Document, spec::BinarySubtype};
use shardmill_common::{
    Failure, MIB, Result, json,
    settings::{Settings, keys},
};

use super::Definition;
use crate::args::StreamingArgs;

/// As base64, they fill most of a request.
const MAX_SHIPPED_BYTES: usize = 5 * MIB / 2;
const MAX_SHIPPED_FILES: usize = 2000;

pub fn pipes(args: &StreamingArgs) -> Vec<Definition> {
    let pipes = [keys::MAP_INPUT, keys::MAP_OUTPUT, keys::REDUCE_INPUT, keys::REDUCE_OUTPUT];
    args.io
        .iter()
        .flat_map(|io| pipes.iter().map(move |pipe| Definition::new(pipe.name, io)))
        .collect()
}

pub fn commands(args: &StreamingArgs) -> Vec<Definition> {
    let inputs = (!args.input_path.is_empty()).then(|| args.input_path.join(","));
    let given = [
        (keys::STREAM_MAPPER, &args.mapper),
        (keys::STREAM_COMBINER, &args.combiner),
        (keys::STREAM_REDUCER, &args.reducer),
        (keys::INPUT_DIR, &inputs),
    ];
    given
        .into_iter()
        .filter_map(|(key, value)| Some(Definition::new(key.name, value.as_ref()?)))
        .collect()
}

/// Adds the files and the variables that flags name to those of the settings.
pub fn ship_files(args: &StreamingArgs, settings: &mut Settings) -> Result<()> {
    if !args.cmdenv.is_empty() {
        let earlier = settings.given(&keys::ENVIRONMENT).unwrap_or_default();
        settings.set(keys::ENVIRONMENT.name, format!("{earlier} {}", quoted(&args.cmdenv)?))?;
    }
    let paths: Vec<_> = args.file.iter().chain(&args.files).collect();
    if paths.is_empty() {
        return Ok(());
    }
    let (mut files, mut room) =
        (settings.get(&keys::FILES, json::parse_relaxed)?, MAX_SHIPPED_BYTES);
    for path in &paths {
        add(&mut files, &without_alias(path), &name_of(path), &mut room)
            .map_err(|it| Failure::settings(format!("-file {}: {it}", path.display())))?;
    }
    settings.set(keys::FILES.name, json::exact(files))?;

    // A command may name a file by its path here, and must find it by its name there.
    let shipped_name = |word: String| {
        paths.iter().find(|path| ***path == *Path::new(&word)).map_or(word, |path| name_of(path))
    };
    for key in [keys::STREAM_MAPPER, keys::STREAM_COMBINER, keys::STREAM_REDUCER] {
        if let Some(words) = settings.given(&key).and_then(shlex::split) {
            settings
                .set(key.name, quoted(&words.into_iter().map(shipped_name).collect::<Vec<_>>())?)?;
        }
    }
    Ok(())
}

fn quoted(words: &[String]) -> Result<String> {
    shlex::try_join(words.iter().map(String::as_str)).map_err(Failure::settings)
}

/// Hadoop's `path#name` ships a file under another name.
fn without_alias(path: &Path) -> PathBuf {
    path.to_string_lossy()
        .rsplit_once('#')
        .filter(|_| !path.exists())
        .map_or(path.into(), |(real, _)| real.into())
}

fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.rsplit_once('#').filter(|_| !path.exists()).map_or(&*name, |(_, alias)| alias).into()
}

fn add(files: &mut Document, path: &Path, name: &str, room: &mut usize) -> std::io::Result<()> {
    if path.is_dir() {
        let mut entries =
            path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
        entries.sort();
        return entries
            .iter()
            .try_for_each(|entry| add(files, entry, &format!("{name}/{}", name_of(entry)), room));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(*room as u64 + 1).read_to_end(&mut bytes)?;
    *room = room.checked_sub(bytes.len()).filter(|_| files.len() < MAX_SHIPPED_FILES).ok_or_else(|| {
        std::io::Error::other(format!(
            "a job may ship {MAX_SHIPPED_FILES} files and 2.5 MiB; install the rest on the workers"
        ))
    })?;
    let content = Binary { subtype: BinarySubtype::Generic, bytes };
    match files.insert(name, content.clone()) {
        Some(other) if other != content.into() => {
            Err(std::io::Error::other("another file has the same name"))
        }
        _ => Ok(()),
    }
}
