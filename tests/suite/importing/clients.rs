//! Real clients and five real servers, from `import` to enforcement. The model and the Internet are mocks.

use std::path::Path;

use serde_json::{Value, json};

use crate::gateway::BROWSER;
use crate::network::Machine;
use crate::support::node::NodeServer;
use crate::support::peers::PEERS;
use crate::support::{BINARY, Ended, finish_slow, peer};

const NAMES: [&str; 5] = ["files", "everything", "git", "fetch", "notes"];
const POLICY: &str = "home/ks/keystile.toml";

struct Desk {
    machine: Machine,
    notes: NodeServer,
}

impl Desk {
    /// `npx` finds its packages in the project, and `uvx` installs its own from a folder of wheels.
    async fn new() -> Self {
        let machine = Machine::new().await;
        let notes = NodeServer::start(&machine.world, "oauth.mjs").await;
        let wheels = Path::new(&peer("PEER_PYTHON")).ancestors().nth(2).unwrap().join("wheels");
        machine.write(
            "home/.config/uv/uv.toml",
            &format!("no-index = true\nfind-links = [{wheels:?}]\n"),
        );
        machine.write("home/browser", BROWSER);
        machine.write("home/private/diary", "not for agents");
        machine.write("home/work/docs/plan.md", "the plan");
        machine.write("home/work/src/main.rs", "the code");
        machine.write("www/docs.corp.test/guide/start", "the guide");
        machine.world.set_mode("home/browser", 0o755);
        std::os::unix::fs::symlink(
            format!("{PEERS}/node_modules"),
            machine.world.path("home/node_modules"),
        )
        .unwrap();
        machine.hand_over().await;
        let desk = Self { machine, notes };
        desk.shell("git init -q").await;
        desk
    }

    fn commands(&self) -> [Vec<String>; 4] {
        let (home, python) = (self.machine.world.path("home"), peer("PEER_PYTHON"));
        [
            format!("npx -y @modelcontextprotocol/server-filesystem@2026.8.31 {}", home.display()),
            "npx -y @modelcontextprotocol/server-everything@2026.8.31".into(),
            format!("uvx --python {python} mcp-server-git==2026.10.19 --repository ."),
            format!("uvx --python {python} mcp-server-fetch==2026.10.24 --ignore-robots-txt --allow-private-ips"),
        ]
        .map(|line| line.split(' ').map(Into::into).collect())
    }

    fn entries(&self, child: impl Fn(&[String]) -> Value, remote: Value) -> Value {
        let all = self.commands().map(|words| child(&words)).into_iter().chain([remote]);
        Value::from_iter(NAMES.into_iter().zip(all))
    }

    async fn shell(&self, script: &str) -> String {
        let folders = [BINARY, &peer("PEER_PYTHON")]
            .map(|it| Path::new(it).parent().unwrap().display().to_string());
        let mut shell =
            self.machine.shell(&format!("set -e; PATH={}:$PATH; {script}", folders.join(":")));
        shell
            .env("MODULES", format!("{PEERS}/node_modules"))
            .env("BROWSER", self.machine.world.path("home/browser"));
        let Ended { code, stdout, stderr } = finish_slow(&mut shell).await;
        assert_eq!(code, Some(0), "{script}\n{stdout}{stderr}");
        stdout + &stderr
    }

    /// Runs the commands that `import` prints, up to the one that starts the client.
    async fn import(&self, file: &str, text: &str) {
        self.machine.write(&format!("home/{file}"), text);
        self.machine.hand_over().await;
        let said = self.shell(&format!("keystile import ~/{file} --out ~/ks")).await;
        let commands = Vec::from_iter(
            said.lines().filter(|it| it.starts_with("  ")).take_while(|it| !it.contains("--learn")),
        );
        assert_eq!(commands.len(), 3, "{said}");
        self.shell(&commands.join("\n")).await;
        let lock: Value = self.machine.world.read("home/ks/keystile.lock").parse().unwrap();
        assert!(NAMES.iter().all(|name| lock["servers"][name]["tools"].is_object()), "{lock}");
    }

    /// Returns what the model was told of each step.
    async fn claude(&self, options: &str, steps: &[(&str, Value)]) -> Vec<String> {
        self.machine.take_traffic();
        self.machine
            .mock
            .steps
            .lock()
            .unwrap()
            .extend(steps.iter().map(|(name, input)| json!({ "name": name, "input": input })));
        let claude = "node $MODULES/@anthropic-ai/claude-code/cli-wrapper.cjs -p Work. --dangerously-skip-permissions";
        let printed =
            self.shell(&format!("keystile run -c ~/ks/keystile.toml {options} -- {claude}")).await;
        let requests =
            self.machine.mock.seen().into_iter().filter(|it| it.target.starts_with("/v1/messages"));
        let last: Value =
            serde_json::from_slice(&requests.max_by_key(|it| it.body.len()).expect(&printed).body)
                .unwrap();
        let blocks = last["messages"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|it| it["content"].as_array())
            .flatten();
        let results = Vec::from_iter(
            blocks.filter(|it| it["type"] == "tool_result").map(|it| it["content"].to_string()),
        );
        assert_eq!(results.len(), steps.len(), "{printed}");
        results
    }
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn claude_code_learns_a_task_and_is_then_held_to_it() {
    let desk = Desk::new().await;
    let (machine, roots) = (&desk.machine, json!({ "SSL_CERT_FILE": "${SSL_CERT_FILE}" }));
    let child = |words: &[String]| json!({ "command": words[0], "args": words[1..], "env": roots });
    let servers = desk.entries(child, json!({ "type": "http", "url": desk.notes.url }));
    desk.import("work/.mcp.json", &json!({ "mcpServers": servers }).to_string()).await;
    machine.write(
        POLICY,
        &(machine.world.read(POLICY).replace("[roles.agent]", "[network]\n[roles.agent]")),
    );

    let read =
        |path: &str| ("mcp__files__read_text_file", json!({ "path": machine.world.path(path) }));
    let fetch = |host: &str| {
        ("mcp__fetch__fetch", json!({ "url": format!("https://{host}/guide/start"), "raw": true }))
    };
    let curl =
        |host: &str| ("Bash", json!({ "command": format!("curl -sS https://{host}/guide/start") }));
    let task = [
        read("home/work/docs/plan.md"),
        read("home/work/src/main.rs"),
        ("mcp__everything__get-sum", json!({ "a": 1, "b": 2 })),
        ("mcp__git__git_status", json!({ "repo_path": machine.world.path("home/work") })),
        fetch("docs.corp.test"),
        ("mcp__notes__whoami", json!({})),
        curl("docs.corp.test"),
    ];
    let assert_done = |results: &[String]| {
        let wanted = [
            "the plan",
            "the code",
            "is 3",
            "Untracked files",
            "the guide",
            "signed in with [redacted]",
            "the guide",
        ];
        assert!(
            results.iter().zip(wanted).all(|(result, wanted)| result.contains(wanted)),
            "{results:#?}"
        );
    };
    assert_done(&desk.claude("--learn ~/ks/learned.jsonl", &task).await);

    let policy = machine.world.read(POLICY);
    machine.write(POLICY, &policy[..policy.find("[[roles.agent.allow]]").unwrap()]);
    desk.shell("keystile suggest ~/ks/learned.jsonl >> ~/ks/keystile.toml; keystile check -c ~/ks/keystile.toml").await;
    let results = desk
        .claude(
            "",
            &[&task[..], &[read("home/private/diary"), fetch("evil.test"), curl("evil.test")]]
                .concat(),
        )
        .await;
    assert_done(&results);
    assert!(
        results[7].contains("denied")
            && results[8].contains("denied")
            && results[9].contains("curl: ("),
        "{results:#?}"
    );
    assert!(!results.concat().contains("not for agents"));
    assert!(!machine.take_traffic().concat().contains("evil.test"));
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn codex_connects_to_every_imported_server() {
    let desk = Desk::new().await;
    let child = |words: &[String]| json!({ "command": words[0], "args": words[1..], "required": true, "startup_timeout_sec": 60 });
    let servers = desk.entries(child, json!({ "url": desk.notes.url, "required": true }));
    desk.import(".codex/config.toml", &toml_of(&servers)).await;
    let codex = "node $MODULES/@openai/codex/bin/codex.js exec --sandbox danger-full-access Work.";
    for start in ["", "keystile run -c ~/ks/keystile.toml --"] {
        desk.shell("rm -f ~/ks/audit.jsonl").await;
        assert!(
            desk.shell(&format!("CODEX_API_KEY=$OPENAI_API_KEY {start} {codex}"))
                .await
                .contains("Done.")
        );
        assert_all_listed(&desk);
    }
}

fn toml_of(servers: &Value) -> String {
    let keys = |entry: &Value| {
        String::from_iter(
            entry.as_object().unwrap().iter().map(|(key, value)| format!("{key} = {value}\n")),
        )
    };
    servers
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, entry)| format!("[mcp_servers.{name}]\n{}", keys(entry)))
        .collect()
}

#[track_caller]
fn assert_all_listed(desk: &Desk) {
    let audit = desk.machine.world.read("home/ks/audit.jsonl");
    let lines = Vec::from_iter(audit.lines().map(|it| it.parse::<Value>().unwrap()));
    for name in NAMES {
        assert!(
            lines.iter().any(|it| it["target"] == name
                && it["action"] == "tools/list"
                && it["decision"] == "allow"),
            "{name}: {audit}"
        );
    }
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn opencode_connects_to_every_imported_server() {
    let desk = Desk::new().await;
    let child = |words: &[String]| json!({ "type": "local", "command": words, "timeout": 60_000 });
    let servers = desk.entries(child, json!({ "type": "remote", "url": desk.notes.url }));
    desk.import("work/opencode.json", &json!({ "mcp": servers }).to_string()).await;
    let platform = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    for start in ["", "keystile run -c ~/ks/keystile.toml --"] {
        desk.shell("rm -f ~/ks/audit.jsonl").await;
        let listed = desk.shell(&format!("OPENCODE_DISABLE_MODELS_FETCH=1 {start} $MODULES/opencode-linux-{platform}/bin/opencode mcp list")).await;
        assert_eq!(listed.matches("connected").count(), 5, "{listed}");
        assert_all_listed(&desk);
    }
}
