use std::io::Write;

use bson::{RawDocumentBuf, rawdoc};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use super::*;

fn command() -> RawDocumentBuf {
    rawdoc! {"mapReduce": "lines", "query": {"a": [1, {"b": "text"}]}, "$db": "demo"}
}

fn forms() -> impl Strategy<Value = MessageForm> {
    prop_oneof![
        (0..4_u32).prop_map(|flags| MessageForm::Message { flags }),
        Just(MessageForm::Query),
        Just(MessageForm::Reply { flags: AWAIT_CAPABLE }),
    ]
}

fn compress(message: &[u8], compressor: u8) -> Vec<u8> {
    let (head, content) = message.split_at(HEADER_BYTES);
    let bytes = match compressor {
        0 => content.to_vec(),
        1 => snap::raw::Encoder::new().compress_vec(content).unwrap(),
        2 => {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
            encoder.write_all(content).unwrap();
            encoder.finish().unwrap()
        }
        _ => zstd::bulk::compress(content, 1).unwrap(),
    };
    let length = (HEADER_BYTES + 9 + bytes.len()) as u32;
    let numbers = [
        2012_u32.to_le_bytes(),
        head[12..].try_into().unwrap(),
        (content.len() as u32).to_le_bytes(),
    ];
    [&length.to_le_bytes(), &head[4..12], numbers.as_flattened(), &[compressor], &bytes].concat()
}

/// All that the proxy does with what a client sends.
fn name_of(message: &[u8]) -> Result<String, Malformed> {
    let expanded = Compressed::parse(message)?.map(|it| it.expand()).transpose()?;
    let parsed = WireMessage::parse(expanded.as_deref().unwrap_or(message))?;
    let name = parsed.command_name()?;
    decoded(parsed.body)?;
    Ok(name.into())
}

fn message_of(sections: &[&[u8]]) -> Vec<u8> {
    let sections = sections.concat();
    [header(HEADER_BYTES + 4 + sections.len(), 1, 0, OP_MSG), vec![0; 4], sections].concat()
}

#[test]
fn the_body_is_found_behind_a_sequence_and_there_is_only_one() {
    let body = [&[0], command().as_bytes()].concat();
    let sequence = [&[1, 11, 0, 0, 0, b'a', 0], rawdoc! {}.as_bytes()].concat();
    let message = message_of(&[&sequence, &body]);
    assert!(WireMessage::parse(&message).unwrap().has_sequences);
    assert_eq!(name_of(&message).unwrap(), "mapReduce");
    assert_eq!(name_of(&message_of(&[&body, &body])), Err(Malformed("it has two bodies")));
    assert_eq!(name_of(&message_of(&[&sequence])), Err(Malformed("it has no body")));
}

#[test]
fn a_wrapped_query_is_named_by_what_it_wraps() {
    for wrapped in [rawdoc! {"$query": command()}, rawdoc! {"query": command()}] {
        let message = WireEnvelope { id: 1, answers: 0, form: MessageForm::Query }.encode(&wrapped);
        assert_eq!(name_of(&message).unwrap(), "mapReduce");
    }
}

#[test]
fn deep_nesting_is_refused_before_it_is_decoded() {
    let nested = (0..5000).fold(rawdoc! {}, |inner, _| rawdoc! {"a": inner});
    assert_eq!(decoded(&nested), Err(NOT_BSON));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 20_000, ..Default::default() })]

    #[test]
    fn what_is_encoded_is_parsed_again(id: u32, answers: u32, form in forms(), compressor in 0..4_u8) {
        let envelope = WireEnvelope { id, answers, form };
        let message = envelope.encode(&command());
        prop_assert_eq!(checked_length(*message.first_chunk().unwrap()), Ok(message.len()));
        let parsed = WireMessage::parse(&message).unwrap();
        prop_assert_eq!((parsed.envelope, parsed.body.to_owned()), (envelope, command()));

        let compressed = compress(&message, compressor);
        prop_assert_eq!(Compressed::parse(&compressed).unwrap().unwrap().expand(), Ok(message));
    }

    #[test]
    fn damage_never_panics_and_a_checksum_shows_it(
        form in forms(),
        compressor in prop::option::of(0..4_u8),
        changes in prop::collection::vec(any::<(Index, u8)>(), 1..4),
        cut in prop::option::of(any::<Index>()),
    ) {
        let plain = WireEnvelope { id: 1, answers: 0, form }.encode(&command());
        let whole = compressor.map_or(plain.clone(), |compressor| compress(&plain, compressor));
        let mut damaged = whole.clone();
        for (at, byte) in changes {
            *at.get_mut(&mut damaged) = byte;
        }
        if let Some(at) = cut {
            damaged.truncate(at.index(whole.len()));
        }
        let outcome = name_of(&damaged);
        let is_checked = form == MessageForm::Message { flags: HAS_CHECKSUM } && compressor.is_none();
        let keeps_its_form = damaged.get(12..20) == whole.get(12..20);
        if is_checked && keeps_its_form && damaged != whole {
            prop_assert!(outcome.is_err());
        }
    }
}
