//! Rules about the source itself. Unit tests are exempt from all of them.

mod parse;
mod resolve;
mod samples;
mod tree;

use std::path::Path;
use std::sync::LazyLock;

use tree::{File, Tree};

static SOURCE: LazyLock<Tree> =
    LazyLock::new(|| Tree::from_disk(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")));

#[track_caller]
fn assert_none(violations: &[String]) {
    assert!(violations.is_empty(), "{} found:\n{}\n", violations.len(), violations.join("\n"));
}

/// Asserts that code names `identifier` in each of these files and folders, and nowhere else.
/// It may be a run of tokens: `assert_only_in("Permit::new", &["engine/mod.rs", "vault/"])`.
#[track_caller]
fn assert_only_in(identifier: &str, places: &[&str]) {
    assert_none(&SOURCE.misplaced(identifier, places));
}

#[test]
fn imports_point_down() {
    assert_none(&SOURCE.upward_imports());
}

#[test]
fn a_module_imports_only_those_that_it_builds_on() {
    assert_none(&SOURCE.forbidden_module_imports());
}

#[test]
fn a_module_imports_only_what_the_other_offers_in_its_mod_rs() {
    assert_none(&SOURCE.imports_past_a_surface());
}

#[test]
fn no_files_form_a_circle() {
    assert_none(&SOURCE.circles());
}

#[test]
fn the_core_has_no_word_of_any_module() {
    let words = [
        "custody",
        "activity",
        "gateway",
        "capture",
        "acp",
        "buzz",
        "nostr",
        "channel",
        "slug",
        "heartbeat",
    ];
    assert_none(&SOURCE.mentions(&["engine", "policy", "server", "telemetry"], &words));
}

#[test]
fn one_file_makes_the_engine_opens_the_vault_and_gives_out_handles() {
    assert_only_in("Engine::new", &["app/parts.rs"]);
    assert_only_in("Vault::open", &["app/parts.rs"]);
    assert_only_in("Pipeline::new", &["app/parts.rs"]);
    assert_only_in("system_permits", &["app/parts.rs", "engine/mod.rs"]);
}

#[test]
fn only_the_pipeline_can_ask_for_a_permit() {
    assert_only_in("Permit::new", &["engine/authorizer.rs", "engine/permit.rs"]);
    assert_only_in("Authorizer", &["engine/authorizer.rs", "engine/mod.rs", "server/pipeline.rs"]);
    assert_only_in(".authorizer()", &["app/parts.rs"]);
}

#[test]
fn a_secret_is_read_only_into_the_vault_or_the_register() {
    let readers = [
        "policy/secret.rs",
        "policy/environment.rs",
        "server/given/headers.rs",
        "server/host.rs",
        "vault/open.rs",
    ];
    assert_only_in("read_unregistered", &readers);
}

#[test]
fn the_vault_and_the_relay_open_a_permit_only_through_the_verifier() {
    let files =
        SOURCE.files_in(&["vault", "relay"]).into_iter().filter(|file| file.names(".action()"));
    assert_none(&files.map(|file| file.path.clone()).collect::<Vec<_>>());
}

#[test]
fn only_a_connection_can_give_a_transport_a_message() {
    assert_only_in("Outgoing::new", &["modules/gateway/upstream/connection.rs"]);
    let makers = SOURCE.files.iter().filter(|file| file.names("_private: ()"));
    let makers: Vec<_> = makers.map(|file| file.path.rsplit('/').next().unwrap()).collect();
    assert_eq!(makers.len(), 2, "{makers:?}");
    assert!(makers.contains(&"connection.rs") && makers.contains(&"transport.rs"));
}

#[test]
fn only_the_sandbox_filters_system_calls() {
    assert_only_in("seccompiler", &["sandbox/"]);
}

#[test]
fn the_engine_has_no_io_clock_or_runtime() {
    for file in SOURCE.files_in(&["engine"]) {
        for word in [
            "tokio",
            "std::fs",
            "std::io",
            "std::net",
            "std::env",
            "::now()",
            "crate::os",
            "tracing",
        ] {
            assert!(!file.code.contains(word), "{} uses {word}", file.path);
        }
    }
}

#[test]
fn the_turn_logic_and_the_outbox_know_no_wire_format_socket_or_clock() {
    let pure = [
        "activity/turns",
        "activity/report",
        "activity/aliases",
        "activity/outbox",
        "domain/activity",
    ];
    let files: Vec<&File> =
        SOURCE.files.iter().filter(|f| pure.iter().any(|p| f.path.contains(p))).collect();
    assert!(files.len() >= pure.len());
    for file in files {
        for word in ["buzz", "nostr", "acp", "24200", "tokio", "::now()", "crate::os"] {
            assert!(!file.code.to_lowercase().contains(word), "{} uses {word}", file.path);
        }
    }
}

#[test]
fn only_os_and_sandbox_have_platform_code_or_unsafe() {
    for file in SOURCE.files.iter().filter(|file| !["os", "sandbox"].contains(&file.folder())) {
        for word in [
            "unsafe",
            "cfg(unix)",
            "cfg(windows)",
            "target_os",
            "std::os::",
            "rustix",
            "windows_sys",
        ] {
            assert!(!file.code.contains(word), "{} uses {word}", file.path);
        }
    }
}

#[test]
fn only_the_vault_and_the_demo_hold_a_key_type() {
    let holders: Vec<&File> = SOURCE
        .files
        .iter()
        .filter(|file| {
            let mut words = file.code.split(|c: char| !c.is_ascii_alphanumeric());
            words.any(|word| ["Keys", "SecretKey", "ConversationKey"].contains(&word))
        })
        .collect();
    assert!(!holders.is_empty());
    for file in holders {
        assert!(["vault", "demo"].contains(&file.folder()), "{}", file.path);
    }
}
