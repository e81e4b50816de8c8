//! Versions 1 and 2 of a job's fingerprint. Both are frozen.
//!
//! Journals and `_SUCCESS` files hold fingerprints, and a rerun with the same `--id` is recognised
//! by its own being equal. A fingerprint is the XXH3 of a BSON document, so every name, type and
//! position below counts. A change needs a new version beside these.
//!
//! Version 2 starts with `2:`. It hashes the same document, but without the login and options of
//! any text that is a MongoDB URI, so that no password can be guessed from it. It also counts the
//! `modules` of a job's code, which the first release did not send.

use std::collections::BTreeMap;

use bson::{Bson, Document, doc};

use super::{Method, Origin, Shape, Sort};
use crate::{ids::StageId, uri::DatabaseUri};

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    One,
    Two,
}

/// A whole job, or the share of a pipeline's settings that one stage or side sees.
#[derive(Clone, Default)]
pub struct PartV1 {
    pub inputs: Vec<Bson>,
    pub code: Document,
    pub output: Option<Vec<String>>,
    pub parameters: BTreeMap<String, String>,
    pub collation: Option<Document>,
    pub shape: Shape,
    pub value_order: Option<Sort>,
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
    pub fn fingerprint(&self, version: Version) -> String {
        let input = match &self.inputs[..] {
            [only] => only.clone(),
            several => Bson::Array(several.into()),
        };
        let parameters = self.parameters.iter().flat_map(|(name, value)| [name, value]);
        let mut code = self.code.clone();
        if version == Version::One {
            code.remove("modules");
        }
        let mut document = doc! {
            "input": input,
            "code": code,
            "output": &self.output,
            "parameters": parameters.collect::<Vec<_>>(),
        };
        if let Some(collation) = &self.collation {
            document.insert("collation", collation);
        }
        if self.shape == Shape::Fields {
            document.insert("shape", "fields");
        }
        if let Some(order) = &self.value_order {
            document.insert("value_order", order.identity());
        }
        if !self.stages.is_empty() {
            let stages: Vec<_> =
                self.stages.iter().map(|stage| stage.to_document(version)).collect();
            document.insert("stages", stages);
        }
        let prefix = match version {
            Version::One => "",
            Version::Two => {
                document.iter_mut().for_each(|(_, value)| drop_logins(value));
                "2:"
            }
        };
        let bytes = document.to_vec().unwrap_or_default();
        format!("{prefix}{:016x}", xxhash_rust::xxh3::xxh3_64(&bytes))
    }
}

fn drop_logins(value: &mut Bson) {
    match value {
        Bson::String(text) => {
            if let Ok(uri) = DatabaseUri::parse(text) {
                *text = uri.to_string();
            }
        }
        Bson::Array(elements) => elements.iter_mut().for_each(drop_logins),
        Bson::Document(fields) => fields.iter_mut().for_each(|(_, field)| drop_logins(field)),
        _ => {}
    }
}

impl StageV1 {
    fn to_document(&self, version: Version) -> Document {
        let mut parts = vec![self.reduce.fingerprint(version)];
        let mut from = Vec::new();
        for (origin, part) in &self.feeds {
            parts.push(part.fingerprint(version));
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
        Method::Sort(sort) => doc! {"Sort": sort.identity()}.into(),
    }
}
