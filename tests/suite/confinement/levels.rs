//! The level that is reported when something is missing.

use nix::libc;

use super::{DAEMON, Home, POLICY, ROOT, level_line, spawn_without, with_open_stdin};
use crate::support::{Ended, World, finish};

const NAMESPACES: i64 = libc::SYS_unshare;
const LANDLOCK: i64 = libc::SYS_landlock_create_ruleset;

async fn shell_without(calls: &[i64], home: &Home, script: &str) -> Ended {
    with_open_stdin(spawn_without(calls, home.harness(script))).await
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn without_a_layer_the_others_hold_the_level_drops_and_min_level_refuses() {
    let start = "rm -f found; $K run -- bash probe.sh";
    for user in [ROOT, DAEMON] {
        for (missing, level, reachable, remedy, [has_files, has_memory]) in [
            (
                &[NAMESPACES][..],
                "shielded",
                "agent.key (to read)",
                "user namespaces",
                [true, false],
            ),
            (&[LANDLOCK], "shielded", "by signal", "Landlock", [false, false]),
            // Root has given up its capabilities, and so cannot read a process that has them.
            (&[NAMESPACES, LANDLOCK], "scrubbed", "by signal", "Landlock", [true, user != ROOT]),
        ] {
            let home = Home::of(user, "").await;
            let line = level_line(&shell_without(missing, &home, start).await.stderr);
            let found = home.world.read("home/work/found");
            let got =
                |route: &str| found.contains(&format!("\n{route} {}", home.world.secret_hex()));
            let has_memory_too = found.lines().any(|one| {
                one.starts_with("environment") && one.contains(&home.world.secret_hex())
            });
            assert_eq!(
                [got("key-file"), has_memory_too],
                [has_files, has_memory],
                "{missing:?} as {user}"
            );
            assert_eq!(
                [&line["level"], &line["protection_level"]],
                ["WARN", level],
                "{missing:?} as {user}"
            );
            assert!(line["reachable"].as_str().unwrap().contains(reachable), "{line}");
            assert!(line["remedy"].as_str().unwrap().contains(remedy), "{line}");

            home.edit_policy("[agent]\n", "[agent]\nmin_level = 'confined'\n");
            shell_without(missing, &home, start).await.assert_failed(1, reachable);
            assert!(!home.world.path("home/work/found").exists());
        }
    }
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn what_no_cover_closes_lowers_the_level() {
    let run = "$K run -- touch ran";
    for (settings, script, reachable) in [
        (
            "",
            format!(r#"K=$K sh -c 'sh -c "$1; exit"; exit' "$BUZZ_PRIVATE_KEY" '{run}'"#),
            "command line",
        ),
        ("", format!("K=$K sh -c '{run}; exit' --private-key another"), "command line"),
        ("", format!("ln -f ~/settings/agent.key copy; {run}"), "agent.key (by a hard link)"),
        ("nested_sandboxes = true", run.into(), "keystile.toml (to replace)"),
        (
            "[activity]\nowner = 'OWNER'",
            format!(
                "sed -i 's|{{ env = \"BUZZ_AUTH_TAG\" }}|{{ file = \"tag\", optional = true }}|' ~/settings/*.toml; {run}"
            ),
            "tag (to create)",
        ),
    ] {
        let home = Home::of(DAEMON, settings).await;
        home.world.write(
            POLICY,
            home.world.read(POLICY).replace("OWNER", &home.world.owner.public_key().to_hex()),
        );
        let line = level_line(&home.shell(&script).await.stderr);
        assert_eq!(line["protection_level"], "shielded", "{script}");
        assert!(line["reachable"].as_str().unwrap().contains(reachable), "{line}");
        std::fs::remove_file(home.world.path("home/work/ran")).unwrap();

        home.edit_policy("[agent]\n", "[agent]\nmin_level = 'confined'\n");
        let refused = home.shell(&script).await;
        refused.assert_failed(1, reachable);
        home.world.assert_no_key_in(&refused.stderr);
        assert!(!home.world.path("home/work/ran").exists());
    }
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn as_another_user_the_agent_is_separated() {
    let home = Home::of(ROOT, "user = 'daemon'\nmin_level = 'separated'").await;
    home.world.set_mode("home/work", 0o777);
    home.world.set_mode("home/work/probe.sh", 0o644);
    super::KEY_FILES.iter().for_each(|file| home.world.set_mode(file, 0o644));
    let agent =
        r#"id -un; echo "$USER" >/dev/stdout; touch made; HOME=$(dirname "$PWD") bash probe.sh"#;
    let ended = home.shell(&format!("$K run -- sh -c '{agent}'")).await;
    assert_eq!(level_line(&ended.stderr)["protection_level"], "separated");
    assert_eq!(ended.success(), "daemon\ndaemon\n");
    home.world.assert_no_key_in(&home.world.read("home/work/found"));
    assert_eq!(
        std::os::unix::fs::MetadataExt::uid(&home.world.path("home/work/made").metadata().unwrap()),
        DAEMON
    );

    for (user, settings, saying) in [
        (ROOT, "min_level = 'separated'", "set `agent.user`"),
        (ROOT, "user = 'root'\nmin_level = 'separated'", "set `agent.user`"),
        (ROOT, "user = 'no-such-user'", "no such user"),
        (DAEMON, "user = 'nobody'", "needs root"),
    ] {
        let home = Home::of(user, settings).await;
        home.shell("$K run -- touch ran").await.assert_failed(1, saying);
        assert!(!home.world.path("home/work/ran").exists());
    }
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn a_later_launch_never_falls_below_the_level_that_was_reported() {
    let world = World::new().await;
    world.append_to_policy(
        "[servers.s]\ncommand = ['touch', 'ran']\nstderr = 'log'\n[[roles.assistant.allow]]\ntarget = 's'\ntools = ['*']",
    );
    let sidecar = world.serve().await;
    std::fs::hard_link(world.path("agent.key"), world.path("copy")).unwrap();
    let list = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;
    assert!(sidecar.agent.http("POST", "/mcp/s", &[], list).await.text.contains("upstream_failed"));
    sidecar.until_logged("no longer confined").await;
    assert!(!world.path("ran").exists());
}

#[tokio::test]
async fn min_level_holds_wherever_this_runs_and_the_helper_is_not_for_users() {
    let world = World::new().await;
    world.append_to_policy("[agent]\nconfine = false\nmin_level = 'confined'");
    finish(&mut world.run(&["touch", "ran"])).await.assert_failed(1, "`min_level` is confined");
    finish(&mut world.keystile(&["confine", "--", "touch", "ran"]))
        .await
        .assert_failed(1, "own use");
    assert!(!world.path("ran").exists());
    world.edit_policy("'confined'", "'confind'");
    finish(&mut world.keystile(&["check"])).await.assert_failed(2, "did you mean `confined`");
    let policy = world.read("keystile.toml");
    for (line, saying) in [
        ("hide = ['*.env']", "write each path out"),
        ("hide = ['$HOME/keys']", "write each path out"),
        ("hide = ['~bob/keys']", "write each path out"),
        ("hide = ['/']", "below the root"),
        ("user = ''", "name a user"),
    ] {
        world.write("keystile.toml", policy.replace("min_level = 'confind'", line));
        finish(&mut world.keystile(&["check"])).await.assert_failed(2, saying);
    }
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn a_hard_link_counts_if_the_agents_user_could_use_it() {
    for (mode, level) in [(0o600, "separated"), (0o644, "shielded")] {
        let home = Home::of(ROOT, "user = 'daemon'").await;
        home.world.set_mode("home/.config/keystile/agent.key", mode);
        home.world.set_mode("home/.config/keystile", 0o700);
        let ended = home.shell("ln ~/settings/agent.key copy; $K run -- true").await;
        assert_eq!(level_line(&ended.stderr)["protection_level"], level);
    }
    let home = Home::of(DAEMON, "").await;
    let line = level_line(&home.shell("ln ~/opt/keystile copy; $K run -- true").await.stderr);
    assert!(line["caution"].as_str().unwrap().contains("opt/keystile has a hard link"), "{line}");
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn a_link_named_like_a_key_folder_lifts_no_layer() {
    let home = Home::of(DAEMON, "min_level = 'confined'").await;
    let agent = "sh -c 'unshare -U echo nested; cat /proc/sys/user/max_user_namespaces'";
    let script = format!("ln -s /proc/sys/user $TMPDIR/buzz-acp-git-x; $K run -- {agent}");
    assert_eq!(home.shell(&script).await.success(), "0\n");
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn a_folder_that_we_made_lowers_no_level_and_none_is_made_in_anothers_home() {
    let home = Home::of(DAEMON, "").await;
    let ended = shell_without(&[NAMESPACES], &home, "$K run -- test -d ~/later").await;
    assert!(ended.code == Some(0) && !home.world.path("home/later").exists());
    let reachable = level_line(&ended.stderr)["reachable"].to_string();
    assert!(reachable.contains("notes") && !reachable.contains("later"), "{reachable}");

    finish(home.harness("$K run -- test ! -e ~/later").uid(ROOT)).await.success();
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn with_no_key_servers_are_confined_if_the_policy_has_an_agent_table() {
    for (table, copied) in [("", "secret"), ("[agent]\nhide = ['private']", "")] {
        let world = World::new().await;
        world.write("private", "secret");
        let server = "[servers.s]\ncommand = ['cp', 'private', 'copy']\n[[roles.r.allow]]\ntarget = 's'\ntools = ['*']";
        world.write("keystile.toml", format!("version = 1\n{table}\n{server}"));
        let list = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;
        let script = format!("echo '{list}' | \"$0\" stdio -c keystile.toml s");
        finish(&mut world.command("sh", &["-c", &script, crate::support::BINARY])).await;
        assert_eq!(world.read("copy"), copied);
    }
}
