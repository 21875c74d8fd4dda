//! The official clients wait out the default `hold` with their default time-outs.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::World;
use crate::support::peers::{CLIENTS, client_words};

#[tokio::test]
#[ignore = "needs Node, PEER_PYTHON, and the packages of tests/peers"]
async fn each_is_told_to_repeat_its_call_before_it_gives_up_and_then_gets_through() {
    let send = json!(["tools/call", { "name": "send_message", "arguments": { "content": "a" } }]);
    let steps = &json!([["tools/list", {}], send, send]);
    let get_through = async |(script, mode, _): (&str, &str, &str)| {
        let world = World::new().await;
        world.keep_state();
        world.append_to_policy("[[roles.assistant.ask]]\ntarget = 'buzz'");
        let mut client =
            world.run(&[]).args(client_words(script, mode, steps, &["buzz"])).spawn().unwrap();
        world.question().await;
        while !world.read("audit.jsonl").contains("approval_pending") {
            assert!(client.try_wait().unwrap().is_none(), "{script} {mode} gave up");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        world.assert_nothing_sent();
        world.answer("approve", &world.question().await).await.success();
        let seen: Value = crate::support::ended(client).await.success().parse().unwrap();
        let [first, second] = [1, 2].map(|step| &seen["results"][step]["structuredContent"]);
        assert_eq!(
            (&first["error"]["code"], &second["accepted"]),
            (&json!("approval_pending"), &json!(true)),
            "{seen}"
        );
        assert_eq!(world.posts().len(), 1);
    };
    join_all(CLIENTS.map(get_through)).await;
}
