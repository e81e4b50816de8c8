//! A stage in a few words, for `explain` and the web page.

use bson::Document;

use super::{Join, Method, Sort, Stage};
use crate::json;

impl Stage {
    /// Such as `left join, JavaScript`.
    pub fn describe_work(&self) -> String {
        let mut words = match &self.method {
            Method::Union if self.feeds.len() > 1 => vec!["union".into()],
            Method::Plain | Method::Union => Vec::new(),
            Method::Join(join) => vec![format!("{} join", join_kind(join))],
            Method::Sort(sort) => sort_words(sort),
        };
        // Beside a method, only a reducer is worth naming.
        if words.is_empty() || self.reduce.code.is_some() {
            let code = self.operators().find_map(|operator| operator.code.as_ref());
            words.extend(code.map(|code| code.label.clone()));
        }
        if words.is_empty() { "copy".into() } else { words.join(", ") }
    }
}

fn join_kind(join: &Join) -> &'static str {
    let required: Vec<_> = join.sides.iter().map(|side| side.is_required).collect();
    match required[..] {
        [true, .., true] => "inner",
        [true, ..] => "left",
        [.., true] => "right",
        _ => "full",
    }
}

fn sort_words(sort: &Sort) -> Vec<String> {
    let mut order = Document::new();
    for field in &sort.fields {
        order.insert(&field.path, if field.descends { -1 } else { 1 });
    }
    let mut words = Vec::new();
    if !order.is_empty() {
        words.push(format!("sort {}", json::brief_owned(order)));
    }
    if let Some(limit) = sort.limit {
        words.push(format!("first {limit}"));
    }
    words
}
