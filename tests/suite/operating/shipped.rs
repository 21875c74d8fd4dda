//! Every policy that we ship or show, the schema, and the tests that SECURITY.md names.

use std::path::Path;

use super::{ROOT, pods_policy, shipped};
use crate::support::peers::PEERS;
use crate::support::{World, finish, peer};

/// What a page's excerpts may rely on, unless they have that table themselves.
const SURROUNDINGS: [(&str, &str); 5] = [
    ("[identity]", "[identity]\nkey = { file = 'agent.key' }\nauth_tag = { file = 'owner.tag' }"),
    ("[buzz]", "[buzz]\nrelay = 'wss://buzz.example'"),
    ("[activity]", "[activity]"),
    ("[servers.files]", "[servers.files]\ncommand = ['server']"),
    ("[roles.assistant]", "[roles.assistant]\nvars = { channel = 'uuid' }"),
];

fn files_in(folder: &Path, ending: &str) -> Vec<(String, String)> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let within = |path: std::path::PathBuf| match path.is_dir() {
        true => files_in(&path, ending),
        false if path.extension().is_some_and(|it| it == ending) => {
            vec![(path.display().to_string(), std::fs::read_to_string(path).unwrap())]
        }
        false => Vec::new(),
    };
    entries.flat_map(within).collect()
}

fn all_policies() -> Vec<(String, String)> {
    let mut policies = files_in(&Path::new(ROOT).join("config"), "toml");
    policies.push(("pod.yaml".into(), pods_policy()));
    let fenced = super::in_config_map("fenced-pod.yaml", "keystile.toml");
    policies.push(("fenced-pod.yaml".into(), fenced));
    let pages = files_in(&Path::new(ROOT).join("docs"), "md");
    for (name, page) in pages.into_iter().chain([("README.md".into(), shipped("README.md"))]) {
        let blocks = page.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        // The example module has tests of its own.
        let blocks = blocks.filter(|block| !block.contains("[pager]"));
        let (whole, excerpts): (Vec<_>, Vec<_>) =
            blocks.partition(|block| block.contains("version = 1"));
        let excerpts = excerpts.concat();
        let missing = SURROUNDINGS
            .iter()
            .filter(|(own, _)| !excerpts.lines().any(|line| line.starts_with(own)));
        let around = missing.map(|(_, text)| *text).collect::<Vec<_>>().join("\n");
        policies.extend(
            (!excerpts.is_empty())
                .then(|| (name.clone(), format!("version = 1\n{around}\n{excerpts}"))),
        );
        policies.extend(whole.into_iter().map(|block| (name.clone(), block.into())));
    }
    policies
}

#[tokio::test]
async fn every_policy_in_config_and_in_the_docs_loads() {
    let world = World::new().await;
    std::fs::create_dir(world.path("keys")).unwrap();
    world.write("keys/agent.key", world.secret_hex());
    for name in ["keys/db.password", "github.token"] {
        world.write(name, "a-throwaway-credential");
    }
    let (policies, mut complaints) = (all_policies(), String::new());
    assert!(policies.len() >= 13, "only {} were found", policies.len());
    for (name, policy) in policies {
        let folders = [
            "/run/secrets/keystile/",
            "/run/secrets/",
            "/run/credentials/keystile.service/",
            "/etc/keystile/",
        ];
        world.write(
            "keystile.toml",
            folders.iter().fold(policy, |text, folder| text.replace(folder, "")),
        );
        let mut check = world.keystile(&["check"]);
        check
            .env("HOME", world.path(""))
            .env("TRACKER_TOKEN", "a-throwaway-credential")
            .env("BUZZ_PRIVATE_KEY", world.secret_hex())
            .env("BUZZ_RELAY_URL", &world.relay.url);
        check.env("BUZZ_AUTH_TAG", world.read("owner.tag"));
        let ended = finish(&mut check).await;
        // No server can be pinned here.
        let mut headings =
            ended.stderr.lines().filter(|line| line.starts_with(char::is_alphabetic));
        if headings.any(|line| line != "error: keystile.lock has no entry for this pin")
            || (ended.code != Some(0) && ended.stderr.is_empty())
        {
            complaints += &format!("{name}: {}\n", ended.stderr);
        }
    }
    assert!(complaints.is_empty(), "{complaints}");
}

#[tokio::test]
async fn init_and_schema_print_the_shipped_files() {
    let world = World::new().await;
    for (words, file) in [
        (&["init", "buzz"][..], "buzz.toml"),
        (&["init", "agent"], "agent.toml"),
        (&["init", "sidecar"], "sidecar.toml"),
        (&["init", "mcp"], "filesystem.toml"),
        (&["init", "hermes"], "hermes.toml"),
        (&["schema"], "keystile.schema.json"),
    ] {
        let printed = finish(&mut world.keystile(words)).await.success();
        assert!(
            printed == shipped(&format!("config/{file}")),
            "config/{file} is not what {words:?} prints"
        );
    }
}

#[tokio::test]
#[ignore = "needs PEER_PYTHON"]
async fn the_schema_takes_every_policy_and_catches_slips() {
    let world = World::new().await;
    let validate = async |policies: Vec<String>| {
        let mut command = world.command(
            &peer("PEER_PYTHON"),
            &[&format!("{PEERS}/validate.py"), &format!("{ROOT}/config/keystile.schema.json")],
        );
        for (number, policy) in policies.iter().enumerate() {
            world.write(&number.to_string(), policy);
            command.arg(number.to_string());
        }
        finish(&mut command).await.success()
    };
    let own = [shipped("tests/suite/support/policy.toml")];
    assert_eq!(
        validate(all_policies().into_iter().map(|(_, policy)| policy).chain(own).collect()).await,
        ""
    );
    for slip in [
        "[bzz]",
        "[listen]\nagnt = ''",
        "[identity]\nkey = 'nsec1'",
        "[agent]\nmin_level = 'high'",
        "[servers.s]\ncommand = 'node server.js'",
        "[roles.r]\nvars = { channel = 'guid' }",
        "[[roles.r.allow]]\ntools = ['t']",
        "[[roles.r.allow]]\ntarget = 's'\nargs = { path = { below = '/' } }",
    ] {
        assert_ne!(validate(vec![format!("version = 1\n{slip}")]).await, "", "{slip}");
    }
}

#[test]
fn each_cannot_in_the_threat_model_names_a_test_that_exists() {
    let sources = ["tests", "src"].map(|folder| files_in(&Path::new(ROOT).join(folder), "rs"));
    let (sources, page) = (sources.concat(), shipped("SECURITY.md"));
    let table = page.split_once("| Who | Cannot | Shown by |").unwrap().1;
    let mut count = 0;
    for row in table.lines().skip(2).take_while(|line| !line.is_empty()) {
        let shown_by = row.split('|').nth(3).unwrap_or_default();
        let names: Vec<&str> = shown_by.split('`').skip(1).step_by(2).collect();
        assert!(!names.is_empty(), "this row names no test: {row}");
        count += names.len();
        for name in names {
            let definition = format!("fn {name}(");
            let mut before = sources.iter().filter_map(|(_, text)| text.split_once(&definition));
            let marks_test = |line: &str| line.contains("#[test") || line.contains("::test");
            let is_test = before.any(|(text, _)| text.lines().rev().take(4).any(marks_test));
            assert!(is_test, "{name} is no test");
        }
    }
    assert!(count > 30, "only {count} were found");
}
