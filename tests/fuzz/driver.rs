//! Feeds libFuzzer's inputs to the parser that FUZZ_PARSER names. Its seeds go to FUZZ_CORPUS.
#![no_main]

mod parsers;

use std::sync::LazyLock;
use std::{env, fs};

use parsers::{PARSERS, Parser};

static CHOSEN: LazyLock<&Parser> = LazyLock::new(|| {
    PARSERS
        .iter()
        .find(|parser| env::var("FUZZ_PARSER").is_ok_and(|name| name == parser.name))
        .unwrap()
});

fn sow() {
    for (number, seed) in CHOSEN.seeds.iter().enumerate() {
        fs::write(format!("{}/seed-{number}", env::var("FUZZ_CORPUS").unwrap()), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| { (CHOSEN.check)(input); });
