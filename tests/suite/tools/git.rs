//! The relay's repositories, with the real git at both ends.

use http::StatusCode;
use nostr::key::Keys;
use nostr::nips::nip19::ToBech32;

use crate::support::{Ended, GENERAL, OTHER, World, finish};

const RULE: &str =
    "[[roles.assistant.allow]]\ntarget = 'buzz'\nrepos = ['*']\nchannels = ['{channel}']
git = ['fetch', 'push']\nrefs = ['refs/heads/scout/**']";

async fn world() -> World {
    let world = World::new().await;
    world.append_to_policy(RULE);
    world.add_repository(&world.owner, "web", GENERAL);
    world
}

/// `$RELAY` is how the URLs of the owner's repositories begin.
async fn shell(world: &World, script: &str) -> Ended {
    let mut run = world.run(&["sh", "-ec", script]);
    finish(run.env("RELAY", world.git_url(&world.owner)).env("GIT_CONFIG_NOSYSTEM", "1")).await
}

fn has_pushed(world: &World) -> bool {
    let is_push = |it: &http::Request<bytes::Bytes>| {
        it.uri().path().ends_with("receive-pack") && it.body() != "0000"
    };
    world.relay.with(|script| script.requests.iter().any(is_push))
}

#[tokio::test]
#[ignore = "needs git"]
async fn stock_git_pushes_a_large_commit_and_clones_many_branches_at_the_relays_own_url() {
    let world = world().await;
    let script = r#"git clone -q $RELAY/web.git first; cd first
        head -c 3000000 /dev/urandom >large; git add .
        for n in $(seq 30); do git commit -q --allow-empty -m $n; git branch scout/$n; done
        git push -q origin 'refs/heads/scout/*'; cd ..
        git clone -q -b scout/30 $RELAY/web second; cmp first/large second/large
        git -C second log -1 --format='%an %ae'; git -C second config remote.origin.url"#;
    let (key, url) = (world.agent.public_key(), world.git_url(&world.owner));
    assert_eq!(
        shell(&world, script).await.success(),
        format!("{} {key}@buzz\n{url}/web\n", key.to_bech32().unwrap())
    );
    assert!(has_pushed(&world));
}

#[tokio::test]
#[ignore = "needs git"]
async fn the_users_own_identity_is_kept() {
    let world = world().await;
    world.write("gitconfig", "[user]\nname = Olive\nemail = olive@example.com\n");
    let mut run = world.run(&["git", "var", "GIT_AUTHOR_IDENT"]);
    let shown = finish(run.env("GIT_CONFIG_GLOBAL", world.path("gitconfig"))).await.success();
    assert!(shown.starts_with("Olive <olive@example.com>"), "{shown}");
}

#[tokio::test]
#[ignore = "needs git"]
async fn another_ref_is_refused_before_its_pack_is_sent() {
    let world = world().await;
    shell(&world, "git clone -q $RELAY/web; git -C web commit -q --allow-empty -m a")
        .await
        .success();
    for refs in ["HEAD:refs/heads/main", "HEAD:refs/heads/scout/a HEAD:refs/tags/v1"] {
        let ended = shell(&world, &format!("git -C web push origin {refs}")).await;
        ended.assert_failed(1, "The allowed refs are refs/heads/scout/**");
    }
    assert!(!has_pushed(&world));
}

#[tokio::test]
#[ignore = "needs git"]
async fn only_a_repository_that_the_owner_or_a_member_bound_to_the_channel_opens() {
    let world = world().await;
    let (member, outsider) = (Keys::generate(), Keys::generate());
    world.store(&world.owner, 9000, "", &[&["h", GENERAL], &["p", &member.public_key().to_hex()]]);
    world.add_repository(&world.owner, "payroll", OTHER);
    world.add_repository(&world.owner, "loose", "none");
    world.add_repository(&outsider, "trap", GENERAL);
    world.add_repository(&member, "docs", GENERAL);
    let (owners, outsiders) = (world.git_url(&world.owner), world.git_url(&outsider));
    for url in ["payroll", "loose"]
        .map(|it| format!("{owners}/{it}"))
        .into_iter()
        .chain([outsiders + "/trap"])
    {
        shell(&world, &format!("git ls-remote {url}")).await.assert_failed(128, "403");
    }
    shell(&world, "git ls-remote $RELAY/absent").await.assert_failed(128, "no such repository");
    assert_eq!(world.relay.take_requests(), [""; 0]);
    shell(&world, &format!("git ls-remote {}/docs", world.git_url(&member))).await.success();
}

#[tokio::test]
async fn only_gits_own_requests_for_one_spelling_of_a_repository_are_signed() {
    let world = world().await;
    let (sidecar, owner) = (world.serve().await, world.owner.public_key().to_hex());
    for (method, path) in [
        ("GET", format!("{owner}/web/HEAD")),
        ("GET", format!("{owner}/web/info/refs")),
        ("DELETE", format!("{owner}/web/git-upload-pack")),
        ("POST", format!("{owner}/web/../../../events/git-upload-pack")),
        ("POST", format!("{owner}/web%2F..%2Fpayroll/git-upload-pack")),
        ("POST", format!("{}/web/git-upload-pack", owner.to_uppercase())),
        ("POST", format!("x/{owner}/web/git-upload-pack")),
    ] {
        let reply = sidecar.agent.http(method, &format!("/api/buzz/git/{path}"), &[], "").await;
        assert!((400..=404).contains(&reply.status), "{path}: {reply:?}");
    }
    let (route, gzip) =
        (format!("/api/buzz/git/{owner}/web/git-upload-pack"), [("content-encoding", "gzip")]);
    assert_eq!(sidecar.agent.http("POST", &route, &gzip, "not gzip").await.status, 400);
    assert_eq!(
        sidecar.agent.with_token("kst_none").http("POST", &route, &[], "").await.status,
        401
    );
    assert_eq!(world.relay.take_requests(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs git"]
async fn the_agent_never_sees_a_signed_credential() {
    let world = world().await;
    let script = r#"exec 2>&1; export GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0
        git ls-remote $RELAY/web || true; env; git config --list
        printf 'url=%s\n\n' $RELAY/web | GIT_TERMINAL_PROMPT=0 git credential fill || true"#;
    let mut heard = String::new();
    for status in [0, 200, 302, 401, 500] {
        world.relay.with(|it| it.http_fault = StatusCode::from_u16(status).ok());
        let ended = shell(&world, script).await;
        heard += &(ended.stdout + &ended.stderr);
    }
    assert!(heard.contains("Recv header"), "{heard}");
    world.assert_no_credential_in(&heard);
}

#[tokio::test]
#[ignore = "needs git"]
async fn a_deny_of_a_channel_holds_whoever_announced_the_repository() {
    let (world, outsider) = (world().await, Keys::generate());
    world.edit_policy("channels = ['{channel}']", "channels = ['*']");
    world.append_to_policy(&format!(
        "[[roles.assistant.deny]]\ntarget = 'buzz'\nchannels = ['{OTHER}']\ngit = ['push']"
    ));
    world.add_repository(&outsider, "left", OTHER);
    let script = format!(
        "git init -q a; cd a; git commit -q --allow-empty -m a; git push {}/left HEAD:refs/heads/scout/a",
        world.git_url(&outsider)
    );
    shell(&world, &script).await.assert_failed(128, "A `deny` names");
    assert_eq!(world.relay.take_requests(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs git"]
async fn the_manuals_settings_work_under_serve() {
    let world = world().await;
    let (sidecar, manual) = (world.serve().await, include_str!("../../../docs/buzz.md"));
    let settings = manual
        .split("```sh\n")
        .find(|it| it.starts_with("export GIT_CONFIG"))
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let settings = settings
        .replace("https://relay.example", &format!("http://127.0.0.1:{}", world.relay.port));
    let mut shell = world.command(
        "sh",
        &["-ec", &format!("{settings}git ls-remote {}/web", world.git_url(&world.owner))],
    );
    finish(
        shell
            .env("KEYSTILE_URL", sidecar.agent.address.to_url())
            .env("KEYSTILE_TOKEN_FILE", world.path("token")),
    )
    .await
    .success();
}

#[tokio::test]
async fn explain_names_a_deny_and_a_repository_without_its_owner_is_an_error() {
    let world = world().await;
    world.append_to_policy("[[roles.assistant.deny]]\nname = 'kept'\ntarget = 'buzz'\nrefs = ['refs/heads/scout/kept']");
    let (channel, repo) =
        (format!("channel={GENERAL}"), format!("{}/web", world.owner.public_key()));
    let words = [
        "explain",
        "--var",
        &channel,
        "buzz",
        "--git",
        "push",
        "--repo",
        &repo,
        "--ref",
        "refs/heads/scout/kept",
    ];
    assert_eq!(finish(&mut world.keystile(&words)).await.stdout, "deny: by the rule `kept`\n");
    world.edit_policy("repos = ['*']", "repos = ['acme/web']");
    finish(&mut world.keystile(&["check"])).await.assert_failed(2, "OWNER_HEX/NAME");
}
