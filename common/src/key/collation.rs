//! MongoDB's collation documents, as ICU takes them.

use bson::Document;
use icu_collator::{
    CollatorBorrowed, CollatorPreferences,
    options::{AlternateHandling, CaseLevel, CollatorOptions, MaxVariable, Strength},
    preferences::CollationNumericOrdering,
};
use icu_locale_core::Locale;

use crate::{json, settings::values};

/// The parts of a collation that decide which texts are equal. The rest only order those that are
/// not.
#[derive(Debug, PartialEq)]
pub struct Collation {
    locale: Locale,
    strength: Strength,
    case_level: bool,
    numeric: bool,
    /// The last kind of character to ignore, if the collation ignores any.
    ignorable: Option<MaxVariable>,
}

/// The fields of a collation document, each with its default until it is read.
struct CollationFields {
    strength: Strength,
    case_level: bool,
    numeric: bool,
    is_shifted: bool,
    max_variable: MaxVariable,
}

impl CollationFields {
    fn set(&mut self, field: &str, text: &str) -> Result<(), String> {
        match field {
            "strength" => self.strength = values::one_of(text, &STRENGTHS)?,
            "caseLevel" => self.case_level = values::boolean(text)?,
            "numericOrdering" => self.numeric = values::boolean(text)?,
            "alternate" => self.is_shifted = values::one_of(text, &ALTERNATES)?,
            "maxVariable" => self.max_variable = values::one_of(text, &MAX_VARIABLES)?,
            "locale" | "caseFirst" | "backwards" | "normalization" | "version" => {}
            _ => return Err("a collation has no such field".into()),
        }
        Ok(())
    }
}

impl Collation {
    /// Checks a setting that gives a collation as MongoDB takes it. `{}` is none.
    pub fn parse_setting(text: &str) -> Result<Option<Document>, String> {
        let collation = Some(json::parse_relaxed(text)?).filter(|collation| !collation.is_empty());
        collation.as_ref().map(Self::parse).transpose()?;
        Ok(collation)
    }

    /// `None` is the simple collation.
    pub fn parse(collation: &Document) -> Result<Option<Self>, String> {
        let Ok(name) = collation.get_str("locale") else {
            return Err("a collation needs a locale, such as \"en\"".into());
        };
        if name == "simple" {
            return Ok(None);
        }
        let mut fields = CollationFields {
            strength: Strength::Tertiary,
            case_level: false,
            numeric: false,
            // Thai is the one locale that ignores punctuation unless told not to.
            is_shifted: name == "th",
            max_variable: MaxVariable::Punctuation,
        };
        for (field, value) in collation {
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            fields.set(field, &text).map_err(|problem| format!("{field}: {problem}"))?;
        }
        Ok(Some(Self {
            locale: locale(name)?,
            strength: fields.strength,
            case_level: fields.case_level,
            numeric: fields.numeric,
            ignorable: fields.is_shifted.then_some(fields.max_variable),
        }))
    }

    pub(super) fn collator(&self) -> Result<CollatorBorrowed<'static>, String> {
        let mut preferences = CollatorPreferences::from(&self.locale);
        preferences.numeric_ordering = self.numeric.then_some(CollationNumericOrdering::True);

        let mut options = CollatorOptions::default();
        options.strength = Some(self.strength);
        options.case_level = self.case_level.then_some(CaseLevel::On);
        options.max_variable = self.ignorable;
        options.alternate_handling = match self.ignorable {
            Some(_) => Some(AlternateHandling::Shifted),
            None => Some(AlternateHandling::NonIgnorable),
        };
        CollatorBorrowed::try_new(preferences, options)
            .map_err(|error| format!("the locale {}: {error}", self.locale))
    }
}

const ALTERNATES: [(&str, bool); 2] = [("non-ignorable", false), ("shifted", true)];

const MAX_VARIABLES: [(&str, MaxVariable); 2] =
    [("punct", MaxVariable::Punctuation), ("space", MaxVariable::Space)];

const STRENGTHS: [(&str, Strength); 5] = [
    ("1", Strength::Primary),
    ("2", Strength::Secondary),
    ("3", Strength::Tertiary),
    ("4", Strength::Quaternary),
    ("5", Strength::Identical),
];

/// Turns ICU's `de_AT@collation=phonebook` into the standard `de-AT-u-co-phonebk`.
fn locale(name: &str) -> Result<Locale, String> {
    let tag = name
        .replace('_', "-")
        .replace("@collation=", "-u-co-")
        .replace("phonebook", "phonebk")
        .replace("traditional", "trad")
        .replace("dictionary", "dict")
        .replace("gb2312han", "gb2312");
    tag.parse().map_err(|_| format!("{name:?} is not a locale"))
}
