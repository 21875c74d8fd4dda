//! Reading the values that an upstream is given, and remembering which are secret.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use secrecy::zeroize::Zeroizing;

use super::{host::Host, redactor::Redactor};
use crate::policy::{Diagnostic, SecretSource, Table};
use crate::vault::HOLDS_THE_KEY;

/// These frame a request, so only we set them.
const OUR_HEADERS: [&str; 4] = ["host", "content-length", "transfer-encoding", "connection"];

pub struct Given<'a, 'h> {
    pub host: &'a mut Host<'h>,
    /// It knows only the secrets that were read here.
    pub redactor: Redactor,
    pub secrets: Vec<SecretSource>,
}

impl<'a, 'h> Given<'a, 'h> {
    pub fn new(host: &'a mut Host<'h>) -> Self {
        Self { host, redactor: Redactor::default(), secrets: Vec::new() }
    }

    /// Reads a string or a reference. A reference is a secret unless it says `public = true`.
    pub fn read(&mut self, mut table: Table<'_>) -> Result<Option<Zeroizing<String>>, Diagnostic> {
        let (span, policy) = (table.span(), table.source());
        let at = |message: &str| Diagnostic::new(Some(span.clone()), message);
        let text = if table.is_table() {
            let is_public = table.take("public").map(Table::decode).transpose()? == Some(true);
            let source = table.decode()?;
            let text =
                if is_public { self.host.setting(&source) } else { self.host.secret(&source) };
            let Some(text) = text? else { return Ok(None) };
            if !is_public {
                self.redactor.add_with_all_parts(&text);
                self.secrets.push(source.into_inner().resolved(policy));
            }
            text
        } else {
            table.decode::<String>().map_err(|error| error.help("put it in quotes"))?.into()
        };
        match self.host.secrets.key_appears_in(text.as_bytes()) {
            true => Err(at(HOLDS_THE_KEY)),
            false if text.contains('\0') => Err(at("this holds a NUL")),
            false => Ok(Some(text)),
        }
    }

    /// `is_reserved` says which other headers the policy may not set.
    pub fn headers(
        &mut self,
        bearer: Option<Table<'_>>,
        given: Option<Table<'_>>,
        is_reserved: impl Fn(&str) -> bool,
    ) -> Result<HeaderMap, Diagnostic> {
        let mut headers = HeaderMap::new();
        if let Some(bearer) = bearer {
            headers.extend(self.header(AUTHORIZATION, bearer, "Bearer ")?);
        }
        for (written, value) in given.map(Table::into_named).transpose()?.unwrap_or_default() {
            let at = |message| Diagnostic::at(&written, message);
            let name = written.get_ref().parse::<HeaderName>();
            let name = name.map_err(|_| at("this is not a header's name"))?;
            let is_ours = is_reserved(name.as_str()) || OUR_HEADERS.contains(&name.as_str());
            if is_ours || headers.contains_key(&name) {
                return Err(at("this header is set already"));
            }
            headers.extend(self.header(name, value, "")?);
        }
        Ok(headers)
    }

    fn header(
        &mut self,
        name: HeaderName,
        value: Table<'_>,
        scheme: &str,
    ) -> Result<Option<(HeaderName, HeaderValue)>, Diagnostic> {
        let invalid =
            Diagnostic::new(Some(value.span()), "a header's value is one line of plain text");
        if name == AUTHORIZATION && !value.is_table() {
            return value.decode::<SecretSource>().map(|_| None);
        }
        let Some(text) = self.read(value)? else { return Ok(None) };
        let text = Zeroizing::new([scheme, text.strip_prefix(scheme).unwrap_or(&text)].concat());
        let mut value = HeaderValue::from_str(&text).map_err(|_| invalid)?;
        value.set_sensitive(true);
        Ok(Some((name, value)))
    }
}
