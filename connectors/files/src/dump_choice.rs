//! Which of a dump folder's files a job reads.

use std::collections::BTreeSet;

use shardmill_common::{Failure, Result};

use crate::{
    dump_folder::{is_chosen, is_oplog, listing, metadata_of, namespace},
    input::FileInput,
    list::FoundFile,
};

/// Leaves out those files of a dump that are not to be read. Returns any warnings.
pub fn choose(found: &mut Vec<FoundFile>, input: &FileInput) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if found.len() > 1 {
        for oplog in found.extract_if(.., |file| is_oplog(&file.name)) {
            let name = oplog.name.display();
            warnings.push(format!("{name} was not read: it holds changes, and not documents"));
        }
    }
    let path = input.path.display();
    let all = namespaces(found.iter());
    if let Some(chosen) = input.collection.as_ref().filter(|_| !all.is_empty()) {
        found.retain(|file| namespace(&file.name).is_some_and(|it| is_chosen(&it, chosen)));
        if found.is_empty() {
            let all = listing(&all);
            return Err(Failure::settings(format!(
                "{path} has no collection {chosen}, but has {all}"
            )));
        }
    }
    // Files with no metadata are more likely the parts of one collection.
    let dumped = namespaces(found.iter().filter(|file| metadata_of(&file.name).is_some()));
    if dumped.len() > 1 {
        warnings.push(format!(
            "{path} mixes the collections {}, and all were read; to read one, set \
             shardmill.input.collection",
            listing(&dumped)
        ));
    }
    Ok(warnings)
}

fn namespaces<'a>(files: impl Iterator<Item = &'a FoundFile>) -> BTreeSet<String> {
    files.filter_map(|file| namespace(&file.name)).collect()
}
