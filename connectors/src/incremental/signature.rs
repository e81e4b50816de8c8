//! Tells whether a stored state was made by the same job from the same inputs and, if not, why.
//!
//! Signatures are stored. Changing a name, or what is hashed under it, rebuilds every target.

use bson::{Bson, bson, doc};
use shardmill_common::{
    Result,
    job::{Combine, Job},
    plan::{CodeContext, Signature},
};
use xxhash_rust::xxh3::xxh3_64;

use crate::watched_source::InputIdentity;

/// It covers the others in part, so it is named only if they are the same.
const CODE: &str = "code, scope or settings";

pub(super) fn of(job: &Job, context: &CodeContext, inputs: &[InputIdentity]) -> Result<Signature> {
    let stage = job.stages.first();
    let combine = stage.map(|stage| match stage.reduce.combine {
        Combine::Auto => "auto",
        Combine::Always => "always",
        Combine::Never => "never",
    });
    let ignores_reduce = stage.map(|stage| stage.ignores_reduce());
    // Another release may have other tables for collations, and so encode keys otherwise.
    let release = context.collation.as_ref().map(|_| env!("CARGO_PKG_VERSION"));

    let mut signature = Signature::new();
    let mut add = |name: &str, value: &Bson| {
        let hash = signature.entry(name.into()).or_default();
        let bytes = doc! {"earlier": &*hash, "value": value}.to_vec()?;
        *hash = format!("{:016x}", xxh3_64(&bytes));
        Result::<()>::Ok(())
    };
    add(CODE, &bson!([&job.fingerprint, combine, ignores_reduce]))?;
    add("collation", &bson!([&context.collation, release]))?;
    add("stored code in system.js", &context.stored.clone().into())?;
    for (name, value) in inputs.iter().flat_map(|input| &input.aspects) {
        add(name, value)?;
    }
    Ok(signature)
}

/// Completes "the target was rebuilt, because …". `None` if they are the same.
pub fn difference(stored: &Signature, present: &Signature) -> Option<String> {
    if stored == present {
        return None;
    }
    let differs = |name: &&str| *name != CODE && stored.get(*name) != present.get(*name);
    let names: Vec<_> = present.keys().map(String::as_str).filter(differs).collect();
    let changed = if names.is_empty() { CODE.into() } else { names.join(" and the ") };
    Some(format!("the {changed} changed"))
}
