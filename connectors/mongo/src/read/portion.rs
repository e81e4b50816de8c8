//! What one task reads.

use shardmill_common::{Result, Spec};

use crate::planned::{CollectionScan, CollectionSplit, RecordRange};

pub enum Portion {
    Splits(Vec<CollectionSplit>),
    Scan(CollectionScan),
}

impl Portion {
    pub fn decode(specs: &[Spec]) -> Result<Self> {
        if let [only] = specs
            && let Ok(scan) = only.decode()
        {
            return Ok(Self::Scan(scan));
        }
        Ok(Self::Splits(specs.iter().map(Spec::decode).collect::<Result<_, _>>()?))
    }

    pub fn records(&self) -> Option<&RecordRange> {
        match self {
            Self::Scan(scan) => scan.extent.records(),
            Self::Splits(_) => None,
        }
    }
}
