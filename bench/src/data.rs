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
    /// Visits to a web site, with nested and untidy fields, sharded by a hash of `_id`.
    Visits,
}

impl Dataset {
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Events => "events",
            Self::HashedEvents => "events_hashed",
            Self::Visits => "visits",
        }
    }

    pub fn documents(self, scale: f64) -> i32 {
        let is_large = matches!(self, Self::Events | Self::HashedEvents);
        (scale * if is_large { 2_000_000.0 } else { 500_000.0 }) as i32
    }

    /// What a `find` through mongos needs in order to read the first shard, or the second.
    pub fn filter_for(self, shard: usize, scale: f64) -> Document {
        let middle = self.documents(scale) / 2;
        match (self, shard) {
            // No filter selects a hashed range, so the first cursor reads both shards.
            (Self::HashedEvents | Self::Visits, 0) => doc! {},
            (Self::HashedEvents | Self::Visits, _) => doc! {"_id": {"$in": []}},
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
            Self::HashedEvents => load_hashed(testbed, &namespace, events(count)).await,
            Self::Visits => load_hashed(testbed, &namespace, visits(count)).await,
        }
    }
}

pub async fn load_hashed(
    testbed: &Testbed<'_>,
    namespace: &str,
    documents: impl Iterator<Item = Document>,
) -> Result<()> {
    testbed.admin_command(doc! {"shardCollection": namespace, "key": {"_id": "hashed"}}).await?;
    sample::insert(&testbed.servers, &testbed.cluster, namespace, documents).await
}

fn visits(count: i32) -> impl Iterator<Item = Document> {
    const SECTIONS: [&str; 6] = ["News", "sport", "Weather", "shop", "help", "Blog"];
    let mut random = fastrand::Rng::with_seed(3);
    (0..count).map(move |id| {
        let mut views = Vec::new();
        for _ in 0..random.usize(..6) {
            let section = SECTIONS[random.usize(..SECTIONS.len())];
            let path = format!("/{section}/{}?page={}", random.u32(..500), random.u32(1..4));
            views.push(match random.u32(..20) {
                0 => doc! {"path": path},
                1 => doc! {"path": path, "seconds": random.i64(1..300)},
                _ => doc! {"path": path, "seconds": random.i32(1..300)},
            });
        }
        let mut visit = doc! {
            "_id": id,
            "visitor": {"id": format!("v{}", random.i32(0..=count / 25)), "returning": random.bool()},
            "began": DateTime::from_millis(START_OF_1990_MS + i64::from(id) * EVENT_EVERY_MS),
            "agent": "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
        };
        if !views.is_empty() {
            visit.insert("views", views);
        }
        visit
    })
}

pub fn lines(count: i32) -> impl Iterator<Item = Document> {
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
    (0..count).map(move |id| event(id, count, &mut random))
}

/// One of `count` events.
pub fn event(id: i32, count: i32, random: &mut fastrand::Rng) -> Document {
    let at = DateTime::from_millis(START_OF_1990_MS + i64::from(id) * EVENT_EVERY_MS);
    let user = format!("u{}", random.i32(0..=count / EVENTS_PER_USER));
    let mut event = doc! {"_id": id, "at": at, "user": user, "dayOfWeek": "TUESDAY"};
    for term in TERMS {
        event.insert(term, f64::from(random.u32(100..900)) / 100.0);
    }
    event
}
