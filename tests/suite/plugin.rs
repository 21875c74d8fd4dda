//! A module from outside `src/`: examples/pager.rs, through the binary that it makes.

use std::path::Path;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::client::{Client, Reply};
use crate::support::sidecar::Sidecar;
use crate::support::{BINARY, World, finish};

const KEY: &str = "pager-key-Zq7w9x2v";

const POLICY: &str = r#"
[pager]
key = { file = "pager.key" }
spool = "spool"

[[roles.ROLE.allow]]
name = "on call"
target = "pager"
teams = ["ops*"]
rate = "3/h"

[[roles.ROLE.deny]]
target = "pager"
teams = ["ops-night"]

[[tests]]
target = "pager"
team = "sales"
expect = "deny"
"#;

async fn world() -> World {
    let world = World::new().await;
    world.append_to_policy(&POLICY.replace("ROLE", "assistant"));
    world.write("pager.key", KEY);
    world.write("spool", "");
    world
}

fn pager(world: &World, arguments: &[&str]) -> Command {
    let program = Path::new(BINARY).with_file_name("examples/pager");
    assert!(program.exists(), "run `cargo build --example pager`, or all of `cargo test`");
    world.command(program.to_str().unwrap(), arguments)
}

async fn page(client: &Client, team: &str, text: &str) -> Reply {
    client.http("POST", "/v1/page", &[], &json!({ "team": team, "text": text }).to_string()).await
}

#[tokio::test]
async fn its_route_is_decided_by_its_rule_key_and_is_recorded_and_counted() {
    let world = world().await;
    let sidecar = Sidecar::start(&world, &mut pager(&world, &["serve"])).await;
    let agent = &sidecar.agent;
    assert_eq!(page(&agent.with_token("none"), "ops", "x").await.refusal().0, 401);
    for team in ["sales", "ops-night", "OPS-NIGHT"] {
        assert_eq!(page(agent, team, "x").await.refusal(), (403, "denied"));
    }
    for secret in [&world.secret_hex(), &agent.token] {
        assert_eq!(page(agent, "ops", secret).await.refusal(), (400, "secret_in_content"));
    }
    assert_eq!(world.read("spool"), "");

    for _ in 0..3 {
        assert_eq!(page(agent, "ops-day", "disk full").await.status, 200);
    }
    let line = world.audit().pop().unwrap();
    let members = ["target", "action", "decision", "rule"].map(|name| line[name].as_str().unwrap());
    assert_eq!(members, ["pager", "page", "allow", "on call"]);
    assert_eq!(page(agent, "ops", "again").await.refusal(), (429, "rate_limited"));
    assert_eq!(world.read("spool").lines().count(), 3);
    assert_eq!(sidecar.metric("pages_total").await, Some(3.0));

    let grant = json!({ "target": "pager", "teams": ["ops*"], "except": ["ops-night"] });
    assert!(agent.session().await.json["grants"].as_array().unwrap().contains(&grant));
    world.edit_policy(r#"["ops*"]"#, r#"["legal"]"#);
    assert_eq!(sidecar.reload().await, "applied");
    assert_eq!(page(agent, "legal", "x").await.status, 200);
}

#[tokio::test]
async fn its_secret_is_redacted_from_its_answers_and_its_errors() {
    let world = world().await;
    let sidecar = Sidecar::start(&world, &mut pager(&world, &["serve"])).await;
    let answer = page(&sidecar.agent, "ops", "x").await;
    assert!(world.read("spool").contains(KEY));
    assert_eq!(answer.json["accepted"]["key"], "[redacted]");

    std::fs::remove_file(world.path("spool")).unwrap();
    let error = page(&sidecar.agent, "ops", "x").await;
    assert_eq!(error.refusal(), (502, "upstream_failed"));
    assert!(error.text.contains("[redacted]") && !error.text.contains(KEY), "{}", error.text);
}

#[tokio::test]
async fn its_secret_is_dropped_from_the_agents_environment() {
    let world = world().await;
    world.edit_policy(r#"{ file = "pager.key" }"#, r#"{ env = "PAGER_KEY" }"#);
    let mut run = pager(&world, &["run", "-c", "keystile.toml", "--", "env"]);
    run.env("PAGER_KEY", KEY).env("A_COPY", format!("Bearer {KEY}")).env("OTHER", "kept");
    let environment = finish(&mut run).await.success();
    assert!(environment.contains("OTHER=kept") && !environment.contains(KEY), "{environment}");
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn its_secret_file_is_hidden_from_the_agent() {
    let world = world().await;
    world.write("plain", "readable");
    let script = "cat plain pager.key; true";
    let mut run = pager(&world, &["run", "-c", "keystile.toml", "--", "sh", "-c", script]);
    assert_eq!(finish(&mut run).await.success(), "readable");
}

#[tokio::test]
async fn its_table_rule_key_and_check_are_known_to_the_commands() {
    let world = world().await;
    let explain = ["explain", "pager", "--args", r#"{"team":"ops"}"#];
    let said = finish(&mut pager(&world, &explain)).await.success();
    assert_eq!(said, "allow: by the rule `on call`\n");
    let schema = finish(&mut pager(&world, &["schema"])).await.success();
    let schema: Value = serde_json::from_str(&schema).unwrap();
    assert!(schema["properties"]["pager"].is_object());
    assert!(schema["definitions"]["Rule"]["properties"]["teams"].is_object());

    std::fs::remove_file(world.path("spool")).unwrap();
    let report = finish(&mut pager(&world, &["doctor"])).await;
    assert!(report.stdout.contains("FAIL  pager       its spool is missing"), "{}", report.stdout);

    finish(&mut world.keystile(&["check"])).await.assert_failed(2, "unknown key `pager`");
    world.edit_policy(r#"team = "sales""#, r#"team = "ops""#);
    finish(&mut pager(&world, &["check"])).await.assert_failed(2, "the rule `on call` says allow");
    world.edit_policy(r#"teams = ["ops*"]"#, r#"taems = ["ops*"]"#);
    finish(&mut pager(&world, &["check"])).await.assert_failed(2, "did you mean `teams`");
}
