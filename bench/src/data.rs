//! The benchmark's collections, made up from a fixed seed, half on each shard.

use bson::{DateTime, Document, doc};
use shardmill_common::Result;
use shardmill_sandbox::sample;

use crate::testbed::{DATABASE, Testbed};

pub const EVENTS_PER_USER: i32 = 10;
const VOCABULARY: usize = 50_000;
const WORDS_PER_LINE: usize = 20;
const TERMS: [&str; 8] =
    ["bc1Year", "bc2Year", "bc3Year", "bc5Year", "bc7Year", "bc10Year", "bc20Year", "bc30Year"];
const START_OF_1990_MS: i64 = 631_152_000_000;
const EVENT_EVERY_MS: i64 = 300_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dataset {
    /// Lines of words whose frequencies follow Zipf's law.
    Text,
    /// A time, a user and eight rates.
    Events,
    /// The same events, sharded by a hash of `_id`.
    HashedEvents,
}

impl Dataset {
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Events => "events",
            Self::HashedEvents => "events_hashed",
        }
    }

    pub fn documents(self, scale: f64) -> i32 {
        (scale * if self == Self::Text { 500_000.0 } else { 2_000_000.0 }) as i32
    }

    /// What a `find` through mongos needs in order to read the first shard, or the second.
    pub fn filter_for(self, shard: usize, scale: f64) -> Document {
        let middle = self.documents(scale) / 2;
        match (self, shard) {
            // No filter selects a hashed range, so the first cursor reads both shards.
            (Self::HashedEvents, 0) => doc! {},
            (Self::HashedEvents, _) => doc! {"_id": {"$in": []}},
            (_, 0) => doc! {"_id": {"$lt": middle}},
            _ => doc! {"_id": {"$gte": middle}},
        }
    }

    pub async fn load(self, testbed: &Testbed<'_>) -> Result<()> {
        let Testbed { servers, cluster, scale, .. } = testbed;
        let namespace = format!("{DATABASE}.{}", self.name());
        let count = self.documents(*scale);
        let middle = (count / 2).into();
        eprintln!("loading {count} documents into {}", self.name());
        match self {
            Self::Text => {
                sample::load_in_halves(servers, cluster, &namespace, middle, lines(count)).await
            }
            Self::Events => {
                sample::load_in_halves(servers, cluster, &namespace, middle, events(count)).await
            }
            Self::HashedEvents => {
                let shard = doc! {"shardCollection": &namespace, "key": {"_id": "hashed"}};
                testbed.admin_command(shard).await?;
                sample::insert(servers, cluster, &namespace, events(count)).await
            }
        }
    }
}

fn lines(count: i32) -> impl Iterator<Item = Document> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut words: Vec<String> = Vec::new();
    // That of each word together with the words before it.
    let mut weights = Vec::new();
    let mut total_weight = 0.0;
    for rank in 1..=VOCABULARY {
        words.push((0..random.usize(2..=10)).map(|_| random.lowercase()).collect());
        total_weight += 1.0 / rank as f64;
        weights.push(total_weight);
    }
    (0..count).map(move |id| {
        let mut line = Vec::new();
        for _ in 0..WORDS_PER_LINE {
            let drawn = random.f64() * total_weight;
            line.push(words[weights.partition_point(|&weight| weight < drawn)].as_str());
        }
        doc! {"_id": id, "x": line.join(" ")}
    })
}

pub fn events(count: i32) -> impl Iterator<Item = Document> {
    let mut random = fastrand::Rng::with_seed(2);
    (0..count).map(move |id| {
        let at = DateTime::from_millis(START_OF_1990_MS + i64::from(id) * EVENT_EVERY_MS);
        let user = format!("u{}", random.i32(0..=count / EVENTS_PER_USER));
        let mut event = doc! {"_id": id, "at": at, "user": user, "dayOfWeek": "TUESDAY"};
        for term in TERMS {
            event.insert(term, f64::from(random.u32(100..900)) / 100.0);
        }
        event
    })
}
