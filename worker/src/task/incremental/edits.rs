//! Works out what the new entries of some documents change, in the state and in the target.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
};

use bson::{RawBson, RawDocument, RawDocumentBuf};
use bytes::Bytes;
use shardmill_common::{Failure, FailureKind, Result, key::Order};
use shardmill_connectors::incremental::PageId;
use shardmill_languages::{Combiner, Runtime};

use super::{
    entries,
    groups::{self, GroupResult, GroupValues, PartialResults},
};
use crate::{
    task::{
        state_layout::{TreeId, TreeKind},
        thread::SlotThread,
    },
    tree::{Edit, Forest, NoSummaries, PrefixScan, Summariser},
};

/// The key of each document that has changed, with the entries that it gives now.
pub struct ChangedDocuments {
    pub keys: BTreeSet<Vec<u8>>,
    /// By the kind of tree, and the key in it.
    pub entries: BTreeMap<(TreeKind, Bytes), Bytes>,
}

impl ChangedDocuments {
    fn entry(&self, kind: TreeKind, key: &[u8]) -> Option<Bytes> {
        self.entries.get(&(kind, Bytes::copy_from_slice(key))).cloned()
    }
}

/// Edits that have not been made yet, by tree and key.
#[derive(Default)]
struct PendingEdits(BTreeMap<TreeId, BTreeMap<Bytes, Option<Bytes>>>);

impl PendingEdits {
    fn set(&mut self, tree: TreeId, key: &[u8], value: Option<Bytes>) {
        self.0.entry(tree).or_default().insert(Bytes::copy_from_slice(key), value);
    }

    fn apply(self, forest: &mut Forest, summariser: &mut dyn Summariser) -> Result<()> {
        for (tree, edits) in self.0 {
            let edits: Vec<_> = edits.into_iter().map(|(key, value)| Edit { key, value }).collect();
            forest.edit(tree.root(), &edits, summariser)?;
        }
        Ok(())
    }
}

pub struct StateEditor<'a> {
    thread: &'a SlotThread,
    pub forest: Forest<'a>,
    partitions: u32,
    order: Order,
    /// What is left of the memory for results.
    bytes_left: usize,
    pub old_results: Vec<RawBson>,
    pub new_results: Vec<RawDocumentBuf>,
    pub warnings: Vec<String>,
}

impl<'a> StateEditor<'a> {
    /// It fails as `Memory` rather than hold results of more than `most_bytes`.
    pub fn new(
        thread: &'a SlotThread,
        forest: Forest<'a>,
        partitions: u32,
        most_bytes: usize,
    ) -> Result<Self> {
        Ok(Self {
            thread,
            forest,
            partitions,
            order: thread.task.key_order()?,
            bytes_left: most_bytes,
            old_results: Vec::new(),
            new_results: Vec::new(),
            warnings: Vec::new(),
        })
    }

    pub fn apply(&mut self, changed: &ChangedDocuments, runtime: &mut dyn Runtime) -> Result<()> {
        if !self.thread.task.reduces(runtime) {
            return self.replace_results(changed);
        }
        let touched = self.replace_groups(changed)?;
        let (edits, groups) = self.changed_values(changed, &touched)?;
        for group in &groups {
            self.remove_result_of(group)?;
        }
        edits
            .apply(&mut self.forest, &mut PartialResults::new(self.thread, &self.order, runtime))?;
        self.reduce(&groups, runtime)
    }

    /// In a map-only job.
    fn replace_results(&mut self, changed: &ChangedDocuments) -> Result<()> {
        self.prefetch(TreeKind::Results, &changed.keys)?;
        let mut edits = PendingEdits::default();
        for document in &changed.keys {
            let tree = self.tree(TreeKind::Results, document);
            if let Some(ids) = self.forest.get(tree.root(), document)? {
                self.remove_results(&ids)?;
            }
            let shuffled = changed.entry(TreeKind::Results, document);
            let results = shuffled.as_deref().map(entries::results).transpose()?;
            self.add_results(results.as_deref().unwrap_or_default())?;
            let ids = results.as_deref().map(entries::ids_of).transpose()?;
            edits.set(tree, document, ids.map(Bytes::from));
        }
        edits.apply(&mut self.forest, &mut NoSummaries)
    }

    /// Edits the tree `Groups`. Returns each group that a document has or had, and the document.
    fn replace_groups(&mut self, changed: &ChangedDocuments) -> Result<BTreeSet<[Vec<u8>; 2]>> {
        self.prefetch(TreeKind::Groups, &changed.keys)?;
        let mut touched = BTreeSet::new();
        let mut edits = PendingEdits::default();
        for document in &changed.keys {
            let tree = self.tree(TreeKind::Groups, document);
            let old = self.forest.get(tree.root(), document)?;
            let new = changed.entry(TreeKind::Groups, document);
            for group in old.iter().chain(&new).flat_map(|value| entries::groups(value)) {
                touched.insert([group?.to_vec(), document.clone()]);
            }
            edits.set(tree, document, new);
        }
        edits.apply(&mut self.forest, &mut NoSummaries)?;
        Ok(touched)
    }

    /// The edits to the tree `Values` that change anything, and their groups.
    fn changed_values(
        &mut self,
        changed: &ChangedDocuments,
        touched: &BTreeSet<[Vec<u8>; 2]>,
    ) -> Result<(PendingEdits, BTreeSet<Vec<u8>>)> {
        // A scan of a group reads the pages at both of its ends. No input's number starts so high.
        let mut ways = Vec::new();
        for [group, document] in touched {
            let root = self.root(TreeKind::Values, group);
            ways.extend([&document[..], &[], &[u8::MAX]].map(|end| (root, [group, end].concat())));
            ways.push((self.root(TreeKind::Results, group), group.clone()));
        }
        self.forest.prefetch(ways.iter().map(|(root, key)| (*root, &key[..])).collect())?;

        let mut edits = PendingEdits::default();
        let mut groups = BTreeSet::new();
        for parts @ [group, _] in touched {
            let (tree, key) = (self.tree(TreeKind::Values, group), parts.concat());
            let new = changed.entry(TreeKind::Values, &key);
            if self.forest.get(tree.root(), &key)? != new {
                edits.set(tree, &key, new);
                groups.insert(group.clone());
            }
        }
        Ok((edits, groups))
    }

    /// It must come before the group's values are edited.
    fn remove_result_of(&mut self, group: &[u8]) -> Result<()> {
        if let Some(ids) = self.forest.get(self.root(TreeKind::Results, group), group)? {
            return self.remove_results(&ids);
        }
        let root = self.root(TreeKind::Values, group);
        let mut take_first_key = |value: &Bytes| {
            self.old_results.push(entries::split(value)?.0.value()?.into());
            Ok(ControlFlow::Break(()))
        };
        let scan = PrefixScan { prefix: group, takes_summaries: true };
        self.forest.scan(root, scan, &mut take_first_key).map(drop)
    }

    fn reduce(&mut self, groups: &BTreeSet<Vec<u8>>, runtime: &mut dyn Runtime) -> Result<()> {
        let combiner = groups::combiner(self.thread, runtime);
        let mut values = GroupValues::new(self.thread)?;
        let mut edits = PendingEdits::default();
        for group in groups {
            let scan = PrefixScan {
                prefix: group,
                takes_summaries: self.can_take_summaries(group, combiner.as_ref())?,
            };
            let root = self.root(TreeKind::Values, group);
            let mut gather = |value: &Bytes| {
                self.thread.beat()?;
                values.add(&self.order, value).map(ControlFlow::Continue)
            };
            self.forest.scan(root, scan, &mut gather).map(drop)?;
            edits.set(self.tree(TreeKind::Results, group), group, None);
        }

        let mut add_result = |GroupResult { group, key, result }: GroupResult| {
            let ids = entries::unusual_ids(key, result)?;
            edits.set(self.tree(TreeKind::Results, &group), &group, ids.map(Bytes::from));
            self.add_results(result.as_slice())
        };
        self.warnings = values.reduce(runtime, &mut add_result)?;
        edits.apply(&mut self.forest, &mut NoSummaries)
    }

    /// A group with any value that cannot be combined is reduced from its original values.
    fn can_take_summaries(&mut self, group: &[u8], combiner: Option<&Combiner>) -> Result<bool> {
        let Some(combiner) = combiner else { return Ok(false) };
        let mut check = |value: &Bytes| match combiner.takes_all(entries::split(value)?.1) {
            true => Ok(ControlFlow::Continue(())),
            false => Ok(ControlFlow::Break(())),
        };
        let scan = PrefixScan { prefix: group, takes_summaries: true };
        Ok(self.forest.scan(self.root(TreeKind::Values, group), scan, &mut check)?.is_continue())
    }

    fn remove_results(&mut self, ids: &[u8]) -> Result<()> {
        for id in entries::items(ids) {
            self.old_results.push(id?.into());
        }
        Ok(())
    }

    fn add_results(&mut self, results: &[&RawDocument]) -> Result<()> {
        for &result in results {
            let too_many = || Failure::new(FailureKind::Memory, "the results do not fit in memory");
            let bytes = result.as_bytes().len();
            self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(too_many)?;
            self.new_results.push(result.to_owned());
        }
        Ok(())
    }

    fn prefetch(&mut self, kind: TreeKind, keys: &BTreeSet<Vec<u8>>) -> Result<()> {
        let ways = keys.iter().map(|key| (self.root(kind, key), &key[..])).collect();
        self.forest.prefetch(ways)
    }

    fn tree(&self, kind: TreeKind, owner: &[u8]) -> TreeId {
        TreeId::of(kind, owner, self.partitions)
    }

    fn root(&self, kind: TreeKind, owner: &[u8]) -> PageId {
        self.tree(kind, owner).root()
    }
}
