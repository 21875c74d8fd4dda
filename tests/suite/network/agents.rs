//! The real Claude Code and Codex under `init agent`'s policy, on a scripted model.

use serde_json::{Value, json};

use super::machine::{ANTHROPIC_KEY, Machine, OPENAI_KEY, TOKENS};
use crate::support::finish;
use crate::support::peers::PEERS;

const PUSH: &str =
    "env; git add . && git commit -qm edited && git push -q origin HEAD:refs/heads/agent/edit";

async fn edits_and_pushes(
    command: &str,
    steps: impl FnOnce(&Machine) -> [Value; 2],
    (header, credential): (&str, &str),
) {
    let machine = Machine::new().await;
    machine.mock.add_repository("acme/web");
    machine.mock.steps.lock().unwrap().extend(steps(&machine));
    let script = format!(
        "rm README; $K run -- git clone -q https://github.com/acme/web . && $K run -- {command}"
    );
    let ended =
        finish(machine.shell(&script).env("MODULES", format!("{PEERS}/node_modules"))).await;
    let log = ended.stderr.clone();
    assert!(ended.success().contains("Done."), "{log}");
    let told = machine.mock.seen().into_iter().filter(|it| it.target.starts_with("/v1/"));
    let told = String::from_iter(told.map(|it| {
        assert_eq!(it.header(header), credential);
        String::from_utf8(it.body).unwrap()
    }));
    assert_eq!(machine.mock.refs_of("acme/web"), "agent/edit edited\nmain first", "{log}\n{told}");
    assert_eq!(machine.mock.git_in("git/acme/web.git", &["show", "agent/edit:note.txt"]), "hello");
    assert!(
        told.contains("GH_TOKEN=keystile-placeholder-")
            && TOKENS.iter().all(|(_, token)| !told.contains(token))
    );
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn claude_code_edits_a_file_runs_a_command_and_pushes_a_branch() {
    let steps = |machine: &Machine| {
        [
            json!({ "name": "Write", "input": { "file_path": machine.world.path("home/work/note.txt"), "content": "hello\n" } }),
            json!({ "name": "Bash", "input": { "command": PUSH } }),
        ]
    };
    let command = "node $MODULES/@anthropic-ai/claude-code/cli-wrapper.cjs -p Work. --dangerously-skip-permissions";
    edits_and_pushes(command, steps, ("x-api-key", ANTHROPIC_KEY)).await;
}

#[tokio::test]
#[ignore = "needs root, user namespaces, and the peers"]
async fn codex_edits_a_file_runs_a_command_and_pushes_a_branch() {
    let patch = "*** Begin Patch\n*** Add File: note.txt\n+hello\n*** End Patch\n";
    let steps = |_: &Machine| {
        [
            json!({ "type": "custom_tool_call", "name": "apply_patch", "input": patch }),
            json!({ "type": "function_call", "name": "exec_command", "arguments": json!({ "cmd": PUSH }).to_string() }),
        ]
    };
    let command = "sh -c 'CODEX_API_KEY=$OPENAI_API_KEY node $MODULES/@openai/codex/bin/codex.js exec --sandbox danger-full-access Work.'";
    edits_and_pushes(command, steps, ("authorization", &format!("Bearer {OPENAI_KEY}"))).await;
}
