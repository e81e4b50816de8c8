//! A pipeline's stages as they were written, and the order in which they can run.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Failure, Result,
    settings::{Key, Settings, keys, stages},
    text,
};

const MAX_STAGES: usize = 200;
const MAX_SIDES: usize = 32;

pub const SOURCES: [Key; 3] = [keys::INPUT, keys::MULTI_INPUT, keys::INPUT_DIR];
pub const TARGETS: [Key; 2] = [keys::OUTPUT, keys::OUTPUT_DIR];
const OF_THE_WHOLE_JOB: [Key; 14] = [
    keys::COMMIT,
    keys::INCREMENTAL,
    keys::FOLLOW_INTERVAL,
    keys::FAILED_OUTPUT,
    keys::MAX_SLOTS,
    keys::RANDOM_SAMPLE,
    keys::ID,
    keys::TITLE,
    keys::SAMPLE,
    keys::INPUT_RATE,
    keys::OUTPUT_RATE,
    keys::WORKER_LABEL,
    keys::MAX_FAILED,
    keys::LOCALITY_WAIT,
];

pub type Drafts<'a> = BTreeMap<&'a str, Draft>;

/// A stage or a side.
#[derive(Default)]
pub struct Draft {
    pub settings: Settings,
    /// The words that shape the graph, such as `from` and `join`.
    structure: BTreeMap<String, String>,
    pub sides: BTreeMap<String, Draft>,
}

impl Draft {
    pub fn get<T>(
        &self,
        word: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let text = self.structure.get(word).map_or("", |text| text.trim());
        if text.is_empty() {
            return Ok(None);
        }
        parse(text).map(Some).map_err(|problem| Failure::settings(problem).during(word))
    }

    pub fn names(&self, word: &str) -> Vec<&str> {
        let list = self.structure.get(word).map_or("", String::as_str);
        list.split([',', '\n']).map(str::trim).filter(|name| !name.is_empty()).collect()
    }

    pub fn has<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> bool {
        keys.into_iter().any(|key| self.settings.given(key).is_some())
    }

    /// The stages whose results it needs.
    pub fn needs(&self) -> Vec<&str> {
        let mut needs = self.names("from");
        needs.extend(self.names("lookup"));
        for side in self.sides.values() {
            needs.extend(side.names("from"));
        }
        needs
    }

    pub fn refuse(&self, words: &[&str], why: &str) -> Result<()> {
        match words.iter().find(|word| self.structure.contains_key(**word)) {
            Some(word) => Err(Failure::settings(format!("{word} {why}"))),
            None => Ok(()),
        }
    }

    /// In the order that the stage lists them.
    pub fn side_names(&self) -> Result<Vec<&str>> {
        let names = self.names("sides");
        let mut sorted = names.clone();
        sorted.sort_unstable();
        if !sorted.iter().eq(self.sides.keys()) || names.len() > MAX_SIDES {
            return Err(Failure::settings(format!(
                "sides must list each of its sides once, and at most {MAX_SIDES}"
            )));
        }
        Ok(names)
    }
}

pub fn gather(settings: &Settings) -> Result<Drafts<'_>> {
    let mut drafts = Drafts::new();
    for (name, value) in settings.iter().filter(|(name, _)| name.starts_with(stages::PREFIX)) {
        let wrong =
            |problem: &str| Failure::settings(format!("{}: {problem}", text::shortened(name, 200)));
        let is_well_named =
            |it: &stages::StageKey| is_word(it.stage) && it.side.is_none_or(is_word);
        let Some(parsed) = stages::parse(name).filter(is_well_named) else {
            return Err(wrong("expected stage.NAME.KEY, with a name of letters, digits, _ and -"));
        };
        let mut draft = drafts.entry(parsed.stage).or_default();
        if let Some(side) = parsed.side {
            draft = draft.sides.entry(side.into()).or_default();
        }
        if stages::STRUCTURE.contains(&parsed.key) {
            draft.structure.insert(parsed.key.into(), value.into());
        } else if OF_THE_WHOLE_JOB.iter().any(|key| key.name == parsed.key) {
            return Err(wrong("this applies to the whole job, so set it outside the stages"));
        } else if parsed.key.contains('.') {
            draft.settings.set(parsed.key, value).map_err(|it| it.during(parsed.stage))?;
        } else {
            let (_, guess) = text::nearest(parsed.key, stages::short_names()).unwrap_or_default();
            return Err(wrong(&format!("unknown key; did you mean {guess}?")));
        }
    }
    if drafts.len() > MAX_STAGES {
        return Err(Failure::settings(format!("a pipeline may have at most {MAX_STAGES} stages")));
    }
    Ok(drafts)
}

fn is_word(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter))
}

/// The stages that a random sample must run in full: those that are looked up, or joined to the first
/// side, and all that they need. `order` is from [`in_order`].
pub fn matched_against<'a>(drafts: &'a Drafts, order: &[&'a str]) -> BTreeSet<&'a str> {
    let mut whole = BTreeSet::new();
    for name in order.iter().rev() {
        let draft = &drafts[name];
        if whole.contains(name) {
            whole.extend(draft.needs());
        }
        whole.extend(draft.names("lookup"));
        if !draft.names("join").is_empty() {
            let later_sides =
                draft.names("sides").into_iter().skip(1).filter_map(|side| draft.sides.get(side));
            whole.extend(later_sides.flat_map(|side| side.names("from")));
        }
    }
    whole
}

/// The stages' names, each after all that it needs.
pub fn in_order<'a>(drafts: &'a Drafts) -> Result<Vec<&'a str>> {
    let mut order = Vec::new();
    for name in drafts.keys() {
        visit(name, drafts, &mut Vec::new(), &mut order)?;
    }
    Ok(order)
}

/// Adds `name` to `order`, after all that it needs. `path` is the stages that are waiting for it.
fn visit<'a>(
    name: &'a str,
    drafts: &'a Drafts,
    path: &mut Vec<&'a str>,
    order: &mut Vec<&'a str>,
) -> Result<()> {
    if let Some(start) = path.iter().position(|waiting| *waiting == name) {
        let cycle = path[start..].join(" needs ");
        return Err(Failure::settings(format!("the stages form a cycle: {cycle} needs {name}")));
    }
    let Some(draft) = drafts.get(name) else {
        let reader = path.last().unwrap_or(&"");
        let (_, guess) = text::nearest(name, drafts.keys().copied()).unwrap_or_default();
        return Err(Failure::settings(format!(
            "stage {reader}: there is no stage {}; did you mean {guess}? A collection or a file \
             goes in input",
            text::without_login(name)
        )));
    };
    if order.contains(&name) {
        return Ok(());
    }
    path.push(name);
    for needed in draft.needs() {
        visit(needed, drafts, path, order)?;
    }
    path.pop();
    order.push(name);
    Ok(())
}
