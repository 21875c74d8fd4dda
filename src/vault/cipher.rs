//! NIP-44 v2 between our key and one other.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use nostr::key::SecretKey;
use nostr::nips::nip44::v2::{ConversationKey, decrypt_to_bytes, encrypt_to_bytes_with_nonce};
use ring::hmac;
use secrecy::zeroize::Zeroizing;

use crate::domain::PublicKey;

/// The library also does NIP-44's later, longer form, which Buzz does not read.
pub(super) const MAX_PLAINTEXT: usize = 65_535;
const MAX_PAYLOAD: usize = 87_472;
const VERSION: u8 = 2;

/// Holds the conversation key, which opens everything between the two.
pub(super) struct Cipher(Zeroizing<[u8; 32]>);

impl Cipher {
    pub fn new(ours: &SecretKey, theirs: &PublicKey) -> Option<Self> {
        let key = ConversationKey::derive(ours, theirs).ok()?;
        Some(Self(Zeroizing::new(key.as_bytes().try_into().ok()?)))
    }

    /// The nonce must be fresh and random.
    pub fn encrypt(&self, plaintext: &[u8], nonce: [u8; 32]) -> Option<String> {
        (plaintext.len() <= MAX_PLAINTEXT).then_some(())?;
        let payload = encrypt_to_bytes_with_nonce(&ConversationKey::new(*self.0), plaintext, nonce);
        payload.ok().map(|bytes| STANDARD.encode(bytes))
    }

    /// Returns the HMAC-SHA256 under the conversation key.
    pub fn digest(&self, message: &[u8]) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &*self.0), message)
    }

    pub fn decrypt(&self, payload: &str) -> Option<Vec<u8>> {
        (payload.len() <= MAX_PAYLOAD).then_some(())?;
        let bytes =
            STANDARD.decode(payload).ok().filter(|bytes| bytes.first() == Some(&VERSION))?;
        decrypt_to_bytes(&ConversationKey::new(*self.0), &bytes).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nostr::key::Keys;
    use serde_json::Value;
    use sha2::{Digest, Sha256};

    fn bytes(value: &Value) -> [u8; 32] {
        hex::decode(value.as_str().unwrap()).unwrap().try_into().unwrap()
    }

    fn derive(case: &Value) -> Option<Cipher> {
        let secret = SecretKey::from_slice(&bytes(&case["sec1"])).ok()?;
        Cipher::new(&secret, &PublicKey::from_byte_array(bytes(&case["pub2"])))
    }

    #[test]
    #[ignore = "needs the official vectors: set BUZZ_RECORDINGS to their folder"]
    fn the_official_nip44_vectors_pass() {
        let path = format!("{}/nip44.vectors.json", std::env::var("BUZZ_RECORDINGS").unwrap());
        let vectors: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let group = |path: &str, count: usize| {
            let cases = vectors["v2"].pointer(path).unwrap().as_array().unwrap();
            assert_eq!(cases.len(), count, "{path}");
            cases
        };
        let keyed = |case: &Value| Cipher(bytes(&case["conversation_key"]).into());
        let any = Cipher([7; 32].into());

        for case in group("/valid/get_conversation_key", 35) {
            assert_eq!(derive(case).unwrap().0, keyed(case).0);
        }
        for case in group("/valid/encrypt_decrypt", 10) {
            let [ours, theirs] =
                ["sec1", "sec2"].map(|k| Keys::parse(case[k].as_str().unwrap()).unwrap());
            let plaintext = case["plaintext"].as_str().unwrap().as_bytes();
            let sender = Cipher::new(ours.secret_key(), &theirs.public_key()).unwrap();
            let payload = sender.encrypt(plaintext, bytes(&case["nonce"])).unwrap();
            assert_eq!(payload, case["payload"]);
            let receiver = Cipher::new(theirs.secret_key(), &ours.public_key()).unwrap();
            assert_eq!(receiver.decrypt(&payload).unwrap(), plaintext);
        }
        for case in group("/valid/encrypt_decrypt_long_msg", 3) {
            let plaintext =
                case["pattern"].as_str().unwrap().repeat(case["repeat"].as_u64().unwrap() as usize);
            let payload = keyed(case).encrypt(plaintext.as_bytes(), bytes(&case["nonce"])).unwrap();
            assert_eq!(hex::encode(Sha256::digest(&payload)), case["payload_sha256"]);
            assert_eq!(keyed(case).decrypt(&payload).unwrap(), plaintext.as_bytes());
        }
        for case in group("/valid/calc_padded_len", 24) {
            let [length, padded] = [0, 1].map(|index| case[index].as_u64().unwrap() as usize);
            let payload = any.encrypt(&vec![b'x'; length.min(MAX_PLAINTEXT)], [1; 32]).unwrap();
            // Version, nonce, length and MAC make up the rest.
            assert_eq!(STANDARD.decode(payload).unwrap().len(), padded + 1 + 32 + 2 + 32);
        }
        // The library keeps message keys to itself, so they are checked through the MAC they make.
        let cipher = keyed(&vectors["v2"]["valid"]["get_message_keys"]);
        for case in group("/valid/get_message_keys/keys", 32) {
            let payload =
                STANDARD.decode(cipher.encrypt(b"x", bytes(&case["nonce"])).unwrap()).unwrap();
            let (signed, mac) = payload[1..].split_at(payload.len() - 33);
            let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &bytes(&case["hmac_key"]));
            ring::hmac::verify(&key, signed, mac).unwrap();
        }
        for length in group("/invalid/encrypt_msg_lengths", 4) {
            assert_eq!(any.encrypt(&vec![b'x'; length.as_u64().unwrap() as usize], [1; 32]), None);
        }
        for case in group("/invalid/get_conversation_key", 8) {
            assert!(derive(case).is_none(), "{case}");
        }
        for case in group("/invalid/decrypt", 12) {
            assert_eq!(keyed(case).decrypt(case["payload"].as_str().unwrap()), None, "{case}");
        }
    }
}
