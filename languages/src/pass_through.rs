//! The runtime of an operator that has no code.

use shardmill_common::Result;

use crate::{
    context::MapContext,
    runtime::{CodeInfo, Runtime},
};

/// Makes each document a result, as it is.
pub struct PassThrough;

impl Runtime for PassThrough {
    fn describe(&self) -> CodeInfo {
        CodeInfo::default()
    }

    fn maps_singly(&self) -> bool {
        true
    }

    fn map(&mut self, task: &mut dyn MapContext) -> Result<()> {
        while let Some(batch) = task.next_batch()? {
            for document in batch.documents()? {
                task.count_documents(1)?;
                task.write_document(document?)?;
            }
        }
        Ok(())
    }
}
