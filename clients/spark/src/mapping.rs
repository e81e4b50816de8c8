//! `mongo.columns.mapping`, which gives columns the paths of fields with other names.

use bson::Document;

use crate::types::{self, SparkColumn};

pub struct ColumnMapping(Vec<MappedColumn>);

/// Both are cut at their dots.
struct MappedColumn {
    /// In lower case.
    names: Vec<String>,
    path: Vec<String>,
}

impl ColumnMapping {
    pub fn parse(mapping: &Document) -> Result<Self, String> {
        let cut = |text: &str| text.split('.').map(String::from).collect::<Vec<_>>();
        let mut entries = Vec::new();
        for (name, path) in mapping {
            let names = cut(&name.to_lowercase());
            let path = cut(path.as_str().unwrap_or_default());
            if path.iter().any(String::is_empty) || (names.len() > 1 && names.len() != path.len()) {
                return Err(format!(
                    "mongo.columns.mapping: {name} needs a path, as deep as itself if it has dots"
                ));
            }
            entries.push(MappedColumn { names, path });
        }
        Ok(Self(entries))
    }

    /// The path, from the struct that it is in, of the column that `names` lead to. Mapping a
    /// struct's field maps the struct too.
    pub fn path_of(&self, names: &[String]) -> Result<Option<&[String]>, String> {
        let mut found = None;
        for entry in self.0.iter().filter(|entry| entry.names.starts_with(names)) {
            let path = match entry.names.len() {
                1 => &entry.path[..],
                _ => &entry.path[names.len() - 1..names.len()],
            };
            if found.is_some_and(|earlier| earlier != path) {
                return Err(format!("mongo.columns.mapping gives {} two paths", names.join(".")));
            }
            found = Some(path);
        }
        Ok(found)
    }

    /// Refuses an entry that is for none of `columns`.
    pub fn check_is_used(&self, columns: &[SparkColumn]) -> Result<(), String> {
        for MappedColumn { names, .. } in &self.0 {
            if types::find(columns, names).is_none() {
                let name = names.join(".");
                return Err(format!("mongo.columns.mapping: the table has no column {name}"));
            }
        }
        Ok(())
    }
}
