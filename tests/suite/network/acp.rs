//! The token of a wrapped agent's own process.

use keystile::domain::Address;

use super::{add_hub, allow};
use crate::acp::Rig;
use crate::acp::samples::{Format, Mention};
use crate::support::client::Client;
use crate::support::{GENERAL, OTHER, World};

#[tokio::test]
async fn it_acts_as_the_running_turn_and_else_has_only_rules_without_a_variable() {
    let world = World::new().await;
    let wrapper = world.acp_with(&[]);
    let rules = allow("hub", "requests = ['GET /model']")
        + &allow("hub", "requests = ['GET /channels/{channel}']");
    let (mock, _) = add_hub(
        &world,
        &format!("placeholder = 'HUB_TOKEN'\n{}", rules.replace("assistant", "agent")),
    )
    .await;
    let mut rig = Rig::start(&world, wrapper).await;
    let environment = rig.agent_environment();
    let variable =
        |name: &str| environment.lines().find_map(|it| it.strip_prefix(name)).unwrap().to_owned();
    let process = Client {
        address: Address::from_url(&variable("KEYSTILE_URL=")).unwrap(),
        token: variable("KEYSTILE_TOKEN="),
    };
    let placeholder = process.with_token(&variable("HUB_TOKEN="));
    let statuses = async || {
        let mut all = Vec::new();
        for path in ["model".into(), format!("channels/{GENERAL}"), format!("channels/{OTHER}")] {
            all.push(placeholder.http("GET", &format!("/api/hub/{path}"), &[], "").await.status);
        }
        assert_eq!(mock.take().len(), all.iter().filter(|it| **it == 200).count());
        all
    };
    assert_eq!(placeholder.session().await.status, 401);
    assert_eq!(statuses().await, [200, 403, 403]);
    assert!(
        process.send(serde_json::json!({ "channel": GENERAL, "content": "early" })).await["error"]
            .is_object()
    );
    world.assert_nothing_sent();

    let prompt = |channel| Mention::new(channel, &"ab".repeat(32)).blocks(Format::OneBlock);
    rig.open("first").await;
    rig.open("second").await;
    rig.prompt("first", &prompt(GENERAL)).await;
    assert_eq!(statuses().await, [200, 200, 403]);
    rig.prompt("second", &prompt(OTHER)).await;
    assert_eq!(statuses().await, [200, 403, 403]);
    rig.end_turn().await;
    assert_eq!(statuses().await, [200, 403, 403]);
}
