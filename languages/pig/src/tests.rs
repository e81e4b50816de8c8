use bson::{RawBsonRef, rawdoc};
use proptest::{prelude::*, test_runner::RngSeed};
use shardmill_common::{FailureKind, Result, json, record::Record, settings::Settings};

use crate::{
    Program, codec, executor::FragmentExecutor, expression::UdfHost, substitute, value::Value,
};

struct NoHost;

impl UdfHost for NoHost {
    fn call(&self, _: usize, _: &str, _: &[RawBsonRef]) -> Result<Vec<u8>> {
        unreachable!()
    }
}

fn compile(script: &str) -> Result<Program> {
    Program::compile("test.pig", &substitute("test.pig", script, &[], &|_| Ok(None))?, 0, &|_| {
        Ok(None)
    })
}

fn pipeline(script: &str) -> Settings {
    compile(script).unwrap().pipelines(&Settings::default()).unwrap().remove(0)
}

/// The value of every stage's or side's setting whose name ends so.
fn values_of<'a>(pipeline: &'a Settings, ending: &str) -> Vec<&'a str> {
    pipeline.iter().filter(|(name, _)| name.ends_with(ending)).map(|(_, value)| value).collect()
}

/// What `GENERATE` makes of one row, as PigStorage writes it.
fn generated(items: &str) -> String {
    let script = format!(
        "a = LOAD 'in' USING PigStorage('|') AS (raw, i:int, d:double, s:chararray, none:int, \
         t:(x:int, y), b:{{(v:int)}}, m:[]);
         b = FOREACH a GENERATE {items}; STORE b INTO 'out' USING PigStorage('|');"
    );
    let program = compile(&script).unwrap_or_else(|failure| panic!("{failure}"));
    let mut lines = Vec::new();
    let mut take = |record: Record| {
        let Record::Document(document) = record else { unreachable!() };
        lines.push(document.get_str("line")?.to_owned());
        Ok(())
    };
    let row = rawdoc! {"line": "2.5|7|1.5|Héllo world||(1,two)|{(3),(),(4)}|[k#9]"};
    FragmentExecutor::new(program.fragment("1/0").unwrap(), &NoHost, 1 << 20)
        .map(&row, &mut take)
        .unwrap();
    lines.join("\n")
}

#[test]
fn expressions_follow_pigs_rules() {
    for (items, expected) in [
        (
            "i / 2, i % 4, -i, i + d, 2147483647 + i, i * 1L, i / 0, d / 0, 1e10, 1.1f",
            "3|3|-7|8.5|-2147483642|7|||1.0E10|1.1",
        ),
        (
            "raw + 1, raw + 1.0, raw * raw, -raw, raw > 2, raw == '2.5'",
            "3|3.5|6.25|-2.5|false|true",
        ),
        (
            "none + 1, none > 1, none IS NULL, NOT none > 1, none > 1 OR true, none > 1 AND false",
            "||true||true|false",
        ),
        (
            "(none > 1 ? 1 : 2), (i > 1 ? 1 : 2.5), i IN (1, 7), i NOT IN (1, null), i eq 7",
            "|1.0|true||true",
        ),
        ("CASE i WHEN 1 THEN 'a' WHEN 7 THEN 'b' END, CASE WHEN i < 0 THEN 1 ELSE 0 END", "b|0"),
        (
            "(int) d, (int) s, (chararray) d, (long) '12L', (boolean) 'TRUE', (int) '3000000000'",
            "1||1.5|12|true|",
        ),
        (
            "t.x, t.$1, t.(y, x), b.v, m#'k' + 1, m#'absent', $1 .. $2",
            "1|two|(two,1)|{(3),(),(4)}|10||7|1.5",
        ),
        (
            "COUNT(b), COUNT_STAR(b), SUM(b.v), AVG(b), MIN(b), MAX(b), IsEmpty(b), SIZE(s)",
            "2|3|7|3.5|3|4|false|11",
        ),
        ("FLATTEN(t), FLATTEN(b), FLATTEN(m)", "1|two|3|k|9\n1|two||k|9\n1|two|4|k|9"),
        ("i, FLATTEN(TOKENIZE(''))", ""),
        ("FLATTEN(raw) AS n:int, FLATTEN(TOMAP('b', b, 'i', i)#'b')", "2|3\n2|\n2|4"),
        (
            "(1, 'a'), {(1), (2)}, ['k'#i], TOMAP('a', 1, 'a', 2), TOP(1, 0, b)",
            "(1,a)|{(1),(2)}|[k#7]|[a#2]|{(4)}",
        ),
        (
            "SUBSTRING(s, 1, 99), SUBSTRING(s, 20, 21), INDEXOF(s, 'o', 5), UPPER(s), CONCAT(s, \
             null)",
            "éllo world||7|HÉLLO WORLD|",
        ),
        (
            r"s MATCHES 'H.*', s MATCHES 'world', REPLACE(s, '(l+)', '<$1>'), REGEX_EXTRACT(s, ' (\\w)', 1)",
            "true|false|Hé<ll>o wor<l>d|w",
        ),
        (
            r"REPLACE(s, '\\W', '_'), REPLACE('<a*b>', '\\<|\\Q*b\\E', ''), REPLACE('a+b.', '\\p{Punct}', ''), 'a-.' MATCHES '[\\w-.]+', s MATCHES '(?U)[\\w ]+'",
            "H_llo_world|a>|ab|true|true",
        ),
        (
            "GetHour(ToDate('2020-01-01T23:00+08:00')), ToDate('10 -0100', 'HH Z', '+02:00'), \
             ToString(ToDate('7.25', 's.SS'), 's.S')",
            "23|1970-01-01T13:00:00.000+02:00|7.2",
        ),
        (
            "STRSPLIT('a,,b,,', ','), STRSPLIT('a,b,c', ',', 2), TOKENIZE('a (b),c')",
            "(a,,b)|(a,b,c)|{(a),(b),(c)}",
        ),
        (
            "ROUND(-2.5), ROUND(d), ROUND_TO(2.675, 2), ROUND_TO(0.125, 2), ABS(-i), FLOOR(d)",
            "-2|2|2.68|0.12|7|1.0",
        ),
        (
            "ToDate('2020-02-29T23:00-02:00'), GetYear(ToDate(0L)), ToString(ToDate('5/3/21', \
             'd/M/yy'), 'MMM dd')",
            "2020-02-29T23:00:00.000-02:00|1970|Mar 05",
        ),
        (
            "AddDuration(ToDate('2020-01-31'), 'P1MT1H'), MonthsBetween(ToDate('2020-03-30'), \
             ToDate('2020-01-31'))",
            "2020-02-29T01:00:00.000Z|1",
        ),
    ] {
        assert_eq!(generated(items), expected, "{items}");
    }
}

#[test]
fn a_fault_has_its_line_column_and_source_but_no_password() {
    let script = "\n a = FILTER (LOAD 'mongodb://me:secret@h/d.c' USING MongoLoader('name')) BY \
                  nmae == 'x';";
    let message = compile(script).err().unwrap().message;
    let [first, source, caret] = message.lines().collect::<Vec<_>>()[..] else {
        panic!("{message}")
    };
    assert!(
        first.starts_with("test.pig, line 2, column 77") && first.ends_with("did you mean name?"),
        "{first}"
    );
    assert!(
        source.chars().skip(caret.len() - 1).collect::<String>().starts_with("nmae")
            && !message.contains("secret"),
        "{message}"
    );
}

#[test]
fn what_is_unsupported_or_too_deep_is_refused_by_name() {
    let doubling: String = (0..40).map(|_| "a = FOREACH a GENERATE *, *;").collect();
    for (rest, word) in [
        ("b = CUBE a BY CUBE(x);", "CUBE"),
        ("b = FOREACH a GENERATE com.example.Mine(x);", "com.example.Mine"),
        ("b = FOREACH a GENERATE a.x;", "is a relation"),
        ("b = FOREACH a GENERATE ToDate((chararray) x, 'yyyy kk');", "kk in a format"),
        ("b = FOREACH a GENERATE ToDate((chararray) x, 'yyyy', 'Europe/Paris');", "Europe/Paris"),
        (
            r#"STORE a INTO 'mongodb://h/d.c' USING MongoUpdateStorage('{}', '{n: ["\$y"]}');"#,
            "no field y",
        ),
        ("b = LOAD 'x' USING AvroStorage;", "AvroStorage"),
        ("REGISTER 'f.rb' USING jruby AS f;", "jruby"),
        ("b = FILTER a BY x == ’a’;", "plain single quotes"),
        ("b = FILTER a BY x == '$p';", "-param p="),
        (&format!("b = FILTER a BY {}x;", "(".repeat(100_000)), "nested"),
        (&format!("b = FILTER a BY {}x;", "NOT ".repeat(100_000)), "nested"),
        (&format!("b = FILTER a BY x{} > 1;", "+x".repeat(100_000)), "deep"),
        (&doubling, "at most"),
    ] {
        let message = compile(&format!("a = LOAD 'in' AS (x:int);\n{rest}")).err().unwrap().message;
        assert!(
            message.contains(word) && message.contains("line 2") && message.len() < 1000,
            "{message}"
        );
    }
}

#[test]
fn parameters_are_filled_in_and_stay_text_in_strings() {
    let script =
        "%default a 1\n%DECLARE b '$a-2'\n%default c 3\n$a '$b' ${c}x '$d' \\$a $0 -- $none";
    let given = [("c", "4"), ("d", "it's")].map(|(name, value)| (name.into(), value.into()));
    assert_eq!(
        substitute("", script, &given, &|_| Ok(None)).unwrap(),
        "\n\n\n1 '1-2' 4x 'it\\'s' $a $0 -- $none"
    );
    assert_eq!(
        substitute("", "%declare a 'it\\'s \\\\' -- '\n'$a'", &[], &|_| Ok(None)).unwrap(),
        "\n'it\\'s \\\\'"
    );
}

#[test]
fn a_filter_on_text_that_a_date_may_be_loaded_as_stays_in_the_job() {
    let queries = |text: &str| {
        let script = format!(
            "a = LOAD 'mongodb://h/d.c' USING MongoLoader('d:chararray');
             b = FILTER a BY d == '{text}'; DUMP b;"
        );
        values_of(&pipeline(&script), "mongo.input.query").len()
    };
    assert_eq!(["Monday", "Mon Jan 06 00:00:00 UTC 2020"].map(queries), [1, 0]);
}

#[test]
fn steps_fuse_and_filters_and_fields_reach_the_server() {
    let pipeline = pipeline(
        "a = LOAD 'mongodb://h/d.c' USING MongoLoader('k:chararray, n:int, at:datetime, unused');
         b = FILTER a BY at >= ToDate('2020-01-01') AND n + 1 > 2;
         c = FOREACH (FILTER (GROUP b BY k) BY COUNT(b) > 1) GENERATE group, SUM(b.n); DUMP c;",
    );
    let document = |key| json::parse_relaxed(values_of(&pipeline, key)[0]).unwrap();
    assert_eq!(values_of(&pipeline, ".sides"), ["s0"], "one stage, of one side");
    assert_eq!(document("mongo.input.fields").keys().collect::<Vec<_>>(), ["k", "n", "at", "_id"]);
    assert_eq!(
        document("mongo.input.query"),
        bson::doc! {"$and": [{"at": {"$gte": bson::DateTime::from_millis(1_577_836_800_000)}}]}
    );
}

const WORDS: &str = "a b x y group $0 $1 * .. . , ; = == < + - / ? : # ( ) ( ) { } [ ] 'k' 1 2.5 \
                     null AND NOT IS IN MATCHES AS BY LOAD FILTER FOREACH GENERATE FLATTEN GROUP \
                     ALL JOIN LEFT ORDER LIMIT UNION DISTINCT SPLIT INTO IF DUMP STORE CASE WHEN \
                     THEN END int map bag COUNT SUM TOKENIZE TOTUPLE ToDate";
const SCRIPT: &str = "a = LOAD 'in' AS ( x : int , y : { ( z ) } ) ; b = GROUP a BY ( x , y ) ; c \
                      = FOREACH b { d = ORDER a BY x ; GENERATE FLATTEN ( group ) , ( SUM ( d . x \
                      ) > 1 ? 'k' : null ) AS k ; } e = JOIN c BY $0 LEFT , a BY x ; DUMP e ;";

fn any_value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        any::<Option<i32>>().prop_map(|number| number.map(Value::Int).into()),
        any::<i64>().prop_map(Value::Long),
        (any::<i64>(), -9..9).prop_map(|(at, hours)| Value::Date(
            at,
            chrono::FixedOffset::east_opt(hours * 3600).unwrap()
        )),
        any::<f32>().prop_map(Value::Float),
        any::<f64>().prop_map(Value::Double),
        "\\PC{0,3}".prop_map(Value::from),
    ];
    scalar.prop_recursive(3, 12, 3, |inner| {
        (prop::collection::vec(inner, 0..3), 0..3).prop_map(|(items, kind)| match kind {
            0 => Value::Tuple(items.into()),
            1 => Value::bag_of(items.into_iter()),
            _ => {
                Value::Map(items.into_iter().map(|item| (item.to_string().into(), item)).collect())
            }
        })
    })
}

fn ends_well(script: &str) -> bool {
    compile(script).err().is_none_or(|failure| {
        failure.kind == FailureKind::Settings && failure.message.contains(", column ")
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_compiles_or_is_refused_at_a_place(text in "[\\PC\n'$%\\\\{}/*-]{0,40}") {
        prop_assert!(ends_well(&text));
    }

    #[test]
    fn so_does_a_script_with_some_tokens_changed(changes in prop::collection::vec(any::<(usize, usize, bool)>(), 0..3)) {
        let (mut tokens, words): (Vec<_>, Vec<_>) = (SCRIPT.split_whitespace().collect(), WORDS.split_whitespace().collect());
        for &(at, word, replaces) in &changes {
            let at = at % tokens.len();
            tokens.splice(at..at + usize::from(replaces), [words[word % words.len()]]);
        }
        let script = tokens.join(" ");
        let is_fine = if changes.is_empty() { compile(&script).is_ok() } else { ends_well(&script) };
        prop_assert!(is_fine, "{}", script);
    }

    #[test]
    fn operators_bind_as_in_arithmetic(numbers in any::<[i8; 3]>(), signs in [0..3_usize, 0..3_usize]) {
        let ([a, b, c], apply) = (numbers.map(i32::from), |sign: usize, x: i32, y: i32| [x + y, x - y, x * y][sign]);
        let expected = if signs[1] == 2 { apply(signs[0], a, b * c) } else { apply(signs[1], apply(signs[0], a, b), c) };
        let [first, second] = signs.map(|sign| ["+", "-", "*"][sign]);
        prop_assert_eq!(generated(&format!("{a} {first} {b} {second} {c}")), expected.to_string());
    }

    #[test]
    fn a_row_comes_back_as_it_was(row in prop::collection::vec(any_value(), 0..4)) {
        let mut bytes = Vec::new();
        codec::write_row(&row, &mut bytes);
        prop_assert_eq!(codec::RowReader(&bytes).row().unwrap(), row);
    }
}
