//! The benchmark's collections, made up from a fixed seed, half on each shard.

use bson::{DateTime, Document, doc};
use shardmill_common::Result;
use shardmill_sandbox::{Servers, Sharded, sample};

pub const DATABASE: &str = "bench";
const VOCABULARY: usize = 50_000;
const WORDS_PER_LINE: usize = 20;
const TERMS: [&str; 8] =
    ["bc1Year", "bc2Year", "bc3Year", "bc5Year", "bc7Year", "bc10Year", "bc20Year", "bc30Year"];
const START_OF_1990_MS: i64 = 631_152_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dataset {
    /// Lines of words whose frequencies follow Zipf's law.
    Text,
    /// A time, a user and eight rates, with ten events for each user.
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

    /// What a `find` through mongos needs in order to read the first or the second half of it.
    pub fn half(self, half: usize, scale: f64) -> Document {
        match (self, half) {
            // No filter selects a hashed range, so one cursor reads it all, each shard in its natural order.
            (Self::HashedEvents, 0) => doc! {},
            (Self::HashedEvents, _) => doc! {"filter": {"_id": {"$in": []}}},
            (_, 0) => doc! {"filter": {"_id": {"$lt": self.documents(scale) / 2}}},
            _ => doc! {"filter": {"_id": {"$gte": self.documents(scale) / 2}}},
        }
    }

    pub async fn load(self, servers: &Servers<'_>, cluster: &Sharded, scale: f64) -> Result<()> {
        let (namespace, count) = (format!("{DATABASE}.{}", self.name()), self.documents(scale));
        match self {
            Self::Text => {
                sample::load_in_halves(
                    servers,
                    cluster,
                    &namespace,
                    (count / 2).into(),
                    lines(count),
                )
                .await
            }
            Self::Events => {
                sample::load_in_halves(
                    servers,
                    cluster,
                    &namespace,
                    (count / 2).into(),
                    events(count),
                )
                .await
            }
            Self::HashedEvents => {
                let shard = doc! {"shardCollection": &namespace, "key": {"_id": "hashed"}};
                servers.command(&cluster.routers[0], "admin", shard).await?;
                sample::insert(servers, cluster, &namespace, events(count)).await
            }
        }
    }
}

fn lines(count: i32) -> impl Iterator<Item = Document> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut new_word = || (0..random.usize(2..=10)).map(|_| random.lowercase()).collect::<String>();
    let (mut words, mut total_weight) = (Vec::new(), 0.0);
    for rank in 1..=VOCABULARY {
        total_weight += 1.0 / rank as f64;
        words.push((total_weight, new_word()));
    }
    (0..count).map(move |id| {
        let line = [(); WORDS_PER_LINE].map(|()| {
            let drawn = random.f64() * total_weight;
            words[words.partition_point(|(weight_so_far, _)| *weight_so_far < drawn)].1.as_str()
        });
        doc! {"_id": id, "x": line.join(" ")}
    })
}

fn events(count: i32) -> impl Iterator<Item = Document> {
    let mut random = fastrand::Rng::with_seed(2);
    (0..count).map(move |id| {
        let at = DateTime::from_millis(START_OF_1990_MS + i64::from(id) * 300_000);
        let user = format!("u{}", random.i32(0..=count / 10));
        let mut event = doc! {"_id": id, "at": at, "user": user, "dayOfWeek": "TUESDAY"};
        event.extend(
            TERMS.map(|term| (term.to_owned(), (f64::from(random.u32(100..900)) / 100.0).into())),
        );
        event
    })
}
