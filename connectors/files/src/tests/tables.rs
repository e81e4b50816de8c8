use bson::{DateTime, doc};

use super::{read, read_with};

#[test]
fn a_table_as_people_save_it_reads_as_a_clean_one() {
    let clean = [doc! {"city": "Lyon, FR", "qty": "2"}, doc! {"city": " Nice", "qty": "3"}];
    for content in [
        "city,qty\n\"Lyon, FR\",2\n Nice,3\n",
        "city;qty\nLyon, FR;2\n Nice;3\n",
        "city\tqty\r\nLyon, FR\t2\r\n Nice\t3",
        "sep=,\ncity,qty\n\"Lyon, FR\",2\n Nice,3\n",
        "city|qty\nLyon, FR|2\n Nice|3\n",
        "\u{feff}sep=;\r\ncity;qty\r\nLyon, FR;2\r\n\r\n Nice;3\r\n",
        "qty, city\n2, \"Lyon, FR\"\n3,   \" Nice\"\n",
        "qty; city\n2; Lyon, FR\n3; \" Nice\"\n",
        "city.string(),qty.string()\n\"Lyon, FR\",2\n Nice,3\n",
    ] {
        for split_bytes in [3, 1000] {
            assert_eq!(read("a.csv", content, split_bytes).unwrap(), clean, "{content:?}");
        }
    }
}

#[test]
fn a_separator_that_could_be_either_is_not_guessed() {
    let failure = read("a.csv", "Name;Preis, EUR;Menge\nx;1,5;2\n", 99).unwrap_err();
    assert!(failure.message.contains("set shardmill.input.separator"), "{failure}");
    let rows = read("a.csv", "id,No. of,x;y\n1,2,3;4\n", 99).unwrap();
    assert_eq!(rows, [doc! {"id": "1", "No. of": "2", "x;y": "3;4"}]);
}

#[test]
fn spaces_stay_unless_the_header_has_them_too() {
    assert_eq!(read("a.csv", "a,b\n1, 2\n", 99).unwrap(), [doc! {"a": "1", "b": " 2"}]);
    assert_eq!(read("a.csv", "a\nx;y\nz;w\n", 99).unwrap(), [doc! {"a": "x;y"}, doc! {"a": "z;w"}]);
}

#[test]
fn a_header_gives_types_as_it_does_to_mongoimport() {
    let content = "n.int32(),a.b.int64(),x.auto(),ok.boolean(),on.date(2006-01-02),ms.date_ms(dd/MM/yyyy)\n\
                   1,2,2.5,TRUE,1970-01-02,03/01/1970\n,3,word,0,,\n";
    let day = |days: i64| DateTime::from_millis(days * 86_400_000);
    assert_eq!(
        read("a.csv", content, 5).unwrap(),
        [
            doc! {"n": 1, "a": {"b": 2_i64}, "x": 2.5, "ok": true, "on": day(1), "ms": day(2)},
            doc! {"a": {"b": 3_i64}, "x": "word", "ok": false},
        ]
    );
    assert_eq!(read("a.csv", "d.date(2.1.06)\n31.12.69", 99).unwrap(), [doc! {"d": day(-1)}]);
    let failure = read("a.csv", "n.int32()\n1\n1.5\n", 99).unwrap_err();
    assert!(failure.message.contains("line 3: the column n has \"1.5\""), "{failure}");
}

#[test]
fn settings_say_what_cannot_be_seen() {
    let content = b"Report; of \"May\n\nsku:name:qty\nA1:caf\xe9:2\nB2:th\xe9:3\n";
    let mut settings = vec![
        ("encoding", "Windows-1252"),
        ("skip_lines", "2"),
        ("separator", ":"),
        ("key", "sku"),
        ("types", "{qty: 'int64'}"),
    ];
    for split_bytes in [4, 1000] {
        assert_eq!(
            read_with(&settings, "a.csv", content, split_bytes).unwrap(),
            [
                doc! {"_id": "A1", "sku": "A1", "name": "café", "qty": 2_i64},
                doc! {"_id": "B2", "sku": "B2", "name": "thé", "qty": 3_i64},
            ]
        );
    }
    settings[4].1 = "{quantity: 'int64'}";
    let failure = read_with(&settings, "a.csv", content, 99).unwrap_err();
    assert!(failure.message.contains("the header has sku, name, qty"), "{failure}");
}

#[test]
fn json_may_be_in_the_notation_of_the_shell() {
    let content = "{ _id: ObjectId('0123456789abcdef01234567'), n: NumberLong(5), t: 'a}' }\n\
                   {\n  \"at\" : ISODate(\"1970-01-01T00:00:01Z\")\n}\n";
    let id: bson::oid::ObjectId = "0123456789abcdef01234567".parse().unwrap();
    let expected =
        [doc! {"_id": id, "n": 5_i64, "t": "a}"}, doc! {"at": DateTime::from_millis(1000)}];
    for split_bytes in [5, 1000] {
        assert_eq!(read("a.json", content, split_bytes).unwrap(), expected);
    }
}

#[test]
fn a_binary_format_is_named_as_one() {
    for name in ["data", "data.csv", "data.json"] {
        let failure = read(name, b"PK\x03\x04\x14\0\0\0\x08\0\xff\xfe", 99).unwrap_err();
        assert!(failure.message.contains("binary format"), "{failure}");
    }
}
