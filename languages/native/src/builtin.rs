//! The native functions that every worker has.

use std::sync::Arc;

use bson::{DateTime, RawArrayBuf, RawBson, RawBsonRef, RawDocument, RawDocumentBuf, rawdoc};
use jiff::{SignedDuration, civil};
use shardmill_common::{
    datum,
    job::{KEYED_FIELD, KEYED_MAPPER},
    json,
    update::Update,
};
use shardmill_languages::{Combinable, Fold, FoldOperation};

use crate::{
    arguments::{Emitter, JobError, Values},
    functions::NativeFunctions,
    rows::RowEmitter,
};

/// The reducer whose value is the fields of its result.
pub const TREASURY_SUMMARY: &str = "treasury_summary";
/// The reducer whose value is an update.
pub const TREASURY_UPDATE: &str = "treasury_update";

impl NativeFunctions {
    pub fn builtin() -> Self {
        Self::default()
            .mapper("wordcount", words)
            .mapper("treasury", yields)
            .mapper(KEYED_MAPPER, keyed)
            .with_reducer(
                "sum",
                Arc::new(sum),
                Combinable::Yes,
                Some(Fold::Numbers(FoldOperation::Sum)),
            )
            .reducer("mean", |_, values| Ok(Totals::of(values)?.mean().into()))
            .row_reducer("rows", each_as_row)
            .reducer(TREASURY_SUMMARY, |_, values| Ok(summary(values)?.into()))
            .reducer(TREASURY_UPDATE, summary_as_update)
    }
}

fn each_as_row(
    _key: RawBsonRef,
    values: &mut Values,
    out: &mut RowEmitter,
) -> Result<(), JobError> {
    for value in values {
        out.emit(value.as_document().ok_or("the reducer rows takes values that are documents")?);
    }
    Ok(())
}

/// Emits 1 for each word of the field `x`, or of the field that `wordcount.field` names.
fn words(document: &RawDocument, out: &mut Emitter) -> Result<(), JobError> {
    let field = out.setting("wordcount.field").unwrap_or("x");
    let text = document.get_str(field).map_err(|_| {
        format!("it has no text in {field}; wordcount.field names the field to read")
    })?;
    for word in text.split_ascii_whitespace() {
        out.emit(word, 1);
    }
    Ok(())
}

/// Emits the document under the field that `keyed.field` names, or under an array of the fields if
/// it has one on each line. The key is null if the document lacks any.
fn keyed(document: &RawDocument, out: &mut Emitter) -> Result<(), JobError> {
    let paths = out.setting(KEYED_FIELD).unwrap_or("_id");
    if !paths.contains('\n') {
        out.emit(datum::at_path(document, paths)?, document);
        return Ok(());
    }
    let parts = paths.lines().map(|path| datum::at_path(document, path));
    let parts = parts.collect::<Result<Vec<_>, _>>()?;
    if parts.contains(&RawBsonRef::Null) {
        out.emit(RawBsonRef::Null, document);
    } else {
        out.emit(RawArrayBuf::from_iter(parts), document);
    }
    Ok(())
}

/// Emits a day's ten-year Treasury yield under its year.
fn yields(document: &RawDocument, out: &mut Emitter) -> Result<(), JobError> {
    let since_epoch = SignedDuration::from_millis(document.get_datetime("_id")?.timestamp_millis());
    let year = i32::from(civil::datetime(1970, 1, 1, 0, 0, 0, 0).checked_add(since_epoch)?.year());
    let ten_year_yield = document.get("bc10Year")?.ok_or("it has no bc10Year")?;
    out.emit(year, as_double(ten_year_yield)?);
    Ok(())
}

/// The result has the widest type among the values, or a wider one if it would not fit.
fn sum(_key: RawBsonRef, values: &mut Values) -> Result<RawBson, JobError> {
    let mut whole = 0_i128;
    let mut has_long = false;
    let mut doubles = None;
    for value in values {
        match value {
            RawBson::Int32(number) => whole += i128::from(number),
            RawBson::Int64(number) => {
                whole += i128::from(number);
                has_long = true;
            }
            other => *doubles.get_or_insert(0.0) += as_double(other.as_raw_bson_ref())?,
        }
    }
    Ok(match (doubles, i32::try_from(whole), i64::try_from(whole)) {
        (None, Ok(int), _) if !has_long => int.into(),
        (None, _, Ok(long)) => long.into(),
        _ => (whole as f64 + doubles.unwrap_or(0.0)).into(),
    })
}

struct Totals {
    count: u64,
    sum: f64,
}

impl Totals {
    fn of(values: &mut Values) -> Result<Self, JobError> {
        let mut totals = Self { count: 0, sum: 0.0 };
        for value in values {
            totals.count += 1;
            totals.sum += as_double(value.as_raw_bson_ref())?;
        }
        Ok(totals)
    }

    fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }
}

fn summary(values: &mut Values) -> Result<RawDocumentBuf, JobError> {
    let totals = Totals::of(values)?;
    Ok(rawdoc! {"count": i32::try_from(totals.count)?, "avg": totals.mean(), "sum": totals.sum})
}

fn summary_as_update(year: RawBsonRef, values: &mut Values) -> Result<RawBson, JobError> {
    let modifiers = rawdoc! {
        "$set": summary(values)?,
        "$push": {"calculatedAt": DateTime::now()},
        "$inc": {"numCalculations": 1},
    };
    Ok(Update::new(rawdoc! {"_id": RawBson::from(year)}, modifiers).into())
}

fn as_double(value: RawBsonRef) -> Result<f64, JobError> {
    match value {
        RawBsonRef::Double(number) => Ok(number),
        RawBsonRef::Int32(number) => Ok(number.into()),
        RawBsonRef::Int64(number) => Ok(number as f64),
        _ => Err(format!("expected an int, long or double, found {}", json::brief(value)).into()),
    }
}
