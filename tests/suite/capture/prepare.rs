//! `keystile capture prepare`. Every other test here starts from its files.

use serde_json::{Value, json};

use super::{BOUND, REVISION, VM};
use crate::support::{Ended, World, finish};

async fn prepare(world: &World, options: &[&str]) -> Ended {
    finish(world.keystile(&["capture", "prepare", "--json", "--out", "relay"]).args(options)).await
}

#[tokio::test]
async fn the_policies_come_once_and_a_new_secret_with_each_binding() {
    let world = World::new().await;
    let first: Value =
        serde_json::from_str(&prepare(&world, &["--vm", VM, "--extension", "EXT"]).await.success())
            .unwrap();
    assert_eq!(first["written"], json!(["host/keystile.toml", "guest/keystile.toml"]));
    assert_eq!(
        first["forward"],
        format!("VBoxManage controlvm {VM} natpf1 keystile-capture,tcp,127.0.0.1,17452,,7452")
    );
    assert!(
        first["firewall"]
            .as_str()
            .unwrap()
            .contains("-LocalPort 7452 -RemoteAddress 10.0.2.2 -Program 'C:")
    );

    let edited = world.read("relay/host/keystile.toml").replace("17452", "20000");
    world.write("relay/host/keystile.toml", &edited);
    let (vm, revision, contract) = (VM.to_uppercase(), REVISION.to_uppercase(), "c".repeat(64));
    let run = [
        "--vm",
        &vm,
        "--capture",
        BOUND,
        "--run",
        "r",
        "--revision",
        &revision,
        "--actor-version",
        "1.5.0",
        "--contract",
        &contract,
    ];
    prepare(&world, &run).await.success();
    let [secret, binding] =
        ["link.key", "binding.json"].map(|name| world.read(&format!("relay/guest/{name}")));
    assert_eq!(
        (world.read("relay/host/link.key"), world.mode("relay/host/link.key")),
        (secret.clone(), 0o600)
    );
    assert_eq!(
        finish(&mut world.keystile(&["check", "-c", "relay/host/keystile.toml"])).await.stderr,
        ""
    );

    let utf16: Vec<u8> = format!("\u{feff}{binding}")
        .replace('\n', "\r\n")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    world.write("given.json", utf16);
    let printed = prepare(&world, &["--binding", "given.json"]).await.success();
    assert!(printed.contains("127.0.0.1,20000,,7452"));
    assert_eq!(world.read("relay/host/binding.json"), binding);
    assert!(
        world.read("relay/guest/link.key") != secret
            && !printed.contains(world.read("relay/guest/link.key").trim())
    );
    assert_eq!(world.read("relay/host/keystile.toml"), edited);
}

#[tokio::test]
async fn what_a_user_gives_stays_text_in_the_policy_and_the_commands() {
    const NASTY: &str = r#"C:\Ann's "@SOURCE@" ’; $(calc) ]\x"#;
    let world = World::new().await;
    let options = [
        "--vm",
        VM,
        "--extension",
        NASTY,
        "--node",
        NASTY,
        "--program",
        NASTY,
        "--adapter",
        "2",
        "--guest-port",
        "9",
    ];
    let printed: Value = serde_json::from_str(&prepare(&world, &options).await.success()).unwrap();
    let policy: toml::Table = world.read("relay/guest/keystile.toml").parse().unwrap();
    let entry = format!("{NASTY}/out/mcp/runBenchmarkActorMcpServer.js");
    assert_eq!(json!(policy["servers"]["actor"]["command"]), json!([NASTY, entry]));
    assert_eq!(json!(policy["link"]["allow_from"]), json!(["10.0.3.2"]));
    let rule = r#"-LocalPort 9 -RemoteAddress 10.0.3.2 -Program 'C:\Ann''s "@SOURCE@" ’’; $(calc) ]\x' -Profile Any"#;
    assert!(printed["firewall"].as_str().unwrap().ends_with(rule), "{printed}");
}

#[tokio::test]
async fn bad_input_is_named_and_writes_nothing() {
    let world = World::new().await;
    let run = format!(
        "--vm {VM} --extension E --capture {BOUND} --run r --actor-version 1 --contract c --revision"
    );
    for (options, saying) in [
        (format!("--vm {VM}"), "--extension is needed"),
        ("--vm name --extension E".into(), "expected a UUID"),
        (format!("--vm {VM} --extension E*"), "no wildcard"),
        (format!("--vm {VM} --extension E\nF"), "invisible"),
        (format!("--vm {VM} --extension E --capture {BOUND}"), "--revision"),
        (format!("{run} main"), "`revision` must be 40"),
        ("--extension E --binding absent.json".into(), "cannot use the binding"),
    ] {
        prepare(&world, &options.split(' ').collect::<Vec<_>>()).await.assert_failed(2, saying);
        assert!(!world.path("relay").exists());
    }
}
