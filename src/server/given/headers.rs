//! The headers that an upstream is given. Their secrets can be read again once it refuses them.

use std::sync::{Arc, Mutex};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use secrecy::zeroize::Zeroizing;

use crate::domain::lock;
use crate::policy::SecretSource;
use crate::server::secrets::Secrets;

/// A piece of a value.
#[derive(Clone)]
pub struct Part {
    pub text: Zeroizing<String>,
    /// Where it was read, if it is a secret.
    pub secret: Option<SecretSource>,
}

pub fn joined(parts: &[Part]) -> Zeroizing<String> {
    Vec::from_iter(parts.iter().map(|part| part.text.as_str())).concat().into()
}

#[derive(Clone, Copy)]
pub enum Scheme {
    None,
    Bearer,
    Basic,
}

#[derive(Clone)]
pub struct Header {
    pub name: HeaderName,
    value: HeaderValue,
    scheme: Scheme,
    parts: Vec<Part>,
}

impl Header {
    /// Returns `None` if the parts do not make one line of text.
    pub fn new(
        name: HeaderName,
        scheme: Scheme,
        parts: Vec<Part>,
        secrets: &Secrets,
    ) -> Option<Self> {
        let text = joined(&parts);
        let text = match scheme {
            Scheme::None => text,
            Scheme::Bearer => {
                ["Bearer ", text.strip_prefix("Bearer ").unwrap_or(&text)].concat().into()
            }
            Scheme::Basic => {
                let encoded = Zeroizing::new(STANDARD.encode(&text));
                secrets.add_spelling(&encoded);
                ["Basic ", &encoded].concat().into()
            }
        };
        let mut value = HeaderValue::from_str(&text).ok()?;
        value.set_sensitive(true);
        Some(Self { name, value, scheme, parts })
    }

    /// A file that is missing or unusable now leaves the header as it was.
    fn renewed(self, secrets: &Secrets) -> Self {
        let read = |part: &Part| {
            let Some(source) = &part.secret else { return Some(part.clone()) };
            let text = Zeroizing::new(source.read_unregistered().ok()??.trim().to_owned());
            (!secrets.key_appears_in(text.as_bytes()))
                .then(|| secrets.register(source.clone(), &text))?;
            Some(Part { text, secret: part.secret.clone() })
        };
        let parts = self.parts.iter().map(read).collect::<Option<_>>();
        parts
            .and_then(|parts| Self::new(self.name.clone(), self.scheme, parts, secrets))
            .unwrap_or(self)
    }
}

#[derive(Default)]
pub struct GivenHeaders {
    all: Mutex<Vec<Header>>,
    secrets: Arc<Secrets>,
}

impl GivenHeaders {
    pub(super) fn new(all: Vec<Header>, secrets: Arc<Secrets>) -> Self {
        Self { all: all.into(), secrets }
    }

    pub fn get(&self) -> HeaderMap {
        lock(&self.all).iter().map(|header| (header.name.clone(), header.value.clone())).collect()
    }

    pub async fn read_again(&self) {
        let (all, secrets) = (lock(&self.all).clone(), Arc::clone(&self.secrets));
        let read = move || all.into_iter().map(|header| header.renewed(&secrets)).collect();
        if let Ok(renewed) = tokio::task::spawn_blocking(read).await {
            *lock(&self.all) = renewed;
        }
    }
}
