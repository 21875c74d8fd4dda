//! What comes of the largest and the worst requests. `benches/sidecar/hostile` measures the same
//! ones for memory and waiting.

mod audit;
mod connections;
mod memory;

use keystile::domain::Address;
use keystile::os::net::{Stream, connect};
use tokio::io::AsyncWriteExt;

use crate::support::sidecar::Sidecar;
use crate::support::{BINARY, World};

/// Returns a mebibyte of small objects, each nested 50 deep.
pub fn nested() -> String {
    let item = format!("{}0{}", r#"{"a":"#.repeat(50), "}".repeat(50));
    format!(r#"{{"x":[{}]}}"#, vec![item; 3_400].join(","))
}

fn head(route: &str, token: &str, length: usize) -> String {
    format!(
        "POST {route} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\ncontent-type: application/json\r\n\
        accept: application/json, text/event-stream\r\ncontent-length: {length}\r\n\r\n"
    )
}

async fn send(address: &Address, text: &str) -> Stream {
    let mut stream = connect(address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

/// Starts `serve` after some commands of the shell's, such as `ulimit`.
async fn serve_after(world: &World, commands: &str) -> Sidecar {
    Sidecar::start(
        world,
        &mut world.command("sh", &["-c", &format!("{commands}; exec \"$0\" serve"), BINARY]),
    )
    .await
}
