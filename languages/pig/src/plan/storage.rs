//! Checks `LOAD`, `STORE` and `DUMP`, and what follows their `USING`.

use std::path::Path;

use bson::{Bson, Document, RawDocumentBuf, doc, rawdoc};
use shardmill_common::{
    job::{is_uri, one_path_a_line},
    json,
    settings::keys,
    uri::DatabaseUri,
};

use super::{
    generate::all_renamed,
    logical::{Load, LoadKind, LogicalPlan, Node, Store, generate, simple_name},
    tables::TableStorage,
    terms::Typed,
};
use crate::{
    expression::Expression,
    fault::{Checked, at, fault},
    load::Loader,
    store::{Spreads, Storer},
    syntax::{Name, Using, parse_fields},
    types::{self, Field, Schema, Type},
};

fn separator(arguments: &[&str]) -> Result<char, String> {
    if let Some(options) =
        arguments.get(1).filter(|options| **options != "-noschema" && !options.is_empty())
    {
        return Err(format!("the option {options} of PigStorage is not supported"));
    }
    let text = arguments.first().copied().unwrap_or("\t");
    let code =
        |digits, radix| u8::from_str_radix(digits, radix).ok().filter(u8::is_ascii).map(char::from);
    let found = match text.split_at_checked(2) {
        Some((r"\t", "")) => Some('\t'),
        Some((r"\x", digits)) => code(digits, 16),
        // Pig reads these digits as decimal.
        Some((r"\u", digits)) => code(digits, 10),
        _ => text.parse().ok(),
    };
    found.ok_or("the separator of PigStorage is one character".into())
}

/// Whether two names are those of one collection, or of a folder and something in it.
pub fn overlap(a: &str, b: &str) -> bool {
    match (DatabaseUri::parse(a), DatabaseUri::parse(b)) {
        (Ok(a), Ok(b)) => a.namespace() == b.namespace() && a.hosts() == b.hosts(),
        _ => Path::new(a).starts_with(b) || Path::new(b).starts_with(a),
    }
}

impl LogicalPlan<'_> {
    /// Its name in lower case, its arguments, and its place. Only `Mongo…` ones take a collection.
    fn storage<'a>(
        &'a self,
        using: Option<&'a Using>,
        place: &Name,
    ) -> Checked<(String, Vec<&'a str>, usize)> {
        let position = using.map_or(place.at, |using| using.name.at);
        let using = using.map(|using| self.defined(using));
        let full = using.map_or("PigStorage", |using| &using.name.text);
        let name = simple_name(full).unwrap_or(full).to_lowercase();
        let known = [
            "pigstorage",
            "textloader",
            "mongoloader",
            "bsonloader",
            "mongostorage",
            "mongoinsertstorage",
            "mongoupdatestorage",
            "bsonstorage",
        ];
        if !known.contains(&&*name) {
            return fault(
                position,
                format!(
                    "{full} is not supported; use PigStorage, CqlStorage, or one of \
                     mongo-hadoop's loaders and storers"
                ),
            );
        }
        if is_uri(&place.text) != name.starts_with("mongo") || place.text.trim().is_empty() {
            let wanted = if name.starts_with("mongo") {
                "mongodb://host/database.collection"
            } else {
                "a path on this machine"
            };
            return fault(
                place.at,
                format!(
                    "{full} takes {wanted}; a collection needs USING MongoLoader or MongoStorage"
                ),
            );
        }
        if is_uri(&place.text) {
            DatabaseUri::parse_collection(&place.text).map_err(at(place.at))?;
        }
        Ok((
            name,
            using.iter().flat_map(|using| &using.arguments).map(String::as_str).collect(),
            position,
        ))
    }

    fn defined<'a>(&'a self, using: &'a Using) -> &'a Using {
        self.definitions.get(&using.name.text).unwrap_or(using)
    }

    fn table_storage(&self, using: Option<&Using>) -> Option<TableStorage> {
        TableStorage::named(&simple_name(&self.defined(using?).name.text)?.to_lowercase())
    }

    /// A job publishes only at its end. So a script that uses a place that it has stored goes on as
    /// another job.
    pub(super) fn wait_for_stored(&mut self, place: &str) {
        let first = self.later_jobs.last().copied().unwrap_or_default();
        let mut stored = self.outputs[first..].iter().flat_map(|output| &output.place);
        if stored.any(|stored| overlap(place, &stored.text)) {
            self.later_jobs.push(self.outputs.len());
        }
    }

    pub fn load(
        &mut self,
        label: &str,
        place: &Name,
        using: Option<&Using>,
        given: &Schema,
    ) -> Checked<usize> {
        let loaded = match self.table_storage(using) {
            Some(storage) => self.load_table(label, place, storage, given)?,
            None => self.load_documents(label, place, using, given)?,
        };
        self.with_schema(loaded, given, using.map_or(place.at, |using| using.name.at))
    }

    fn load_documents(
        &mut self,
        label: &str,
        place: &Name,
        using: Option<&Using>,
        given: &Schema,
    ) -> Checked<usize> {
        self.wait_for_stored(&place.text);
        let (name, arguments, position) = self.storage(using, place)?;
        let argument =
            |number: usize| arguments.get(number).copied().filter(|text| !text.trim().is_empty());
        let by_name = |schema: Option<&str>, id: Option<&str>| {
            let Some(schema) = schema else {
                return Ok((
                    Loader::Whole,
                    Some([Field::named("document", Type::Map(Type::Bytes.into()))].into()),
                ));
            };
            let fields = parse_fields(schema).map_err(at(position))?;
            let stored = |field: &Field| {
                if id.is_some() && field.name.as_deref() == id {
                    Field::named("_id", field.kind.clone())
                } else if let Some(rest) =
                    field.name.as_ref().and_then(|name| name.strip_prefix("u__"))
                {
                    // Pig's names cannot start with an underscore, so scripts write `u__id`.
                    Field::named(&format!("_{rest}"), field.kind.clone())
                } else {
                    field.clone()
                }
            };
            Checked::Ok((Loader::Fields(fields.iter().map(stored).collect()), Some(fields.into())))
        };
        let lines = |separator, schema: Schema| {
            (Loader::Lines { separator, schema: schema.clone() }, schema)
        };
        let ((loader, own), format) = match &*name {
            "pigstorage" => (
                lines(Some(separator(&arguments).map_err(at(position))?), given.clone()),
                Some("text"),
            ),
            "textloader" => (lines(None, given.clone()), Some("text")),
            "mongoloader" => (by_name(argument(0), argument(1))?, None),
            "bsonloader" => (by_name(argument(1), argument(0))?, Some("bson")),
            _ => return fault(position, "this is for STORE, not for LOAD"),
        };
        let load = match format {
            Some(format) => {
                Load { place: one_path_a_line(&place.text), kind: LoadKind::Files(format), loader }
            }
            None => Load { place: place.text.clone(), kind: LoadKind::Collection, loader },
        };
        self.add(label, place.at, Node::Load(load), own)
    }

    /// Applies the `AS` of a `LOAD`.
    fn with_schema(&mut self, number: usize, given: &Schema, position: usize) -> Checked<usize> {
        let (Some(own), Some(given)) = (self.schema(number), given) else { return Ok(number) };
        if own.len() != given.len() {
            return fault(
                position,
                format!(
                    "the loader gives ({}), and AS names {} fields; list them in the loader's \
                     schema",
                    types::list(&own),
                    given.len()
                ),
            );
        }
        let fields = all_renamed(&own, given, position)?;
        if own.iter().zip(&fields).all(|(own, field)| own.kind == field.kind) {
            self.relations[number].schema = Some(fields.into());
            return Ok(number);
        }
        let cast = |(at, field): (usize, &Field)| {
            Typed::new(Expression::Column(at), own[at].kind.clone()).cast(&field.kind).expression
        };
        let (label, at) = (self.relations[number].label.clone(), self.relations[number].at);
        self.add(
            &label,
            at,
            Node::Step(number, generate(fields.iter().enumerate().map(cast))),
            Some(fields.into()),
        )
    }

    /// A field goes by its short name if no other has that.
    pub fn dump(&mut self, relation: usize) {
        let shown = |fields: &[Field], field: &Field| {
            let count = |name: &dyn Fn(&Field) -> Option<&str>| {
                fields.iter().filter(|other| name(other) == name(field)).count()
            };
            let name = match (count(&Field::short_name), count(&|field| field.name.as_deref())) {
                (1, _) => field.short_name().map(Into::into),
                (_, 1) => field.name.clone(),
                _ => None,
            };
            Field { name, kind: field.kind.clone() }
        };
        let schema = self.relations[relation]
            .schema
            .as_ref()
            .map(|fields| fields.iter().map(|field| shown(fields, field)).collect());
        let storer = Storer::Documents { schema, spreads: Spreads::Nothing, id: None };
        self.outputs.push(Store { relation, place: None, storer, settings: Vec::new() });
    }

    pub fn store(&mut self, relation: usize, place: &Name, using: Option<&Using>) -> Checked<()> {
        if let Some(storage) = self.table_storage(using) {
            return self.store_table(relation, place, storage);
        }
        self.wait_for_stored(&place.text);
        let (name, arguments, position) = self.storage(using, place)?;
        let mut settings = Vec::new();
        let storer = storer(&name, &arguments, &self.relations[relation].schema, &mut settings)
            .map_err(at(position))?;
        settings.extend(
            matches!(storer, Storer::Updates { .. })
                .then(|| (keys::OUTPUT_MODE.name, "update".into())),
        );
        self.outputs.push(Store { relation, place: Some(place.clone()), storer, settings });
        Ok(())
    }
}

fn named(schema: &Schema, spreads: Spreads) -> Result<&[Field], String> {
    let fields =
        schema.as_deref().ok_or("this needs a relation with a schema; name its fields with AS")?;
    let is_spread = |field: &Field| match field.kind {
        Type::Map(_) => spreads != Spreads::Nothing,
        _ => spreads == Spreads::MapsAndTuples && matches!(field.kind, Type::Tuple(_)),
    };
    for (position, field) in fields.iter().enumerate().filter(|(_, field)| !is_spread(field)) {
        let name = field
            .name
            .as_ref()
            .ok_or(format!("the field ${position} has no name; give it one with AS"))?;
        types::position(fields, name)?;
    }
    Ok(fields)
}

fn storer(
    name: &str,
    arguments: &[&str],
    schema: &Schema,
    settings: &mut Vec<(&'static str, String)>,
) -> Result<Storer, String> {
    let argument = |number: usize| {
        arguments.get(number).map(|text| text.trim()).filter(|text| !text.is_empty())
    };
    let documents = |spreads, id: Option<&str>| {
        // A row that is one map is the document, even for a storer that keeps other maps nested.
        let is_document =
            matches!(schema.as_deref(), None | Some([Field { kind: Type::Map(_), name: None }]));
        let is_loaded = match schema.as_deref() {
            Some([Field { kind: Type::Map(_), name: Some(name) }]) => name == "document",
            _ => false,
        };
        if is_document || is_loaded {
            return Ok(Storer::Documents { schema: None, spreads, id: id.map(Into::into) });
        }
        let fields = named(schema, spreads)?;
        let full = id
            .map(|id| types::position(fields, id))
            .transpose()?
            .flatten()
            .and_then(|at| fields[at].name.clone());
        match (id, full) {
            (Some(id), None) if spreads == Spreads::Nothing => {
                Err(types::no_such_field(Some(fields), id))
            }
            (id, full) => Ok(Storer::Documents {
                schema: schema.clone(),
                spreads,
                id: full.or(id.map(Into::into)),
            }),
        }
    };
    match name {
        "pigstorage" => {
            settings.push((keys::OUTPUT_FORMAT.name, "text".into()));
            separator(arguments).map(Storer::Lines)
        }
        "bsonstorage" => {
            settings.push((keys::OUTPUT_FORMAT.name, "bson".into()));
            documents(Spreads::MapsAndTuples, argument(0))
        }
        "mongoinsertstorage" => documents(Spreads::Nothing, argument(0)),
        "mongostorage" => {
            let fields = named(schema, Spreads::Maps)?;
            let mut storer = documents(Spreads::Maps, None)?;
            let mut indexes = Vec::new();
            for option in (0..arguments.len()).filter_map(argument) {
                match option
                    .split_once('[')
                    .map(|(word, list)| (word.trim(), list.trim_end_matches(']')))
                {
                    Some((word @ ("update" | "multi"), list)) => {
                        storer = upsert(fields, list, word == "multi")?
                    }
                    _ => indexes.push(index(option)?),
                }
            }
            settings
                .extend((!indexes.is_empty()).then(|| (keys::INDEXES.name, json::exact(indexes))));
            Ok(storer)
        }
        "mongoupdatestorage" => {
            let template = |number| {
                json::parse_relaxed(
                    argument(number).ok_or("MongoUpdateStorage takes a query and an update")?,
                )
            };
            let own = || {
                schema.as_deref().map(Vec::from).ok_or(
                    "this needs a schema, in the relation or as the third argument".to_owned(),
                )
            };
            let options =
                RawDocumentBuf::try_from(&json::parse_relaxed(argument(4).unwrap_or("{}"))?)
                    .map_err(|it| it.to_string())?;
            let fields = argument(2).map_or_else(own, parse_fields)?;
            let unwrapped = argument(3).map(Into::into);
            let storer = Storer::Updates {
                fields,
                query: template(0)?,
                update: template(1)?.into(),
                unwrapped,
                options,
            };
            // A row of nulls shows whether every field that the templates name is there.
            storer.document(&[]).map_err(|failure| failure.message)?;
            Ok(storer)
        }
        _ => Err("this is for LOAD, not for STORE".into()),
    }
}

/// Sets the other fields on the documents that have a row's values for those in `list`.
fn upsert(fields: &[Field], list: &str, is_multi: bool) -> Result<Storer, String> {
    let find = |name: &str| types::required_position(Some(fields), name.trim());
    let keys = list.split(',').map(find).collect::<Result<Vec<_>, String>>()?;
    let template = |is_key: bool| -> Document {
        let names = fields
            .iter()
            .enumerate()
            .filter(|(at, _)| keys.contains(at) == is_key)
            .filter_map(|(_, it)| it.name.clone());
        names.map(|name| (name.clone(), format!("${name}").into())).collect()
    };
    let query = template(true);
    let update = doc! {"$set": template(false)}.into();
    Ok(Storer::Updates {
        fields: fields.into(),
        query,
        update,
        unwrapped: None,
        options: rawdoc! {"multi": is_multi},
    })
}

/// `{a: 1, b: -1}, {unique: true}`.
fn index(text: &str) -> Result<Document, String> {
    let wrong = || {
        format!(
            "expected an index such as '{{a: 1}}, {{unique: true}}', or 'update [a, b]', found \
             {text:?}"
        )
    };
    let parts = json::parse_value(&format!("[{text}]")).map_err(|_| wrong())?;
    let (key, options) = match parts.as_array().map(Vec::as_slice) {
        Some([Bson::Document(key)]) => (key, &Document::new()),
        Some([Bson::Document(key), Bson::Document(options)]) => (key, options),
        _ => return Err(wrong()),
    };
    if options.get_bool("dropDups").unwrap_or(false) {
        return Err("dropDups is not supported, by MongoDB either".into());
    }
    let kept = options
        .clone()
        .into_iter()
        .filter(|(name, value)| name != "background" && *value != Bson::Boolean(false));
    Ok(doc! {"key": key}.into_iter().chain(kept).collect())
}
