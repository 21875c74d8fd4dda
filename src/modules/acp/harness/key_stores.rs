//! Where Buzz's own programs keep keys.

use std::env;
use std::path::PathBuf;

pub const KEY_FLAG: &str = "--private-key";
/// How the names of the temporary folders that hold a key file begin.
pub const KEY_FOLDER_PREFIXES: [&str; 2] = ["buzz-acp-git-", "buzz-dev-mcp-"];
const DESKTOP: &str = "xyz.block.buzz.app";

fn folder_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute() && path.is_dir())
}

fn data_folders() -> impl Iterator<Item = PathBuf> {
    let in_home = folder_in("HOME").map(|home| home.join(".local/share"));
    in_home.into_iter().chain(folder_in("XDG_DATA_HOME"))
}

/// Returns Buzz Desktop's data folders, which hold the owner's key and every agent's.
pub fn desktop_store() -> Vec<PathBuf> {
    let unnamed_home = env::home_dir().map(|home| home.join(".local/share").join(DESKTOP));
    let named = data_folders().map(|data| data.join(DESKTOP));
    named.chain(unnamed_home.filter(|store| store.exists())).collect()
}

/// Returns the keyring's files and the session bus: later versions of Desktop keep the keys there.
pub fn desktop_keyring() -> Vec<PathBuf> {
    let is_filled = |store: &PathBuf| store.read_dir().is_ok_and(|mut all| all.next().is_some());
    if !desktop_store().iter().any(is_filled) {
        return Vec::new();
    }
    let files = data_folders().flat_map(|data| [data.join("keyrings"), data.join("kwalletd")]);
    let bus = folder_in("XDG_RUNTIME_DIR").map(|run| run.join("bus"));
    files.chain(bus).filter(|path| path.exists()).collect()
}
