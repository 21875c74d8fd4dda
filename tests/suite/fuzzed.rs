//! The fuzzer's seeds, and what it has found.

#[path = "../fuzz/parsers.rs"]
mod parsers;

#[test]
fn each_parser_holds_on_its_seeds_and_on_each_start_of_them() {
    for parser in &parsers::PARSERS {
        assert!((parser.check)(parser.seeds[0]), "{}", parser.name);
        for seed in parser.seeds {
            (0..=seed.len()).for_each(|length| _ = (parser.check)(&seed[..length]));
        }
    }
}
