//! The five functions of the Pig tutorial.

use std::collections::BTreeSet;

use super::{
    definition::{Evaluated, Function, double, function},
    text::{substring, trim},
};
use crate::value::Value;

pub const ALL: &[Function] = &[
    function("NonURLDetector", "s", "boolean", |it| {
        Ok(Value::Boolean(is_no_url(trim(it[0].text()))))
    })
    .taking_null(),
    function("ToLower", "s", "chararray", |it| Ok(trim(it[0].text()).to_lowercase().into())),
    function("ExtractHour", "s", "chararray", |it| {
        Ok(substring(it[0].text(), 6, 8).filter(|hour| hour.chars().count() == 2).into())
    }),
    function("NGramGenerator", "s", "{(ngram:chararray)}", ngrams),
    function(
        "ScoreGenerator",
        "b",
        "{(hour:chararray, score:double, count:long, mean:double)}",
        scores,
    ),
];

fn is_no_url(query: &str) -> bool {
    let is_colon = |rest: &str| rest.starts_with([':', ';', '|']);
    let begins_as_one =
        query.strip_prefix('"').unwrap_or(query).strip_prefix("http").is_some_and(is_colon);
    !(query.is_empty()
        || begins_as_one
        || query.split("https").skip(1).any(is_colon)
        || query.contains("www."))
}

fn ngrams(arguments: &[Value]) -> Evaluated {
    let words =
        arguments[0].text().split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let grams: BTreeSet<_> =
        words.windows(1).chain(words.windows(2)).map(|words| words.join(" ")).collect();
    Ok(Value::bag_of(grams.into_iter().map(Into::into)))
}

/// Takes tuples of an n-gram, an hour and a count.
fn scores(arguments: &[Value]) -> Evaluated {
    let rows =
        arguments[0].items().iter().map(|tuple| tuple.items().get(1).zip(tuple.items().get(2)));
    let rows: Vec<_> =
        rows.collect::<Option<_>>().ok_or("it takes a bag of (ngram, hour, count)")?;
    let hours = rows.len() as f64;
    let counts = || rows.iter().map(|(_, count)| double(count));
    // Sums of whole numbers are exact, so a score of exactly 2 cannot round to more, whatever the
    // rows' order.
    let sum = counts().sum::<f64>();
    let squares = counts().map(|count| count * count).sum::<f64>();
    let score = |(hour, count): &(&Value, &Value)| {
        let excess = hours * double(count) - sum;
        let [score, mean] =
            [excess / (hours * squares - sum * sum).sqrt(), sum / hours].map(Value::Double);
        (excess > 0.0).then(|| {
            Value::Tuple(
                [hour.to_string().into(), score, Value::Long(double(count) as i64), mean].into(),
            )
        })
    };
    Ok(Value::Bag(rows.iter().filter_map(score).collect()))
}
