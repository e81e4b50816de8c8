//! A checked script, as a graph of relations. A relation is known by its place in the list.

use std::collections::HashMap;

use super::{
    library::{JavaLibraries, Library},
    settings::SettingList,
};
use crate::{
    expression::{Expression, Form, Item, RowStep},
    fault::{Checked, fault, suggestion},
    load::Loader,
    store::Storer,
    surroundings::ScriptSurroundings,
    syntax::{Name, Using},
    types::{Schema, Type},
    value::Value,
};

pub const MAX_TYPE_PARTS: usize = 20_000;
const MAX_TYPE_DEPTH: usize = 40;
const MAX_BRANCHES: usize = 1000;
/// Where the classes live whose work is built in.
const PACKAGES: [&str; 4] = [
    "org.apache.pig.",
    "org.apache.cassandra.hadoop.pig.",
    "com.mongodb.hadoop.pig.",
    "com.mongodb.pig.",
];

#[derive(Default)]
pub struct LogicalPlan<'a> {
    /// Each comes after those that it reads.
    pub relations: Vec<Relation>,
    pub aliases: HashMap<String, usize>,
    pub definitions: HashMap<String, Using>,
    pub libraries: Vec<Library>,
    pub java: JavaLibraries,
    /// Those that can mean something only to a function in Java.
    pub function_settings: Vec<(String, String)>,
    pub outputs: Vec<Store>,
    /// Where in `outputs` each job after the first begins.
    pub later_jobs: Vec<usize>,
    pub descriptions: Vec<String>,
    pub notes: Vec<String>,
    pub settings: Vec<(String, String)>,
    pub now: i64,
    pub surroundings: ScriptSurroundings<'a>,
}

pub struct Relation {
    pub label: String,
    /// Its offset in the script.
    pub at: usize,
    pub node: Node,
    pub schema: Schema,
    pub reducers: Option<u64>,
    /// How many relations it is the union of, each of which is planned on its own.
    branches: usize,
}

pub enum Node {
    Load(Load),
    Step(usize, RowStep),
    /// Each side's relation and key. Its rows are the key, and a bag for each side.
    Group(Vec<(usize, Expression)>),
    Join {
        sides: Vec<(usize, Expression)>,
        kind: &'static str,
        is_replicated: bool,
    },
    Sort {
        input: usize,
        /// Each with whether it descends.
        keys: Vec<(Expression, bool)>,
        limit: Option<u64>,
    },
    Union(Vec<usize>),
}

#[derive(Clone)]
pub struct Load {
    pub place: String,
    pub kind: LoadKind,
    pub loader: Loader,
}

#[derive(Clone)]
pub enum LoadKind {
    Collection,
    /// With their format.
    Files(&'static str),
    Table(SettingList),
}

/// A `STORE` or a `DUMP`.
pub struct Store {
    pub relation: usize,
    /// `None` for the client.
    pub place: Option<Name>,
    pub storer: Storer,
    pub settings: Vec<(&'static str, String)>,
}

impl LogicalPlan<'_> {
    pub fn add(&mut self, label: &str, at: usize, node: Node, schema: Schema) -> Checked<usize> {
        check_size(&Type::Tuple(schema.clone()), at)?;
        let branches = match &node {
            Node::Union(inputs) => inputs.iter().map(|it| self.relations[*it].branches).sum(),
            Node::Step(input, _) => self.relations[*input].branches,
            _ => 1,
        };
        if branches > MAX_BRANCHES {
            return fault(at, format!("its UNIONs come to more than {MAX_BRANCHES} inputs"));
        }
        self.relations.push(Relation {
            label: label.into(),
            at,
            node,
            schema,
            reducers: None,
            branches,
        });
        Ok(self.relations.len() - 1)
    }

    pub fn schema(&self, relation: usize) -> Schema {
        self.relations[relation].schema.clone()
    }

    pub fn find(&self, alias: &Name) -> Checked<usize> {
        if let Some(&relation) = self.aliases.get(&alias.text) {
            return Ok(relation);
        }
        let advice = suggestion(&alias.text, self.aliases.keys().map(String::as_str));
        fault(alias.at, format!("there is no relation {}{advice}", alias.text))
    }
}

impl Node {
    pub fn inputs(&self) -> Vec<usize> {
        match self {
            Self::Load(_) => Vec::new(),
            Self::Step(input, _) | Self::Sort { input, .. } => vec![*input],
            Self::Group(sides) | Self::Join { sides, .. } => {
                sides.iter().map(|(input, _)| *input).collect()
            }
            Self::Union(inputs) => inputs.clone(),
        }
    }
}

pub fn check_size(kind: &Type, at: usize) -> Checked<()> {
    let mut parts_left = MAX_TYPE_PARTS;
    if kind.fits(&mut parts_left, MAX_TYPE_DEPTH) {
        return Ok(());
    }
    let limits = format!("{MAX_TYPE_PARTS} fields, nested {MAX_TYPE_DEPTH} deep");
    fault(at, format!("a schema may have at most {limits}"))
}

/// Makes rows of these values.
pub fn generate(values: impl IntoIterator<Item = Expression>) -> RowStep {
    let items = values.into_iter().map(|expression| Item { expression, form: Form::Column });
    RowStep::Generate { locals: Vec::new(), items: items.collect() }
}

/// What `GROUP … ALL` groups by.
pub fn everything() -> Value {
    "all".into()
}

/// `None` for a class that is not one of Pig's or mongo-hadoop's.
pub fn simple_name(name: &str) -> Option<&str> {
    let is_known = !name.contains('.') || PACKAGES.iter().any(|package| name.starts_with(package));
    name.rsplit('.').next().filter(|_| is_known)
}
