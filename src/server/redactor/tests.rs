use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;

use super::*;

fn redactor(secret: &str) -> Redactor {
    let mut redactor = Redactor::default();
    redactor.add(secret);
    assert!(!redactor.is_empty());
    redactor
}

fn redact(secret: &str, text: &str) -> String {
    redactor(secret).text(text).unwrap_or(text.into())
}

#[test]
fn a_secret_goes_however_json_spells_it_and_the_rest_stays() {
    let json = r#"{"s3\"cr/t-12":["\u0073\u0033\"cr\/t-12","{\"k\":\"s3\\\"cr/t-12\"}","?k=s3%22cr%2Ft-12",1.50,"\u00e9"]}"#;
    let clean =
        r#"{"[redacted]":["[redacted]","{\"k\":\"[redacted]\"}","?k=[redacted]",1.50,"\u00e9"]}"#;
    let redact = |secret, json: &str| {
        redactor(secret).json(JsonBuf::parse(json.into()).unwrap()).to_string()
    };
    assert_eq!(redact(r#"s3"cr/t-12"#, json), clean);
    assert_eq!(redact("123456789", "[123456789]"), r#"["[redacted]"]"#);
    assert!(!redact("123456789", r#""\ud800123456789""#).contains("123"));
}

#[test]
fn a_secret_goes_whichever_of_its_bytes_are_percent_encoded() {
    for spelling in ["a/b%2Bc%21%2541é", "a%2fb%2bc!%2541%C3%A9", "%61/b+c!%41é", "a/b+c!%41é"] {
        assert_eq!(redact("a/b+c!%41é", &format!("5% {spelling}%")), "5% [redacted]%");
    }
}

#[test]
fn a_hex_escape_may_be_a_byte_or_a_character() {
    for spelling in [r"caf\xe9-\u20ac-123", r"caf\xc3\xa9-\xe2\x82\xac-123"] {
        assert_eq!(redact("café-€-123", spelling), REDACTED);
    }
}

#[test]
fn what_stands_before_a_secret_does_not_make_an_escape_of_it() {
    assert_eq!(redact("ab12cd34ef", "100%ab12cd34ef"), "100%[redacted]");
    assert_eq!(redact("token-1234", r"C:\token-1234"), r"C:\[redacted]");
}

#[test]
fn a_secret_goes_from_a_blob_at_any_offset() {
    for before in ["", "a", "ab"] {
        let blob = STANDARD.encode(format!("{before}0123456789abcdefgh!"));
        let clean = STANDARD.decode(redact("0123456789abcdefgh", &blob)).unwrap();
        assert!(clean.iter().filter(|byte| **byte == b'*').count() >= 15 && clean.ends_with(b"!"));
    }
}

#[test]
fn the_secret_part_of_a_longer_value_goes_alone_too() {
    for secret in [
        "Bearer pass@word1",
        "X-Api-Key: pass@word1",
        "--password pass@word1",
        "password = pass@word1",
        "password= pass@word1",
        "https://h/x?code=pass@word1",
        r#"{"a":{"keys":["pass@word1"]}}"#,
        r#""pass@word1""#,
        "'pass@word1'",
        "pg://me:pass%40word1@db/x",
        "https://h/?key=pass@word1",
        "host=db Password='pass@word1'",
        r#"{"client":"c","client_secret":"pass@word1"}"#,
    ] {
        assert_eq!(redact(secret, "it is pass@word1."), "it is [redacted].");
    }
    assert_eq!(redact("sid=x7Kq2mZp9Lw4Vt8R; a=b", "x7Kq2mZp9Lw4Vt8R"), REDACTED);
    assert_eq!(
        redact("https://hooks.example/services/x7Kq2mZp9Lw4Vt8R", "x7Kq2mZp9Lw4Vt8R"),
        REDACTED
    );
}

#[test]
fn the_other_parts_stay() {
    let text = "postgres billing_service db.internal.example customers -----BEGIN";
    for secret in [
        "postgres://postgres:postgres@db/app?application_name=billing_service",
        "postgres://postgres:s3cret-pw@db.internal.example/customers",
        "mongodb://u:s3cret-pw@db/?authSource=customers&keyspace=billing_service",
        r#"{"private_key":"my-key-s3cret","billing_service":1,"token_uri":"db.internal.example"}"#,
        "host=db.internal.example password=s3cret-pw dbname=customers",
        "-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIEIHx7Kq2mZp9Lw4Vt8R\n-----END PRIVATE KEY-----",
    ] {
        assert_eq!(redact(secret, text), text);
        assert_eq!(redact(secret, secret), REDACTED);
    }
    assert_eq!(
        redact("pg://postgres:postgres@db/a", "pg://postgres:postgres@db/b"),
        "pg://postgres[redacted]db/b"
    );
}

#[test]
fn even_the_shortest_spelling_is_found_when_it_is_the_whole_text() {
    let redactor = redactor("s3cr%41t-12");
    for (spelling, _) in &redactor.spellings {
        assert!(redactor.finds_secret_in(spelling), "{}", spelling.escape_ascii());
    }
}

#[test]
fn a_secret_goes_wherever_a_window_ends() {
    let redactor = redactor("s3cr/t &12");
    let edge = WINDOW + redactor.spellings.iter().map(|(it, _)| it.len()).max().unwrap() * 8 + 1024;
    for start in edge - 24..edge {
        let text = format!(r"{}s3cr\\\/t%20\\u002612.", ".".repeat(start));
        assert_eq!(redactor.text(&text).unwrap().trim_matches('.'), REDACTED);
    }
}

#[test]
fn an_event_that_has_ended_is_not_held_back() {
    let event = b"data: {\"text\":\"50% &amp; s3\\n\"}\n\n";
    assert_eq!(redactor("s3cr/t &12").mask_settled(&mut event.to_vec(), false), event.len());
}

#[test]
fn what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one() {
    let settled =
        |text: &str| redactor("ghp_Secret123456").mask_settled(&mut Vec::from(text), false);
    assert_eq!([settled("a ghp_Secr"), settled("a ghp_Wron"), settled("a xyz_Secr ")], [2, 2, 11]);
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn a_stream_is_redacted_as_its_whole_text_is(
        text in r"(s3cr/t &12|s3cr\\/t \\u002612|s3cr%2Ft\+%2612|czNjci90\nICYx|s3cr|\\|%|&|\n|é| ){0,12}",
        size in 1..9_usize,
    ) {
        let (redactor, mut held, mut output) = (redactor("s3cr/t &12"), Vec::new(), Vec::new());
        for chunk in text.as_bytes().chunks(size) {
            held.extend_from_slice(chunk);
            let settled = redactor.mask_settled(&mut held, false);
            output.extend(held.drain(..settled));
        }
        redactor.mask_settled(&mut held, true);
        let mut whole = Vec::from(text.as_str());
        redactor.mask_settled(&mut whole, true);
        prop_assert_eq!(whole == text.as_bytes(), redactor.text(&text).is_none());
        prop_assert_eq!([output, held].concat(), whole);
    }
}
