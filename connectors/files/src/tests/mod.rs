mod parquet;
mod tables;

use std::{io::Write, path::PathBuf};

use bson::{Bson, DateTime, Document, doc};
use proptest::{prelude::*, test_runner::RngSeed};
use shardmill_common::{Result, job::Format, settings::Settings};
use shardmill_connectors::ResultFile;
use tokio::sync::mpsc;

use crate::{
    access::FileAccess,
    format::render::Rendering,
    input::{self, FileInput},
    plan::plan,
};

fn input(path: PathBuf, split_bytes: u64) -> FileInput {
    FileInput { path, split_bytes: Some(split_bytes), ..FileInput::default() }
}

fn read_input(input: &FileInput) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for split in plan(&FileAccess::Any, input)?.splits {
        // These splits are small enough to be one batch each.
        let (sender, mut batches) = mpsc::channel(1);
        crate::read::read(&FileAccess::Any, input, &split.spec.decode()?, None, &sender)?;
        for document in batches.try_recv().unwrap().documents()? {
            documents.push(document?.try_into()?);
        }
    }
    Ok(documents)
}

fn read_all(path: PathBuf, split_bytes: u64) -> Result<Vec<Document>> {
    read_input(&input(path, split_bytes))
}

fn read(name: &str, content: impl AsRef<[u8]>, split_bytes: u64) -> Result<Vec<Document>> {
    read_with(&[], name, content, split_bytes)
}

/// Each setting's name is what follows `shardmill.input.`.
fn read_with(
    settings: &[(&str, &str)],
    name: &str,
    content: impl AsRef<[u8]>,
    split_bytes: u64,
) -> Result<Vec<Document>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    let pairs =
        settings.iter().map(|(name, value)| (format!("shardmill.input.{name}"), value.to_string()));
    let parsed = input::parse(folder.path().to_str().unwrap(), &Settings::from_pairs(pairs)?)?;
    read_input(&FileInput { split_bytes: Some(split_bytes), ..parsed.input.spec.decode()? })
}

struct OneBlockEach(Vec<Document>);

impl ResultFile for OneBlockEach {
    fn for_each_block(&self, visit: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        for document in &self.0 {
            visit(document.to_vec()?)?;
        }
        Ok(())
    }
}

fn written(format: Format, documents: &[Document]) -> Vec<u8> {
    rendered(&Rendering::plain(format), documents).unwrap()
}

fn rendered(rendering: &Rendering, documents: &[Document]) -> Result<Vec<u8>> {
    let results = OneBlockEach(documents.to_vec());
    let mut out = Vec::new();
    rendering.render(&rendering.survey(&results)?, &results, &mut out)?;
    Ok(out)
}

fn gzipped(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_spelling_of_a_date_is_the_same_date() {
    let lines = r#"{"at": {"$date": 631238400000}}
        {"at": {"$date": {"$numberLong": "631238400000"}}}
        {"at": {"$date": "1990-01-02T01:00:00.000+0100"}}"#;
    assert_eq!(
        read("a.json", lines, 9).unwrap(),
        vec![doc! {"at": DateTime::from_millis(631_238_400_000)}; 3]
    );
}

#[test]
fn utf16_reads_as_utf8_does() {
    for (name, text) in [
        ("a.json", "{\"line\": \"Ċ\"}\r\n{\"line\": \"2\"}"),
        ("a.CSV", "line\nĊ\n2"),
        ("a", "Ċ\r2\r\n"),
    ] {
        let content: Vec<u8> =
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(
            read(name, content, 4).unwrap(),
            [doc! {"line": "Ċ"}, doc! {"line": "2"}],
            "{name}"
        );
    }
}

#[test]
fn an_error_gives_its_line_in_the_whole_file() {
    for (name, before, bad, after) in [
        ("a.json", "{}\n\n{}\n", &b"{\"n\": "[..], "\n{}\n"),
        ("a.json", "{}\n\n{}\n", b"[1]", "\n{}\n"),
        ("a.json", "{}\n\n{}\n", b"{\"x\": \"\xe9\"}", "\n{}\n"),
        ("a.json", "[{},\n\n{},\n", b"{\"_id\": {\"$oid\": \"z\"}}", ",\n{}]"),
        ("a.csv", "a,b\r\n\"1\r\n\",2\r\n", b"3", "\r\n4,5"),
        ("a.csv", "a,b\n\n1,2\n", b"3,\"4", "\n5,6\n"),
        ("a.tsv", "a\tb\n\t\n1\t2\t\n", b"3\t\"4", "\n5\t6\" nail\n"),
        ("a.txt", "a\n\nb\n", b"\xe9", "\nc"),
    ] {
        for split_bytes in [2, 1000] {
            let failure =
                read(name, [before.as_bytes(), bad, after.as_bytes()].concat(), split_bytes)
                    .unwrap_err();
            assert!(failure.message.contains(&format!("{name}, line 4: ")), "{failure}");
        }
    }
}

#[test]
fn a_header_that_is_ambiguous_is_refused() {
    for content in ["a,a\n1,2", "Title,,\na,b,c"] {
        assert!(read("a.csv", content, 99).unwrap_err().message.contains("header"), "{content}");
    }
}

#[test]
fn a_file_that_is_cut_short_anywhere_inside_a_document_is_an_error() {
    let documents = [doc! {"a": "x}", "b": [{"c": 1}]}, doc! {"a": "y"}];
    let bson = written(Format::Bson, &documents);
    let array = written(Format::JsonArray, &documents);
    let between = documents[0].to_vec().unwrap().len();
    for (name, content) in
        [("a.bson", &bson[..]), ("a.json", array.trim_ascii()), ("a.bson.gz", &gzipped(&bson))]
    {
        for length in (1..content.len()).filter(|&length| (name, length) != ("a.bson", between)) {
            assert!(
                read(name, &content[..length], 5).unwrap_err().message.contains(name),
                "{name} {length}"
            );
        }
    }
}

#[test]
fn a_cell_cannot_become_a_formula() {
    let row =
        doc! {"=a": "=1+1", "b": {"c": -2.0, "d": "-3"}, "e": "@x", "f": Bson::Null, "g": [1, "x"]};
    let table = String::from_utf8(written(Format::Csv, &[row, doc! {"h": 0.5}])).unwrap();
    assert_eq!(table, "'=a,b.c,b.d,e,f,g,h\n'=1+1,-2,-3,'@x,,\"[1,\"\"x\"\"]\",\n,,,,,,0.5\n");
}

#[test]
fn a_chosen_column_may_be_a_position_in_an_array() {
    let table = |columns: &[&str]| {
        let columns = Some(columns.iter().map(ToString::to_string).collect());
        rendered(
            &Rendering { columns, ..Rendering::plain(Format::Csv) },
            &[doc! {"a": [{"b": 1}, 7]}],
        )
    };
    assert_eq!(table(&["a.1", "a.0.b", "a.2"]).unwrap(), b"a.1,a.0.b,a.2\n7,1,\n");
    assert!(table(&["a.b"]).unwrap_err().message.contains("must name a position"));
}

#[test]
fn folders_and_globs_skip_what_is_not_data() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("db")).unwrap();
    std::os::unix::fs::symlink("..", folder.path().join("db/up")).unwrap();
    for name in
        ["a.bson", "db/b.bson", "db/b.metadata.json", "prelude.json", "_SUCCESS", ".a.bson.splits"]
    {
        std::fs::write(folder.path().join(name), doc! {"name": name}.to_vec().unwrap()).unwrap();
    }
    let found = |path: &str| read_all(folder.path().join(path), 99);
    assert_eq!(found("").unwrap(), [doc! {"name": "a.bson"}, doc! {"name": "db/b.bson"}]);
    assert_eq!(found("d?/b.*").unwrap(), [doc! {"name": "db/b.bson"}]);
    assert_eq!(found("{a,db/b,a}.bson").unwrap().len(), 2);
    assert!(found("*.csv").unwrap_err().message.contains("no file"));
}

/// `mark` is a byte order mark, or empty.
fn assert_reads_back(texts: &[String], mark: &str, split_bytes: u64) {
    let documents: Vec<_> = texts.iter().map(|text| doc! {"a": text, "b": {"c": text}}).collect();
    for format in [Format::Bson, Format::Json, Format::JsonArray, Format::Csv, Format::Tsv] {
        let name = format!("a.{}", format.extension());
        let mark = if format == Format::Bson { "" } else { mark };
        let content = [mark.as_bytes(), &written(format, &documents)].concat();
        assert_eq!(read(&name, &content, split_bytes).unwrap(), documents);
        assert_eq!(read(&format!("{name}.gz"), gzipped(&content), split_bytes).unwrap(), documents);
    }

    let mut pretty = String::new();
    for document in &documents {
        pretty += &format!("{:#}\r\n\r\n", Bson::from(document).into_relaxed_extjson());
    }
    assert_eq!(read("a.json", pretty, split_bytes).unwrap(), documents);

    let lines: Vec<_> =
        texts.iter().map(|text| doc! {"line": text.replace(['\r', '\n'], "")}).collect();
    assert_eq!(read("a.txt", written(Format::Text, &lines), split_bytes).unwrap(), lines);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 100,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_written_reads_back_at_any_split_size(
        texts in prop::collection::vec("x[a é{}\\[\\]\",\\\\\t\r\n]{0,8}", 0..20),
        mark in "\u{feff}?",
        split_bytes in 1..80_u64,
    ) {
        assert_reads_back(&texts, &mark, split_bytes);
    }
}

#[test]
fn every_plain_format_is_cut() {
    let documents: Vec<_> = (0..100).map(|n| doc! {"n": format!("{n:020}")}).collect();
    for format in [Format::Bson, Format::Json, Format::JsonArray, Format::Csv, Format::Text] {
        let file =
            tempfile::NamedTempFile::with_suffix(format!("x.{}", format.extension())).unwrap();
        std::fs::write(&file, written(format, &documents)).unwrap();
        let plan = plan(&FileAccess::Any, &input(file.path().into(), 200)).unwrap();
        assert!(plan.splits.len() >= 10, "{format:?}");
        assert_eq!(read_all(file.path().into(), 200).unwrap().len(), 100, "{format:?}");
    }
}
