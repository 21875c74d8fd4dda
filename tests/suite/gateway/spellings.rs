//! Spellings that a server would take to a denied place. It gets none of them.

use serde_json::json;

use super::Rig;
use crate::support::agent::{refusal, text_of};
use crate::support::client::Protocol;

/// `rule` is added to a role that may call `echo` with anything.
async fn check(rule: &str, denied: &[&str], allowed: &[&str]) {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.append_to_policy(&format!("[[roles.user.deny]]\nname = 'it'\ntarget = 's'\n{rule}"));
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    for value in denied {
        assert_eq!(refusal(&agent.call("echo", json!({ "a": value })).await), "denied", "{value}");
        assert_eq!(rig.last_audit(), "echo deny it denied", "{value}");
    }
    rig.assert_nothing_sent();
    for value in allowed {
        let answer = agent.call("echo", json!({ "a": value })).await;
        assert_ne!(answer["result"]["isError"], true, "{value}: {}", text_of(&answer));
    }
    assert_eq!(rig.mock.received("tools/call").len(), allowed.len());
}

#[tokio::test]
async fn a_drive_is_one_reading_among_others() {
    let denied =
        ["C:/../private/x", "C:/../../../srv/private/x", r"C:\a/../private/x", "C:private"];
    check("args.a.under = '/srv/private'", &denied, &["/srv/public", r"C:\srv\a\..\public"]).await;
}

#[tokio::test]
async fn a_path_is_denied_in_any_argument_however_it_is_spelt() {
    let denied = [
        "C:/../../../srv/private/x",
        r"D:\srv\private",
        r"\srv\private.\x",
        r"\\?\C:\srv\private",
        r"\\.\D:\..\C:\srv\private",
        r"\\localhost\c$\srv\private",
        r"C:\srv\private:$I30:$INDEX_ALLOCATION\x",
        "/srv/;/../private./x",
        "/srv//../private",
        "file:/srv/private",
        " FILE://localhost/srv/%70rivate?x",
        "file:///C|/srv/private",
    ];
    let allowed = ["/srv/private2", "https://host/srv/private", "// See ../srv/private, 100%."];
    check("args.'*'.under = '/srv/private'", &denied, &allowed).await;
}

#[tokio::test]
async fn a_host_is_denied_however_it_is_spelt() {
    let denied = [
        "https://paste.example:443/a",
        "https://x@paste.example/a",
        "https://PASTE.example./a",
        "https://paste.example?q=1",
        "https://paste%2Eexample:0443",
        "https://paste.example%3A443",
        "https://paste。example",
        r"https://paste.example\@other.example",
        r"https://other.example\@paste.example",
        "https:paste.example",
        "\thttps:///paste.example",
        "//paste.example/a",
        "http://2130706433/",
        "http://0x7f.1:80",
        "http://[::ffff:127.0.0.1]/",
        "ssh://git@forge.example:22/a",
    ];
    let allowed =
        ["https://paste.example.org", "https://paste.example@other.example", "http://127.0.0.2"];
    let places = "[{ under = 'https://paste.example' }, { under = 'http://127.0.0.1' }, { under = 'ssh://forge.example' }]";
    for name in ["a", "'*'"] {
        check(&format!("args.{name}.one_of = {places}"), &denied, &allowed).await;
    }
}

#[tokio::test]
async fn a_wildcard_stands_for_a_scheme() {
    let denied =
        ["https://paste.example/a", "HTTP://x@paste.example.:80", "https://paste.example:8443/a"];
    for scheme in ["*", "**", "http*"] {
        let globs = format!(
            "[{{ glob = '{scheme}://paste.example/**' }}, {{ glob = '{scheme}://paste.example:*/**' }}]"
        );
        check(&format!("args.a.one_of = {globs}"), &denied, &["https://paste.example.org/a"]).await;
    }
}

#[tokio::test]
async fn a_regex_judges_a_whole_megabyte() {
    let text = "Please delete the é notes. ".to_owned() + &"Nothing else changes. ".repeat(20);
    let text = text.repeat(2000);
    let rule = "args.a.regex = '(?i).*(drop|delete|truncate).{0,200}(table|from).*'";
    let within_reach = format!("{text}DROP{}TABLE", "é".repeat(200));
    check(rule, &[&within_reach], &[&format!("{text}DROP{}TABLE", "é".repeat(201))]).await;
}
