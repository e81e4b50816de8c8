//! Reads and edits stored trees. Its edits stay in memory, until they are taken to be stored.

use std::{
    collections::{BTreeSet, HashMap},
    ops::ControlFlow,
    rc::Rc,
};

use bytes::Bytes;
use shardmill_common::{Failure, FailureKind, Result};
use shardmill_connectors::incremental::PageId;

use super::page::{Page, Summariser, TreeEntry};

/// Pages of two entries could not make a deeper tree of any input, so one that is has a cycle.
const MAX_DEPTH: usize = 64;

pub trait PageSource {
    /// Every one of the pages, in any order. It may fail as `Memory` beyond `most_bytes`.
    fn load(&self, ids: &[PageId], most_bytes: usize) -> Result<Vec<(PageId, Vec<u8>)>>;
}

pub struct Edit {
    pub key: Bytes,
    /// `None` removes the entry.
    pub value: Option<Bytes>,
}

/// A request for the values of the entries whose keys start with `prefix`, in order.
#[derive(Clone, Copy)]
pub struct PrefixScan<'a> {
    pub prefix: &'a [u8],
    /// Whether a summary may come in place of the values that it stands for.
    pub takes_summaries: bool,
}

pub struct Forest<'a> {
    source: &'a dyn PageSource,
    pages: HashMap<PageId, Rc<Page>>,
    written: BTreeSet<PageId>,
    removed: Vec<PageId>,
    next_id: PageId,
    bytes_left: usize,
}

/// What must be stored for a forest's edits to last.
pub struct ForestChanges {
    pub written: Vec<(PageId, Vec<u8>)>,
    pub removed: Vec<PageId>,
    pub next_id: PageId,
}

impl<'a> Forest<'a> {
    /// New pages get the ids from `next_id` on. It fails as `Memory` rather than keep pages of more
    /// than `most_bytes`.
    pub fn new(source: &'a dyn PageSource, next_id: PageId, most_bytes: usize) -> Self {
        Self {
            source,
            pages: HashMap::new(),
            written: BTreeSet::new(),
            removed: Vec::new(),
            next_id,
            bytes_left: most_bytes,
        }
    }

    /// Loads the way from each root to a key, with one request for each level.
    pub fn prefetch(&mut self, mut ways: Vec<(PageId, &[u8])>) -> Result<()> {
        for _ in 0..MAX_DEPTH {
            if ways.is_empty() {
                return Ok(());
            }
            self.keep(ways.iter().map(|&(id, _)| id))?;
            ways.retain_mut(|(id, key)| match self.pages.get(id) {
                Some(page) if !page.is_leaf => {
                    *id = page.entries[page.child_for(key)].child;
                    true
                }
                _ => false,
            });
        }
        Err(Failure::damaged_state())
    }

    pub fn get(&mut self, root: PageId, key: &[u8]) -> Result<Option<Bytes>> {
        let mut page = self.page(root)?;
        for _ in 0..MAX_DEPTH {
            let nearest = page.entries.get(page.child_for(key));
            match nearest {
                Some(entry) if !page.is_leaf => page = self.page(entry.child)?,
                _ => return Ok(nearest.filter(|it| *it.key == *key).map(|it| it.value.clone())),
            }
        }
        Err(Failure::damaged_state())
    }

    /// It keeps none of the pages that it has to load, so any number of entries may match.
    pub fn scan(
        &mut self,
        root: PageId,
        scan: PrefixScan,
        visit: &mut dyn FnMut(&Bytes) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let root = self.page(root)?;
        self.scan_page(&root, scan, 0, visit)
    }

    /// `edits` must be in order of key, with one for each.
    pub fn edit(
        &mut self,
        root: PageId,
        edits: &[Edit],
        summariser: &mut dyn Summariser,
    ) -> Result<()> {
        let Some(page) = self.edited(root, edits, summariser)? else { return Ok(()) };
        let mut pieces = Page::new(page.is_leaf || page.entries.is_empty(), page.entries).split();
        while pieces.len() > 1 {
            pieces = Page::new(false, self.put_all(None, pieces, summariser)?).split();
        }
        pieces.into_iter().for_each(|page| self.put(root, page));
        Ok(())
    }

    pub fn into_changes(self) -> ForestChanges {
        let written = self.written.iter().map(|id| (*id, self.pages[id].encode())).collect();
        ForestChanges { written, removed: self.removed, next_id: self.next_id }
    }

    fn scan_page(
        &self,
        page: &Page,
        scan: PrefixScan,
        depth: usize,
        visit: &mut dyn FnMut(&Bytes) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        if depth == MAX_DEPTH {
            return Err(Failure::damaged_state());
        }
        let matches = |entry: &TreeEntry| entry.key.starts_with(scan.prefix);
        let has_summary = |entry: &TreeEntry| !page.is_leaf && !entry.value.is_empty();
        let is_final =
            |entry: &TreeEntry| page.is_leaf || (scan.takes_summaries && has_summary(entry));
        // The child that starts before the prefix may end in it, unless it has a summary.
        let may_match = |entry: &&TreeEntry| {
            matches(entry) || !(page.is_leaf || has_summary(entry) || *entry.key > *scan.prefix)
        };
        let from_nearest = page.entries.iter().skip(page.child_for(scan.prefix));
        let near = from_nearest.take_while(|entry| matches(entry) || *entry.key < *scan.prefix);
        let wanted: Vec<_> = near.filter(may_match).collect();

        let mut loaded = HashMap::new();
        for (position, entry) in wanted.iter().enumerate() {
            let flow = if is_final(entry) {
                visit(&entry.value)?
            } else {
                if !self.pages.contains_key(&entry.child) && loaded.is_empty() {
                    let rest = wanted[position..].iter().filter(|it| !is_final(it));
                    loaded = self.load_missing(rest.map(|it| it.child), usize::MAX)?;
                }
                let child = self.pages.get(&entry.child).or(loaded.get(&entry.child));
                self.scan_page(child.ok_or_else(Failure::damaged_state)?, scan, depth + 1, visit)?
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The page as the edits leave it, of any size. `None` if it stays as it is.
    fn edited(
        &mut self,
        id: PageId,
        mut edits: &[Edit],
        summariser: &mut dyn Summariser,
    ) -> Result<Option<Page>> {
        let page = self.page(id)?;
        let mut entries = Vec::with_capacity(page.entries.len() + 1);
        if page.is_leaf {
            let mut old = page.entries.iter().peekable();
            for Edit { key, value } in edits {
                while let Some(earlier) = old.next_if(|entry| entry.key < *key) {
                    entries.push(earlier.clone());
                }
                old.next_if(|entry| entry.key == *key);
                entries.extend(value.clone().map(|value| TreeEntry::new(key.clone(), value)));
            }
            entries.extend(old.cloned());
        } else {
            for (position, link) in page.entries.iter().enumerate() {
                let next = page.entries.get(position + 1);
                let is_own = |edit: &Edit| next.is_none_or(|next| edit.key < next.key);
                let (own, later) = edits.split_at(edits.partition_point(is_own));
                edits = later;
                let child =
                    if own.is_empty() { None } else { self.edited(link.child, own, summariser)? };
                match child {
                    Some(child) if child.entries.is_empty() => self.remove(link.child),
                    Some(child) => {
                        entries.extend(self.put_all(
                            Some(link.child),
                            child.split(),
                            summariser,
                        )?);
                    }
                    None => entries.push(link.clone()),
                }
            }
        }
        Ok((entries != page.entries).then(|| Page::new(page.is_leaf, entries)))
    }

    /// Returns their links. The first takes `first_id`, if there is one.
    fn put_all(
        &mut self,
        mut first_id: Option<PageId>,
        pages: Vec<Page>,
        summariser: &mut dyn Summariser,
    ) -> Result<Vec<TreeEntry>> {
        let mut links = Vec::new();
        for page in pages {
            let id = first_id.take().unwrap_or_else(|| {
                self.next_id += 1;
                self.next_id - 1
            });
            links.push(page.link(id, summariser)?);
            self.put(id, page);
        }
        Ok(links)
    }

    fn put(&mut self, id: PageId, page: Page) {
        self.pages.insert(id, Rc::new(page));
        self.written.insert(id);
    }

    fn remove(&mut self, id: PageId) {
        self.pages.remove(&id);
        self.written.remove(&id);
        self.removed.push(id);
    }

    fn page(&mut self, id: PageId) -> Result<Rc<Page>> {
        self.keep([id].into_iter())?;
        self.pages.get(&id).cloned().ok_or_else(Failure::damaged_state)
    }

    fn keep(&mut self, ids: impl Iterator<Item = PageId>) -> Result<()> {
        for (id, page) in self.load_missing(ids, self.bytes_left)? {
            let bytes = page.bytes() + size_of_val(&page.entries[..]);
            let too_many = || Failure::new(FailureKind::Memory, "the pages do not fit in memory");
            self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(too_many)?;
            self.pages.insert(id, page);
        }
        Ok(())
    }

    fn load_missing(
        &self,
        ids: impl Iterator<Item = PageId>,
        most_bytes: usize,
    ) -> Result<HashMap<PageId, Rc<Page>>> {
        let missing: BTreeSet<_> = ids.filter(|id| !self.pages.contains_key(id)).collect();
        let mut pages = HashMap::new();
        if !missing.is_empty() {
            for (id, stored) in self.source.load(&Vec::from_iter(missing), most_bytes)? {
                pages.insert(id, Rc::new(Page::decode(&stored)?));
            }
        }
        Ok(pages)
    }
}
