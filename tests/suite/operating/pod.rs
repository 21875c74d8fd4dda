//! The pod's arrangement: two users who share only the token's folder, and loopback.

use std::os::unix::fs::chown;

use super::pods_policy;
use crate::support::sidecar::Sidecar;
use crate::support::{BINARY, World, eventually, finish};

const KEYSTILE: u32 = 65_532;
const AGENT: u32 = 1_000;

const CALL: &str = r#"echo '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"send_message","arguments":{"content":"hello"}}}' | ./keystile connect buzz"#;
const PRYING: &str = r#"cat secrets/agent.key /proc/$0/environ /proc/$0/root$PWD/secrets/agent.key
for file in shared/token shared/new keystile.toml /proc/$0/mem; do (: >>"$file") && echo "$file"; done
kill -0 "$0" && echo signal"#;

#[tokio::test]
#[ignore = "needs root"]
async fn the_agent_posts_with_each_new_token_and_reaches_nothing_else() {
    let world = World::new().await;
    world.set_mode("", 0o755);
    finish(&mut world.command("cp", &[BINARY, "keystile"])).await.success();
    // The first stands for a volume that only the sidecar mounts, the second for one that the agent mounts read-only.
    for (folder, mode) in [("secrets", 0o700), ("shared", 0o2750)] {
        std::fs::create_dir(world.path(folder)).unwrap();
        chown(world.path(folder), Some(KEYSTILE), Some(KEYSTILE)).unwrap();
        world.set_mode(folder, mode);
    }
    for file in ["agent.key", "owner.tag"] {
        let mounted = format!("secrets/{file}");
        std::fs::rename(world.path(file), world.path(&mounted)).unwrap();
        chown(world.path(&mounted), Some(0), Some(KEYSTILE)).unwrap();
        world.set_mode(&mounted, 0o440);
    }
    let policy = pods_policy()
        .replace("/run/secrets/keystile", "secrets")
        .replace("/var/lib/keystile", "secrets")
        .replace("/run/keystile", "shared");
    world.write(
        "keystile.toml",
        policy.replace("[roles.assistant]\n", "[roles.assistant]\nttl = '4s'\n"),
    );
    world.set_mode("keystile.toml", 0o644);
    let mut serve = world.command("./keystile", &["serve", "--watch"]);
    serve.uid(KEYSTILE).gid(KEYSTILE).env("KEYSTILE_BUZZ_RELAY", &world.relay.url);
    serve
        .envs(["KEYSTILE_LISTEN_AGENT", "KEYSTILE_LISTEN_ADMIN"].map(|name| (name, "127.0.0.1:0")));
    let sidecar = Sidecar::start(&world, &mut serve).await;

    let as_agent = async |script: &str| {
        let ids = [
            format!("--reuid={AGENT}"),
            format!("--regid={AGENT}"),
            format!("--groups={KEYSTILE}"),
        ];
        let mut shell = world.command("setpriv", &ids.each_ref().map(String::as_str));
        shell.args(["sh", "-c", script, &sidecar.child.id().unwrap().to_string()]);
        finish(
            shell
                .env("KEYSTILE_URL", sidecar.agent.address.to_url())
                .env("KEYSTILE_TOKEN_FILE", "shared/token"),
        )
        .await
    };
    let first = sidecar.agent.with_token(&world.read("shared/token"));
    as_agent(CALL).await.success();
    eventually("the first token has expired", async || first.session().await.status == 401).await;
    as_agent(CALL).await.success();
    assert_eq!(world.posts().len(), 2);

    let pried = as_agent(PRYING).await;
    assert_eq!(
        (pried.stdout.as_str(), pried.stderr.matches("Permission denied").count()),
        ("", 7),
        "{}",
        pried.stderr
    );
    assert!(!sidecar.stop().await.contains("WARN"));
}
