//! Rules about the source itself.

use std::fs;
use std::path::Path;

/// A folder may import from later rows, and from no other folder of its own row but the first's.
const LAYERS: [&[&str]; 9] = [
    &["cli", "demo"],
    &["app"],
    &["ingress", "egress"],
    &["modules"],
    &["vault"],
    &["engine"],
    &["policy"],
    &["jsonrpc", "os", "telemetry"],
    &["domain"],
];

struct File {
    /// From `src`, such as `engine/rate.rs`.
    path: String,
    /// Without comments and unit tests.
    code: String,
}

impl File {
    fn folder(&self) -> &str {
        self.path.split('/').next().unwrap()
    }

    /// The top-level folders that it names.
    fn imports(&self) -> Vec<&str> {
        assert!(
            !self.code.contains("crate::{"),
            "{}: import each folder on its own line",
            self.path
        );
        let depth = self.path.matches('/').count() + usize::from(!self.path.ends_with("mod.rs"));
        assert!(!self.code.contains(&"super::".repeat(depth)), "{}: use `crate::`", self.path);
        let after_crate = self.code.split("crate::").skip(1);
        after_crate
            .filter_map(|rest| rest.split(|c: char| !c.is_ascii_lowercase()).next())
            .collect()
    }
}

fn sources() -> Vec<File> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut folders, mut files) = (vec![root.clone()], Vec::new());
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
            if path.is_dir() {
                folders.push(path);
            } else if folder != root && name.ends_with(".rs") && !name.ends_with("/tests.rs") {
                let text = fs::read_to_string(&path).unwrap();
                let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
                let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
                files.push(File { path: name, code });
            }
        }
    }
    assert!(files.len() > LAYERS.len());
    files
}

#[test]
fn imports_point_down() {
    let row = |folder: &str| {
        LAYERS
            .iter()
            .position(|row| row.contains(&folder))
            .unwrap_or_else(|| panic!("{folder} has no row"))
    };
    for file in sources() {
        let own = row(file.folder());
        for import in file.imports().into_iter().filter(|import| *import != file.folder()) {
            assert!(row(import) > own || own == 0, "{} imports {import}", file.path);
        }
    }
}

#[test]
fn the_engine_has_no_io_clock_or_runtime() {
    for file in sources().iter().filter(|file| file.folder() == "engine") {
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
    let files: Vec<File> =
        sources().into_iter().filter(|f| pure.iter().any(|p| f.path.contains(p))).collect();
    assert!(files.len() >= pure.len());
    for file in files {
        for word in ["buzz", "nostr", "acp", "24200", "tokio", "::now()", "crate::os"] {
            assert!(!file.code.to_lowercase().contains(word), "{} uses {word}", file.path);
        }
    }
}

#[test]
fn only_os_has_platform_code_or_unsafe() {
    for file in sources().iter().filter(|file| file.folder() != "os") {
        for word in ["unsafe", "cfg(unix)", "cfg(windows)", "std::os::", "rustix", "windows_sys"] {
            assert!(!file.code.contains(word), "{} uses {word}", file.path);
        }
    }
}

#[test]
fn only_the_vault_and_the_demo_hold_a_key_type() {
    let holders: Vec<File> = sources()
        .into_iter()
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
