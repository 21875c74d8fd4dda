//! Guessing which values are secrets. A wrong yes would take a folder's name out of every result, and a
//! wrong no leaves a value as open as it was.

use crate::server::holds_credential;

const SECRET_WORDS: [&str; 14] = [
    "apikey",
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "dsn",
    "key",
    "pass",
    "passphrase",
    "passwd",
    "pat",
    "pwd",
    "webhook",
];
/// These count inside a word too, as in `PGPASSWORD`.
const SECRET_PARTS: [&str; 3] = ["password", "secret", "token"];
/// A value that begins so is a token, whatever it is called.
const TOKEN_STARTS: [&str; 8] =
    ["ghp_", "gho_", "github_pat_", "glpat-", "sk-", "sk_live_", "xoxb-", "xoxp-"];
/// A name that ends in one of these is that of a setting.
const PUBLIC_WORDS: [&str; 33] = [
    "agent",
    "dir",
    "directory",
    "email",
    "enabled",
    "encoding",
    "env",
    "file",
    "folder",
    "format",
    "home",
    "host",
    "id",
    "lang",
    "language",
    "level",
    "limit",
    "method",
    "mode",
    "model",
    "name",
    "path",
    "port",
    "profile",
    "project",
    "region",
    "root",
    "timeout",
    "tmpdir",
    "type",
    "user",
    "version",
    "workspace",
];

/// Splits a name at its punctuation, and where a capital follows a small letter.
fn words_of(name: &str) -> Vec<String> {
    let humps = name
        .as_bytes()
        .chunk_by(|one, next| !(one.is_ascii_lowercase() && next.is_ascii_uppercase()));
    let words = humps
        .flat_map(|hump| hump.split(|byte| !byte.is_ascii_alphanumeric()))
        .filter(|word| !word.is_empty());
    words.map(|word| String::from_utf8_lossy(word).to_lowercase()).collect()
}

pub fn is_public_name(name: &str) -> bool {
    let is_public = |word: &String| {
        PUBLIC_WORDS.contains(&word.as_str()) || PUBLIC_WORDS.contains(&word.trim_end_matches('s'))
    };
    !words_of(name).concat().ends_with("secretid")
        && (["PWD", "USERPROFILE", "USERNAME", "APPDATA", "LOCALAPPDATA", "TZ"].contains(&name)
            || words_of(name).last().is_some_and(is_public))
}

pub fn is_secret_name(name: &str) -> bool {
    let is_secret = |word: &String| {
        [word, word.trim_end_matches('s')].iter().any(|it| SECRET_WORDS.contains(it))
            || SECRET_PARTS.iter().any(|part| word.contains(part))
    };
    !is_public_name(name) && words_of(name).iter().any(is_secret)
}

/// `name` is the variable, the header or the flag that it is given for.
pub fn is_secret_text(name: &str, text: &str) -> bool {
    let is_path = |text: &str| {
        text.starts_with(['.', '~', '@'])
            || text.starts_with('/')
                && (text.matches('/').count() > 1 || std::path::Path::new(text).exists())
            || text.get(1..).is_some_and(|it| it.starts_with(":\\"))
    };
    let is_switch = text.len() < 6
        && (text.parse::<f64>().is_ok() || text.to_lowercase().parse::<bool>().is_ok())
        || text.trim().is_empty();
    let is_named = is_secret_name(name) && !(is_path(text) && std::path::Path::new(text).exists());
    let may_hold_one = !is_path(text) && (text.contains("://") || !is_public_name(name));
    // As in `docker run -e NAME=VALUE`.
    let values = [text, text.split_once('=').map_or(text, |(_, value)| value)];
    let is_token =
        |it: &&str| it.len() >= 20 && TOKEN_STARTS.iter().any(|start| it.starts_with(start));
    !is_switch
        && (is_named
            || values.iter().any(is_token)
            || may_hold_one && values.iter().any(|it| holds_credential(it)))
}
