//! Results that are updates to the target, in the form that mongo-hadoop gave them.

use bson::{RawBson, RawBsonRef, RawDocument, RawDocumentBuf, rawdoc};

use crate::{Failure, Result, json};

/// What a reducer returns, or a mapper emits, in a job whose `mongo.output.mode` is `update`.
#[derive(Clone, Debug)]
pub struct Update {
    query: RawDocumentBuf,
    modifiers: RawDocumentBuf,
    upsert: bool,
    multi: bool,
    replace: bool,
}

impl Update {
    /// Applies `modifiers`, such as `$inc`, to one document that matches `query`, or to a new one
    /// if none does.
    pub fn new(query: RawDocumentBuf, modifiers: RawDocumentBuf) -> Self {
        Self { query, modifiers, upsert: true, multi: false, replace: false }
    }

    /// Replaces one document that matches `query`. It never inserts.
    pub fn replacement(query: RawDocumentBuf, document: RawDocumentBuf) -> Self {
        Self { replace: true, ..Self::new(query, document) }
    }

    #[must_use]
    pub fn upsert(self, upsert: bool) -> Self {
        Self { upsert, ..self }
    }

    /// Whether to change every document that matches.
    #[must_use]
    pub fn multi(self, multi: bool) -> Self {
        Self { multi, ..self }
    }

    /// Reads `{modifiers, options: {upsert, multi, replace}}`.
    pub fn parse(query: RawBsonRef, value: &RawDocument) -> Result<Self> {
        let wrong = |problem: &str| {
            Failure::data(format!("the update {}: {problem}", json::brief(value.into())))
        };
        let query = query.as_document().ok_or_else(|| wrong("its query must be a document"))?;
        let modifiers = value
            .get_document("modifiers")
            .map_err(|_| wrong("it needs a document of modifiers"))?;
        let mut update = Self::new(query.to_owned(), modifiers.to_owned());
        if let Some(options) = value.get("options")? {
            for option in
                options.as_document().ok_or_else(|| wrong("its options must be a document"))?
            {
                match option.map(|(name, flag)| (name.as_str(), flag.as_bool()))? {
                    ("upsert", Some(flag)) => update.upsert = flag,
                    ("multi", Some(flag)) => update.multi = flag,
                    ("replace", Some(flag)) => update.replace = flag,
                    _ => {
                        return Err(wrong(
                            "its options may be upsert, multi and replace, each true or false",
                        ));
                    }
                }
            }
        }
        // The server would take a document without operators for a replacement.
        let is_operator = || {
            modifiers.iter_elements().flatten().map(|field| field.key().as_str().starts_with('$'))
        };
        match update.replace {
            true if is_operator().any(|it| it) => {
                Err(wrong("a replacement cannot hold an operator"))
            }
            false if modifiers.is_empty() || !is_operator().all(|it| it) => Err(wrong(
                "its modifiers must be operators such as $set, unless it has the option replace",
            )),
            _ => Ok(update),
        }
    }

    /// As the server's `update` command takes it.
    pub fn into_statement(self) -> RawDocumentBuf {
        let Self { query, modifiers, upsert, multi, replace } = self;
        let upsert = upsert && !replace;
        let multi = multi && !replace;
        rawdoc! {"q": query, "u": modifiers, "upsert": upsert, "multi": multi}
    }
}

impl From<Update> for RawBson {
    fn from(Update { query, modifiers, upsert, multi, replace }: Update) -> Self {
        let options = rawdoc! {"upsert": upsert, "multi": multi, "replace": replace};
        rawdoc! {"query": query, "modifiers": modifiers, "options": options}.into()
    }
}
