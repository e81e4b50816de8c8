//! The plan of a job that commits by task, from its first run until its end.

use bson::{Bson, Document, RawDocument, doc, oid::ObjectId};
use shardmill_common::{Failure, Result, ids::InputId};
use shardmill_connectors::{
    Published,
    by_task::{BegunPlan, BegunSplit},
};

use super::{
    claim::{self, JobClaim},
    v1::{self, COLLECTION, ClaimIdV1, JournalClaimV1, JournalRecordV1},
    v3::{self, JournalPlanV3, JournalProgressV3, JournalSplitV3, SplitIdV3, VERSION},
};
use crate::{
    codes::DUPLICATE_KEY,
    connection::{Connection, number, write_errors},
    error::{DbResult, retrying},
    output::{statements, target::Target},
    reader::Reader,
};

const INSERTED_AT_ONCE: usize = 1000;

/// What stands in the place of a job's claim.
pub enum JobEntry {
    Begun(JournalPlanV3),
    Published(Published),
    /// Nothing, or the claim of a run that has not begun to write.
    Other,
}

pub async fn read(target: &Target) -> Result<JobEntry> {
    let filter = doc! {"_id": claim::id_of(target)?};
    let Some(entry) = find(&target.connection, filter).await?.pop() else {
        return Ok(JobEntry::Other);
    };
    if v3::is_plan(&entry) {
        return Ok(JobEntry::Begun(v1::read(entry)?));
    }
    super::version::check(&entry, &target.namespace())?;
    let published = v1::read::<JournalClaimV1>(entry)?.published;
    Ok(published.map_or(JobEntry::Other, |it| JobEntry::Published(it.into())))
}

pub async fn load(connection: &Connection, stored: &JournalPlanV3) -> Result<BegunPlan> {
    let mut splits = Vec::new();
    for entry in find(connection, splits_of(stored.plan)).await? {
        let JournalSplitV3 { input, location, bytes, spec, .. } = v1::read(entry)?;
        splits.push(BegunSplit {
            input: InputId(input as usize),
            location,
            bytes,
            spec: v3::spec(&spec),
        });
    }
    let is_whole = splits.len() as u64 == stored.splits
        && splits.iter().all(|split| split.input.0 < stored.inputs.len());
    if !is_whole {
        return Err(removed());
    }
    let inputs = stored.inputs.iter().map(v3::spec).collect();
    Ok(BegunPlan { fingerprint: stored.fingerprint.clone(), inputs, splits })
}

/// Puts `plan` in the place of `claim`, once each of its splits has an entry.
pub async fn store(
    target: &Target,
    claim: JobClaim,
    plan: &BegunPlan,
    target_uuid: Option<bson::Binary>,
) -> Result<ObjectId> {
    let id = ObjectId::new();
    let mut entries = Vec::new();
    for (split, BegunSplit { input, location, bytes, spec }) in (0..).zip(&plan.splits) {
        entries.push(bson::serialize_to_raw_document_buf(&JournalSplitV3 {
            id: SplitIdV3 { plan: id, split },
            version: VERSION,
            input: input.0 as u64,
            location: location.clone(),
            bytes: *bytes,
            spec: v3::binary(spec.as_bytes()),
            holder: None,
            session: None,
            progress: JournalProgressV3::default(),
        })?);
    }
    let entries: Vec<&RawDocument> = entries.iter().map(AsRef::as_ref).collect();
    for entries in statements::batches(&entries, INSERTED_AT_ONCE) {
        retrying(|| insert_missing(&target.connection, entries)).await?;
    }
    let header = bson::serialize_to_document(&JournalPlanV3 {
        id: ClaimIdV1 { run: target.run.label(), target: target.collection().into() },
        version: VERSION,
        plan: id,
        fingerprint: plan.fingerprint.clone(),
        target_uuid,
        inputs: plan.inputs.iter().map(|spec| v3::binary(spec.as_bytes())).collect(),
        splits: plan.splits.len() as u64,
    })?;
    claim.replace_with(header).await?;
    Ok(id)
}

pub async fn finished_splits(connection: &Connection, plan: ObjectId) -> DbResult<u64> {
    let mut filter = splits_of(plan);
    filter.insert("progress.isDone", true);
    let pipeline = vec![doc! {"$match": filter}, doc! {"$count": "n"}];
    Ok(connection.first(COLLECTION, pipeline).await?.map_or(0, |row| number(&row, "n")))
}

/// Records that the job has ended, and removes its other entries.
pub async fn finish(target: &Target, plan: ObjectId, record: &Published) -> Result<()> {
    let connection = &target.connection;
    let published = bson::serialize_to_document(&JournalRecordV1::from(record.clone()))?;
    let claim = doc! {"version": v1::VERSION, "published": published};
    let statement = doc! {"q": {"_id": claim::id_of(target)?, "plan": plan}, "u": claim};
    retrying(|| connection.write(doc! {"update": COLLECTION, "updates": [&statement]})).await?;
    // If this fails, the entries only take room.
    retrying(|| connection.write(deletion(entries_of(plan)))).await.ok();
    Ok(())
}

/// For a job with no name, which cannot come again once it has ended.
pub async fn forget_record(target: &Target) -> DbResult<()> {
    let record = doc! {"_id": claim::id_of(target)?, "published": {"$exists": true}};
    target.connection.write(deletion(record)).await.map(drop)
}

/// Removes a plan under which nothing has been written, so that its name is free again. Returns
/// whether it did.
pub async fn discard_if_unused(target: &Target, plan: ObjectId, splits: u64) -> DbResult<bool> {
    let connection = &target.connection;
    let mut unused = splits_of(plan);
    unused.insert("progress.hasWritten", false);
    // One transaction, since a task that has not heard of the job's end may still commit.
    let session = &mut connection.session().await?;
    connection.begin(session).await?;
    let mut delete =
        async |filter| connection.write_counted(deletion(filter).try_into()?, Some(session)).await;
    if delete(unused).await? < splits {
        connection.answer(session.abort_transaction()).await?;
        return Ok(false);
    }
    delete(entries_of(plan)).await?;
    delete(doc! {"_id": claim::id_of(target)?, "plan": plan}).await?;
    connection.commit(session).await?;
    Ok(true)
}

pub fn removed() -> Failure {
    Failure::refused(format!(
        "the job's progress has been removed from {COLLECTION}, or another run of it has finished"
    ))
}

/// In order of `_id`.
pub(super) async fn find(connection: &Connection, filter: Document) -> DbResult<Vec<Document>> {
    let find = doc! {"find": COLLECTION, "filter": filter, "sort": {"_id": 1}, "hint": {"_id": 1}};
    let reader = Reader::primary(connection);
    retrying(|| reader.all(find.clone())).await
}

fn entries_of(plan: ObjectId) -> Document {
    doc! {"_id": {"$gt": {"plan": plan}, "$lt": {"plan": plan, "split": Bson::MaxKey}}}
}

fn splits_of(plan: ObjectId) -> Document {
    let mut filter = entries_of(plan);
    filter.insert("progress", doc! {"$exists": true});
    filter
}

fn deletion(filter: Document) -> Document {
    doc! {"delete": COLLECTION, "deletes": [{"q": filter, "limit": 0}]}
}

async fn insert_missing(connection: &Connection, entries: &[&RawDocument]) -> DbResult<()> {
    let reply = connection.write_raw(statements::insert(COLLECTION, None, entries), None).await?;
    match write_errors(&reply).find(|it| !it.error.is(&[DUPLICATE_KEY])) {
        Some(failed) => Err(failed.error),
        None => Ok(()),
    }
}
