//! Rewrites the documents of the input itself, and loses no write of anyone else.
//!
//! A batch is read within the transaction that writes it. The server refuses to write a document
//! that has changed since that read, so each result is of the very version that it replaces.

use std::collections::{HashMap, HashSet};

use bson::{
    Document, RawArrayBuf, RawBsonRef, RawDocument, RawDocumentBuf, doc, raw::cstr, rawdoc,
};
use futures_util::TryStreamExt;
use mongodb::ClientSession;
use shardmill_common::{
    Failure, MAX_DOCUMENT_BYTES, Result, datum, job::Mode, json, key, protocol::WriteCounts,
};
use shardmill_connectors::by_task::WriterRequest;

use crate::{
    connection::Connection,
    error::DbResult,
    input::MongoInput,
    output::{
        apply::{self, Applier},
        encode::update_statement,
        rules::WriteRules,
        set,
        statements::{self, id_of, root},
    },
    planned::PlannedCollection,
    read::FindBuilder,
};

/// The `_id` and shard key of each document of a batch, by its encoded `_id`.
type KeysById = HashMap<Vec<u8>, RawDocumentBuf>;

pub struct InPlace {
    input: MongoInput,
    planned: PlannedCollection,
    fields: Option<Vec<String>>,
    /// Those of the shard key that lie outside `_id`.
    shard_key_fields: Vec<String>,
    /// The documents that the open transaction has read.
    mapped: Option<KeysById>,
}

impl InPlace {
    /// `None` unless the task's input is the target.
    pub fn of(request: &WriterRequest, rules: &WriteRules) -> Result<Option<Self>> {
        let Some(input) = MongoInput::of(&request.input) else { return Ok(None) };
        let planned: PlannedCollection = request.planned.decode()?;
        let shard_key_fields =
            rules.routing_fields.iter().filter(|it| root(it) != "_id").cloned().collect();
        let fields = request.fields.clone();
        Ok((planned.uuid == rules.target_uuid).then_some(Self {
            input,
            planned,
            fields,
            shard_key_fields,
            mapped: None,
        }))
    }

    pub fn key_fields(&self) -> Vec<String> {
        let roots = self.shard_key_fields.iter().map(|field| root(field));
        roots.chain(["_id"]).map(Into::into).collect()
    }

    pub fn has_begun(&self) -> bool {
        self.mapped.is_some()
    }

    pub fn end(&mut self) {
        self.mapped = None;
    }

    /// Begins a transaction, and reads in it those of `keys` that still match the job's filter.
    /// `None` if fewer should be read at once.
    pub async fn begin(
        &mut self,
        connection: &Connection,
        keys: &[&RawDocument],
        session: &mut ClientSession,
    ) -> DbResult<Option<RawArrayBuf>> {
        connection.begin(session).await?;
        let mapped = self.mapped.insert(KeysById::new());
        let mut documents = RawArrayBuf::new();
        if keys.is_empty() {
            return Ok(Some(documents));
        }
        let mut wanted = KeysById::new();
        for &key in keys {
            wanted.insert(key::encoded(id_of(key)?)?, key.to_owned());
        }
        let finds = FindBuilder::new(&self.input, &self.planned, self.fields.as_deref());
        let mut find = finds.matching(&filter_for(keys, &self.shard_key_fields)?);
        if self.input.operator_with_own_index().is_none() {
            find.insert("hint", doc! {"_id": 1});
        }
        let Some(found) = find_all(connection, find, keys.len(), session).await? else {
            return Ok(None);
        };
        for document in &found {
            let id = id_of(document)?;
            let encoded = key::encoded(id)?;
            // Under a collation, the filter also finds other spellings.
            let Some(key) = wanted.get(&encoded) else { continue };
            if mapped.insert(encoded, key.clone()).is_some() {
                let id = json::brief(id);
                return Err(Failure::data(format!(
                    "two documents have the _id {id}, so a result cannot say which it is for"
                ))
                .into());
            }
            documents.push(document);
        }
        Ok(Some(documents))
    }

    pub async fn apply(
        &self,
        applier: &Applier,
        results: &[&RawDocument],
        session: &mut ClientSession,
    ) -> DbResult<WriteCounts> {
        let Applier { connection, rules, .. } = applier;
        let converted = applier.with_stored_types(results, Some(session)).await?;
        let results = &apply::converted_or(&converted, results);
        let mut keys = Vec::new();
        let mut updates = RawArrayBuf::new();
        for result in results {
            let (key, statement) = self.statement(result, rules)?;
            keys.push(key);
            updates.push(statement);
        }
        let mut command =
            statements::update(&rules.target, rules.target_uuid.as_ref(), results, updates);
        command = statements::bypassing_validation(command, rules.bypasses_validation);
        let reply = connection.write_raw(command, Some(session)).await?;
        statements::check_reply(&reply, &keys, &self.planned.namespace)?;
        self.check_shard_keys(connection, &keys, session).await?;
        Ok(apply::counts_in(&reply, rules.mode, results.len()))
    }

    /// Also returns the key of the document that it changes.
    fn statement(
        &self,
        result: &RawDocument,
        rules: &WriteRules,
    ) -> Result<(&RawDocument, RawDocumentBuf)> {
        if rules.mode == Mode::Update {
            let update = update_statement(result)?;
            let query = update.get_document("q")?;
            let key = self.key_of(id_written(result, rules.mode)?)?;
            let mut selector = statements::selector(key, &self.shard_key_fields)?;
            if query.iter_elements().count() > 1 {
                selector.append(cstr!("$and"), RawArrayBuf::from_iter([query]));
            }
            return Ok((key, rawdoc! {"q": selector, "u": update.get_document("u")?.to_owned()}));
        }
        let key = self.key_of(id_of(result)?)?;
        let change = match rules.mode {
            Mode::Set => set::modifiers(result)?.into(),
            _ => apply::replacement(result, false)?,
        };
        Ok((key, rawdoc! {"q": statements::selector(key, &self.shard_key_fields)?, "u": change}))
    }

    fn key_of(&self, id: RawBsonRef) -> Result<&RawDocument> {
        let encoded = key::encoded(id)?;
        let key = self.mapped.as_ref().and_then(|mapped| mapped.get(&encoded));
        key.map(AsRef::as_ref).ok_or_else(|| not_its_own(id))
    }

    /// A document whose shard key changed could be met again, in another split.
    async fn check_shard_keys(
        &self,
        connection: &Connection,
        keys: &[&RawDocument],
        session: &mut ClientSession,
    ) -> DbResult<()> {
        let fields = &self.shard_key_fields;
        if fields.is_empty() {
            return Ok(());
        }
        let projection: Document = fields.iter().map(|field| (field.clone(), 1.into())).collect();
        let find = doc! {
            "find": &self.input.uri.collection,
            "filter": filter_for(keys, fields)?,
            "projection": projection,
            "hint": {"_id": 1},
        };
        let identity =
            |key: &RawDocument| key::encoded((&statements::selector(key, fields)?).into());
        let found = find_all(connection, find, keys.len(), session).await?.unwrap_or_default();
        let kept = found.iter().map(|key| identity(key)).collect::<Result<HashSet<_>>>()?;
        for key in keys {
            if !kept.contains(&identity(key)?) {
                let refusal =
                    statements::cannot_take(&self.planned.namespace, &json::brief(id_of(key)?));
                return Err(Failure::data(
                    "a job that commits by task cannot change a shard key of its input",
                )
                .during(refusal)
                .into());
            }
        }
        Ok(())
    }
}

pub fn check_origin(result: &RawDocument, mapped: &RawDocument, mode: Mode) -> Result<()> {
    let id = id_written(result, mode)?;
    if key::encoded(id)? == key::encoded(id_of(mapped)?)? { Ok(()) } else { Err(not_its_own(id)) }
}

/// For an update that names no one `_id`, its whole query, which no document has as its `_id`.
fn id_written(result: &RawDocument, mode: Mode) -> Result<RawBsonRef<'_>> {
    if mode != Mode::Update {
        return id_of(result);
    }
    let query = update_statement(result)?.get_document("q")?;
    Ok(id_in_query(query).unwrap_or(query.into()))
}

fn not_its_own(id: RawBsonRef) -> Failure {
    Failure::data(format!(
        "a job that commits by task to its own input may write only the document that it mapped, \
         and a result is for {}",
        json::brief(id)
    ))
    .advise("emit each result under this._id")
}

/// Naming the shard key keeps other shards out of the transaction.
fn filter_for(keys: &[&RawDocument], shard_key_fields: &[String]) -> Result<Document> {
    let mut filter = statements::with_ids_of(keys)?;
    for field in shard_key_fields {
        let values =
            keys.iter().map(|key| datum::at_path(key, field)).collect::<Result<RawArrayBuf>>()?;
        filter.insert(field, Document::try_from(rawdoc! {"$in": values})?);
    }
    Ok(filter)
}

/// The one `_id` that a query asks for, if it is that plain.
fn id_in_query(query: &RawDocument) -> Option<RawBsonRef<'_>> {
    let condition = query.get("_id").ok()??;
    let only_operator = condition.as_document().filter(|it| it.iter_elements().count() == 1);
    Some(only_operator.and_then(|it| it.get("$eq").ok()?).unwrap_or(condition))
}

/// `None` if several documents together are larger than one may be.
async fn find_all(
    connection: &Connection,
    mut find: Document,
    expected: usize,
    session: &mut ClientSession,
) -> DbResult<Option<Vec<RawDocumentBuf>>> {
    find.insert("batchSize", expected as i64 + 1);
    find.remove("noCursorTimeout");
    let request = connection.database.run_cursor_command(connection.commented(find));
    let mut cursor =
        connection.answer(request.session(&mut *session)).await?.with_type::<RawDocumentBuf>();
    let mut stream = cursor.stream(session);
    let mut found = Vec::new();
    let mut bytes = 0;
    while let Some(document) = connection.answer(stream.try_next()).await? {
        bytes += document.as_bytes().len();
        if bytes > MAX_DOCUMENT_BYTES && expected > 1 {
            return Ok(None);
        }
        found.push(document);
    }
    Ok(Some(found))
}
