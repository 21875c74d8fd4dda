//! Answering with `keystile approve` and `reject`.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::NO_HOLD;
use crate::acp::samples::{Format, Mention};
use crate::gateway::Rig;
use crate::support::agent::{call, refusal, text_of};
use crate::support::client::{Protocol, code};
use crate::support::{BINARY, GENERAL, OTHER, World, eventually, finish, in_time};

async fn asking(more: &str) -> Rig {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.append_to_policy(&format!(
        "[[roles.user.ask]]\nname = 'careful'\ntarget = 's'\ntools = ['echo']\n{more}"
    ));
    rig
}

#[tokio::test]
async fn a_waiting_call_goes_ahead_once_with_its_deadline_and_rate_fresh() {
    let rig = asking("").await;
    rig.world.edit_policy("name = \"echo\"\n", "name = \"echo\"\nrate = '1/h'\n");
    let (sidecar, agent) = rig.set("timeout = '1s'").serve(Protocol::Handshake).await;
    text_of(&agent.call("read", json!({ "path": "/srv/mine/a" })).await);
    let owner = async {
        let question = rig.world.question().await;
        let shown = ["role", "target", "action", "arguments"].map(|it| &question[it]);
        assert_eq!(json!(shown), json!(["user", "s", "echo", { "path": "a" }]));
        tokio::time::sleep(std::time::Duration::from_millis(1_200)).await;
        eventually("it is counted", async || {
            sidecar.metric("approvals_waiting").await == Some(1.0)
        })
        .await;
        assert_eq!(rig.mock.received("tools/call").len(), 1);
        rig.world.answer("approve", &question).await.success();
        rig.world.answer("reject", &question).await.assert_failed(1, "no call with that id");
    };
    let (answer, ()) = tokio::join!(agent.call("echo", json!({ "path": "a" })), owner);
    assert_eq!(text_of(&answer), r#"{"path":"a"}"#);
    assert_eq!(rig.world.approval_trail(), ["echo ask", "approve allow cli", "echo allow"]);
    assert_eq!(sidecar.metric(r#"approvals_total{outcome="approve"}"#).await, Some(1.0));
    assert!(sidecar.log().contains("could approve its own calls"));
}

#[tokio::test]
async fn an_approval_is_for_the_next_identical_call_of_that_session_alone() {
    let rig = asking(NO_HOLD).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let (arguments, other) =
        (json!({ "n": 9_007_199_254_740_993_u64 }), rig.other(&agent, "mine").await);
    let first = agent.call("echo", arguments.clone()).await;
    assert_eq!(agent.call("echo", arguments.clone()).await, first);
    let (question, error) =
        (rig.world.question().await, text_of(&first).parse::<Value>().unwrap()["error"].take());
    assert_eq!(
        json!([error["code"], error["retryable"], error["approval"]]),
        json!(["approval_pending", true, question["id"]])
    );
    rig.world.answer("approve", &question).await.success();

    assert_eq!(refusal(&other.call("echo", arguments.clone()).await), "approval_pending");
    assert_eq!(
        refusal(&agent.call("echo", json!({ "n": 9_007_199_254_740_992_u64 })).await),
        "approval_pending"
    );
    rig.assert_nothing_sent();
    assert_eq!(text_of(&agent.call("echo", arguments.clone()).await), arguments.to_string());
    assert_eq!(refusal(&agent.call("echo", arguments).await), "approval_pending");
    assert_eq!(rig.mock.received("tools/call").len(), 1);
}

#[tokio::test]
async fn a_rejection_stands_and_a_session_can_ask_only_so_much() {
    let rig = asking(NO_HOLD).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let ask = async |n: u32| refusal(&agent.call("echo", json!({ "n": n })).await);
    ask(0).await;
    rig.world.answer("reject", &rig.world.question().await).await.success();
    assert_eq!([ask(0).await, ask(0).await], ["approval_rejected"; 2]);
    for n in 1..=8 {
        assert_eq!(ask(n).await, "approval_pending");
    }
    assert_eq!(ask(9).await, "overloaded");
    assert_eq!(rig.world.questions().await.len(), 8);
    rig.assert_nothing_sent();
}

#[tokio::test]
async fn a_changed_rule_a_revocation_expiry_and_a_restart_each_void_a_question() {
    let rig = asking(NO_HOLD).await;
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let ask = async |agent: &crate::support::agent::Agent| {
        assert_eq!(refusal(&agent.call("echo", json!({})).await), "approval_pending");
        rig.world.question().await
    };
    let question = ask(&agent).await;
    assert_eq!(sidecar.reload().await, "applied");
    rig.world.answer("approve", &question).await.success();
    rig.world.edit_policy("**/.env", "**/.key");
    assert_eq!(sidecar.reload().await, "applied");
    assert_ne!(ask(&agent).await["id"], question["id"]);
    let other = rig.other(&agent, "mine").await;
    agent.client.http("DELETE", "/v1/session", &[], "").await;
    ask(&other).await;
    sidecar.stop().await;

    rig.world.set("approvals", "expires = '1ms'");
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    agent.call("echo", json!({})).await;
    eventually("it has expired", async || rig.world.questions().await.is_empty()).await;
    let ends =
        Vec::from_iter(rig.world.approval_trail().into_iter().filter(|it| it.starts_with("void")));
    assert_eq!(
        ends,
        ["reload", "session_end", "exit", "expiry"].map(|by| format!("void deny {by}"))
    );
    rig.assert_nothing_sent();
}

#[tokio::test]
async fn the_person_sees_the_whole_call_with_nothing_hidden_and_no_secret() {
    let rig = asking(NO_HOLD).await;
    rig.world.write("token.txt", "sk-live-7Qm2vXc9Lr4Tz8Wb");
    let (_sidecar, agent) =
        rig.set("env = { TOKEN = { file = 'token.txt' } }").serve(Protocol::Handshake).await;
    let long = "x".repeat(200_000);
    agent.call("echo", json!({ "a\u{202e}": "\u{1b}[2J\u{7f}\u{200b}\u{e0041}\u{3164}é", "b": "sk-live-7Qm2vXc9Lr4Tz8Wb", "c": long })).await;
    for options in [&[][..], &["--json"]] {
        let shown = finish(rig.world.keystile(&["approvals"]).args(options)).await.success();
        for part in
            [r#""a\u202e":"#, r#""\u001b[2J\u007f\u200b\udb40\udc41\u3164é""#, "[redacted]", &long]
        {
            assert!(shown.contains(part), "{shown:.400}");
        }
    }
}

#[tokio::test]
async fn stdio_is_reached_through_the_state_folder_and_follow_prints_each_question() {
    let rig = asking("").await;
    rig.world.keep_state();
    finish(&mut rig.world.keystile(&["approvals"])).await.assert_failed(1, "no sidecar");
    assert!(
        finish(&mut rig.world.keystile(&["doctor"]))
            .await
            .stdout
            .contains("`keystile approvals` can reach")
    );
    let mut follow = rig.world.keystile(&["approvals", "--follow", "--json"]).spawn().unwrap();
    let mut stdio = rig.world.keystile(&["stdio", "-c", "keystile.toml", "s"]);
    let mut stdio = stdio.stdin(std::process::Stdio::piped()).spawn().unwrap();
    let request = Protocol::Stateless.message(1, "tools/call", call("echo", json!({})));
    stdio.stdin.as_mut().unwrap().write_all(format!("{request}\n").as_bytes()).await.unwrap();
    let line = async |child: &mut tokio::process::Child| -> Value {
        in_time(BufReader::new(child.stdout.take().unwrap()).lines().next_line())
            .await
            .unwrap()
            .unwrap()
            .parse()
            .unwrap()
    };
    rig.world.answer("approve", &line(&mut follow).await).await.success();
    assert_eq!(text_of(&line(&mut stdio).await), "{}");
}

#[tokio::test]
#[ignore = "needs root, and Linux 6.12 with user namespaces"]
async fn a_confined_agent_cannot_answer_for_itself_and_an_unconfined_one_is_warned_of() {
    for is_confined in [true, false] {
        let world = World::new().await;
        world.keep_state();
        world.append_to_policy(&format!(
            "[[roles.assistant.ask]]\ntarget = 'buzz'\n[agent]\nconfine = {is_confined}"
        ));
        let script = format!("while [ ! -e go ]; do sleep 0.1; done; {BINARY} approvals");
        let child = world.run(&["sh", "-c", &script]).spawn().unwrap();
        eventually("its owner reaches it", async || {
            finish(&mut world.keystile(&["approvals"])).await.code == Some(0)
        })
        .await;
        world.write("go", "");
        let ended = crate::support::ended(child).await;
        assert_eq!(
            (ended.code == Some(0), ended.stderr.contains("could approve its own")),
            (!is_confined, !is_confined),
            "{ended:?}"
        );
    }
}

#[tokio::test]
async fn a_tool_with_several_look_ups_is_asked_about_once_and_only_in_the_channels_listed() {
    let world = World::new().await;
    world.allow_every_channel();
    world.add_member(json!({ "name": "Dana" }));
    world.append_to_policy(&format!(
        "[[roles.assistant.ask]]\ntarget = 'buzz'\nchannels = ['{GENERAL}']\n{NO_HOLD}"
    ));
    let sidecar = world.serve().await;
    let reply =
        json!({ "channel": GENERAL, "content": "@Dana", "reply_to": world.message_in(GENERAL) });
    assert_eq!(code(&sidecar.agent.send(reply.clone()).await), "approval_pending");
    assert!(world.relay.received("REQ").is_empty());
    world.assert_nothing_sent();
    let question = world.question().await;
    assert_eq!((&question["action"], &question["arguments"]), (&json!("send_message"), &reply));
    world.answer("approve", &question).await.success();
    sidecar.agent.post(reply).await;
    sidecar.agent.post(json!({ "channel": OTHER, "content": "freely" })).await;
    assert_eq!(world.audit().iter().filter(|line| line["decision"] == "ask").count(), 1);
}

#[tokio::test]
async fn under_acp_an_approval_outlasts_its_turn_but_not_stop() {
    let world = World::new().await;
    let wrapper = world.acp_with(&[("version = 1", "version = 1\nstate = 'state'")]);
    world.append_to_policy(&format!(
        "[[roles.agent.ask]]\ntarget = 'buzz'\ntools = ['send_message']\n{NO_HOLD}"
    ));
    let mut rig = crate::acp::Rig::start(&world, wrapper).await;
    let (token, prompt) =
        (rig.open("a").await, Mention::new(GENERAL, &"ab".repeat(32)).blocks(Format::OneBlock));
    rig.prompt("a", &prompt).await;
    assert_eq!(code(&token.say("first").await), "approval_pending");
    rig.end_turn().await;
    world.answer("approve", &world.question().await).await.success();
    assert_eq!(code(&token.say("first").await), "denied");

    rig.prompt("a", &prompt).await;
    assert_eq!(token.say("first").await["accepted"], true);
    token.say("second").await;
    let question = world.question().await;
    rig.harness
        .say(
            json!({ "jsonrpc": "2.0", "method": "session/cancel", "params": { "sessionId": "a" } }),
        )
        .await;
    rig.agent.hear().await;
    world.answer("approve", &question).await.assert_failed(1, "no call with that id");
    assert_eq!(world.posts().len(), 1);
}
