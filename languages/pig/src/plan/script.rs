//! Checks a script's statements in order.

use std::collections::HashMap;

use shardmill_common::settings::{Settings, keys};

use super::{relations::Relation, storage::Output};
use crate::{
    expression::{Expression, Operation, RowStep},
    fault::{Checked, at, fault, suggestion},
    syntax::{self, Input, Name, Statement, Term, Using},
    types::{self, Field, Type},
    value::Value,
};

/// Where the classes live whose work is built in.
const PACKAGES: [&str; 3] = ["org.apache.pig.", "com.mongodb.hadoop.pig.", "com.mongodb.pig."];

#[derive(Default)]
pub struct LogicalPlan {
    /// Each comes after those that it reads.
    pub relations: Vec<Relation>,
    pub aliases: HashMap<String, usize>,
    pub definitions: HashMap<String, Using>,
    pub libraries: Vec<Library>,
    pub outputs: Vec<Output>,
    pub descriptions: Vec<String>,
    pub notes: Vec<String>,
    pub settings: Vec<(String, String)>,
    pub now: i64,
}

pub struct Library {
    pub path: String,
    pub source: String,
    namespace: Option<String>,
}

/// `None` for a class that is not one of Pig's or mongo-hadoop's.
pub fn simple_name(name: &str) -> Option<&str> {
    let is_known = !name.contains('.')
        || name.starts_with("udf.")
        || PACKAGES.iter().any(|package| name.starts_with(package));
    name.rsplit('.').next().filter(|_| is_known)
}

impl Library {
    /// The function's own name, and what its `outputSchema` says that it returns.
    pub fn find(&self, name: &str) -> Result<Option<(String, Field)>, String> {
        let prefix =
            self.namespace.as_ref().map(|namespace| format!("{namespace}.")).unwrap_or_default();
        let Some(name) = name.strip_prefix(&prefix).filter(|name| !name.contains(['.', ':']))
        else {
            return Ok(None);
        };
        let search = |pattern: String| {
            // A comment that begins a line is matched too, so that nothing in it is.
            let either =
                fancy_regex::Regex::new(&format!(r"(?m)^\s*(?://.*|/\*(?s:.*?)\*/)|{pattern}"))
                    .ok()?;
            either
                .captures_iter(&self.source)
                .flatten()
                .find_map(|found| Some(found.get(1)?.as_str().to_owned()))
        };
        if search(format!(r"\b(function|var|let|const)\s+{name}\b")).is_none() {
            return if prefix.is_empty() {
                Ok(None)
            } else {
                Err(format!("{} defines no function {name}", self.path))
            };
        }
        let schema = search(format!(r#"\b{name}\.outputSchema\s*=\s*["']([^"']*)["']"#));
        let result = match schema.map(|schema| syntax::parse_fields(&schema)).transpose()? {
            None => Field::unnamed(Type::Bytes),
            Some(mut only) if only.len() == 1 => only.remove(0),
            Some(several) => Field::unnamed(Type::Tuple(Some(several.into()))),
        };
        Ok(Some((name.into(), result)))
    }
}

impl LogicalPlan {
    pub fn check(
        statements: Vec<Statement>,
        now: i64,
        read: &dyn Fn(&str) -> Result<String, String>,
    ) -> Checked<Self> {
        let mut script = Self { now, ..Self::default() };
        for statement in statements {
            match statement {
                Statement::Assign(alias, relation) => {
                    let number = script.relation(&relation, &alias.text)?;
                    script.aliases.insert(alias.text, number);
                }
                Statement::Split { input, branches, takes_nulls } => {
                    script.split(&input, &branches, takes_nulls)?
                }
                Statement::Store { input, place, using } => {
                    let (relation, _) = script.input(&input, "stored")?;
                    script.store(relation, &place, using.as_ref())?;
                }
                Statement::Dump(input) => {
                    let (relation, _) = script.input(&input, "dumped")?;
                    script.dump(relation);
                }
                Statement::Describe(alias) => {
                    let schema = script.relations[script.find(&alias)?].schema.as_deref();
                    let known =
                        schema.map(|fields| format!("{}: {{{}}}", alias.text, types::list(fields)));
                    script
                        .descriptions
                        .push(known.unwrap_or(format!("Schema for {} unknown.", alias.text)));
                }
                Statement::Define(alias, function) => {
                    drop(script.definitions.insert(alias.text, function))
                }
                Statement::Register { path, script: language } => {
                    script.register(path, language, read)?
                }
                Statement::Set(name, value) => script.set(name, value)?,
                Statement::Remove(path) => script.notes.push(format!(
                    "rmf deletes nothing here; remove {} yourself if it is in the way",
                    path.text
                )),
            }
        }
        Ok(script)
    }

    pub fn find(&self, alias: &Name) -> Checked<usize> {
        let advice = || suggestion(&alias.text, self.aliases.keys().map(String::as_str));
        self.aliases.get(&alias.text).copied().map_or_else(
            || fault(alias.at, format!("there is no relation {}{}", alias.text, advice())),
            Ok,
        )
    }

    /// The relation, and the alias that it goes by. `label` is for one that is written in place.
    pub fn input(&mut self, input: &Input, label: &str) -> Checked<(usize, String)> {
        match input {
            Input::Alias(alias) => Ok((self.find(alias)?, alias.text.clone())),
            Input::Inline(relation) => Ok((self.relation(relation, label)?, label.into())),
        }
    }

    fn split(
        &mut self,
        input: &Input,
        branches: &[(Name, Option<Term>)],
        takes_nulls: bool,
    ) -> Checked<()> {
        let (input, _) = self.input(input, "split")?;
        for (alias, term) in branches {
            let number = self.step(&alias.text, alias.at, input, |names| {
                let check = |term: &Term| names.condition(term).map(|it| it.expression);
                let otherwise = || {
                    let others = branches
                        .iter()
                        .flat_map(|(_, term)| term)
                        .map(check)
                        .collect::<Checked<Vec<_>>>()?;
                    let any = Expression::of(Operation::Or, others);
                    let is_null =
                        takes_nulls.then(|| Expression::of(Operation::IsNull, [any.clone()]));
                    let reasons: Vec<_> = is_null
                        .into_iter()
                        .chain([Expression::of(Operation::Not, [any])])
                        .collect();
                    Ok(Expression::of(Operation::Or, reasons))
                };
                Ok((
                    RowStep::Filter(term.as_ref().map_or_else(otherwise, check)?),
                    names.schema.clone(),
                ))
            })?;
            self.aliases.insert(alias.text.clone(), number);
        }
        Ok(())
    }

    fn register(
        &mut self,
        path: Name,
        using: Option<(Name, Option<String>)>,
        read: &dyn Fn(&str) -> Result<String, String>,
    ) -> Checked<()> {
        let lower =
            using.as_ref().map_or(&path.text, |(language, _)| &language.text).to_lowercase();
        if ["javascript", "jsscriptengine", ".js"].iter().any(|ending| lower.ends_with(ending)) {
            let source = read(&path.text)
                .map_err(|problem| at(path.at)(format!("{}: {problem}", path.text)))?;
            self.libraries.push(Library {
                path: path.text,
                source,
                namespace: using.and_then(|(_, namespace)| namespace),
            });
        } else if let Some((language, _)) = using {
            return fault(
                language.at,
                format!(
                    "functions in {} are not supported; write them in JavaScript",
                    language.text
                ),
            );
        } else {
            self.notes.push(format!(
                "{} is not loaded: no Java runs here, and the usual functions are built in",
                path.text
            ));
        }
        Ok(())
    }

    fn set(&mut self, name: Name, value: String) -> Checked<()> {
        let key = match &*name.text {
            "default_parallel" => keys::REDUCERS.name,
            "job.name" => keys::TITLE.name,
            other => other,
        };
        Settings::default().set(key, &value).map_err(|failure| at(name.at)(failure.message))?;
        match keys::find(key) {
            Some(_) => self.settings.push((key.into(), value)),
            None => self.notes.push(format!("SET {key} has no meaning here")),
        }
        Ok(())
    }
}

/// What `GROUP … ALL` groups by.
pub fn everything() -> Value {
    "all".into()
}
