//! The fenced pod's firewall, policy and start script, with two users in one network namespace.

use std::os::unix::fs::chown;

use super::GITHUB_TOKEN;
use super::machine::Machine;
use crate::operating::in_config_map;
use crate::support::sidecar::Sidecar;
use crate::support::{BINARY, finish};

const KEYSTILE: u32 = 65_532;
const TRIES: &str = r#"for url in https://pypi.org/ https://api.github.com/user https://evil.test/; do
    curl -fs -o /dev/null $url && echo $url
done
for url in http://192.0.2.66/ 'http://[2001:db8::66]/' http://direct.evil.test/; do
    curl -gfs -o /dev/null --noproxy '*' $url && echo $url
done; true"#;

#[tokio::test]
#[ignore = "needs root and iptables"]
async fn only_the_sidecars_user_gets_out() {
    let machine = Machine::new().await;
    let world = &machine.world;
    let file = |name| {
        let text = in_config_map("fenced-pod.yaml", name);
        text.replace("/run/secrets/keystile/", "")
            .replace("/run/keystile", world.path("shared").to_str().unwrap())
    };
    machine.write("keystile.toml", &file("keystile.toml"));
    world.set_mode("keystile.toml", 0o644);
    world.write("github.token", GITHUB_TOKEN);
    std::fs::create_dir(world.path("shared")).unwrap();
    for name in ["github.token", "shared"] {
        chown(world.path(name), Some(KEYSTILE), Some(KEYSTILE)).unwrap();
    }
    let mut serve = world.command(BINARY, &["serve"]);
    let sidecar =
        Sidecar::start(world, serve.uid(KEYSTILE).gid(KEYSTILE).env("SSL_CERT_FILE", "roots.pem"))
            .await;
    let as_agent = async || {
        let words = [
            "--reuid=1000",
            "--regid=1000",
            "--groups=65532",
            "sh",
            "-ec",
            &file("start.sh"),
            "start",
            "sh",
            "-c",
            TRIES,
        ];
        finish(&mut world.command("setpriv", &words)).await.success()
    };
    assert_eq!(as_agent().await.lines().count(), 5, "with no firewall, only the proxy refuses");
    machine.take_traffic();

    finish(&mut world.command("sh", &["-ec", &file("firewall.sh")])).await.success();
    assert_eq!(as_agent().await, "https://pypi.org/\nhttps://api.github.com/user\n");
    assert_eq!(machine.mock.seen()[1].header("authorization"), format!("Bearer {GITHUB_TOKEN}"));
    let traffic = machine.take_traffic();
    assert!(
        traffic.iter().all(|line| line.contains("pypi.org") || line.contains("api.github.com")),
        "{traffic:?}"
    );
    let mut as_sidecar = world.command(
        "sh",
        &["-c", "ip neigh flush all; setpriv --reuid=65532 curl -gfs 'http://[2001:db8::66]/'"],
    );
    assert!(finish(&mut as_sidecar).await.success().contains("mock"));
    sidecar.stop().await;
}
