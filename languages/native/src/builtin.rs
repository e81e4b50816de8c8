//! The native functions that every worker has.

use std::sync::Arc;

use bson::{DateTime, RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, rawdoc};

use shardmill_common::{datum, job::KEYED};

use super::native::Nature;
use crate::{Emitter, Functions, JobError, Update, Values};

impl Functions {
    /// The mappers `wordcount`, `treasury` and `keyed`, and the reducers `sum`, `mean`, `treasury_summary` and `treasury_update`.
    pub fn builtin() -> Self {
        Self::default()
            .mapper("wordcount", words)
            .mapper("treasury", yields)
            .mapper(KEYED.0, keyed)
            .with_reducer("sum", Arc::new(sum), Nature::Adds)
            .reducer("mean", |_, values| totals(values).map(|(count, sum)| (sum / count).into()))
            .reducer("treasury_summary", |_, values| summary(values).map(RawBson::from))
            .reducer("treasury_update", summary_as_update)
    }
}

/// Emits 1 for each word of the field `x`, or of the field that the setting `wordcount.field` names.
fn words(document: &RawDocument, out: &mut Emitter) -> Result<(), JobError> {
    let field = out.setting("wordcount.field").unwrap_or("x");
    let text = document.get_str(field).map_err(|_| {
        format!("it has no text in {field}; wordcount.field names the field to read")
    })?;
    text.split_ascii_whitespace().for_each(|word| out.emit(word, 1));
    Ok(())
}

/// Emits the document under the field that the setting `keyed.field` names, or under an array of the fields if it has
/// one on each line. The key is null if the document lacks any.
fn keyed(document: &RawDocument, out: &mut Emitter) -> Result<(), JobError> {
    let paths = out.setting(KEYED.1).unwrap_or("_id");
    if !paths.contains('\n') {
        out.emit(datum::at_path(document, paths)?, document);
        return Ok(());
    }
    let parts =
        paths.lines().map(|path| datum::at_path(document, path)).collect::<Result<Vec<_>, _>>()?;
    match parts.contains(&RawBsonRef::Null) {
        true => out.emit(RawBsonRef::Null, document),
        false => out.emit(RawArrayBuf::from_iter(parts), document),
    }
    Ok(())
}

/// Emits a day's ten-year Treasury yield under its year.
fn yields(document: &RawDocument, out: &mut Emitter) -> Result<(), JobError> {
    let day = time::UtcDateTime::from_unix_timestamp(
        document.get_datetime("_id")?.timestamp_millis().div_euclid(1000),
    )?;
    out.emit(day.year(), as_double(document.get("bc10Year")?.ok_or("it has no bc10Year")?)?);
    Ok(())
}

/// The result has the widest type among the values, or a wider one if it would not fit.
fn sum(_key: RawBsonRef, values: &mut Values) -> Result<RawBson, JobError> {
    let (mut whole, mut fraction, mut is_long) = (0_i128, None, false);
    for value in values {
        match value {
            RawBson::Int32(number) => whole += i128::from(number),
            RawBson::Int64(number) => (whole, is_long) = (whole + i128::from(number), true),
            other => *fraction.get_or_insert(0.0) += as_double(other.as_raw_bson_ref())?,
        }
    }
    Ok(match (fraction, i32::try_from(whole), i64::try_from(whole)) {
        (None, Ok(int), _) if !is_long => int.into(),
        (None, _, Ok(long)) => long.into(),
        _ => (whole as f64 + fraction.unwrap_or(0.0)).into(),
    })
}

fn totals(values: &mut Values) -> Result<(f64, f64), JobError> {
    values.try_fold((0.0, 0.0), |(count, sum), value| {
        Ok((count + 1.0, sum + as_double(value.as_raw_bson_ref())?))
    })
}

fn summary(values: &mut Values) -> Result<RawDocumentBuf, JobError> {
    let (count, sum) = totals(values)?;
    Ok(rawdoc! {"count": i32::try_from(count as i64)?, "avg": sum / count, "sum": sum})
}

fn summary_as_update(year: RawBsonRef, values: &mut Values) -> Result<RawBson, JobError> {
    let modifiers = rawdoc! {"$set": summary(values)?, "$push": {"calculatedAt": DateTime::now()}, "$inc": {"numCalculations": 1}};
    Ok(Update::new(rawdoc! {"_id": RawBson::from(year)}, modifiers).into())
}

fn as_double(value: RawBsonRef) -> Result<f64, JobError> {
    match value {
        RawBsonRef::Double(number) => Ok(number),
        RawBsonRef::Int32(number) => Ok(number.into()),
        RawBsonRef::Int64(number) => Ok(number as f64),
        other => Err(format!(
            "expected an int, long or double, found {}",
            shardmill_common::json::brief(other)
        )
        .into()),
    }
}
