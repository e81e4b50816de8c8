//! Takes logins out of what others may see.
//!
//! A value is parsed as whatever it is, and written again without its secrets. Only free text, such
//! as a script, has to be searched.

use bson::Bson;

use crate::{
    json, text,
    uri::{DatabaseUri, is_uri, places},
};

/// The value of a setting, which may be anything, and may be under the wrong key.
pub fn setting(value: &str) -> String {
    let trimmed = value.trim();
    if trimmed.starts_with(['[', '{', '"'])
        && let Ok(mut parsed) = json::parse_value(trimmed)
    {
        return if strings_within(&mut parsed) { json::exact(parsed) } else { value.into() };
    }
    if is_uri(trimmed) && (trimmed.contains('@') || trimmed.starts_with("mongodb")) {
        return uris(trimmed);
    }
    text::without_secrets(value)
}

/// Returns whether it changed any.
fn strings_within(value: &mut Bson) -> bool {
    let any = |changed, inner: &mut Bson| strings_within(inner) || changed;
    match value {
        Bson::String(text) => {
            let redacted = setting(text);
            std::mem::replace(text, redacted) != *text
        }
        Bson::Array(elements) => elements.iter_mut().fold(false, any),
        Bson::Document(fields) => fields.iter_mut().map(|(_, inner)| inner).fold(false, any),
        _ => false,
    }
}

fn uris(list: &str) -> String {
    let parsed: Result<Vec<_>, _> = places(list).into_iter().map(DatabaseUri::parse).collect();
    match parsed {
        Ok(uris) => uris.iter().map(DatabaseUri::without_secrets).collect::<Vec<_>>().join(" "),
        // Where the password ends cannot be told, so all that might be part of it goes.
        Err(_) => text::without_secrets(&text::without_login(list)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn what_holds_no_secret_stays_as_it_is() {
        for value in [
            "{a: 'x@y'}",
            "ann@example.org",
            "mongodb://h:1",
            "mongodb://h/db",
            "mongodb://h/db.c",
            "5",
        ] {
            assert_eq!(setting(value), value);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_password_survives(before in "[a@/?:%, ]{0,3}", after in "[a@/?:%, ]{0,3}", form in 0..6_usize) {
            let uri = format!("mongodb://user:{before}sesame{after}@host/db.c");
            let escaped = uri.replace('/', r"\/");
            let value = &[
                uri.clone(),
                format!(r#"[{{"mongo.input.uri": "{escaped}"}}]"#),
                format!(r#"[{{"mongo.input.uri": "{escaped}""#),
                format!("{{uri: '{}'}}", uri.replace(':', r"\u003a").replace('@', r"\u0040")),
                format!("connect('{uri}')"),
                format!("mongodb://host/db.c?tlsCertificateKeyFilePassword=sesame{after}"),
            ][form];
            prop_assume!(form < 5 || !after.contains('@'));
            prop_assert!(!setting(value).contains("sesame"), "{}", setting(value));
        }
    }
}
