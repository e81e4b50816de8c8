//! Turns stored documents, of any known version, into what the core starts from.
//!
//! The core trusts what it is given, so everything that could break one of its invariants is
//! checked here. An error is about one job, and never about the store.

use std::{sync::Arc, time::Duration};

use bson::{DateTime, Document};
use prost::Message;
use serde::de::DeserializeOwned;
use shardmill_common::{
    Failure, Result,
    ids::{JobId, LocationId, StageId},
    job::{Job, Rates},
    settings::{Key, Settings, keys},
    text,
};
use shardmill_proto::{
    Receipt,
    receipt::{Published, State},
};

use super::{
    upgrade,
    v1::{self, JobV1, LayoutV1},
    v2::{self, EndedJobV2, JobV2, LayoutPartsV2, LayoutV2},
};
use crate::{
    core::{EndedJob, Layout, SavedJob},
    registries::Registries,
    teams::Caller,
};

pub struct RestoredJob {
    pub id: JobId,
    pub saved: SavedJob,
    /// Its document, in the current version.
    pub stored: JobV2,
    /// The store has its document and its layout in an older version.
    pub is_outdated: bool,
}

/// Where the job's layout is, if it has one. Every version says so in the same way.
pub fn layout_parts(job: &Document) -> Option<LayoutPartsV2> {
    decode_document(job.get_document("layout").ok()?).ok()
}

/// `layout` is what is stored where [`layout_parts`] says.
pub fn unfinished_job(
    document: &Document,
    layout: &[u8],
    registries: &Registries,
) -> Result<RestoredJob> {
    // The first version did not put its number on each job.
    let version = document.get_i32("version").unwrap_or(v1::VERSION);
    let stored: JobV2 = match version {
        v1::VERSION => upgrade::job(decode_document::<JobV1>(document)?),
        v2::VERSION => decode_document(document)?,
        _ => return Err(Failure::data(format!("it is stored in the unknown version {version}"))),
    };
    // Its owner's rights were checked when it was submitted.
    let job = registries
        .parse(&Settings::from_pairs(stored.settings.clone())?, &Caller::Administrator)?;
    let layout = match stored.layout {
        Some(_) => {
            let layout = decode_layout(version, layout, &job);
            Some(layout.map_err(|failure| failure.during("its layout"))?)
        }
        None => None,
    };
    let saved = SavedJob {
        job: Arc::new(job),
        submitted: since_1970(stored.submitted),
        layout,
        uncombined: stored.uncombined.iter().copied().map(StageId).collect(),
        abandoned_scans: stored.abandoned_scans.iter().copied().map(LocationId).collect(),
        was_publishing: stored.publishing,
        throttle: stored.throttle.map(Into::into),
    };
    check_decisions(&saved)?;
    Ok(RestoredJob { id: job_id(&stored.id)?, saved, stored, is_outdated: version < v2::VERSION })
}

fn decode_layout(version: i32, bytes: &[u8], job: &Job) -> Result<Layout> {
    match version {
        v1::VERSION => upgrade::layout(bson::deserialize_from_slice::<LayoutV1>(bytes)?, job),
        _ => Ok(bson::deserialize_from_slice::<LayoutV2>(bytes)?.into()),
    }
}

fn check_decisions(saved: &SavedJob) -> Result<()> {
    if let Some(layout) = &saved.layout {
        layout.check(&saved.job)?;
    }
    if saved.uncombined.iter().any(|stage| stage.0 >= saved.job.stages.len()) {
        return Err(Failure::data("it has a decision about a stage that it does not have"));
    }
    let locations = saved.layout.as_ref().map_or(0, |layout| layout.plan.locations.len());
    if saved.abandoned_scans.iter().any(|location| location.0 >= locations) {
        return Err(Failure::data(
            "it has a decision about a location that its plan does not have",
        ));
    }
    let rates = saved.throttle.map(|throttle| throttle.rates).unwrap_or_default();
    if rates.input.max(rates.output) > Rates::MAX {
        return Err(Failure::data(format!("it has a rate over {}", Rates::MAX)));
    }
    Ok(())
}

pub fn ended_job(document: &Document) -> Result<EndedJob> {
    let EndedJobV2 { id, fingerprint, receipt } = decode_document(document)?;
    let receipt = Receipt::decode(receipt.bytes.as_slice()).map_err(Failure::data)?;
    Ok(EndedJob { id: job_id(&id)?, fingerprint, receipt })
}

/// The receipt of a job that [`unfinished_job`] has refused, with whatever can still be made out.
pub fn receipt_of_unreadable(document: &Document, failure: &Failure) -> Receipt {
    let label = name_of(document).or(document.get_str("_id").ok()).unwrap_or_default();
    let was_publishing = document.get_bool("publishing").unwrap_or(false);
    let (published, advice) = if was_publishing {
        let advice = format!("it had begun to publish, so submit it again with --id {label}");
        (Published::Partial, advice)
    } else {
        (Published::None, "submit it again".into())
    };
    // A decoder's message may quote a stored setting.
    let cause = text::without_secrets(&failure.message);
    let failure = Failure::data(cause)
        .during("the job cannot be resumed from what the state store has of it")
        .advise(advice);
    let submitted = document.get_datetime("submitted").map(|&submitted| since_1970(submitted));
    Receipt {
        job_id: label.into(),
        owner: setting_of(document, &keys::OWNER).map(Into::into),
        state: State::Failed.into(),
        published: published.into(),
        error_kind: Some(failure.kind.word().into()),
        error: Some(failure.message),
        submitted_at: submitted.unwrap_or_default().as_secs_f64(),
        ..Receipt::default()
    }
}

/// The name that the job's user gave it.
pub fn name_of(job: &Document) -> Option<&str> {
    setting_of(job, &keys::ID)
}

fn setting_of<'a>(job: &'a Document, wanted: &Key) -> Option<&'a str> {
    for setting in job.get_array("settings").ok()? {
        if let Some([key, value]) = setting.as_array().map(Vec::as_slice)
            && key.as_str() == Some(wanted.name)
        {
            return value.as_str();
        }
    }
    None
}

/// Refuses another spelling of an id, since no decision would find its document.
fn job_id(stored: &str) -> Result<JobId> {
    match stored.parse::<JobId>() {
        Ok(id) if id.to_string() == stored => Ok(id),
        _ => Err(Failure::data(format!("{stored:?} is not a job id"))),
    }
}

fn since_1970(time: DateTime) -> Duration {
    Duration::from_millis(time.timestamp_millis().unsigned_abs())
}

fn decode_document<T: DeserializeOwned>(document: &Document) -> Result<T> {
    Ok(bson::deserialize_from_slice(&document.to_vec()?)?)
}
