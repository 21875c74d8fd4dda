//! Where a value is kept, when it is not in the policy.

use std::env::{self, VarError};
use std::path::{Path, PathBuf};
use std::{fmt, io::ErrorKind};

use secrecy::zeroize::Zeroizing;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde::{Deserialize, de::value::MapAccessDeserializer};
use toml::Spanned;

use super::{Diagnostic, Source};
use crate::os::files;

const MAX_FILE_BYTES: usize = 16 << 10;
const EXPECTED: &str = r#"{ file = "PATH" } or { env = "NAME" }"#;

/// `{ file = … }` or `{ env = … }`, with `optional = true` if it may be absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretSource {
    place: Place,
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Place {
    File(PathBuf),
    Env(String),
}

impl SecretSource {
    pub fn in_file(path: PathBuf) -> Self {
        Self { place: Place::File(path), optional: false }
    }

    pub fn in_variable(name: String) -> Self {
        Self { place: Place::Env(name), optional: false }
    }

    #[must_use]
    pub fn resolved(mut self, source: &Source) -> Self {
        if let Place::File(path) = &mut self.place {
            *path = source.resolve(path);
        }
        self
    }

    pub fn file(&self) -> Option<&Path> {
        if let Place::File(path) = &self.place { Some(path) } else { None }
    }

    pub fn variable(&self) -> Option<&str> {
        if let Place::Env(name) = &self.place { Some(name) } else { None }
    }

    /// Returns a warning if it is a file that every user can read.
    pub fn exposure(source: &Spanned<Self>) -> Option<Diagnostic> {
        let message = format!("every user can read {}; run `chmod 600` on it", source.get_ref());
        let is_exposed = source.get_ref().file().is_some_and(files::anyone_can_read);
        is_exposed.then(|| Diagnostic::at(source, message).exposure())
    }

    pub fn is_unset_variable(&self) -> bool {
        self.variable().is_some_and(|name| env::var_os(name).is_none_or(|value| value.is_empty()))
    }

    /// Returns the text, or `None` if it is optional and absent or blank. Modules do not call
    /// this: they ask their `Host`, which registers the secret.
    pub fn read_unregistered(&self) -> Result<Option<Zeroizing<String>>, String> {
        let text = match &self.place {
            Place::File(path) => match files::read_text(path, MAX_FILE_BYTES) {
                Err(error) if self.optional && error.kind() == ErrorKind::NotFound => None,
                read => Some(read.map_err(|error| format!("cannot read {self}: {error}"))?),
            },
            Place::Env(name) => match env::var(name) {
                Ok(text) => Some(Zeroizing::new(text)),
                Err(VarError::NotPresent) if self.optional => None,
                Err(VarError::NotPresent) => return Err(format!("{self} is not set")),
                Err(VarError::NotUnicode(_)) => return Err(format!("{self} is not UTF-8 text")),
            },
        };
        match text.filter(|text| !text.trim().is_empty()) {
            None if !self.optional => Err(format!("{self} is empty")),
            text => Ok(text),
        }
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::File(path) => write!(f, "the file {}", path.display()),
            Place::Env(name) => write!(f, "the variable {name}"),
        }
    }
}

impl<'de> Deserialize<'de> for SecretSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NeverLiteral)
    }
}

/// Serde's own refusal of a literal would quote it.
struct NeverLiteral;

impl<'de> Visitor<'de> for NeverLiteral {
    type Value = SecretSource;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<SecretSource, E> {
        Err(E::custom(format!("this value does not belong in the policy; write {EXPECTED}")))
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<SecretSource, E> {
        self.visit_str("")
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<SecretSource, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Spec {
            file: Option<PathBuf>,
            env: Option<String>,
            #[serde(default)]
            optional: bool,
        }
        let spec = Spec::deserialize(MapAccessDeserializer::new(members))?;
        let place = match (spec.file, spec.env) {
            (Some(path), None) => Place::File(path),
            (None, Some(name)) => Place::Env(name),
            _ => return Err(A::Error::custom(format!("expected either {EXPECTED}"))),
        };
        Ok(SecretSource { place, optional: spec.optional })
    }
}
