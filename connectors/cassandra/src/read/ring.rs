//! Cuts the ring of tokens into ranges, by arithmetic alone.

use serde::{Deserialize, Serialize};
use shardmill_common::plan::MAX_SPLITS;

use super::input::SplitSize;

/// Servers know nothing of the size of rows that they have not flushed, so a table that seems empty
/// is still cut finely enough to keep every slot busy.
const MIN_PIECES: u64 = 64;
/// Each range of the ring adds at most one more.
const MAX_PIECES: u64 = MAX_SPLITS / 2;

/// The tokens above `after`, as far as `up_to`. It never wraps, since a query for a range that does
/// finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenRange {
    pub after: i64,
    pub up_to: i64,
}

impl TokenRange {
    /// No key has the least token.
    pub const ALL: Self = Self { after: i64::MIN, up_to: i64::MAX };
    pub const NONE: Self = Self { after: 0, up_to: 0 };

    /// How much of the ring it is. For a range that wraps, as servers report them, it is right too.
    pub fn share(self) -> f64 {
        let width = self.up_to.wrapping_sub(self.after) as u64;
        width as f64 / u64::MAX as f64
    }

    /// Even parts, of a size that would cut the whole ring into `pieces`.
    pub fn cut(self, pieces: u64) -> impl Iterator<Item = Self> {
        let width = i128::from(self.up_to) - i128::from(self.after);
        let parts = ((self.share() * pieces as f64).ceil() as i128).clamp(1, width.max(1));
        let bound = move |part: i128| (i128::from(self.after) + width * part / parts) as i64;
        (0..parts).map(move |part| Self { after: bound(part), up_to: bound(part + 1) })
    }
}

/// The ranges between the nodes' `tokens`. Each has the replicas of its last token.
pub fn ranges(mut tokens: Vec<i64>) -> Vec<TokenRange> {
    tokens.extend([i64::MIN, i64::MAX]);
    tokens.sort_unstable();
    tokens.dedup();
    tokens.windows(2).map(|pair| TokenRange { after: pair[0], up_to: pair[1] }).collect()
}

/// What a node believes one of its ranges to hold.
pub struct RangeEstimate {
    pub range: TokenRange,
    pub partitions: i64,
    pub mean_bytes: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TableSize {
    pub partitions: u64,
    pub bytes: u64,
}

impl TableSize {
    /// Tokens are hashes, so the ranges that are known stand for the others.
    pub fn of(estimates: &[RangeEstimate]) -> Self {
        let (mut share, mut partitions, mut bytes) = (0.0, 0.0, 0.0);
        for estimate in estimates {
            share += estimate.range.share();
            partitions += estimate.partitions.max(0) as f64;
            bytes += estimate.partitions.max(0) as f64 * estimate.mean_bytes.max(0) as f64;
        }
        if share == 0.0 {
            return Self::default();
        }
        // Sizes are added up and stored as signed numbers.
        let whole = |known: f64| ((known / share) as u64).min(1 << 56);
        Self { partitions: whole(partitions), bytes: whole(bytes) }
    }

    pub fn pieces(self, split: SplitSize) -> u64 {
        let wanted = match split {
            SplitSize::Bytes(bytes) => self.bytes.div_ceil(bytes),
            SplitSize::Partitions(partitions) => self.partitions.div_ceil(partitions),
        };
        wanted.clamp(MIN_PIECES, MAX_PIECES)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn no_estimate_makes_a_plan_too_small_or_too_large() {
        for (number, expected) in [(0, MIN_PIECES), (-1, MIN_PIECES), (i64::MAX, MAX_PIECES)] {
            let range = TokenRange { after: 5, up_to: -5 };
            let size =
                TableSize::of(&[RangeEstimate { range, partitions: number, mean_bytes: number }]);
            assert_eq!(size.pieces(SplitSize::Bytes(1 << 20)), expected);
        }
    }

    #[test]
    fn known_ranges_stand_for_the_whole_ring() {
        let range = TokenRange { after: 0, up_to: 1 << 62 };
        let size = TableSize::of(&[RangeEstimate { range, partitions: 100, mean_bytes: 10 }]);
        assert_eq!(size, TableSize { partitions: 400, bytes: 4000 });
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pieces_tile_the_ring(
            tokens in prop::collection::vec(
                prop_oneof![any::<i64>(), -2..2_i64, i64::MIN..i64::MIN + 3, i64::MAX - 2..=i64::MAX],
                0..40,
            ),
            pieces in 1..=1000_u64,
        ) {
            let mut reached = i64::MIN;
            let mut count = 0;
            for piece in ranges(tokens.clone()).into_iter().flat_map(|range| range.cut(pieces)) {
                prop_assert!(piece.after == reached && piece.up_to > reached);
                prop_assert!(tokens.iter().all(|&token| token <= reached || token >= piece.up_to));
                reached = piece.up_to;
                count += 1;
            }
            prop_assert_eq!(reached, i64::MAX);
            prop_assert!(count >= pieces && count <= pieces + tokens.len() as u64 + 1);
        }
    }
}
