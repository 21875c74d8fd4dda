//! `keystile import`.

use std::path::PathBuf;

use crate::app::import::{self, Client};
use crate::os::Hardened;
use crate::os::console::{Failure, Result, say};

#[derive(clap::Args)]
pub struct Options {
    /// The client's file of MCP settings. It is not changed
    file: PathBuf,
    /// The folder for the policy, its secrets and the client's new file. Keep it outside the project
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Whose file it is, if its name and contents do not say
    #[arg(long)]
    client: Option<Client>,
}

pub fn import(Options { file, out, client }: Options, _: &Hardened) -> Result {
    say(import::import(&file, &out, client).map_err(Failure::Usage)?)
}
