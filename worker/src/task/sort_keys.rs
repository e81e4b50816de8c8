//! Makes for each document or value the bytes by which it sorts.

use bson::RawBsonRef;
use shardmill_common::{Failure, Result, datum, job::Sort, json, key::Order};

use super::thread::SlotThread;

/// Ends a key. It must sort between the bytes that can follow a NUL in text, whether those are
/// inverted or not.
const END: u8 = 0x80;

pub struct SortKeys<'a> {
    pub sort: &'a Sort,
    order: Order,
    /// Follows every key.
    suffix: Vec<u8>,
    key: Vec<u8>,
}

impl<'a> SortKeys<'a> {
    pub fn new(thread: &SlotThread, sort: &'a Sort) -> Result<Self> {
        let mut suffix = Vec::new();
        if sort.fields.is_empty() {
            // A limit alone keeps whatever order the earlier stage gave.
            let task = thread.task.attempt.task;
            suffix.extend(task.set.0.to_be_bytes());
            suffix.extend(task.index.to_be_bytes());
        }
        Ok(Self { sort, order: thread.task.key_order()?, suffix, key: Vec::new() })
    }

    pub fn key_of(&mut self, value: RawBsonRef) -> Result<&[u8]> {
        self.key.clear();
        for field in &self.sort.fields {
            let start = self.key.len();
            self.order.encode(field_of(value, &field.path)?, &mut self.key)?;
            if field.descends {
                for byte in &mut self.key[start..] {
                    *byte = !*byte;
                }
            }
        }
        self.key.push(END);
        self.key.extend_from_slice(&self.suffix);
        Ok(&self.key)
    }
}

pub fn field_of<'a>(value: RawBsonRef<'a>, path: &str) -> Result<RawBsonRef<'a>> {
    match value {
        _ if path.is_empty() => Ok(value),
        RawBsonRef::Document(document) => datum::at_path(document, path),
        _ => Err(Failure::job_code(format!(
            "the value {} is no document, so it cannot be sorted by {path}; emit a document, or \
             set shardmill.reduce.sort to 1 or -1",
            json::brief(value)
        ))),
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;
    use proptest::{prelude::*, test_runner::RngSeed};
    use shardmill_common::job::SortField;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn keys_sort_as_their_fields_do_in_either_direction(
            rows: [[u8; 2]; 2],
            descends: [bool; 2],
        ) {
            let text = |seed: u8| ["", "\0", "a", "a\0", "a\0b", "ab"][usize::from(seed) % 6];
            let fields = vec![
                SortField { path: "x".into(), descends: descends[0] },
                SortField { path: "y".into(), descends: descends[1] },
            ];
            let sort = Sort { fields, limit: None };
            let mut keys =
                SortKeys { sort: &sort, order: Order::default(), suffix: vec![], key: vec![] };
            let [a, b] = rows.map(|[x, y]| {
                let document = rawdoc! {"x": text(x), "y": text(y)};
                keys.key_of(RawBsonRef::Document(&document)).unwrap().to_vec()
            });
            let by = |field: usize| {
                let order = text(rows[0][field]).cmp(text(rows[1][field]));
                if descends[field] { order.reverse() } else { order }
            };
            prop_assert_eq!(a.cmp(&b), by(0).then(by(1)));
        }
    }
}
