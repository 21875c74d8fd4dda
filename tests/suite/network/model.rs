//! A scripted model, in Anthropic's and OpenAI's streams. It takes the mock's steps, and then says "Done."

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::mock::{Mock, Seen};

pub fn answer(mock: &Mock, seen: &Seen) -> Response {
    let request = serde_json::from_slice(&seen.body).unwrap_or_default();
    let events = match seen.target.split('?').next().unwrap() {
        "/v1/messages" => message_events(mock, &request),
        "/v1/responses" => response_events(mock, &request),
        _ => {
            vec![json!({ "id": "1", "choices": [{ "index": 0, "delta": { "content": "Done." } }] })]
        }
    };
    let frame = |event: &Value| match event["type"].as_str() {
        Some(kind) => format!("event: {kind}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\ndata: [DONE]\n\n"),
    };
    ([("content-type", "text/event-stream")], String::from_iter(events.iter().map(frame)))
        .into_response()
}

/// Agents also ask for titles and warm up connections. Those requests take no step.
fn next_step(mock: &Mock, request: &Value) -> Option<(Value, String)> {
    let mut steps = mock.steps.lock().unwrap();
    let has_no_tools = request["tools"] == json!([])
        || request["tools"].is_null() && request["messages"].is_array();
    let is_turn = !has_no_tools && request["generate"] != false;
    let step = steps.pop_front_if(|_| is_turn)?;
    // The step says RESULT for the number that the last command printed.
    let heard = request.to_string();
    let result = heard.split("result=").find_map(|it| it.get(..2)?.parse::<u8>().ok());
    let step =
        step.to_string().replace("RESULT", &result.map_or("unknown".into(), |it| it.to_string()));
    Some((step.parse().unwrap(), format!("call_{}", steps.len())))
}

fn message_events(mock: &Mock, request: &Value) -> Vec<Value> {
    let (block, delta, reason) = match next_step(mock, request) {
        Some((step, id)) => (
            json!({ "type": "tool_use", "id": id, "name": step["name"], "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": step["input"].to_string() }),
            "tool_use",
        ),
        None => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": "Done." }),
            "end_turn",
        ),
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let id = format!("msg_{}", mock.seen().len());
    let message = json!({ "id": id, "type": "message", "role": "assistant", "model": request["model"], "content": [], "usage": usage });
    vec![
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]
}

pub fn response_events(mock: &Mock, request: &Value) -> Vec<Value> {
    let item = match next_step(mock, request) {
        Some((mut call, id)) => {
            call["call_id"] = id.into();
            call
        }
        None => {
            json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "Done." }] })
        }
    };
    let response = json!({ "id": format!("resp_{}", mock.seen().len()) });
    let mut events = vec![json!({ "type": "response.created", "response": response })];
    let done = json!({ "type": "response.output_item.done", "item": item });
    events.extend((request["generate"] != false).then_some(done));
    events.push(json!({ "type": "response.completed", "response": response }));
    events
}
