//! Spells a query so that it means the same once it has been a setting.

use bson::{Bson, Document, Regex, doc};

/// In Extended JSON, `{$regex: "a", $options: "i"}` is a regular expression, and no longer an
/// operator. The operator `{$regex: /a/i}` means what the first did, and stays as it is.
pub fn respell_patterns(query: &mut Document) {
    for (name, value) in query.iter_mut() {
        match (name.as_str(), value) {
            ("$and" | "$or" | "$nor", Bson::Array(queries)) => {
                queries.iter_mut().filter_map(Bson::as_document_mut).for_each(respell_patterns);
            }
            (field, Bson::Document(condition)) if !field.starts_with('$') => {
                respell_condition(condition);
            }
            _ => {}
        }
    }
}

fn respell_condition(condition: &mut Document) {
    if let Some(pattern) = pattern_of(condition) {
        *condition = doc! {"$regex": pattern};
    }
    // Otherwise it is a document to compare with.
    if condition.keys().next().is_some_and(|name| name.starts_with('$')) {
        if let Ok(negated) = condition.get_document_mut("$not") {
            respell_condition(negated);
        }
        if let Ok(query) = condition.get_document_mut("$elemMatch") {
            respell_patterns(query);
        }
    }
}

fn pattern_of(condition: &Document) -> Option<Regex> {
    let pattern = condition.get_str("$regex").ok()?.try_into().ok()?;
    let mut options: Vec<_> = condition.get_str("$options").ok()?.chars().collect();
    options.sort_unstable();
    let options = String::from_iter(options).try_into().ok()?;
    (condition.len() == 2).then_some(Regex { pattern, options })
}
