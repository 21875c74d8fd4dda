//! Small trees that show what the checker finds, and what it lets pass.

use super::tree::Tree;

const NONE: [&str; 0] = [];

fn tree(files: &[(&str, &str)]) -> Tree {
    Tree::new(&files.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect())
}

/// The `file: name` of all that `app/user.rs` imports, when it has this code.
fn imported_by(code: &str) -> Vec<String> {
    let tree = tree(&[
        ("lib.rs", "mod app; mod os;"),
        ("app/mod.rs", "mod user; pub struct App; fn helper() {}"),
        ("app/user.rs", code),
        ("app/user/child.rs", "pub fn f() {}"),
        (
            "os/mod.rs",
            r#"pub mod clock; pub use clock::{now as time, *}; pub use platform::open;
               #[cfg(unix)] #[path = "unix/mod.rs"] mod platform;
               #[cfg(windows)] #[path = "other.rs"] mod platform;"#,
        ),
        (
            "os/clock.rs",
            "pub fn now() {} pub struct Clock; pub const TICK: u8 = 1; struct Option;
             #[macro_export] macro_rules! timed { () => {} }",
        ),
        ("os/unix/mod.rs", "mod files; pub use self::files::open;"),
        ("os/unix/files.rs", "pub fn open() {}"),
        ("os/other.rs", "pub fn open() {}"),
    ]);
    let own = tree.imports.iter().filter(|import| import.from == "app/user.rs");
    let mut names: Vec<_> = own.map(|import| format!("{}: {}", import.to, import.name)).collect();
    names.dedup();
    names
}

#[test]
fn every_form_of_path_leads_to_the_defining_file() {
    let (now, clock, tick) = ("os/clock.rs: now", "os/clock.rs: Clock", "os/clock.rs: TICK");
    let cases: &[(&str, &[&str])] = &[
        ("use crate::{os::{clock::{Clock as C, now}}};", &[clock, now]),
        ("use crate::os::time;", &[now]),
        ("use crate::os::{self as system}; fn f() { system::Clock::new() }", &[clock]),
        ("use crate::os::*; fn f(_: Option<Clock>) {}", &[clock]),
        ("use crate::os::*; fn f(x: u8) { match x { TICK => {} } }", &[tick]),
        (r#"use crate::os::*; fn f() { format!("{TICK:?}"); }"#, &[tick]),
        ("fn f() { use crate::os::clock; clock::now() }", &[now]),
        ("fn f() { vec![(1, crate::os::time())]; }", &[now]),
        ("macro_rules! m { () => { $crate::os::TICK } }", &[tick]),
        ("fn f() { crate::timed!() }", &["os/clock.rs: timed"]),
        ("fn f() { timed!() }", &["os/clock.rs: timed"]),
        (r#"struct S { #[serde(default = "crate::os::time")] at: u8 }"#, &[now]),
        ("impl super::App {}", &["app/mod.rs: App"]),
        ("mod inner { fn f() { super::super::helper() } }", &["app/mod.rs: helper"]),
        ("mod child; fn g() { child::f() }", &["app/user/child.rs: f"]),
        ("use crate::os::open;", &["os/other.rs: open", "os/unix/files.rs: open"]),
        ("pub use crate::os::Clock; fn f(_: Clock) {}", &[clock]),
        ("#[cfg(not(test))] use crate::os::Clock;", &[clock]),
        ("mod child; pub use child::f; pub(crate) use crate::os::Clock;", &[]),
        ("use crate::os::*; fn f(now: u8) { g(now); m!(now, x.time); }", &[]),
        ("#[cfg(test)] mod checks { use crate::os::Clock; }", &[]),
        ("impl S { #[cfg(all(unix, test))] fn f() { crate::os::time() } }", &[]),
        ("/// [`crate::os::Clock`]\nfn f() { std::os::time(); }", &[]),
    ];
    for (code, expected) in cases {
        assert_eq!(imported_by(code), *expected, "{code}");
    }
}

#[test]
fn each_circle_is_found_with_its_files_and_names() {
    let tree = tree(&[
        ("lib.rs", "mod a; mod b; mod c; mod d; mod e; mod outside;"),
        ("a.rs", "use crate::b::{B, B2}; pub struct A;"),
        ("b.rs", "pub struct B(crate::c::C); pub struct B2(crate::d::D);"),
        ("c.rs", "pub struct C; fn f() { m!(super::a::A); }"),
        ("d.rs", "pub struct D(crate::e::E);"),
        ("e.rs", "pub struct E(crate::d::D);"),
        ("outside.rs", "use crate::a::A;"),
    ]);
    let expected = [
        "circle of a.rs, b.rs, c.rs\n  a.rs -> b.rs: B, B2\n  b.rs -> c.rs: C\n  c.rs -> a.rs: A",
        "circle of d.rs, e.rs\n  d.rs -> e.rs: E\n  e.rs -> d.rs: D",
    ];
    assert_eq!(tree.circles(), expected);
}

#[test]
fn a_re_export_neither_hides_a_circle_nor_makes_one() {
    let circles = |b: &str| {
        tree(&[
            ("lib.rs", "mod os;"),
            ("os/mod.rs", "mod a; mod b; pub use a::A as First; pub use b::*;"),
            ("os/a.rs", "use super::B; pub struct A;"),
            ("os/b.rs", b),
        ])
        .circles()
    };
    assert_eq!(circles("pub struct B;"), NONE);
    assert_eq!(
        circles("pub struct B(crate::os::First);"),
        ["circle of os/a.rs, os/b.rs\n  os/a.rs -> os/b.rs: B\n  os/b.rs -> os/a.rs: A"]
    );
}

#[test]
fn imports_up_and_along_a_row_are_found() {
    let upward = |code: &str| {
        tree(&[
            ("lib.rs", "mod engine; mod protocol; mod telemetry; mod domain;"),
            ("engine/mod.rs", "pub struct Engine; pub use crate::domain::Code;"),
            ("protocol/mod.rs", code),
            ("telemetry/mod.rs", "pub fn log() {}"),
            ("domain/mod.rs", "pub struct Code; pub use crate::engine::Engine;"),
        ])
        .upward_imports()
    };
    assert_eq!(upward("use crate::domain::Code;"), NONE);
    for (code, expected) in [
        ("use crate::engine::Engine;", "engine/mod.rs: Engine"),
        ("use crate::domain::Engine;", "engine/mod.rs: Engine"),
        ("use crate::engine::Code;", "engine/mod.rs: Code"),
        ("fn f() { crate::telemetry::log() }", "telemetry/mod.rs: log"),
    ] {
        assert_eq!(upward(code), [format!("protocol/mod.rs -> {expected}")]);
    }
}

#[test]
fn imports_between_modules_are_held_to_the_list_and_the_surface() {
    let check = |file: &str, code: &str| {
        let mut files = [
            ("lib.rs", "mod app; mod modules;"),
            ("app/mod.rs", ""),
            ("modules/mod.rs", "pub mod capture; pub mod custody; pub mod gateway; mod shared;"),
            ("modules/shared.rs", ""),
            ("modules/capture/mod.rs", ""),
            ("modules/custody/mod.rs", ""),
            ("modules/gateway/mod.rs", "pub mod pin; pub use pin::Pin; pub struct Server;"),
            ("modules/gateway/pin.rs", "pub struct Pin; pub struct Lock;"),
        ];
        files.iter_mut().find(|(path, _)| *path == file).unwrap().1 = code;
        let tree = tree(&files);
        [tree.forbidden_module_imports(), tree.imports_past_a_surface()]
    };
    let offered = "use crate::modules::gateway::{Pin, Server};";
    let inner = "use crate::modules::gateway::pin; fn f(_: pin::Lock) {}";
    assert_eq!(check("modules/capture/mod.rs", offered), [NONE, NONE]);
    assert_eq!(check("app/mod.rs", inner), [NONE, NONE]);
    assert_eq!(
        check("modules/capture/mod.rs", inner),
        [vec![], vec!["modules/capture/mod.rs -> modules/gateway/pin.rs: Lock"]]
    );
    for file in ["modules/custody/mod.rs", "modules/shared.rs"] {
        let expected = ["mod.rs: Server", "pin.rs: Pin"];
        let expected = expected.map(|edge| format!("{file} -> modules/gateway/{edge}"));
        assert_eq!(check(file, offered)[0], expected);
    }
}

#[test]
fn words_are_found_in_code_strings_and_comments() {
    let code = "// A Channel.\nstruct ByChannelId;\nconst A: &str = \"channels\";\n\
                fn f() { mpsc::channel(1); oneshot::channel(); }\n\
                #[cfg(test)]\nfn channel() {}\nfn last_channel() {}";
    let tree = tree(&[("lib.rs", "mod engine;"), ("engine/mod.rs", code)]);
    let found = tree.mentions(&["engine"], &["channel"]);
    let lines: Vec<_> = found.iter().map(|line| line.split(':').nth(1).unwrap()).collect();
    assert_eq!(lines, ["1", "2", "3", "7"]);
}

#[test]
fn an_identifier_is_found_outside_its_places() {
    let tree = tree(&[
        ("lib.rs", "mod app; mod cli; mod vault;"),
        ("app.rs", "fn f() { m!(Keys::parse()); }"),
        ("cli.rs", "/// Keys\nstruct NewKeys; const A: &str = \"Keys\";"),
        ("vault/mod.rs", "struct Vault(Keys);"),
    ]);
    assert_eq!(tree.misplaced("Keys", &["app.rs", "vault/"]), NONE);
    assert_eq!(tree.misplaced("Keys::parse", &["app.rs"]), NONE);
    assert_eq!(
        tree.misplaced("Keys", &["cli.rs", "vault/"]),
        ["app.rs names `Keys`", "cli.rs does not name `Keys`"]
    );
}
