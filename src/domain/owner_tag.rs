//! The NIP-OA attestation by which an owner vouches for an agent's key. It is public.

use sha2::{Digest, Sha256};

use super::{PublicKey, fixed_hex::decode_hex};

/// `["auth", owner, conditions, signature]`, verified for one agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnerTag {
    owner: PublicKey,
    conditions: String,
    signature: [u8; 64],
}

impl OwnerTag {
    pub fn verify(tag: &[String], agent: &PublicKey) -> Result<Self, &'static str> {
        const SHAPE: &str = r#"expected ["auth", OWNER, CONDITIONS, SIGNATURE], with hex values"#;
        let [name, owner, conditions, signature] = tag else { return Err(SHAPE) };
        let (Some(owner), Some(signature), "auth") =
            (super::parse_public_key(owner), decode_hex(signature), name.as_str())
        else {
            return Err(SHAPE);
        };
        if owner == *agent {
            return Err("a key cannot be its own owner");
        }
        if !conditions.is_empty() && !conditions.split('&').all(is_clause) {
            return Err("its conditions are not `kind=N`, `created_at<T` or `created_at>T`");
        }
        if !super::is_signature(signature, &Self::digest(agent, conditions), &owner) {
            return Err("its signature does not fit this key; it was issued for another agent");
        }
        Ok(Self { owner, conditions: conditions.clone(), signature })
    }

    /// Returns what the owner signs.
    pub fn digest(agent: &PublicKey, conditions: &str) -> [u8; 32] {
        Sha256::digest(format!("nostr:agent-auth:{}:{conditions}", agent.to_hex())).into()
    }

    pub fn owner(&self) -> PublicKey {
        self.owner
    }

    /// Returns the members that follow the tag's name.
    pub fn values(&self) -> [String; 3] {
        [self.owner.to_hex(), self.conditions.clone(), hex::encode(self.signature)]
    }
}

fn is_clause(clause: &str) -> bool {
    let bounds =
        [("kind=", u32::from(u16::MAX)), ("created_at<", u32::MAX), ("created_at>", u32::MAX)];
    bounds.into_iter().any(|(name, max)| {
        clause.strip_prefix(name).is_some_and(|digits| {
            digits.parse().is_ok_and(|value: u32| value <= max && value.to_string() == digits)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use nostr::key::Keys;

    fn attest(owner: &Keys, agent: &PublicKey, conditions: &str) -> Vec<String> {
        let signature = owner.sign_schnorr(OwnerTag::digest(agent, conditions));
        vec!["auth".into(), owner.public_key().to_hex(), conditions.into(), signature.to_hex()]
    }

    #[test]
    fn a_tag_holds_only_for_its_agent_and_conditions() {
        let (owner, agent) = (Keys::generate(), Keys::generate().public_key());
        let mut tag = attest(&owner, &agent, "kind=9&created_at<4000000000");
        assert_eq!(OwnerTag::verify(&tag, &agent).unwrap().owner(), owner.public_key());
        assert!(OwnerTag::verify(&tag, &Keys::generate().public_key()).is_err());
        tag[2] = String::new();
        assert!(OwnerTag::verify(&tag, &agent).is_err());
    }

    #[test]
    fn well_signed_nonsense_is_refused() {
        let (owner, agent) = (Keys::generate(), Keys::generate().public_key());
        for conditions in ["kind=09", "kind=65536", "kind=1&", "kind=+1", " kind=1", "size<1"] {
            let tag = attest(&owner, &agent, conditions);
            assert!(OwnerTag::verify(&tag, &agent).is_err(), "{conditions}");
        }
        let own = attest(&owner, &owner.public_key(), "");
        assert!(OwnerTag::verify(&own, &owner.public_key()).is_err());
    }
}
