//! `keystile connect`: stdin and stdout, for a client that cannot speak HTTP.

use super::arguments::plain_name;
use crate::os::console::Result;
use crate::protocol::{bridge::Bridge, sidecar_client::SidecarClient};

pub const HELP: &str = "It reads KEYSTILE_URL, and KEYSTILE_TOKEN or KEYSTILE_TOKEN_FILE.\n\n\
    Example: KEYSTILE_URL=http://127.0.0.1:7450 KEYSTILE_TOKEN_FILE=token keystile connect buzz";

#[derive(clap::Args)]
pub struct Options {
    /// The target to serve: `buzz`, or the name of a server
    #[arg(value_parser = plain_name)]
    target: String,
}

pub async fn connect(options: Options) -> Result {
    connect_to(&options.target).await
}

pub async fn connect_to(target: &str) -> Result {
    Ok(Bridge::new(SidecarClient::from_environment()?, target).serve_stdio().await?)
}
