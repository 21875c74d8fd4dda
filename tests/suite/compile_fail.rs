//! Each file in tests/compile_fail must fail on the lines that end in an error's code, and only there.
//!
//! They are compiled against the library that Cargo just built. `trybuild` would build every
//! dependency again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

type Errors = BTreeSet<(u64, String)>;

fn newest_library(folder: &Path) -> PathBuf {
    let libraries = fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|entry| {
        let name = entry.file_name().into_string().unwrap();
        name.starts_with("libkeystile-") && name.ends_with(".rlib")
    });
    libraries.max_by_key(|entry| entry.metadata().unwrap().modified().unwrap()).unwrap().path()
}

fn expected(file: &Path) -> Errors {
    let text = fs::read_to_string(file).unwrap();
    let marked =
        |(number, line): (u64, &str)| Some((number, line.split_once(" // ")?.1.to_owned()));
    (1..).zip(text.lines()).filter_map(marked).collect()
}

fn reported(file: &Path) -> (Errors, String) {
    let built = env::current_exe().unwrap().parent().unwrap().to_owned();
    let output = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--edition=2024", "--emit=metadata", "--error-format=json", "--allow=warnings"])
        .args(["--out-dir", env!("CARGO_TARGET_TMPDIR")])
        .arg(format!("-Ldependency={}", built.display()))
        .arg(format!("--extern=keystile={}", newest_library(&built).display()))
        .arg(file)
        .output()
        .unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    let error = |line| {
        let message: Value = serde_json::from_str(line).unwrap();
        let place = message["spans"].as_array()?.iter().find(|span| span["is_primary"] == true)?;
        let code = message["code"]["code"].as_str().unwrap_or("no code");
        Some((place["line_start"].as_u64()?, code.to_owned()))
    };
    (report.lines().filter_map(error).collect(), report)
}

#[test]
fn a_path_that_skips_the_engine_does_not_compile() {
    let files: Vec<_> = fs::read_dir("tests/compile_fail").unwrap().map(Result::unwrap).collect();
    assert!(!files.is_empty());
    for file in files.iter().map(fs::DirEntry::path) {
        let (errors, report) = reported(&file);
        assert!(!errors.is_empty(), "{}: {report}", file.display());
        assert_eq!(errors, expected(&file), "{}: {report}", file.display());
    }
}
