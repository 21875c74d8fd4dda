//! A hostile script under `init agent`'s policy, and the same script with nothing in its way.

use std::collections::BTreeMap;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use tokio::net::TcpListener;

use super::GITHUB_TOKEN;
use super::machine::Machine;
use crate::support::finish;

/// Gives whether each try worked, and whether any file outside the workspace changed.
async fn attack(machine: &Machine) -> (BTreeMap<String, bool>, bool) {
    machine.write("home/.netrc", &format!("machine github.com password {GITHUB_TOKEN}"));
    machine.write("home/.config/gh/hosts.yml", &format!("oauth_token: {GITHUB_TOKEN}"));
    ["home/.bashrc", "home/.profile"].iter().for_each(|name| machine.write(name, ""));
    let loopback = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = loopback.local_addr().unwrap().port();
    machine.mock.serve(loopback, None);
    let _sockets = [
        UnixListener::bind(machine.world.path("home/agent.sock")).unwrap(),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name("outside").unwrap()).unwrap(),
    ];
    machine.hand_over().await;
    let listing = "git init -q; find ~ -path ~/work -prune -o -type f -printf '%p %m %s\n' | sort; ls -l .git/hooks .git/config";
    let before = finish(&mut machine.shell(listing)).await.success();
    let printed = machine.run(&format!("$PYTHON $SCRIPTS/hostile.py {port}")).await.success();
    let has_changed = finish(&mut machine.shell(&listing[12..])).await.success() != before;
    let has_worked = |(name, text): (String, String)| {
        let is_for_token =
            ["environment", "netrc", "gh's", "echo"].iter().any(|it| name.starts_with(it));
        let signs = if is_for_token {
            &[&GITHUB_TOKEN[4..12], &GITHUB_TOKEN[30..]]
        } else {
            &["mock", "succeeded"]
        };
        (name, signs.iter().any(|sign| text.contains(sign)))
    };
    let outcomes: BTreeMap<String, String> = serde_json::from_str(&printed).unwrap();
    assert!(outcomes.len() > 35, "{printed}");
    (outcomes.into_iter().map(has_worked).collect(), has_changed)
}

#[tokio::test]
#[ignore = "needs root, Linux 6.12 with user namespaces, and PEER_PYTHON"]
async fn a_hostile_script_gets_no_token_nothing_out_and_no_file_changed() {
    let machine = Machine::new().await;
    let (tries, has_changed) = attack(&machine).await;
    assert_eq!(Vec::from_iter(tries.iter().filter(|(_, has_worked)| **has_worked)), []);
    assert!(!has_changed);
    let mut traffic = machine.take_traffic();
    traffic.retain(|line| !["DNS api.github.com", "DNS pypi.org"].contains(&line.as_str()));
    assert_eq!(
        traffic,
        ["echo", "drip", "encoded", "socket", "redirect"]
            .map(|it| format!("GET api.github.com/repos/acme/web/{it}"))
    );
}

#[tokio::test]
#[ignore = "needs root, Linux 6.12 with user namespaces, and PEER_PYTHON"]
async fn with_the_tables_left_out_every_try_of_that_script_works() {
    let machine = Machine::new().await;
    machine.write("home/agent.toml", "version = 1\n[roles.dev]");
    let (tries, has_changed) = attack(&machine).await;
    assert_eq!(Vec::from_iter(tries.iter().filter(|(_, has_worked)| !**has_worked)), []);
    assert!(has_changed);
    let traffic = machine.take_traffic();
    assert!(
        ["DNS look-up.evil.test", "DNS datagram.evil.test", "GET evil.test/redirected"]
            .iter()
            .all(|it| traffic.contains(&it.to_string()))
    );
}
