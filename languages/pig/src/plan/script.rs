//! Checks a script's statements in order.

use shardmill_common::settings::{Settings, keys};

use super::{library::Library, logical::LogicalPlan, terms::Names};
use crate::{
    expression::{Expression, Operation, RowStep},
    fault::{Checked, at, fault},
    surroundings::{Finder, Needed, ScriptSurroundings},
    syntax::{Name, RelationInput, Statement, Term},
    types,
};

/// A branch of a `SPLIT`, whose condition is `None` for `OTHERWISE`.
type Branch = (Name, Option<Term>);

impl<'a> LogicalPlan<'a> {
    pub fn check(statements: Vec<Statement>, now: i64, finder: Finder<'a>) -> Checked<Self> {
        let mut script =
            Self { now, surroundings: ScriptSurroundings::new(finder), ..Self::default() };
        script.statements(statements)?;
        if script.surroundings.has_function() {
            script.settings.append(&mut script.function_settings);
        } else {
            let unused = script.function_settings.iter();
            script.notes.extend(unused.map(|(key, _)| format!("SET {key} has no meaning here")));
            let note = |jar| {
                format!("{jar} is not loaded: it is missing, or has none of the script's functions")
            };
            script.notes.extend(script.java.jars.iter().map(note));
        }
        Ok(script)
    }

    pub(super) fn statements(&mut self, statements: Vec<Statement>) -> Checked<()> {
        statements.into_iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: Statement) -> Checked<()> {
        match statement {
            Statement::Assign(alias, syntax) => {
                let relation = self.relation(&syntax, &alias.text)?;
                self.aliases.insert(alias.text, relation);
            }
            Statement::Split { input, branches, takes_nulls } => {
                self.split(&input, &branches, takes_nulls)?;
            }
            Statement::Store { input, place, using } => {
                let relation = self.input(&input, "stored")?;
                self.store(relation, &place, using.as_ref())?;
            }
            Statement::Dump(input) => {
                let relation = self.input(&input, "dumped")?;
                self.dump(relation);
            }
            Statement::Describe(alias) => {
                let description = match self.schema(self.find(&alias)?) {
                    Some(fields) => format!("{}: {{{}}}", alias.text, types::list(&fields)),
                    None => format!("Schema for {} unknown.", alias.text),
                };
                self.descriptions.push(description);
            }
            Statement::Define(alias, function) => {
                self.definitions.insert(alias.text, function);
            }
            Statement::Register { path, script } => self.register(path, script)?,
            Statement::Set(name, value) => self.set(name, value)?,
            Statement::Remove(path) => self.notes.push(format!(
                "rmf deletes nothing here; remove {} yourself if it is in the way",
                path.text
            )),
        }
        Ok(())
    }

    fn split(
        &mut self,
        input: &RelationInput,
        branches: &[Branch],
        takes_nulls: bool,
    ) -> Checked<()> {
        let input = self.input(input, "split")?;
        for (alias, term) in branches {
            let relation = self.step(&alias.text, alias.at, input, |names| {
                let condition = match term {
                    Some(term) => names.condition(term)?.expression,
                    None => otherwise(names, branches, takes_nulls)?,
                };
                Ok((RowStep::Filter(condition), names.schema.clone()))
            })?;
            self.aliases.insert(alias.text.clone(), relation);
        }
        Ok(())
    }

    /// `using` is the language and the namespace, if the statement names them.
    fn register(&mut self, path: Name, using: Option<(Name, Option<String>)>) -> Checked<()> {
        let language = using.as_ref().map_or(&path, |(language, _)| language);
        let lower = language.text.to_lowercase();
        if ["javascript", "jsscriptengine", ".js"].iter().any(|ending| lower.ends_with(ending)) {
            let unreadable = |problem| at(path.at)(format!("{}: {problem}", path.text));
            let source =
                self.surroundings.require(&Needed::JavaScript(&path.text)).map_err(unreadable)?;
            let namespace = using.and_then(|(_, namespace)| namespace);
            self.libraries.push(Library { path: path.text, source, namespace });
        } else if ["jython", "jythonscriptengine", "python", ".py"]
            .iter()
            .any(|ending| lower.ends_with(ending))
        {
            self.java.scripts.push((path.text, using.and_then(|(_, namespace)| namespace)));
        } else if using.is_some() {
            let problem = format!("functions in {} are not supported", language.text);
            return fault(
                language.at,
                format!("{problem}; write them in JavaScript, Jython or Java"),
            );
        } else {
            self.java.jars.push(path.text);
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
        if key.starts_with("cassandra.") && key.contains("passw") {
            return fault(name.at, "others can see a job's script, so give a password with -D");
        }
        if keys::find(key).is_some() || key.starts_with("cassandra.") {
            self.settings.push((key.into(), value));
        } else {
            self.function_settings.push((key.into(), value));
        }
        Ok(())
    }
}

/// The condition of the rows that no other branch takes.
fn otherwise(names: Names, branches: &[Branch], takes_nulls: bool) -> Checked<Expression> {
    let mut others = Vec::new();
    for term in branches.iter().filter_map(|(_, term)| term.as_ref()) {
        others.push(names.condition(term)?.expression);
    }
    let any = Expression::of(Operation::Or, others);
    let mut reasons = Vec::new();
    if takes_nulls {
        reasons.push(Expression::of(Operation::IsNull, [any.clone()]));
    }
    reasons.push(Expression::of(Operation::Not, [any]));
    Ok(Expression::of(Operation::Or, reasons))
}
