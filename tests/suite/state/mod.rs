//! `state`: what outlives a crash, and the folder that it is kept in.

mod folder;
mod keys;
mod turns;

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Child;

use crate::support::{World, in_time, signal};

impl World {
    fn journals(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path("state/journal")).unwrap().map(|it| it.unwrap().path());
        paths.filter(|path| path.extension().unwrap() == "redb").collect()
    }
}

async fn world() -> World {
    let world = World::new().await;
    world.keep_state();
    world
}

async fn kill(child: &mut Child) {
    signal(child, Signal::KILL);
    in_time(child.wait()).await.unwrap();
}

fn keyed(key: impl ToString, content: &str) -> Value {
    json!({ "content": content, "idempotency_key": key.to_string() })
}
