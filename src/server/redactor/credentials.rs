//! Which parts of a secret value are credentials. The rest, such as a host's name, is left alone.

use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use crate::domain::text::MIN_SECRET_LEN;

/// What follows a name that holds one of these is a credential.
const SECRET_NAMES: [&str; 11] =
    ["pass", "pwd", "secret", "token", "key", "auth", "bearer", "basic", "cred", "code", "sig"];
/// That is unless the name ends in one of these, as `token_uri` and `authSource` do.
const PUBLIC_ENDINGS: [&str; 9] =
    ["uri", "url", "source", "mechanism", "method", "space", "type", "file", "path"];
const MIN_RANDOM_LEN: usize = 16;

/// Returns the whole value, and each part that is a credential on its own.
pub fn credentials_in(value: &str) -> Vec<String> {
    let mut found = vec![value.to_owned()];
    let value = without_quotes(value);
    found.push(value.to_owned());
    found.dedup();
    if let Ok(json @ Value::Object(_)) = value.parse() {
        found.extend(in_json(&json, false));
    } else if let Some(url) = Url::parse(value).ok().filter(Url::has_host) {
        found.extend(in_url(&url));
    }
    let mut before = "";
    let words = value.split([' ', '\t', '\r', '\n', ';', '&']);
    for word in words.filter(|word| !["", "=", ":"].contains(word)) {
        let bare = |text: &str| text.trim_matches(['"', '\'', ',']).to_owned();
        // Neither a whole `name=value` nor the `KEY-----` of a PEM file names what follows it.
        let is_name = !before.trim_end_matches('=').contains('=') && !before.ends_with("--");
        let (name, text) =
            match word.split_once('=').filter(|(_, rest)| !rest.trim_matches('=').is_empty()) {
                Some((name, text)) if !name.is_empty() => (name.rsplit('?').next(), text),
                _ => (is_name.then_some(before), word.trim_start_matches('=')),
            };
        found.extend((name.is_some_and(is_secret_name) || looks_random(text)).then(|| bare(text)));
        before = word;
    }
    found.retain(|part| part.len() >= MIN_SECRET_LEN);
    found
}

/// A server that reads its settings as a shell would takes the quotes off.
fn without_quotes(value: &str) -> &str {
    let inside = |quote| value.trim().strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

/// Whether a value that has no telling name looks as if it held a credential.
pub fn holds_credential(value: &str) -> bool {
    let parts = credentials_in(without_quotes(value));
    parts.len() > 1 && parts.iter().skip(1).any(|part| !part.contains("://"))
}

/// Returns each word and each value in a query, credential or not.
pub fn other_parts_of(value: &str) -> Vec<String> {
    let url = Url::parse(value).ok();
    let password =
        url.iter().filter_map(Url::password).map(|it| percent_decode_str(it).decode_utf8_lossy());
    let in_query = url.iter().flat_map(Url::query_pairs).map(|(_, value)| value);
    let all = value.split_whitespace().map(Into::into).chain(password).chain(in_query);
    all.filter(|part| part.len() >= MIN_SECRET_LEN).map(Into::into).collect()
}

fn in_json(json: &Value, is_secret: bool) -> Vec<String> {
    match json {
        Value::String(text) if is_secret => credentials_in(text),
        Value::Array(items) => items.iter().flat_map(|item| in_json(item, is_secret)).collect(),
        Value::Object(members) => {
            members.iter().flat_map(|(name, it)| in_json(it, is_secret_name(name))).collect()
        }
        _ => Vec::new(),
    }
}

fn in_url(url: &Url) -> Vec<String> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let names = [url.scheme(), url.username(), url.host_str().unwrap_or_default()];
    let others = || names.into_iter().chain(url.path().split('/'));
    // A password that is also the user's or the database's name is a secret only in its place.
    let password = url.password().map(|password| match others().any(|other| other == password) {
        true => format!(":{password}@"),
        false => decode(password),
    });
    let random = others().filter(|part| looks_random(part) && Some(*part) != url.host_str());
    let query =
        url.query_pairs().filter(|(name, value)| is_secret_name(name) || looks_random(value));
    random.map(decode).chain(password).chain(query.map(|(_, value)| value.into())).collect()
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let name = name.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
    SECRET_NAMES.iter().any(|word| name.contains(word))
        && !PUBLIC_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Whether it changes between letters, digits and cases more often than a name does.
fn looks_random(word: &str) -> bool {
    let kinds = || word.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte >> 5);
    let changes = kinds().zip(kinds().skip(1)).filter(|(one, next)| one != next).count();
    word.len() >= MIN_RANDOM_LEN && changes >= 6
}

/// Whether a credential in the value is a plain word, which a result may hold for another reason.
pub fn has_ordinary_word(value: &str) -> bool {
    credentials_in(value).iter().map(|part| part.trim_matches([':', '@'])).any(|part| {
        part.len() < MIN_RANDOM_LEN && part.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
    })
}
