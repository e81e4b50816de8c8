//! MongoDB's collation documents, as ICU takes them.

use bson::Document;
use icu_collator::{
    CollatorBorrowed, CollatorPreferences,
    options::{AlternateHandling, CaseLevel, CollatorOptions, MaxVariable, Strength},
    preferences::CollationNumericOrdering,
};
use icu_locale_core::Locale;

use crate::settings::values;

/// The parts of a collation that decide which texts are equal. The rest only order those that are not.
#[derive(Debug, PartialEq)]
pub struct Collation {
    locale: Locale,
    strength: Strength,
    case_level: bool,
    numeric: bool,
    /// The last kind of character to pass over, if the collation passes over any.
    ignorable: Option<MaxVariable>,
}

impl Collation {
    /// `None` is the simple collation.
    pub fn parse(collation: &Document) -> Result<Option<Self>, String> {
        const ORDERING: [&str; 4] = ["caseFirst", "backwards", "normalization", "version"];
        let name = collation
            .get_str("locale")
            .map_err(|_| "a collation needs a locale, such as \"en\"")?;
        if name == "simple" {
            return Ok(None);
        }
        let (mut strength, mut case_level, mut numeric) = (Strength::Tertiary, false, false);
        // Thai is the one locale that passes over punctuation unless told not to.
        let (mut is_shifted, mut last) = (name == "th", MaxVariable::Punctuation);
        for (field, value) in collation {
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            let parsed = match field.as_str() {
                "strength" => values::one_of(&text, &STRENGTHS).map(|it| strength = it),
                "caseLevel" => values::boolean(&text).map(|it| case_level = it),
                "numericOrdering" => values::boolean(&text).map(|it| numeric = it),
                "alternate" => {
                    values::one_of(&text, &[("non-ignorable", false), ("shifted", true)])
                        .map(|it| is_shifted = it)
                }
                "maxVariable" => values::one_of(
                    &text,
                    &[("punct", MaxVariable::Punctuation), ("space", MaxVariable::Space)],
                )
                .map(|it| last = it),
                other if other == "locale" || ORDERING.contains(&other) => Ok(()),
                _ => Err("a collation has no such field".into()),
            };
            parsed.map_err(|problem| format!("{field}: {problem}"))?;
        }
        Ok(Some(Self {
            locale: locale(name)?,
            strength,
            case_level,
            numeric,
            ignorable: is_shifted.then_some(last),
        }))
    }

    pub(super) fn collator(&self) -> Result<CollatorBorrowed<'static>, String> {
        let (mut preferences, mut options) =
            (CollatorPreferences::from(&self.locale), CollatorOptions::default());
        preferences.numeric_ordering = self.numeric.then_some(CollationNumericOrdering::True);
        options.strength = Some(self.strength);
        options.case_level = self.case_level.then_some(CaseLevel::On);
        options.max_variable = self.ignorable;
        options.alternate_handling = Some(
            self.ignorable.map_or(AlternateHandling::NonIgnorable, |_| AlternateHandling::Shifted),
        );
        CollatorBorrowed::try_new(preferences, options)
            .map_err(|error| format!("the locale {}: {error}", self.locale))
    }
}

const STRENGTHS: [(&str, Strength); 5] = [
    ("1", Strength::Primary),
    ("2", Strength::Secondary),
    ("3", Strength::Tertiary),
    ("4", Strength::Quaternary),
    ("5", Strength::Identical),
];

/// Turns ICU's `de_AT@collation=phonebook` into the standard `de-AT-u-co-phonebk`.
fn locale(name: &str) -> Result<Locale, String> {
    let tag = name.replace('_', "-").replace("@collation=", "-u-co-");
    let tag = tag
        .replace("phonebook", "phonebk")
        .replace("traditional", "trad")
        .replace("dictionary", "dict");
    tag.replace("gb2312han", "gb2312").parse().map_err(|_| format!("{name:?} is not a locale"))
}
