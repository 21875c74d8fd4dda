//! git by repository, operation and ref, with the real git at both ends.

use super::{Served, allow, deny, read_all, status};
use crate::support::{Ended, finish};

const RULE: &str = "repos = ['acme/*']\ngit = ['fetch', 'push']\nrefs = ['refs/heads/agent/**']";

pub(super) async fn forge(rules: &str) -> Served {
    let served = Served::with(rules).await;
    ["acme/web", "other/web"].iter().for_each(|name| served.mock.add_repository(name));
    served
}

/// `$HUB` is the API's URL, with the token.
pub(super) async fn shell(served: &Served, script: &str) -> Ended {
    let agent = &served.sidecar.agent;
    let mut shell = served.world.command("sh", &["-ec", script]);
    shell.env("HUB", format!("http://agent:{}@{}/api/hub", agent.token, agent.address));
    shell.envs(
        ["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME", "EMAIL"].map(|name| (name, "agent@example.com")),
    );
    finish(&mut shell).await
}

pub(super) fn pushes(served: &Served) -> usize {
    let is_push =
        |it: &&super::mock::Seen| it.target.ends_with("/git-receive-pack") && it.body != b"0000";
    served.mock.seen().iter().filter(is_push).count()
}

#[tokio::test]
#[ignore = "needs git"]
async fn only_allowed_refs_land_and_a_refused_push_sends_no_pack() {
    let served =
        forge(&(allow("hub", RULE) + &deny("hub", "refs = ['refs/heads/agent/kept']"))).await;
    let commit = "git clone -q $HUB/acme/web; cd web; head -c 3000000 /dev/urandom >large; git add .; git commit -qm large";
    shell(&served, commit).await.success();
    for (refs, saying) in [
        (
            "HEAD:main",
            "[remote rejected] HEAD -> main (keystile: No rule allows this. The allowed refs are refs/heads/agent/**.",
        ),
        (
            "HEAD:refs/heads/agent/a HEAD:refs/tags/v1",
            "agent/a (keystile: another ref of this push is refused)",
        ),
        ("HEAD:refs/heads/agent/kept", "denies this"),
        (":main", r#"git = ["delete"]"#),
    ] {
        shell(&served, &format!("git -C web push origin {refs}")).await.assert_failed(1, saying);
    }
    assert_eq!((pushes(&served), &*served.mock.refs_of("acme/web")), (0, "main first"));

    shell(&served, "git -C web push origin HEAD:refs/heads/agent/a; git -C web fetch")
        .await
        .success();
    shell(&served, "git -C web push origin :agent/a").await.assert_failed(1, "[remote rejected]");
    assert_eq!(
        (pushes(&served), &*served.mock.refs_of("acme/web")),
        (1, "agent/a large\nmain first")
    );
    let audited = served.audited("hub", &["action", "decision"]);
    assert!(
        ["fetch allow", "push deny", "delete deny", "push allow"]
            .iter()
            .all(|it| audited.contains(&it.to_string()))
    );
}

#[tokio::test]
#[ignore = "needs git"]
async fn another_repository_is_refused_whatever_requests_allows() {
    let served = forge(&(allow("hub", RULE) + &allow("hub", "requests = ['*']"))).await;
    shell(&served, "git clone $HUB/other/web.git")
        .await
        .assert_failed(128, r#"repos = ["other/web"], git = ["fetch"]"#);
    assert_eq!(served.mock.connections(), 0);
}

#[tokio::test]
#[ignore = "needs git"]
async fn a_shallow_clone_pushes_and_deletes_and_a_push_is_charged_once() {
    let rules = allow("hub", "repos = ['*']\ngit = ['fetch']")
        + &allow("hub", "repos = ['acme/web.git']\ngit = ['push', 'delete']\nrate = '3/h'");
    let served = forge(&rules).await;
    let script = "git clone -q $HUB/acme/web.git; cd web; git commit -q --allow-empty -m second; git push -q; cd ..
        git clone -q --depth 1 $HUB/acme/web.git shallow; cd shallow; git push -q origin HEAD:refs/heads/b; git push -q origin :b";
    shell(&served, script).await.success();
    shell(&served, "git -C web push origin HEAD:refs/heads/c")
        .await
        .assert_failed(1, "[remote rejected] HEAD -> c (keystile: ");
    assert_eq!(served.mock.refs_of("acme/web"), "main second");
}

#[tokio::test]
async fn a_push_that_git_would_not_send_is_refused() {
    let served = Served::with(&allow("hub", RULE)).await;
    let ids = format!("{} {}", "0".repeat(40), "1".repeat(40));
    let list = |lines: &[&str]| {
        String::from_iter(lines.iter().map(|it| format!("{:04x}{it}", it.len() + 4))) + "0000"
    };
    let good = format!("{ids} refs/heads/agent/a");
    for (header, body, expected) in [
        ("", list(&[&format!("{ids} refs/heads/agent/../main")]), 400),
        ("", list(&[&format!("{good} refs/heads/main")]), 400),
        ("", list(&[&format!("{good}\u{200c}")]), 400),
        ("", list(&[&good, &format!("{good}\0refs/heads/main")]), 400),
        ("", list(&[&format!("{good}\0push-options")]), 400),
        ("", list(&["push-cert\0report-status"]), 400),
        ("", "0001".to_owned() + &list(&[&good]), 400),
        ("", list(&[&good]).replace("a0000", "a"), 400),
        ("Content-Encoding: gzip\n", list(&[&good]), 400),
        ("", list(&[&good, &format!("{ids} refs/heads/main")]), 403),
    ] {
        let rest = format!("{header}Content-Length: {}\n\n{body}", body.len());
        let answer =
            read_all(served.begin_call("POST", "/acme/web.git/git-receive-pack", &rest).await)
                .await;
        assert_eq!(status(&answer), expected, "{body:?}");
    }
    assert_eq!(served.mock.connections(), 0);
}
