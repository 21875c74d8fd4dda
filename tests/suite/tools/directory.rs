//! Channels, members and profiles.

use nostr::key::Keys;
use serde_json::json;

use super::{column, world};
use crate::support::{GENERAL, OTHER};

#[tokio::test]
async fn channels_are_listed_within_the_rules() {
    let world = world().await;
    let third = "00000000-0000-4000-8000-000000000003";
    let tags: [&[&str]; 4] =
        [&["h", third], &["name", "ideas"], &["about", "Half-baked"], &["channel_type", "forum"]];
    world.store(&world.owner, 9007, "", &tags);
    let listed = async || {
        let sidecar = world.serve().await;
        let result = sidecar.agent.call("list_channels", json!({})).await;
        sidecar.stop().await;
        result
    };
    assert_eq!(column(&listed().await, "channels", "channel"), [GENERAL]);

    world.allow_every_channel();
    world.append_to_policy(&format!(
        "[[roles.assistant.deny]]\ntarget = \"buzz\"\nchannels = [\"{OTHER}\"]"
    ));
    let result = listed().await;
    assert_eq!(column(&result, "channels", "channel"), [third, GENERAL]);
    let described = json!({
        "channel": third, "name": "ideas", "about": "Half-baked", "type": "forum", "is_private": false,
    });
    assert_eq!(result["channels"][0], described);
}

#[tokio::test]
async fn users_are_the_members_of_allowed_channels() {
    let world = world().await;
    let dana =
        world.add_member(json!({ "display_name": "Dana Reyes", "name": "dr", "about": "Ops" }));
    let outsider = Keys::generate();
    let outsider_key = outsider.public_key().to_hex();
    world.store(&outsider, 0, r#"{"name":"Dana Outside"}"#, &[]);
    world.store(&world.owner, 9000, "", &[&["h", OTHER], &["p", &outsider_key]]);
    let sidecar = world.serve().await;

    let members = sidecar.agent.call("list_channel_members", json!({})).await;
    let members = members["members"].as_array().unwrap();
    assert_eq!(members.len(), 2);
    assert!(members.contains(&json!({ "pubkey": dana, "name": "Dana Reyes", "role": "member" })));
    assert!(members.contains(&json!({ "pubkey": world.owner.public_key(), "role": "owner" })));

    let only_dana = json!({ "users": [{ "pubkey": dana, "name": "Dana Reyes", "handle": "dr", "about": "Ops" }] });
    for arguments in [json!({ "name": "@dANa" }), json!({ "pubkeys": [dana, outsider_key] })] {
        assert_eq!(sidecar.agent.call("get_users", arguments).await, only_dana);
    }
    let all = sidecar.agent.call("get_users", json!({})).await;
    let own = json!({ "pubkey": world.agent.public_key(), "is_own": true });
    assert!(
        column(&all, "users", "pubkey").len() == 3
            && all["users"].as_array().unwrap().contains(&own)
    );
    assert!(world.relay.with(|s| s.frames.iter().all(|(_, text)| !text.contains(&outsider_key))));
}
