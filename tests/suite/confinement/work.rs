//! A confined agent can still do its job.

use super::{DAEMON, Home, ROOT, level_line};
use crate::support::{World, finish, peer};

const CODING: &str = r#"
set -e
git init -q project && cd project
echo 'int main(void) { return 7; }' >main.c
cc -o main main.c && ./main || test $? = 7
mkdir src && git add main.c && git mv main.c src/
git -c user.name=Scout -c user.email=scout@example.com commit -qm one
git clone -q . "$(mktemp -d)/copy"
mkdir a b && touch a/f && perl -e 'rename "a/f", "b/f" or die'
sleep 9 & kill $!
ulimit -n 256
"#;

const PACKAGES: &str = r#"
set -e
mkdir package app && echo '{"name": "local", "version": "1.0.0"}' >package/package.json
(cd package && npm pack --silent) && (cd app && npm init -y && npm install --offline ../package/*.tgz)
test -f app/node_modules/local/package.json
"$PYTHON" -m venv venv && venv/bin/pip --version
"#;

async fn work(user: u32, script: &str) {
    let home = Home::of(user, "min_level = 'confined'").await;
    home.world.write("home/work/job.sh", script);
    home.hand_over().await;
    let mut harness = home.harness("$K run -- sh job.sh");
    harness.env("PYTHON", peer("PEER_PYTHON")).env("npm_config_update_notifier", "false");
    finish(&mut harness).await.success();
}

#[tokio::test]
#[ignore = "needs root, Linux 6.12 with user namespaces, Node and PEER_PYTHON"]
async fn compilers_git_and_package_managers_work() {
    work(DAEMON, CODING).await;
    work(ROOT, CODING).await;
    work(ROOT, PACKAGES).await;
}

#[tokio::test]
#[ignore = "needs root, Linux 6.12 with user namespaces, and ssh"]
async fn ssh_keeps_the_systems_configuration() {
    let home = Home::of(DAEMON, "min_level = 'confined'").await;
    let world = &home.world;
    std::fs::create_dir_all(world.path("etc/conf.d")).unwrap();
    std::fs::write(world.path("etc/ssh_config"), "Include conf.d/*.conf\n").unwrap();
    std::fs::write(world.path("etc/conf.d/a.conf"), "Port 2201\ninclude=/etc/ssh/deeper\n")
        .unwrap();
    std::fs::write(world.path("etc/deeper"), "User deploy\n").unwrap();
    // The test's own mount namespace gets a configuration that root owns.
    let start = "mount --bind ../../etc /etc/ssh && setpriv --reuid 1 --regid 1 --clear-groups $K run -- ssh -G host.example";
    let mut harness = home.harness(&format!("K=$K unshare -m sh -c '{start}'"));
    let printed = finish(harness.uid(ROOT).gid(ROOT)).await.success();
    assert!(printed.contains("port 2201") && printed.contains("user deploy"), "{printed}");
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn the_temporary_folder_is_private_but_for_the_workspace_and_what_is_named() {
    let home = Home::of(DAEMON, "").await;
    let setting = r#"cd "$TMPDIR"; mkdir workspace argument variable unnamed; cd workspace
        export AGENT_SOCKET="$TMPDIR/variable/socket" PATH="$TMPDIR/buzz-acp-git-1:$PATH""#;
    let agent = r#"sh -c 'ls "$TMPDIR"; touch kept "$TMPDIR/private"' --root="$TMPDIR/argument""#;
    let listed = home.shell(&format!("{setting}\n$K run -- {agent}")).await.success();
    assert_eq!(listed, "argument\nvariable\nworkspace\n");
    assert!(
        home.world.path("tmp/workspace/kept").exists() && !home.world.path("tmp/private").exists()
    );

    let in_it =
        home.shell(r#"cd "$TMPDIR"; $K run -- sh -c 'touch shared; cat */.nostr-key'"#).await;
    assert!(in_it.stdout.is_empty() && home.world.path("tmp/shared").exists());
    assert!(
        level_line(&in_it.stderr)["caution"]
            .as_str()
            .unwrap()
            .contains("temporary folder is shared")
    );
}

#[tokio::test]
#[ignore = "needs root, Linux 6.12 with user namespaces, and bubblewrap"]
async fn bubblewrap_works_only_with_nested_sandboxes_and_lifts_no_mask() {
    for (settings, printed) in [("", ""), ("nested_sandboxes = true", "inside\n")] {
        let home = Home::of(DAEMON, settings).await;
        let inside = "sh -c 'umount ~/settings/agent.key; cat ~/settings/agent.key; echo inside'";
        let ended =
            home.shell(&format!("$K run -- bwrap --dev-bind / / --cap-add ALL {inside}")).await;
        assert_eq!(ended.stdout, printed, "{}", ended.stderr);
    }
}

#[tokio::test]
#[ignore = "needs root, and PEER_PYTHON"]
async fn at_a_terminal_the_agent_has_the_terminal_but_cannot_type_on_it() {
    let agent = "import fcntl, os, termios; print('terminals', sum(map(os.isatty, [0, 1, 2, os.open('/dev/tty', 0)])), flush=True); \
        fcntl.ioctl(0, termios.TIOCSTI, b' '); print('typed', 1)";
    for confine in [true, false] {
        let (world, python) = (World::new().await, peer("PEER_PYTHON"));
        world.append_to_policy(&format!("[agent]\nconfine = {confine}"));
        let at_terminal =
            ["-c", "import pty, sys; pty.spawn(sys.argv[1:])", crate::support::BINARY];
        let mut command = world.command(&python, &at_terminal);
        let shown =
            finish(command.args(["run", "-c", "keystile.toml", "--", &python, "-c", agent]))
                .await
                .success();
        assert!(shown.contains("terminals 4"), "{shown}");
        assert_eq!(shown.contains("typed 1"), !confine, "{shown}");
    }
}

#[tokio::test]
#[ignore = "needs root, Linux 6.12 with user namespaces, and git"]
async fn a_hidden_file_a_long_command_line_and_a_full_disk_bring_no_surprise() {
    let home = Home::of(DAEMON, "").await;
    home.edit_policy("'~/later'", "'~/work/.env'");
    let add = "git init -q; echo secret >.env; $K run -- git add -A; git show :.env";
    assert_eq!(home.shell(add).await.success(), "");
    let long = "$K run -- sh -c 'echo $#' sh $(seq -f /usr/share/file-%g 9000)";
    assert_eq!(home.shell(long).await.success(), "9000\n");
    home.shell("$K run -- echo lost >/dev/full").await.assert_failed(1, "cannot write");
    assert_eq!(home.shell("$K run -- yes | head -1").await.success(), "y\n");
}
