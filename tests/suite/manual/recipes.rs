//! Runs the manual's shell blocks as an ordinary user. The model, the Internet and Buzz's harness are mocks.

use std::ffi::CString;
use std::os::unix::fs::symlink;

use rustix::mount::{MountFlags, mount};
use serde_json::json;

use crate::network::Machine;
use crate::support::peers::PEERS;
use crate::support::{BINARY, Ended, finish_slow};

/// Returns the `sh` blocks of a page, with the heading that each is under.
fn blocks_of(page: &str) -> Vec<(String, String)> {
    let text = std::fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let (mut heading, mut blocks) = ("", Vec::new());
    for (part, is_code) in text.split("```").zip([false, true].into_iter().cycle()) {
        match part.strip_prefix("sh\n") {
            Some(script) if is_code => blocks.push((heading.to_owned(), script.to_owned())),
            _ if is_code => {}
            _ => {
                heading = part
                    .lines()
                    .filter_map(|it| it.strip_prefix("## "))
                    .next_back()
                    .unwrap_or(heading)
            }
        }
    }
    blocks
}

/// A machine with Keystile in /usr/local/bin, and one server in the settings of each client.
async fn installed() -> Machine {
    let machine = Machine::new().await;
    let programs = machine.world.path("bin");
    std::fs::create_dir(&programs).unwrap();
    symlink(BINARY, programs.join("keystile")).unwrap();
    for name in ["claude", "codex", "opencode", "buzz-acp", "cargo"] {
        symlink(format!("{PEERS}/recipes.sh"), programs.join(name)).unwrap();
    }
    // `Machine` has given this thread a mount namespace of its own.
    let layers = CString::new(format!("lowerdir={}:/usr/local/bin", programs.display())).unwrap();
    mount("overlay", "/usr/local/bin", "overlay", MountFlags::empty(), &*layers).unwrap();
    let server = format!("{PEERS}/node_modules/.bin/mcp-server-everything");
    machine.write(
        "home/work/.mcp.json",
        &json!({ "mcpServers": { "all": { "command": server } } }).to_string(),
    );
    machine.write(
        "home/work/opencode.json",
        &json!({ "mcp": { "all": { "type": "local", "command": [server] } } }).to_string(),
    );
    machine.write("home/.codex/config.toml", &format!("[mcp_servers.all]\ncommand = {server:?}\n"));
    machine.hand_over().await;
    run(&machine, "git init -q; mkdir ~/src; ln -s ~/work ~/src/web").await;
    machine
}

async fn run(machine: &Machine, script: &str) -> String {
    let mut shell =
        machine.shell(&format!("set -eo pipefail; PATH=/usr/local/bin:$PATH\n{script}"));
    shell.env("MODULES", format!("{PEERS}/node_modules")).env("VM_UUID", crate::capture::VM);
    let world = &machine.world;
    shell
        .env("BUZZ_PRIVATE_KEY", world.secret_hex())
        .env("BUZZ_RELAY_URL", &world.relay.url)
        .env("BUZZ_AUTH_TAG", world.read("owner.tag"));
    let Ended { code, stdout, stderr } = finish_slow(&mut shell).await;
    assert_eq!(code, Some(0), "{script}\n{stdout}{stderr}");
    stdout + &stderr
}

/// Runs a page's first blocks in order. Each must be under this heading, and print these words.
async fn follow(page: &str, expected: &[(&str, &str)]) {
    let (machine, blocks) = (installed().await, blocks_of(page));
    for ((heading, script), (wanted, words)) in blocks[..expected.len()].iter().zip(expected) {
        let printed = run(&machine, script).await;
        assert!(
            heading == wanted && printed.contains(words),
            "{page}, {heading}: {script}\n{printed}"
        );
    }
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn every_command_of_the_readme_works() {
    let expected = [
        ("", "refused (denied)"),
        ("A coding agent", "Done."),
        ("A Buzz agent", "agentCapabilities"),
        ("Your MCP servers", "Done."),
        ("A capture relay", "VBoxManage controlvm"),
    ];
    assert_eq!(blocks_of("README.md").len(), expected.len());
    follow("README.md", &expected).await;
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn each_clients_recipe_ends_in_narrow_rules() {
    let [claude, codex, opencode, (_, enforce)] = &blocks_of("docs/import.md")[..] else {
        panic!("not four blocks")
    };
    let machine = installed().await;
    for ((_, script), words) in [(codex, "Done."), (opencode, "connected"), (claude, "Done.")] {
        let call = json!({ "name": "mcp__all__echo", "input": { "message": "hi" } });
        machine.mock.steps.lock().unwrap().extend((*script == claude.1).then_some(call));
        assert!(
            run(&machine, &format!("rm -rf ~/keystile\n{script}")).await.contains(words),
            "{script}"
        );
        assert!(machine.world.read("home/keystile/audit.jsonl").contains("tools/list"), "{script}");
    }
    run(&machine, enforce).await;
    let policy = machine.world.read("home/keystile/keystile.toml");
    assert!(policy.contains(r#"tools = ["echo"]"#) && !policy.contains(r#"["*"]"#), "{policy}");
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn the_recipes_for_a_coding_agent_work() {
    follow("docs/network.md", &[("", "Done."), ("", "Done.")]).await;
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn the_recipe_for_a_buzz_agent_works() {
    follow("docs/acp.md", &[("Setting up", "agentCapabilities")]).await;
}
