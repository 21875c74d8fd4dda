//! Reading the key, its passphrase and the owner's tag. No error quotes what was read.

use std::sync::{Arc, Mutex};

use nostr::key::{Keys, SecretKey};
use nostr::nips::nip19::FromBech32;
use nostr::nips::nip49::EncryptedSecretKey;
use secrecy::zeroize::Zeroizing;
use toml::Spanned;

use super::{Cipher, Detector, Identity, SharedDetector, Vault};
use crate::domain::{OwnerTag, PublicKey, RelayUrl, parse_public_key};
use crate::engine::Verifier;
use crate::os::Hardened;
use crate::policy::{Diagnostic, Diagnostics, SecretSource};

/// Where the policy says that a secret is.
type Place = Spanned<SecretSource>;

impl Vault {
    /// It takes [`Hardened`], so the key cannot be read into a process that others can inspect.
    /// It will sign in to `relay` and no other, and take only permits that `verifier` accepts.
    pub fn open(
        _: &Hardened,
        identity: &Identity,
        relay: Option<RelayUrl>,
        verifier: Verifier,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        diagnostics.extend(identity.secrets().filter_map(SecretSource::exposure));
        diagnostics.ok(Self::read(identity, relay, verifier))
    }

    /// Checks an owner that another table names.
    pub fn check_owner(&self, given: &Spanned<String>) -> Result<PublicKey, Diagnostic> {
        read_owner(given, &self.keys, &self.detector.current())
    }

    fn read(
        identity: &Identity,
        relay: Option<RelayUrl>,
        verifier: Verifier,
    ) -> Result<Self, Diagnostic> {
        let place = &identity.key;
        let invalid = |why| Diagnostic::at(place, format!("{} {why}", place.get_ref()));
        let remedy = "put the agent's key there, or make a new one with `keystile keygen FILE`";
        let is_missing = || place.get_ref().file().is_some_and(|file| !file.exists());
        let text = read(place).map_err(|it| if is_missing() { it.help(remedy) } else { it })?;
        let text = text.ok_or_else(|| invalid("is absent, and a key is never optional"))?;
        let stored = unwrap_setting(&text).map_err(invalid)?;
        let passphrase = identity.passphrase.as_ref().map(read).transpose()?.flatten();
        let key = match stored.get(..10).is_some_and(|s| s.eq_ignore_ascii_case("ncryptsec1")) {
            true => decrypt(stored, passphrase.as_deref().map(String::as_str), identity)?,
            false => parse_key(stored).map_err(invalid)?,
        };
        let mut detector = Detector::new();
        detector.learn(&key, stored);
        let keys = Keys::new(key);
        let owner_tag = identity.auth_tag.as_ref().map(|place| read_owner_tag(place, &keys));
        let owner_tag = owner_tag.transpose()?.flatten();
        let named = identity.owner.as_ref().map(|given| read_owner(given, &keys, &detector));
        let owner = owner_tag.as_ref().map(OwnerTag::owner).or(named.transpose()?);
        let owner = owner.and_then(|owner| Some((owner, Cipher::new(keys.secret_key(), &owner)?)));
        let (detector, recent) = (Arc::new(SharedDetector::new(detector)), Mutex::default());
        Ok(Self { keys, owner_tag, owner, relay, verifier, detector, passphrase, recent })
    }
}

fn read_owner(
    given: &Spanned<String>,
    agent: &Keys,
    detector: &Detector,
) -> Result<PublicKey, Diagnostic> {
    let why = match parse_public_key(given.get_ref()) {
        _ if detector.finds_key_in(given.get_ref().as_bytes()) => {
            "this is the agent's secret key; `owner` is the owner's public key"
        }
        Some(owner) if owner != agent.public_key() => return Ok(owner),
        Some(_) => "this is the agent's own key, not its owner's",
        None => "expected the owner's public key: an npub, or 64 hex digits on the curve",
    };
    Err(Diagnostic::at(given, why))
}

fn read(place: &Place) -> Result<Option<Zeroizing<String>>, Diagnostic> {
    place.get_ref().read_unregistered().map_err(|why| Diagnostic::at(place, why))
}

/// Returns the value in a one-setting file: bare or quoted, perhaps as `NAME=…` or `export NAME=…`,
/// among blank lines and comments.
pub(super) fn unwrap_setting(text: &str) -> Result<&str, &'static str> {
    let lines = text.split(['\n', '\r']).map(str::trim);
    let mut lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let (Some(line), None) = (lines.next(), lines.next()) else {
        return Err("must hold one value and nothing else");
    };
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || " _".contains(c));
    let value = line.split_once('=').filter(|(name, _)| is_name(name)).map_or(line, |(_, v)| v);
    let value = value.split_once(" #").map_or(value, |(value, _comment)| value);
    Ok(value.trim_matches(|c: char| c.is_whitespace() || "\"'“”‘’".contains(c)))
}

pub(super) fn parse_key(text: &str) -> Result<SecretKey, &'static str> {
    if text.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("npub1")) {
        return Err("holds a public key (npub); the secret key is needed");
    }
    let text = text.strip_prefix("0x").unwrap_or(text);
    let parsed =
        if text.len() == 64 { SecretKey::from_hex(text) } else { SecretKey::from_bech32(text) };
    parsed.map_err(|_| "does not hold a key: expected 64 hex digits, nsec1… or ncryptsec1…")
}

fn decrypt(
    stored: &str,
    passphrase: Option<&str>,
    identity: &Identity,
) -> Result<SecretKey, Diagnostic> {
    /// It takes a gibibyte of memory. NIP-49 tools default to 16 or 18.
    const MAX_LOG_N: u8 = 20;
    let invalid = |why: &str| Diagnostic::at(&identity.key, why);
    let encrypted = EncryptedSecretKey::from_bech32(stored);
    let encrypted = encrypted.map_err(|_| invalid("the ncryptsec is damaged"))?;
    if encrypted.log_n() > MAX_LOG_N {
        return Err(invalid(&format!("the ncryptsec's scrypt cost is above log_n {MAX_LOG_N}")));
    }
    let help = r#"add passphrase = { file = "PATH" } or { env = "NAME" }"#;
    let needed = || invalid("this key is encrypted, and no passphrase was given").help(help);
    let (place, passphrase) = identity.passphrase.as_ref().zip(passphrase).ok_or_else(needed)?;
    let key =
        encrypted.decrypt_with_max_log_n(passphrase.trim_end_matches(['\r', '\n']), MAX_LOG_N);
    key.map_err(|_| Diagnostic::at(place, "the passphrase does not open the key"))
}

fn read_owner_tag(place: &Place, agent: &Keys) -> Result<Option<OwnerTag>, Diagnostic> {
    let Some(text) = read(place)? else { return Ok(None) };
    // A JSON array may span lines, so the text is first tried as it is.
    let parse = |text: &str| serde_json::from_str::<Vec<String>>(text).ok();
    let members = parse(&text).or_else(|| parse(unwrap_setting(&text).ok()?));
    let invalid = |why| Diagnostic::at(place, format!("the owner tag is not valid: {why}"));
    OwnerTag::verify(&members.unwrap_or_default(), &agent.public_key()).map(Some).map_err(invalid)
}
