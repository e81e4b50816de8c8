//! Writes results in any format.
//!
//! Tables and Parquet need their columns before the first row. So the results are gone through
//! twice: a *survey* finds the columns, and those of several surveys can be merged.

use std::{io::Write, mem};

use bson::RawDocument;
use flate2::{Compression, write::GzEncoder};
use serde::{Deserialize, Serialize};
use shardmill_common::{Failure, Result, datum, job::Format, json};
use shardmill_connectors::ResultFile;

use super::{
    parquet::{ColumnType, ParquetWriter},
    table_writer::{ColumnNames, TableWriter},
};

/// What a job says of the files that it writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rendering {
    pub format: Format,
    pub is_gzipped: bool,
    pub columns: Option<Vec<String>>,
    /// The types that are not to be inferred.
    pub schema: ColumnType,
    pub separator: Option<u8>,
    pub escapes_formulas: bool,
}

/// What a survey finds. Only one of the two is ever filled.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Columns {
    of_table: ColumnNames,
    of_parquet: ColumnType,
}

impl Columns {
    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.of_table.merge(&other.of_table)?;
        self.of_parquet.merge(other.of_parquet);
        self.of_parquet.check_size()
    }
}

impl Rendering {
    pub fn plain(format: Format) -> Self {
        Self {
            format,
            is_gzipped: false,
            columns: None,
            schema: ColumnType::Unknown,
            separator: format.separator(),
            escapes_formulas: true,
        }
    }

    pub fn extension(&self) -> String {
        format!("{}{}", self.format.extension(), if self.is_gzipped { ".gz" } else { "" })
    }

    pub fn needs_survey(&self) -> bool {
        self.format == Format::Parquet || (self.separator.is_some() && self.columns.is_none())
    }

    pub fn survey(&self, results: &dyn ResultFile) -> Result<Columns> {
        let mut columns = Columns::default();
        if self.format == Format::Parquet {
            columns.of_parquet = ColumnType::start(&self.schema, self.columns.as_deref());
            each_result(results, |result| columns.of_parquet.observe(result.into(), 0))?;
            columns.of_parquet.check_size()?;
        } else if self.needs_survey() {
            each_result(results, |result| columns.of_table.add_all_of(result))?;
        }
        Ok(columns)
    }

    pub fn render(
        &self,
        columns: &Columns,
        results: &dyn ResultFile,
        out: &mut (dyn Write + Send),
    ) -> Result<()> {
        if !self.is_gzipped {
            return self.render_plain(columns, results, out);
        }
        let mut compressed = GzEncoder::new(out, Compression::fast());
        let mut buffered = std::io::BufWriter::new(&mut compressed);
        self.render_plain(columns, results, &mut buffered)?;
        buffered.into_inner().map_err(|unwritten| unwritten.into_error())?;
        Ok(compressed.try_finish()?)
    }

    fn render_plain(
        &self,
        columns: &Columns,
        results: &dyn ResultFile,
        out: &mut (dyn Write + Send),
    ) -> Result<()> {
        let mut put = |text: String| Ok(out.write_all(text.as_bytes())?);
        match self.format {
            Format::Bson => results.for_each_block(&mut |block| Ok(out.write_all(&block)?)),
            Format::Json => each_result(results, |result| put(json::line(result)? + "\n")),
            Format::JsonArray => {
                let mut before = "";
                put("[".into())?;
                each_result(results, |result| {
                    put(mem::replace(&mut before, ",\n").to_owned() + &json::line(result)?)
                })?;
                put("]\n".into())
            }
            Format::Text => each_result(results, |result| put(text_line(result)?)),
            Format::Csv | Format::Tsv => {
                let rows = csv::WriterBuilder::new()
                    .delimiter(self.separator.unwrap_or(b','))
                    .from_writer(out);
                let names = self.columns.clone().unwrap_or_else(|| columns.of_table.to_vec());
                let mut table =
                    TableWriter::new(rows, &names, self.columns.is_some(), self.escapes_formulas)?;
                each_result(results, |result| table.write(result))?;
                table.finish()
            }
            Format::Parquet => {
                let mut file = ParquetWriter::new(&columns.of_parquet, out)?;
                each_result(results, |result| file.write(result))?;
                file.finish()
            }
            Format::Archive => Err(Failure::internal("an archive was to be written")),
        }
    }
}

fn each_result(
    results: &dyn ResultFile,
    mut visit: impl FnMut(&RawDocument) -> Result<()>,
) -> Result<()> {
    results.for_each_block(&mut |block| {
        for result in datum::documents(&block) {
            visit(&datum::with_valid_text(result?)?)?;
        }
        Ok(())
    })
}

/// The values of a result, separated by tabs. As in Hadoop, a key's `value` may have tabs of its own.
fn text_line(result: &RawDocument) -> Result<String> {
    let fields = result.iter().collect::<Result<Vec<_>, _>>()?;
    let mut values = Vec::new();
    for (position, &(name, value)) in fields.iter().enumerate() {
        let text = json::plain_text(value)?;
        let may_have_tabs =
            fields.len() == 1 || (fields.len() == 2 && position == 1 && name == "value");
        if text.contains(['\n', '\r']) || (text.contains('\t') && !may_have_tabs) {
            return Err(Failure::data(format!(
                "{} has a line break or a tab, which text cannot hold; write json",
                json::identify(result)
            )));
        }
        values.push(text);
    }
    Ok(values.join("\t") + "\n")
}
