//! `keystile keygen`.

use std::{io::ErrorKind, path::PathBuf};

use serde_json::json;

use crate::domain::npub;
use crate::os::Hardened;
use crate::os::console::{Result, say};
use crate::vault::Vault;

#[derive(clap::Args)]
pub struct Options {
    /// Where to write the key. It must not exist yet
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn keygen(Options { file, json }: &Options, hardened: &Hardened) -> Result {
    let key = Vault::create_key(hardened, file).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists if file.symlink_metadata().is_ok() => {
            format!("{} exists, and a key is never written over a file", file.display())
        }
        _ => format!("cannot write {}: {error}", file.display()),
    })?;
    match json {
        true => say(json!({ "public_key": key, "npub": npub(&key) })),
        false => say(format!("{}\n{key}", npub(&key))),
    }
}
