//! The mock against a recording of the Actor, and the recording through both ends.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Relay;
use crate::support::actor::{Actor, Frame, Run};
use crate::support::recording;

fn recorded_cases() -> BTreeMap<String, Value> {
    let cases = recording("actor-transcript.jsonl").into_iter();
    cases.map(|case| (case["case"].as_str().unwrap().to_owned(), case)).collect()
}

/// With the JSON text of a session or batch opened, since its order means nothing.
fn opened(mut answer: Value) -> Value {
    if let Some(text) = answer.pointer_mut("/result/contents/0/text") {
        *text = serde_json::from_str(text.as_str().unwrap()).unwrap();
    }
    answer
}

/// Its words and what is on its disk come from the recording. What it does with them is our own.
fn as_recorded(cases: &BTreeMap<String, Value>) -> Actor {
    let result = |case: &str| opened(cases[case]["response"].clone())["result"].clone();
    let content = |case: &str, member: &str| result(case)["contents"][0][member].clone();
    let run = |session: &str, batch: &str| {
        let (batch, blob) = (content(batch, "text"), content("frame", "blob"));
        let mut session = content(session, "text");
        session
            .as_object_mut()
            .unwrap()
            .retain(|name, _| name != "watermarks" && name != "incomplete");
        let list = |name: &str| batch[name].as_array().unwrap().iter();
        let frame = |one: &Value| {
            let [sha256, blob] =
                [&one["sha256"], &blob].map(|text| text.as_str().unwrap().to_owned());
            let frame = Frame {
                captured_at: one["capturedAt"].clone(),
                size: one["sizeBytes"].as_u64().unwrap(),
                sha256,
                blob,
            };
            (one["sequence"].as_u64().unwrap(), Some(frame))
        };
        Run {
            session,
            frames: list("frames")
                .map(frame)
                .chain(list("incompleteFrames").map(|n| (n.as_u64().unwrap(), None)))
                .collect(),
            samples: list("samples")
                .cloned()
                .map(Some)
                .chain(list("incompleteSamples").map(|_| None))
                .collect(),
            ends_in_part_of_a_sample: batch["sampleTailIncomplete"] == true,
        }
    };
    let runs =
        vec![run("session", "batch"), run("other-run-session", "other-run-batch-incomplete")];
    let listed = result("resources-list")["resources"][0].to_string();
    let listed = listed
        .replace(runs[0].session["runId"].as_str().unwrap(), "ID")
        .replace("capturing", "STATE");
    let tools = [
        ("get_benchmark_series", "series"),
        ("get_host_capabilities", "capabilities-cli-missing"),
        ("teardown", "plan-only-tool"),
    ];
    Actor {
        tools: result("tools-list")["tools"].clone(),
        templates: result("templates-list")["resourceTemplates"].clone(),
        tool_results: tools.map(|(tool, case)| (tool.to_owned(), result(case))).into(),
        listed_as: serde_json::from_str(&listed).unwrap(),
        runs,
        ..Actor::default()
    }
}

#[test]
#[ignore = "needs the Actor's recording in BUZZ_RECORDINGS"]
fn the_mock_gives_every_recorded_answer() {
    let cases = recorded_cases();
    let mut actor = as_recorded(&cases);
    assert!(cases.len() > 30);
    for (name, case) in &cases {
        let line =
            case["requestRaw"].as_str().map_or_else(|| case["request"].to_string(), str::to_owned);
        assert_eq!(
            opened(actor.answer(&line).unwrap_or_default()),
            opened(case["response"].clone()),
            "{name}"
        );
    }
}

#[tokio::test]
#[ignore = "needs the Actor's recording in BUZZ_RECORDINGS"]
async fn the_recorded_answers_reach_the_broker_as_they_were_written() {
    let cases = recorded_cases();
    let actor = as_recorded(&cases);
    let [first, second] =
        [0, 1].map(|run| actor.runs[run].session["runId"].as_str().unwrap().to_owned());
    for (capture, passing) in [
        (
            first,
            &[
                "initialize",
                "templates-list",
                "session",
                "batch",
                "frame",
                "batch-drained",
                "series",
            ][..],
        ),
        (second, &["other-run-session", "other-run-batch-incomplete"]),
    ] {
        assert!(passing.iter().all(|name| cases.contains_key(*name)));
        let relay = Relay::of(as_recorded(&cases), &capture).await;
        relay.allow_everything();
        let (_ends, broker) = relay.start().await;
        for (name, case) in &cases {
            let (Some(method), recorded) =
                (case["request"]["method"].as_str(), &case["response"]["result"])
            else {
                continue;
            };
            if passing.contains(&name.as_str()) {
                if name != "initialize" {
                    relay.mock.plan(method, &[&crate::support::mock_server::result(recorded)]);
                }
                assert_eq!(
                    broker.ask(method, case["request"]["params"].clone()).await["result"],
                    *recorded,
                    "{name}"
                );
            } else if method == "resources/read" {
                assert!(
                    broker.ask(method, case["request"]["params"].clone()).await["error"]
                        .is_object(),
                    "{name}"
                );
            }
        }
        let core = &cases["tools-list"]["response"]["result"]["tools"].as_array().unwrap()[..4];
        assert_eq!(broker.ask("tools/list", json!({})).await["result"], json!({ "tools": core }));
    }
}
