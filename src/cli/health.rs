//! `keystile health`, for an image that has no HTTP client.

use std::path::Path;

use crate::app::{self, admin_client};
use crate::domain::Address;
use crate::os::console::{Result, say};

#[derive(clap::Args)]
pub struct Options {
    /// The admin listener. The default is the policy's
    #[arg(long, value_name = "ADDR")]
    admin: Option<Address>,
}

pub async fn health(policy: &Path, options: Options) -> Result {
    let address = options.admin.unwrap_or_else(|| app::admin_address(policy));
    let answer = admin_client::get(&address, "/readyz").await;
    match answer.map_err(|error| format!("no sidecar answers at {address}: {error}"))? {
        Some(_) => say("ready"),
        None => Err(format!("what answers at {address} is not ready").into()),
    }
}
