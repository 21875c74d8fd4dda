//! `hosts`: which names and addresses a rule leads to, for an agent and for a server.

use super::audited;
use super::machine::Machine;
use crate::support::finish;

/// Defines `try`, which prints each URL that answers.
const TRY: &str =
    r#"try() { for url; do curl -fs -o /dev/null "$url" && echo "$url"; done; true; }"#;

#[tokio::test]
#[ignore = "needs root and user namespaces"]
async fn any_tcp_protocol_passes_to_an_allowed_name_or_address() {
    let machine = Machine::new().await;
    machine.allow_hosts("['git.corp.test:22', '10.9.0.5:22']");
    let script = r#"for host in git.corp.test 10.9.0.5 pypi.org; do
        exec 3<>/dev/tcp/$host/22; if read -r banner <&3; then echo $host >&3; read -r echoed <&3; echo "${banner%?} $echoed"; fi
    done"#;
    assert_eq!(
        machine.run(script).await.success(),
        "SSH-2.0-mock git.corp.test\nSSH-2.0-mock 10.9.0.5\n"
    );
    assert_eq!(
        audited(&machine.world, "network", &["decision", "host", "port"]),
        ["allow git.corp.test 22", "allow 10.9.0.5 22", "deny pypi.org 22"]
    );
    assert!(machine.take_traffic().iter().all(|line| !line.contains("pypi")));
}

#[tokio::test]
#[ignore = "needs root and user namespaces"]
async fn a_pattern_leads_only_to_public_addresses_and_no_name_to_this_machine() {
    let machine = Machine::new().await;
    machine.mock.serve(tokio::net::TcpListener::bind("0.0.0.0:80").await.unwrap(), None);
    machine
        .allow_hosts("['*.evil.test', 'private.corp.test', 'loopback.corp.test', 'own.corp.test']");
    let script = format!(
        "{TRY}; try http://{{public,private,loopback,own}}.{{evil,corp}}.test/ http://localhost/"
    );
    for script in [script.clone(), format!("unset http_proxy ALL_PROXY all_proxy; {script}")] {
        assert_eq!(
            machine.run(&script).await.success(),
            "http://public.evil.test/\nhttp://private.corp.test/\n"
        );
        assert_eq!(machine.mock.take().len(), 2);
    }
}

#[tokio::test]
#[ignore = "needs root and user namespaces"]
async fn a_corporate_proxy_carries_tunnels_and_apis_and_its_password_stays_ours() {
    let machine = Machine::new().await;
    let script = format!(
        "{TRY}; try https://pypi.org/a https://api.github.com/user https://evil.test/ http://pypi.org/b; env"
    );
    let mut shell = machine.shell(r#"$K run -- bash -c "$SCRIPT""#);
    shell.envs(
        ["HTTPS_PROXY", "http_proxy"].map(|name| (name, "http://me:pass-4711@192.0.2.10:3128")),
    );
    let shown = finish(shell.env("SCRIPT", script)).await.success();
    assert!(
        shown.starts_with("https://pypi.org/a\nhttps://api.github.com/user\nhttp://pypi.org/b\n")
            && !shown.contains("pass-4711"),
        "{shown}"
    );
    let traffic = machine.take_traffic();
    let (proxied, others) = traffic.split_at(3);
    assert_eq!(others, ["GET pypi.org/a", "GET api.github.com/user"]);
    for (line, start) in proxied.iter().zip([
        "CONNECT pypi.org:443",
        "CONNECT api.github.com:443",
        "GET http://pypi.org:80/b",
    ]) {
        assert!(
            line.starts_with(&format!("PROXY {start}")) && line.contains("Basic bWU6cGFzcy00NzEx"),
            "{line}"
        );
    }
}

#[tokio::test]
#[ignore = "needs root and user namespaces"]
async fn a_child_server_reaches_only_its_own_hosts() {
    let machine = Machine::new().await;
    for (hosts, reached) in
        [("hosts = ['a.corp.test']", &["a"][..]), ("hosts = []", &[]), ("", &["a", "b"])]
    {
        let server = format!(
            "[servers.s]\ncommand = ['bash', '-c', 'curl -s http://{{a,b}}.corp.test/ >&2']\n{hosts}"
        );
        machine.write("home/agent.toml", &format!("version = 1\n{server}\n[roles.dev]"));
        finish(&mut machine.shell("$K pin s")).await.assert_failed(1, "");
        let mut traffic = machine.take_traffic();
        traffic.sort();
        traffic.dedup();
        let lines = |start| reached.iter().map(move |name| format!("{start} {name}.corp.test"));
        assert_eq!(
            traffic,
            Vec::from_iter(lines("DNS").chain(lines("GET").map(|it| it + "/"))),
            "{hosts}"
        );
    }
}

#[tokio::test]
#[ignore = "needs root and user namespaces"]
async fn a_name_on_port_443_gets_nothing_that_is_neither_tls_nor_ssh() {
    let machine = Machine::new().await;
    let script = r#"exec 3<>/dev/tcp/pypi.org/443; printf 'GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n' >&3; cat <&3 || true"#;
    assert_eq!(machine.run(script).await.success(), "");
    assert_eq!(
        audited(&machine.world, "network", &["decision", "port"]),
        ["allow 443", "deny 443"]
    );
}
