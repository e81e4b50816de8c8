//! Version 1 of a job's fingerprint. It is frozen.
//!
//! Journals and `_SUCCESS` files hold fingerprints, and a rerun with the same `--id` is recognised
//! by its own being equal. A fingerprint is the XXH3 of a BSON document, so every name, type and
//! position below counts. A change needs a new version beside this one.

use std::collections::BTreeMap;

use bson::{Bson, Document, doc};

use super::{Method, Origin, Shape};
use crate::ids::StageId;

/// A whole job, or the share of a pipeline's settings that one stage or side sees.
#[derive(Clone, Default)]
pub struct PartV1 {
    pub inputs: Vec<Bson>,
    pub code: Document,
    pub output: Option<Vec<String>>,
    pub parameters: BTreeMap<String, String>,
    pub collation: Option<Document>,
    pub shape: Shape,
    /// Of a pipeline as a whole.
    pub stages: Vec<StageV1>,
}

#[derive(Clone)]
pub struct StageV1 {
    pub name: String,
    pub reduce: PartV1,
    pub feeds: Vec<(Origin, PartV1)>,
    pub lookups: Vec<StageId>,
    pub method: Method,
}

impl PartV1 {
    pub fn fingerprint(&self) -> String {
        let input = match &self.inputs[..] {
            [only] => only.clone(),
            several => Bson::Array(several.into()),
        };
        let parameters = self.parameters.iter().flat_map(|(name, value)| [name, value]);
        let mut document = doc! {
            "input": input,
            "code": &self.code,
            "output": &self.output,
            "parameters": parameters.collect::<Vec<_>>(),
        };
        if let Some(collation) = &self.collation {
            document.insert("collation", collation);
        }
        if self.shape == Shape::Fields {
            document.insert("shape", "fields");
        }
        if !self.stages.is_empty() {
            let stages: Vec<_> = self.stages.iter().map(StageV1::to_document).collect();
            document.insert("stages", stages);
        }
        let bytes = document.to_vec().unwrap_or_default();
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&bytes))
    }
}

impl StageV1 {
    fn to_document(&self) -> Document {
        let mut parts = vec![self.reduce.fingerprint()];
        let mut from = Vec::new();
        for (origin, part) in &self.feeds {
            parts.push(part.fingerprint());
            from.push(match origin {
                Origin::Stage(stage) => stage.0 as i64,
                Origin::Inputs(_) => -1,
            });
        }
        let lookups: Vec<_> = self.lookups.iter().map(|stage| stage.0 as i64).collect();
        doc! {
            "name": &self.name,
            "jobs": parts,
            "from": from,
            "lookups": lookups,
            "method": method_v1(&self.method),
        }
    }
}

fn method_v1(method: &Method) -> Bson {
    match method {
        Method::Plain => "Plain".into(),
        Method::Union => "Union".into(),
        Method::Join(join) => {
            let mut sides = Vec::new();
            for side in &join.sides {
                sides.push(doc! {
                    "name": &side.name,
                    "is_required": side.is_required,
                    "is_broadcast": side.is_broadcast,
                });
            }
            doc! {"Join": {"sides": sides}}.into()
        }
        Method::Sort(sort) => {
            let fields = sort.fields.iter().map(|field| bson::bson!([&field.path, field.descends]));
            let fields: Vec<_> = fields.collect();
            let limit = sort.limit.map(|limit| limit as i64);
            doc! {"Sort": {"fields": fields, "limit": limit}}.into()
        }
    }
}
