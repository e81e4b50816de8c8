//! Makes a tree of entries that come in order, holding one page of each level.

use std::mem;

use shardmill_common::Result;
use shardmill_connectors::incremental::PageId;

use super::page::{Page, Summariser, TreeEntry};

pub struct TreeBuilder {
    root: PageId,
    next_id: PageId,
    /// The page that is being filled at each level, from the leaves up.
    levels: Vec<Page>,
    finished: Vec<(PageId, Vec<u8>)>,
}

impl TreeBuilder {
    /// Its other pages get the ids that follow `root`.
    pub fn new(root: PageId) -> Self {
        let levels = vec![Page::new(true, Vec::new())];
        Self { root, next_id: root + 1, levels, finished: Vec::new() }
    }

    /// Returns the pages that this completes.
    pub fn push(
        &mut self,
        entry: TreeEntry,
        summariser: &mut dyn Summariser,
    ) -> Result<Vec<(PageId, Vec<u8>)>> {
        self.push_at(0, entry, summariser)?;
        Ok(mem::take(&mut self.finished))
    }

    /// Returns the last pages.
    pub fn finish(mut self, summariser: &mut dyn Summariser) -> Result<Vec<(PageId, Vec<u8>)>> {
        let mut level = 0;
        while level + 1 < self.levels.len() {
            self.close(level, summariser)?;
            level += 1;
        }
        self.finished.push((self.root, self.levels[level].encode()));
        Ok(self.finished)
    }

    /// A full page waits for the next entry, so that no level ends with an empty one.
    fn push_at(
        &mut self,
        level: usize,
        entry: TreeEntry,
        summariser: &mut dyn Summariser,
    ) -> Result<()> {
        if level == self.levels.len() {
            self.levels.push(Page::new(false, Vec::new()));
        }
        if self.levels[level].is_full() {
            self.close(level, summariser)?;
        }
        self.levels[level].push(entry);
        Ok(())
    }

    fn close(&mut self, level: usize, summariser: &mut dyn Summariser) -> Result<()> {
        let page = mem::replace(&mut self.levels[level], Page::new(level == 0, Vec::new()));
        let id = self.next_id;
        self.next_id += 1;
        self.finished.push((id, page.encode()));
        let link = page.link(id, summariser)?;
        self.push_at(level + 1, link, summariser)
    }
}
