//! The reduce task of a build: makes one partition's trees and results, as one result file.

use bson::RawDocument;
use shardmill_common::{Result, record::Record};
use shardmill_connectors::incremental::{PageId, StatefulSink};
use shardmill_languages::Runtime;

use super::{
    entries,
    groups::{GroupResult, GroupValues, PartialResults},
};
use crate::{
    shuffle::Segment,
    task::{
        result_file::ResultWriter,
        state_layout::{CODE_PAGE, TreeId, TreeKind},
        summary::OutputFile,
        thread::SlotThread,
    },
    tree::{NoSummaries, TreeBuilder, TreeEntry},
};

/// Also returns any warnings.
pub fn build_partition(
    thread: &SlotThread,
    runtime: &mut dyn Runtime,
    partition: u32,
    segments: Vec<Segment>,
) -> Result<(OutputFile, Vec<String>)> {
    let task = &thread.task;
    let (sink, order) = (task.sink()?, task.key_order()?);
    let mut file = BuildFile { writer: ResultWriter::new(thread)?, sink: sink.as_stateful()? };
    if partition == 0 {
        file.add_pages(vec![(CODE_PAGE, runtime.code_hash()?.to_le_bytes().into())])?;
    }
    let [mut groups, mut values, mut results] =
        [TreeKind::Groups, TreeKind::Values, TreeKind::Results]
            .map(|kind| TreeBuilder::new(TreeId { partition: partition as u16, kind }.root()));

    let mut unreduced = GroupValues::new(thread)?;
    let mut partial_results = PartialResults::new(thread, &order, runtime);
    let mut merger = thread.merger(segments)?;
    while let Some((tree, entry)) = entries::next(&mut merger)? {
        thread.beat()?;
        let pages = match tree.kind {
            TreeKind::Groups => groups.push(entry, &mut NoSummaries)?,
            TreeKind::Values => {
                unreduced.add(&order, &entry.value)?;
                values.push(entry, &mut partial_results)?
            }
            TreeKind::Results => {
                let of_document = entries::results(&entry.value)?;
                file.add_results(&of_document)?;
                let ids = entries::ids_of(&of_document)?;
                results.push(TreeEntry::new(entry.key, ids), &mut NoSummaries)?
            }
        };
        file.add_pages(pages)?;
    }
    drop(merger);
    file.add_pages(groups.finish(&mut NoSummaries)?)?;
    file.add_pages(values.finish(&mut partial_results)?)?;

    let mut add_result = |GroupResult { group, key, result }: GroupResult| {
        file.add_results(result.as_slice())?;
        match entries::unusual_ids(key, result)? {
            Some(ids) => {
                file.add_pages(results.push(TreeEntry::new(group, ids), &mut NoSummaries)?)
            }
            None => Ok(()),
        }
    };
    let warnings = if task.reduces(runtime) {
        unreduced.reduce(runtime, &mut add_result)?
    } else {
        Vec::new()
    };
    file.add_pages(results.finish(&mut NoSummaries)?)?;
    Ok((file.writer.finish()?, warnings))
}

struct BuildFile<'a> {
    writer: ResultWriter<'a>,
    sink: &'a dyn StatefulSink,
}

impl BuildFile<'_> {
    fn add_results(&mut self, results: &[&RawDocument]) -> Result<()> {
        results.iter().try_for_each(|result| self.writer.write(Record::Document(result)))
    }

    fn add_pages(&mut self, pages: Vec<(PageId, Vec<u8>)>) -> Result<()> {
        for (id, page) in pages {
            self.writer.write_beside_results(|out| self.sink.encode_page(id, &page, out))?;
        }
        Ok(())
    }
}
