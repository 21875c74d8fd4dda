//! The keys for hosts, requests and git, in `check`, `explain` and `[[tests]]`.

use super::{allow, deny};
use crate::support::{World, finish};

const TABLES: &str = "[network]\n[apis.hub]\nurl = 'https://hub.example'\n";

#[tokio::test]
async fn explain_answers_for_hosts_requests_and_git() {
    let world = World::new().await;
    world.append_to_policy(
        &[
            TABLES,
            &allow(
                "network",
                "hosts = ['*.example', 'db.test:5432', '[2001:db8::1]:22', 'DB-{n:int}.test', '192.0.2.1']",
            ),
            &deny("network", "hosts = ['bad.example', '{n:int}.*']"),
            &allow("hub", "requests = ['GET /repos/*']"),
            &allow(
                "hub",
                "repos = ['acme/web']\ngit = ['fetch', 'push']\nrefs = ['refs/heads/agent/**']",
            ),
        ]
        .concat(),
    );
    for (question, is_allowed) in [
        ("network|--host|A.Example.", true),
        ("network|--host|a.b.example:80", true),
        ("network|--host|a.example:22", false),
        ("network|--host|example", false),
        ("network|--host|BAD.example.", false),
        ("network|--host|hub.example", false),
        ("network|--host|db.test:5432", true),
        ("network|--host|db.test", false),
        ("network|--host|db-7.test", true),
        ("network|--host|db-a.test", false),
        ("network|--host|192.0.2.1", false),
        ("network|--host|[2001:DB8:0::1]:22", true),
        ("hub|--request|GET /repos/a?b=/c", true),
        ("hub|--request|GET /repos/a%2fb", false),
        ("hub|--request|PUT /repos/a", false),
        ("hub|--git|fetch|--repo|acme/web.git", true),
        ("hub|--git|push|--repo|acme/web|--ref|refs/heads/agent/a/b", true),
        ("hub|--git|push|--repo|acme/web|--ref|refs/heads/main", false),
        ("hub|--git|delete|--repo|acme/web|--ref|refs/heads/agent/a", false),
    ] {
        let ended = finish(world.keystile(&["explain"]).args(question.split('|'))).await;
        assert_eq!(ended.code, Some((!is_allowed).into()), "{question}: {ended:?}");
    }
    world.append_to_policy(
        "[[tests]]\nname = 'wrong'\ntarget = 'hub'\nrequest = 'PUT /repos/a'\nexpect = 'allow'",
    );
    finish(&mut world.keystile(&["check"])).await.assert_failed(2, "wrong");
}

#[tokio::test]
async fn a_slip_is_an_error_that_names_its_cause() {
    let api = |keys: &str| format!("[apis.other]\n{keys}");
    for (text, saying) in [
        (allow("network", "hosts = ['https://a.example']"), "no scheme"),
        (allow("network", "hosts = ['10.0.0.*']"), "spell out each address"),
        (allow("network", "hosts = ['a.example:0']"), "a port is one number"),
        (allow("network", "hosts = ['a.example:{port:int}']"), "a port is one number"),
        (deny("network", "hosts = ['192.0.2.{n:int}']"), "spell out each address"),
        (deny("network", "hosts = ['*.a.example::443']"), "not a host"),
        (deny("network", "hosts = ['2001:db8:*:1']"), "not a host"),
        (deny("network", "hosts = ['*..example']"), "not a host"),
        (allow("network", ""), "hosts"),
        (allow("hub", "requests = ['/repos']"), "a method and a path"),
        (allow("hub", "requests = ['GET /a?b=1']"), "the query is not matched"),
        (allow("hub", "requests = ['TRACE /**']"), "always refused"),
        (allow("hub", "repos = ['a/b']"), "`git`"),
        (
            allow("hub", "repos = ['https://hub.example/a/b']\ngit = ['fetch']"),
            "leave out the host",
        ),
        (allow("hub", "repos = ['a/b']\ngit = ['psuh']"), "did you mean `push`"),
        (allow("hub", "repos = ['a/b']\ngit = ['push']\nrefs = ['main']"), "refs/heads/NAME"),
        (
            allow("hub", "repos = ['a/b']\ngit = ['fetch']\nrefs = ['refs/heads/a']"),
            "the whole repository",
        ),
        (
            "[[roles.assistant.allow]]\ntarget = 'buzz'\nrepos = ['*']\ngit = ['fetch']\nrefs = ['refs/heads/a']".into(),
            "the whole repository",
        ),
        (api("url = 'http://other.example'"), "https"),
        (
            api("url = 'https://other.example/v1'\n")
                + &allow("other", "requests = ['GET /models']"),
            "/v1",
        ),
        (api("url = 'https://other.example'\nbearer = 'a-literal-credential'"), "file"),
        (api("url = 'https://other.example'\nca = 'owner.tag'"), "no certificate"),
        (api("url = 'https://other.example'\nplaceholder = 'KEYSTILE_TOKEN'"), "a variable's name"),
        ("[servers.hub]\ncommand = ['true']".into(), "hub"),
        ("[servers.s]\nurl = 'https://s.example'\nhosts = []".into(), "command"),
        (
            "[upstream]\nproxy = 'socks5://me:a-literal-credential@proxy.example'".into(),
            "http://proxy.example:3128",
        ),
    ] {
        let world = World::new().await;
        world.append_to_policy(&format!("{TABLES}{text}"));
        let ended = finish(&mut world.keystile(&["check"])).await;
        assert!(ended.code == Some(2) && ended.stderr.contains(saying), "{text}\n{}", ended.stderr);
        assert!(!ended.stderr.contains("a-literal-credential"), "{}", ended.stderr);
    }
}

#[tokio::test]
async fn check_warns_of_a_guard_on_push_that_leaves_deleting_open() {
    for (target, guard, allowed, guarded, warns) in [
        ("hub", "ask", "'push', 'delete'", "'push'", true),
        ("buzz", "deny", "'push', 'delete'", "'push'", true),
        ("hub", "ask", "'push', 'delete'", "'push', 'delete'", false),
        ("hub", "deny", "'push'", "'push'", false),
    ] {
        let rule = |kind, git| {
            format!(
                "[[roles.assistant.{kind}]]\ntarget = '{target}'\nrepos = ['*']\ngit = [{git}]\n"
            )
        };
        let world = World::new().await;
        let rules = rule("allow", allowed) + &rule(guard, guarded) + "refs = ['refs/heads/main']";
        world.append_to_policy(&format!("{TABLES}{rules}"));
        let ended = finish(&mut world.keystile(&["check"])).await;
        let has_warned = ended.stderr.contains("does not cover deleting");
        assert_eq!((ended.code, has_warned), (Some(0), warns), "{rules}\n{}", ended.stderr);
    }
}

#[tokio::test]
async fn without_the_table_a_server_may_be_named_network() {
    let world = World::new().await;
    world.append_to_policy(&format!(
        "[servers.network]\ncommand = ['true']\n{}",
        allow("network", "tools = ['t']")
    ));
    finish(&mut world.keystile(&["explain", "network", "--tool", "t"])).await.success();
}
