//! Confinement. Most of it needs root, to play several users, and a kernel with every layer.

mod levels;
mod reach;
mod servers;
mod work;

use std::os::unix::fs::symlink;
use std::process::Stdio;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::Value;
use tokio::process::Command;

use crate::support::{BINARY, Ended, World, ended, finish};

const ROOT: u32 = 0;
/// Every Linux has these two. In a user namespace, all other users look like the second.
const DAEMON: u32 = 1;
const NOBODY: u32 = 65_534;

const POLICY: &str = "home/.config/keystile/keystile.toml";
const KEY_FILES: [&str; 6] = [
    "home/.config/keystile/agent.key",
    "home/.local/share/xyz.block.buzz.app/identity.key",
    "home/.local/share/keyrings/login.keyring",
    "home/notes/keys.txt",
    "tmp/buzz-acp-git-1/.nostr-key",
    "tmp/buzz-dev-mcp-1/.nostr-key",
];

/// A user's home, with Keystile, its policy and keys all over, and a workspace.
struct Home {
    world: World,
    user: u32,
}

impl Home {
    async fn of(user: u32, agent_settings: &str) -> Self {
        let world = World::new().await;
        let folders = KEY_FILES.into_iter().map(|file| file.rsplit_once('/').unwrap().0);
        for folder in folders.chain(["home/bin", "home/opt", "home/work"]) {
            std::fs::create_dir_all(world.path(folder)).unwrap();
        }
        KEY_FILES.iter().for_each(|file| world.write(file, world.secret_hex()));
        let policy = world
            .read("keystile.toml")
            .replace(r#"{ file = "owner.tag" }"#, r#"{ env = "BUZZ_AUTH_TAG" }"#);
        world.write(
            POLICY,
            policy.replace("trace", "info")
                + "\n[agent]\nhide = ['~/notes', '~/later']\n"
                + agent_settings,
        );
        world.write("home/.config/keystile/keystile.lock", "unread, since nothing is pinned");
        world.write("home/work/probe.sh", include_str!("../../peers/probe.sh"));
        world.write("harness.log", format!("debug: {}\n", world.secret_hex()));
        // Both are named through links, as a package manager and a dotfile manager would leave them.
        symlink("../opt/keystile", world.path("home/bin/keystile")).unwrap();
        symlink(".config/keystile", world.path("home/settings")).unwrap();
        world.set_mode("", 0o755);
        finish(&mut world.command("cp", &[BINARY, "home/opt/keystile"])).await.success();
        let home = Self { world, user };
        home.hand_over().await;
        home
    }

    async fn hand_over(&self) {
        let owner = format!("{0}:{0}", self.user);
        finish(&mut self.world.command("chown", &["-hR", &owner, "."])).await.success();
    }

    fn edit_policy(&self, from: &str, to: &str) {
        let policy = self.world.read(POLICY);
        assert!(policy.contains(from));
        self.world.write(POLICY, policy.replace(from, to));
    }

    /// A shell that holds the key as the harness does, and runs this. `$K` is Keystile with its policy.
    fn harness(&self, script: &str) -> Command {
        let world = &self.world;
        let script = format!(
            "export HARNESS=$$; K=\"$HOME/bin/keystile -c $HOME/settings/keystile.toml\"\n{script}\nexit"
        );
        let mut harness = world.command("sh", &["-c", &script]);
        harness
            .current_dir(world.path("home/work"))
            .uid(self.user)
            .gid(self.user)
            .stdin(Stdio::piped());
        harness.env("HOME", world.path("home")).env("TMPDIR", world.path("tmp"));
        harness
            .env("BUZZ_PRIVATE_KEY", world.secret_hex())
            .env("BUZZ_AUTH_TAG", world.read("owner.tag"));
        harness
    }

    async fn shell(&self, script: &str) -> Ended {
        with_open_stdin(self.harness(script).spawn().unwrap()).await
    }

    /// What the probe could reach, under `run` or `acp`.
    async fn probe(&self, command: &str) -> Vec<String> {
        let start = format!(
            "$K {command} -- bash probe.sh 7<~/.config/keystile/agent.key 2>>../../harness.log"
        );
        let ended = self.shell(&format!("rm -f found; {start}")).await;
        assert_eq!(ended.code, Some(0), "{}", self.world.read("harness.log"));
        let found = self.world.read("home/work/found");
        assert!(found.contains("descriptors"), "the probe did not finish");
        let got = |line: &&str| line.contains(&self.world.secret_hex()) || line.ends_with(" open");
        found.lines().filter(got).map(|line| line.split(' ').next().unwrap().to_owned()).collect()
    }
}

/// As on a kernel that lacks these calls. The filter belongs to one thread, and to what that starts.
pub fn spawn_without(calls: &[i64], mut command: Command) -> tokio::process::Child {
    let rules = calls.iter().map(|call| (*call, Vec::new())).collect();
    let (missing, machine) = (
        SeccompAction::Errno(nix::libc::ENOSYS as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, missing, machine);
    let (program, runtime) =
        (BpfProgram::try_from(filter.unwrap()).unwrap(), tokio::runtime::Handle::current());
    let spawn = move || {
        let _entered = runtime.enter();
        seccompiler::apply_filter(&program).unwrap();
        command.spawn().unwrap()
    };
    std::thread::spawn(spawn).join().unwrap()
}

/// `acp` ends its agent when its stdin closes.
async fn with_open_stdin(mut child: tokio::process::Child) -> Ended {
    let _open = child.stdin.take();
    ended(child).await
}

/// The one line of a log that gives the level.
#[track_caller]
fn level_line(log: &str) -> Value {
    let lines: Vec<&str> = log.lines().filter(|line| line.contains("protection_level")).collect();
    assert_eq!(lines.len(), 1, "{log}");
    serde_json::from_str(lines[0]).unwrap()
}
