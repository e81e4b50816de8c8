use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap},
    ops::ControlFlow,
};

use bytes::Bytes;
use proptest::prelude::*;
use shardmill_common::Result;
use shardmill_connectors::incremental::PageId;

use super::{page::Page, *};

const ROOT: PageId = 0;

#[derive(Default)]
struct Stored {
    pages: HashMap<PageId, Vec<u8>>,
    next_id: PageId,
    loads: Cell<usize>,
}

impl PageSource for Stored {
    fn load(&self, ids: &[PageId], _: usize) -> Result<Vec<(PageId, Vec<u8>)>> {
        self.loads.set(self.loads.get() + ids.len());
        Ok(ids.iter().map(|id| (*id, self.pages[id].clone())).collect())
    }
}

/// Adds up the values of a group, which is a key's first byte.
struct Sums;

impl Summariser for Sums {
    fn summarise(&mut self, entries: &[TreeEntry]) -> Result<Vec<u8>> {
        let is_term = |it: &TreeEntry| it.key[0] == entries[0].key[0] && !it.value.is_empty();
        if !entries.iter().all(is_term) {
            return Ok(Vec::new());
        }
        Ok(entries.iter().map(|it| number(&it.value)).sum::<u64>().to_le_bytes().into())
    }
}

fn number(value: &[u8]) -> u64 {
    u64::from_le_bytes(value.try_into().unwrap())
}

fn key(group: u8, member: u32, padding: usize) -> Bytes {
    [&[group][..], &member.to_be_bytes(), &vec![0; padding]].concat().into()
}

fn build(entries: &BTreeMap<Bytes, u64>) -> Stored {
    let mut stored = Stored { next_id: 1 << 32, ..Stored::default() };
    let mut builder = TreeBuilder::new(ROOT);
    for (key, value) in entries {
        let entry = TreeEntry::new(key.clone(), value.to_le_bytes().to_vec());
        stored.pages.extend(builder.push(entry, &mut Sums).unwrap());
    }
    stored.pages.extend(builder.finish(&mut Sums).unwrap());
    stored
}

/// Returns how many pages were written.
fn apply(stored: &mut Stored, changes: &BTreeMap<Bytes, Option<u64>>) -> usize {
    let edit = |(key, value): (&Bytes, &Option<u64>)| Edit {
        key: key.clone(),
        value: value.map(|it| it.to_le_bytes().to_vec().into()),
    };
    let mut forest = Forest::new(&*stored, stored.next_id, usize::MAX);
    forest.prefetch(changes.keys().map(|key| (ROOT, &key[..])).collect()).unwrap();
    forest.edit(ROOT, &Vec::from_iter(changes.iter().map(edit)), &mut Sums).unwrap();
    let changes = forest.into_changes();
    let written = changes.written.len();
    stored.next_id = changes.next_id;
    stored.pages.extend(changes.written);
    changes.removed.iter().for_each(|id| drop(stored.pages.remove(id)));
    written
}

fn scan(stored: &Stored, group: u8, takes_summaries: bool) -> Vec<u64> {
    let mut values = Vec::new();
    let mut visit = |value: &Bytes| {
        values.push(number(value));
        Ok(ControlFlow::Continue(()))
    };
    let scan = PrefixScan { prefix: &[group], takes_summaries };
    assert!(Forest::new(stored, 0, usize::MAX).scan(ROOT, scan, &mut visit).unwrap().is_continue());
    values
}

fn reachable(stored: &Stored, id: PageId) -> usize {
    let page = Page::decode(&stored.pages[&id]).unwrap();
    let children = page.entries.iter().filter(|_| !page.is_leaf);
    1 + children.map(|entry| reachable(stored, entry.child)).sum::<usize>()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_tree_agrees_with_a_map_after_any_edits(
        padding in prop::sample::select(vec![0, 700, 5000]),
        built in 0..400_u32,
        runs in prop::collection::vec((0..4_u8, 0..400_u32, 1..300_u32, prop::option::of(0..99_u64)), 1..12),
    ) {
        let mut model: BTreeMap<_, _> =
            (0..built).map(|it| (key((it % 3) as u8, it, padding), u64::from(it))).collect();
        let mut stored = build(&model);
        for (group, first, count, value) in runs {
            let changes: BTreeMap<_, _> =
                (first..first + count).map(|it| (key(group, it, padding), value)).collect();
            apply(&mut stored, &changes);
            for (key, value) in changes {
                let found = Forest::new(&stored, 0, usize::MAX).get(ROOT, &key).unwrap();
                prop_assert_eq!(found.as_deref().map(number), value);
                model.remove(&key);
                model.extend(value.map(|value| (key, value)));
            }
            for group in 0..5 {
                let of_group = model.iter().filter(|(key, _)| key[0] == group);
                let expected: Vec<_> = of_group.map(|(_, value)| *value).collect();
                prop_assert_eq!(scan(&stored, group, true).iter().sum::<u64>(), expected.iter().sum::<u64>());
                prop_assert_eq!(scan(&stored, group, false), expected);
            }
            prop_assert_eq!(reachable(&stored, ROOT), stored.pages.len());
        }
    }

    #[test]
    fn a_damaged_page_is_no_panic(at in 0..40_usize, byte: u8, length in 0..40_usize) {
        let mut stored = Page::new(false, vec![TreeEntry::new("key", "value")]).encode();
        let at = at % stored.len();
        stored[at] = byte;
        stored.truncate(length.max(at));
        prop_assert!(Page::decode(&stored).map_or(true, |page| page.bytes() < 1000));
    }
}

#[test]
fn a_change_to_a_large_group_touches_a_page_at_each_level() {
    let mut stored = build(&(0..100_000).map(|it| (key(1, it, 0), 1)).collect());
    assert_eq!(apply(&mut stored, &[(key(1, 5, 0), Some(2))].into()), 3);
    assert_eq!(scan(&stored, 1, true).iter().sum::<u64>(), 100_001);
    assert_eq!(stored.loads.get(), 4);
}

#[test]
fn a_page_of_version_1_is_read() {
    let stored = b"\x14\0\0\0\xf0\x05\0\x01\0\0\0\x02\0\0\0kvv\x07\0\0\0\0\0\0\0";
    let entry = TreeEntry { child: 7, ..TreeEntry::new("k", "vv") };
    assert_eq!(Page::decode(stored), Ok(Page::new(false, vec![entry])));
}
