//! Which parts of a secret value are credentials. The rest, such as a host's name, is left alone.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::domain::text::MIN_SECRET_LEN;
use crate::protocol::Json;

/// What follows a name that holds one of these is a credential.
const SECRET_NAMES: [&str; 8] =
    ["pass", "pwd", "secret", "token", "key", "auth", "bearer", "basic"];
const MIN_RANDOM_LEN: usize = 16;

/// Returns the whole value, and each part that is a credential on its own.
pub fn credentials_in(value: &str) -> Vec<String> {
    let mut found = vec![value.to_owned()];
    // A server that reads its settings as a shell would takes the quotes off.
    let unquoted = |quote| value.trim().strip_prefix(quote)?.strip_suffix(quote);
    let value = unquoted('"').or_else(|| unquoted('\'')).unwrap_or(value);
    found.push(value.to_owned());
    found.dedup();
    if let Some(json) = Json::parse(value).filter(|json| json.is_object()) {
        let texts: Vec<_> = json.leaves().filter_map(Json::as_str).collect();
        let named = texts.iter().zip(texts.iter().skip(1)).filter(|(name, _)| is_secret_name(name));
        found.extend(named.flat_map(|(_, text)| credentials_in(text)));
    } else if let Some(url) = Url::parse(value).ok().filter(Url::has_host) {
        found.extend(in_url(&url));
    }
    let mut before = "";
    for word in value.split([' ', '\t', '\r', '\n', ';', '&']).filter(|word| !word.is_empty()) {
        let bare = |text: &str| text.trim_matches(['"', '\'', ',']).to_owned();
        found.extend(
            match word.split_once('=').filter(|(_, rest)| !rest.trim_matches('=').is_empty()) {
                Some((name, text)) => {
                    is_secret_name(name.rsplit('?').next().unwrap_or(name)).then(|| bare(text))
                }
                None => (is_secret_name(before) && !before.contains(['=', '-'])
                    || looks_random(word))
                .then(|| bare(word)),
            },
        );
        before = word;
    }
    found.retain(|part| part.len() >= MIN_SECRET_LEN);
    found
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
    SECRET_NAMES.iter().any(|word| name.contains(word))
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
