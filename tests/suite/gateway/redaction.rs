//! A secret is removed however a stock encoder writes it, and the rest of a result stays.

use serde_json::{Value, json};

use super::Rig;
use crate::support::agent::text_of;
use crate::support::client::Protocol;
use crate::support::mock_server::result;
use crate::support::{finish, finish_slow, peer};

const SECRET: &str = r#"Zq7x&k/9 <w+'"é\p😀%Rt4mVb2nLc8"#;

/// Returns what the agent gets for each text of a server that has the secret.
async fn through(secret: &str, texts: &[&str]) -> Vec<String> {
    let (rig, mut answers) = (Rig::new(Protocol::Handshake).await, Vec::new());
    rig.world.write("api.key", secret);
    let (_sidecar, agent) = rig.set("env.KEY.file = 'api.key'").serve(Protocol::Handshake).await;
    for text in texts {
        rig.mock.plan(
            "tools/call",
            &[&result(json!({ "content": [{ "type": "text", "text": text }] }))],
        );
        answers.push(text_of(&agent.call("echo", json!({})).await).to_owned());
    }
    answers
}

/// Each spelling must go whole: its middle may not be left, whatever is.
async fn assert_removed(spellings: &[&str]) {
    let mut leaks = Vec::new();
    for (spelling, answer) in spellings.iter().zip(through(SECRET, spellings).await) {
        let plain = |text: &str| text.bytes().filter(u8::is_ascii_alphanumeric).collect::<Vec<_>>();
        let (sent, got) = (plain(spelling), plain(&answer));
        let middle = &sent[sent.len() / 2 - 6..sent.len() / 2 + 6];
        if got.windows(12).any(|part| part == middle) || answer.contains("mVb2n") {
            leaks.push(format!("{spelling} came as {answer}"));
        }
    }
    assert!(leaks.is_empty(), "{}", leaks.join("\n"));
}

#[tokio::test]
async fn a_secret_goes_from_json_in_a_text_block_and_from_wrapped_base64() {
    let secret = "Zq7x&k9-Rt4mVb2nLc8";
    let wrapped = "LS0tLS0tLS0tLS0tLS0tLS0tLS0tLS0tLS0tLS0tLS0tLS0tLS0tLS0tLS0tLS0tWnE3eCZrOS1S\r\ndDRtVmIybkxjOA==";
    let answers = through(secret, &[r#"{"key":"Zq7x\u0026k9-Rt4mVb2nLc8"}"#, wrapped]).await;
    assert_eq!(answers[0], r#"{"key":"[redacted]"}"#);
    assert_eq!(answers[1], format!("{}{}OA==", "LS0t".repeat(16), "Kioq".repeat(6)));
}

#[tokio::test]
#[ignore = "needs PEER_PYTHON, Node, PHP, Go, bash and GNU coreutils"]
async fn a_secret_goes_in_each_spelling_of_five_languages_own_encoders() {
    let rig = Rig::new(Protocol::Handshake).await;
    let script = |name| format!("{}/tests/peers/encoders/{name}", env!("CARGO_MANIFEST_DIR"));
    let python = peer("PEER_PYTHON");
    for (program, words) in [
        (&*python, vec![script("encode.py")]),
        ("node", vec![script("encode.mjs")]),
        ("php", vec![script("encode.php")]),
        ("go", vec!["run".into(), script("encode.go")]),
        ("bash", vec![script("encode.sh")]),
    ] {
        let mut command = rig.world.command(program, &[]);
        command
            .args(words)
            .env("SECRET", SECRET)
            .env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go"));
        let printed = finish_slow(&mut command).await.success();
        let spellings: Vec<&str> = printed.split_terminator('\0').collect();
        assert!(spellings.len() >= 6, "{program} printed {printed:?}");
        assert_removed(&spellings).await;
    }
}

#[tokio::test]
async fn only_the_credential_of_a_connection_string_goes() {
    let row = "postgres | billing_service | postgres://db/app | 50% &amp; \\n";
    let secret = "postgres://postgres:postgres@db/app?application_name=billing_service";
    assert_eq!(through(secret, &[row, secret]).await, [row, "[redacted]"]);
    let secret = secret.replace(":postgres@", ":Rt4m-Vb2n@");
    assert_eq!(through(&secret, &[row, "Rt4m-Vb2n"]).await, [row, "[redacted]"]);
}

#[tokio::test]
async fn check_warns_of_a_credential_that_is_an_ordinary_word() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.set("env.KEY.file = 'api.key'");
    for (password, count) in [("postgres", 1), ("Sunshine", 1), ("Rt4m-Vb2n", 0)] {
        rig.world.write("api.key", format!("postgres://postgres:{password}@db/app"));
        let report: Value =
            finish(&mut rig.world.keystile(&["check", "--json"])).await.success().parse().unwrap();
        assert_eq!(
            report["warnings"].to_string().matches("ordinary word").count(),
            count,
            "{password}"
        );
    }
}

#[tokio::test]
async fn a_lock_still_leaves_out_each_word_of_a_secret_and_clients_see_them() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.write("api.key", "postgres://me:Rt4m-Vb2n@db/app?application_name=billing_service");
    rig.mock.with(|script| script.instructions = "Ask billing_service.".into());
    rig.set("env.KEY.file = 'api.key'\npin = true").pin().await;
    assert!(rig.world.read("keystile.lock").contains("Ask [redacted]."));
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let hello = agent.ask("initialize", json!({ "protocolVersion": "2025-11-25" })).await;
    assert_eq!(hello["result"]["instructions"], "Ask billing_service.");
}

#[tokio::test]
async fn a_reply_of_percent_signs_passes_whole_but_for_its_secret() {
    // Each run is longer than the window that is searched at once.
    let signs = "%".repeat(300 << 10);
    let answers = through(SECRET, &[&format!("{signs}{SECRET}{signs}")]).await;
    assert!(answers[0] == format!("{signs}[redacted]{signs}"));
}
