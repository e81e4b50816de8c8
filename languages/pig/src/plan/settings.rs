//! Writes a script's stages as the settings of a pipeline.

use bson::{Document, doc};
use shardmill_common::{
    Result,
    job::NARROWING,
    json,
    settings::{Settings, keys, values},
};

pub type SettingList = Vec<(&'static str, String)>;

pub struct PlannedStage {
    pub label: String,
    pub settings: SettingList,
    /// The stage that it reads, if it has no sides.
    pub from: Option<usize>,
    pub sides: Vec<PlannedSide>,
}

#[derive(Default)]
pub struct PlannedSide {
    pub settings: SettingList,
    pub from: Option<usize>,
    /// If it reads a collection.
    pub pushed: Option<Pushed>,
}

/// The work that the server can do for a side.
pub struct Pushed {
    pub conditions: Vec<Document>,
    pub projection: Option<Document>,
    pub limit: Option<u64>,
}

/// The settings that were `given`, and those of `stages`.
pub fn pipeline(stages: &[PlannedStage], given: &Settings) -> Result<Settings> {
    // Each side that reads a collection gets its own copy of these.
    let is_narrowing = |name: &str| NARROWING.iter().any(|key| key.name == name);
    let mut sides = stages.iter().flat_map(|stage| &stage.sides);
    let reads_a_collection = sides.any(|side| side.pushed.is_some());
    let mut settings = given.filtered(|name| !(reads_a_collection && is_narrowing(name)));
    if given.given(&keys::OUTPUT_MODE).is_none() {
        settings.set(keys::OUTPUT_MODE.name, "insert")?;
    }

    // Stages are ordered by name, and so then are the results of several `DUMP`s.
    let digits = stages.len().to_string().len();
    let name = |number: usize| format!("{:0digits$}-{}", number + 1, stages[number].label);
    for (number, stage) in stages.iter().enumerate() {
        let prefix = format!("stage.{}", name(number));
        let side_names: Vec<_> = (0..stage.sides.len()).map(|side| format!("s{side}")).collect();
        let mut own = stage.settings.clone();
        // A table's storer asks for merge only in place of the default.
        if given.given(&keys::OUTPUT_MODE).is_some() {
            own.retain(|(key, mode)| *key != keys::OUTPUT_MODE.name || mode != "merge");
        }
        own.push(("sides", side_names.join(",")));
        own.extend(stage.from.map(|from| ("from", name(from))));
        set_all(&mut settings, &prefix, own)?;

        for (side, side_name) in stage.sides.iter().zip(side_names) {
            let mut own = side.settings.clone();
            if let Some(pushed) = &side.pushed {
                own.extend(pushed.settings(given)?);
            }
            own.extend(side.from.map(|from| ("from", name(from))));
            set_all(&mut settings, &format!("{prefix}.side.{side_name}"), own)?;
        }
    }
    Ok(settings)
}

fn set_all(settings: &mut Settings, prefix: &str, list: SettingList) -> Result<()> {
    for (name, value) in list {
        settings.set(&format!("{prefix}.{name}"), value)?;
    }
    Ok(())
}

impl Pushed {
    /// Nothing can go before the user's own projection or limit.
    fn settings(&self, given: &Settings) -> Result<SettingList> {
        let mut list = SettingList::new();
        for key in &NARROWING {
            list.extend(given.given(key).map(|value| (key.name, value.into())));
        }
        let is_narrowed =
            [keys::FIELDS, keys::SKIP, keys::LIMIT].iter().any(|it| given.is_changed(it));
        if is_narrowed || !given.get(&keys::SHORTCUTS, values::boolean)? {
            return Ok(list);
        }

        let mut conditions = self.conditions.clone();
        let own = given.get(&keys::QUERY, json::parse_relaxed)?;
        if !own.is_empty() {
            conditions.insert(0, own);
        }
        match &conditions[..] {
            [] => {}
            [only] => list.push((keys::QUERY.name, json::exact(only))),
            all => list.push((keys::QUERY.name, json::exact(doc! {"$and": all}))),
        }
        if let Some(projection) = &self.projection {
            list.push((keys::FIELDS.name, json::exact(projection)));
        }
        if let Some(limit) = self.limit {
            list.push((keys::LIMIT.name, limit.max(1).to_string()));
        }
        Ok(list)
    }
}
