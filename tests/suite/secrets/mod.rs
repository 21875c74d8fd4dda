//! No route lets the key or a token out, and no upstream's reply lets a secret in.

mod incoming;
mod outgoing;
mod routes;

use serde_json::json;

use crate::support::World;
use crate::support::mock_server::{MockServer, PIPE};

fn add_server(world: &World, name: &str, settings: &str) {
    world.append_to_policy(&format!(
        "[servers.{name}]\n{settings}\n[[roles.assistant.allow]]\ntarget = '{name}'\n\
         tools = ['*']\nprompts = ['*']\nresources = ['*']"
    ));
}

fn add_child(world: &World, mock: &MockServer, name: &str, settings: &str) {
    mock.accept_children(&world.path(name));
    add_server(world, name, &format!("command = {}\n{settings}", json!([*PIPE, name])));
}
