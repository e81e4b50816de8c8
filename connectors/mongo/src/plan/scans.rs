//! Offers collection scans for a site, if they cost its servers less than its index ranges do.
//!
//! No scan reads more than the job's `shardmill.scan.max_size`, which bounds what a lost task
//! repeats. A server that is read directly has its collection cut by record id to keep to that.
//! Through mongos it cannot be cut, so a larger shard is read by index ranges.

use bson::doc;
use mongodb::options::ReadPreference;
use shardmill_common::{Result, Spec, plan::Scan};

use super::{
    cost,
    cuts::{CutIndex, Cuts, SizedSplit},
    facts::InputFacts,
    key_scan::{self, KeyFilter},
};
use crate::{
    clients::Clients,
    connection::Deployment,
    locality::Site,
    planned::{CollectionScan, RecordRange, ScanExtent, ShardVersion},
    record_ids,
};

pub struct ScanPlanner<'a> {
    clients: &'a Clients,
    facts: &'a InputFacts<'a>,
    along: &'a CutIndex,
    max_bytes: u64,
}

/// One site, and what the two ways of reading it have to go through.
struct SiteLoad<'a> {
    site: &'a Site,
    /// All that its servers hold of the collection, which is what scans examine.
    stored_documents: u64,
    stored_bytes: u64,
    /// What following the index would cost.
    index_cost: f64,
}

impl SiteLoad<'_> {
    fn pays_at(&self, cost_per_document: f64) -> bool {
        cost::CURSOR + cost_per_document * (self.stored_documents as f64) < self.index_cost
    }
}

impl<'a> ScanPlanner<'a> {
    /// `None` if no site may be scanned.
    pub async fn new(
        clients: &'a Clients,
        facts: &'a InputFacts<'a>,
        cuts: &'a Cuts,
    ) -> Option<Self> {
        let input = facts.input;
        let max_bytes = input.max_scan_bytes?;
        let along = cuts.along.as_ref()?;
        let is_left_to_us = input.read_chunks && input.split_key.is_none() && !input.is_confined();
        // A scan of a capped collection can lose its place, and a secondary must hold a snapshot
        // for as long as each cursor is open.
        let is_safe =
            !facts.collection.is_capped() && facts.reader.preference == ReadPreference::Primary;
        if !is_left_to_us || !is_safe || along.index.is_clustered() {
            return None;
        }
        // A server with `notablescan` refuses even to explain a scan that has a filter.
        let scan = doc! {
            "find": &facts.collection.name,
            "filter": {"_id": {"$exists": true}},
            "hint": {"$natural": 1},
        };
        facts.reader.explain(scan).await.ok()?;
        Some(Self { clients, facts, along, max_bytes })
    }

    /// Either none, or scans that read the same documents as `splits`, which are all of `site`'s.
    pub async fn scans(&self, site: &Site, splits: &[&SizedSplit]) -> Result<Vec<Scan>> {
        let bytes: u64 = splits.iter().map(|split| split.bytes).sum();
        let cursors = splits.iter().map(|split| split.spec.parts.len()).sum();
        let load = self.load(site, self.index_cost(bytes as f64, cursors));
        let extents = if site.remote.is_direct() {
            self.of_shard_directly(&load).await
        } else if self.facts.deployment != Deployment::Sharded {
            self.without_mongos(&load).await
        } else {
            Vec::from_iter(self.through_mongos(&load, splits))
        };

        let bytes = bytes / extents.len().max(1) as u64;
        let mut scans = Vec::new();
        for extent in extents {
            let scan = CollectionScan { extent, shard_version: self.shard_version(site).cloned() };
            scans.push(Scan { bytes, spec: Spec::new(&scan)? });
        }
        Ok(scans)
    }

    fn load<'s>(&self, site: &'s Site, index_cost: f64) -> SiteLoad<'s> {
        let mut load = SiteLoad { site, stored_documents: 0, stored_bytes: 0, index_cost };
        for size in &self.facts.sizes {
            if site.shard.is_none() || size.shard == site.shard {
                load.stored_documents += size.documents;
                load.stored_bytes += size.bytes;
            }
        }
        load
    }

    fn index_cost(&self, bytes: f64, cursors: usize) -> f64 {
        let documents = bytes / self.facts.document_bytes().max(1) as f64;
        documents * cost::of_index(&self.along.index) + cursors as f64 * cost::CURSOR
    }

    fn shard_version(&self, site: &Site) -> Option<&ShardVersion> {
        self.facts.sharding.as_ref()?.versions.get(site.shard.as_ref()?)
    }

    async fn of_shard_directly(&self, load: &SiteLoad<'_>) -> Vec<ScanExtent> {
        let cost = cost::STORED_ORDER + cost::OWNERSHIP;
        if self.shard_version(load.site).is_none() || !load.pays_at(cost) {
            return Vec::new();
        }
        if load.stored_bytes <= self.max_bytes {
            return vec![ScanExtent::Shard { records: None }];
        }
        let ranges = self.record_ranges(load, cost).await.into_iter();
        ranges.map(|range| ScanExtent::Shard { records: Some(range) }).collect()
    }

    async fn without_mongos(&self, load: &SiteLoad<'_>) -> Vec<ScanExtent> {
        if load.stored_bytes <= self.max_bytes {
            return Vec::from_iter(whole(load));
        }
        let ranges = self.record_ranges(load, cost::STORED_ORDER).await;
        ranges.into_iter().map(ScanExtent::Records).collect()
    }

    /// None if the site cannot be cut by record id, or if that does not pay.
    async fn record_ranges(&self, load: &SiteLoad<'_>, cost: f64) -> Vec<RecordRange> {
        // A server knows no last record. It stops when a batch is full, and with a filter that may
        // be long after the range has ended.
        let ends_promptly = self.facts.input.query.is_empty();
        let Some(primary) = load.site.local.first() else { return Vec::new() };
        if !ends_promptly || !load.pays_at(cost + cost::RESUME_TOKEN) {
            return Vec::new();
        }
        let count = load.stored_bytes.div_ceil(self.max_bytes);
        let span = load.stored_documents.div_ceil(count);
        let ranges = record_ids::cut(self.clients, self.facts.input, &primary.route, span).await;
        ranges.unwrap_or_else(|error| {
            tracing::debug!(error = %error.failure, "the collection cannot be cut by record id");
            Vec::new()
        })
    }

    fn through_mongos(&self, load: &SiteLoad, splits: &[&SizedSplit]) -> Option<ScanExtent> {
        if load.stored_bytes > self.max_bytes {
            return None;
        }
        let is_only_site = !self.along.follows_chunks || self.facts.only_shard().is_some();
        if is_only_site {
            return whole(load);
        }
        // A collation would change which keys the filter matches.
        if self.facts.filter_collation().is_some() {
            return None;
        }
        let scan = key_scan::plan(self.along, splits)?;
        let cost_of = |filter: &KeyFilter| {
            let examined =
                if filter.is_broadcast { self.facts.documents() } else { load.stored_documents };
            cost::CURSOR + examined as f64 * (cost::STORED_ORDER + filter.cost)
        };
        let cheapest = scan.filters.into_iter().min_by(|a, b| cost_of(a).total_cmp(&cost_of(b)))?;
        if cost_of(&cheapest) + self.index_cost(scan.rest_bytes, scan.rest.len()) >= load.index_cost
        {
            return None;
        }
        Some(ScanExtent::Keys { filter: cheapest.filter, rest: scan.rest })
    }
}

/// For a site that has all of the input.
fn whole(load: &SiteLoad) -> Option<ScanExtent> {
    load.pays_at(cost::STORED_ORDER).then(|| ScanExtent::Keys { filter: doc! {}, rest: Vec::new() })
}
