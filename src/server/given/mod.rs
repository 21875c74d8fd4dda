//! Reading the values that an upstream is given, and remembering which are secret.

mod headers;

use http::HeaderName;
use http::header::AUTHORIZATION;
use secrecy::zeroize::Zeroizing;
use sha2::{Digest, Sha256};

pub use headers::GivenHeaders;

use super::{host::Host, redactor::Redactor};
use crate::policy::{Diagnostic, SecretSource, Table};
use crate::vault::HOLDS_THE_KEY;
use headers::{Header, Part, Scheme, joined};

/// These frame a request, so only we set them.
const OUR_HEADERS: [&str; 4] = ["host", "content-length", "transfer-encoding", "connection"];

pub struct Given<'a, 'h> {
    pub host: &'a mut Host<'h>,
    /// It knows only the secrets that were read here.
    pub redactor: Redactor,
    pub secrets: Vec<SecretSource>,
    /// It covers each value that was read, so that a reload can tell whether one has changed.
    pub digest: Sha256,
    headers: Vec<Header>,
}

impl<'a, 'h> Given<'a, 'h> {
    pub fn new(host: &'a mut Host<'h>) -> Self {
        let (redactor, secrets, digest, headers) = Default::default();
        Self { host, redactor, secrets, digest, headers }
    }

    /// Reads a string, a reference, or a `join` of those. A reference is a secret unless it says
    /// `public = true`. Returns `None` if an optional one is absent.
    pub fn read(&mut self, table: Table<'_>) -> Result<Option<Zeroizing<String>>, Diagnostic> {
        Ok(self.read_parts(table)?.as_deref().map(joined))
    }

    fn read_parts(&mut self, table: Table<'_>) -> Result<Option<Vec<Part>>, Diagnostic> {
        let span = table.span();
        let at = |message: &str| Diagnostic::new(Some(span.clone()), message);
        let items = match table.get("join") {
            Some(list) => {
                table.check_keys(["join"].into_iter())?;
                list.into_list("expected a list of strings and references")?
            }
            None => vec![table],
        };
        let parts =
            items.into_iter().map(|item| self.read_part(item)).collect::<Result<Vec<_>, _>>()?;
        let Some(parts) = parts.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        let text = joined(&parts);
        self.digest.update(Sha256::digest(&text));
        match self.host.secrets.key_appears_in(text.as_bytes()) {
            true => Err(at(HOLDS_THE_KEY)),
            false if text.contains('\0') => Err(at("this holds a NUL")),
            false => Ok(Some(parts)),
        }
    }

    fn read_part(&mut self, mut table: Table<'_>) -> Result<Option<Part>, Diagnostic> {
        if !table.is_table() {
            let text = table.decode::<String>().map_err(|error| error.help("put it in quotes"))?;
            return Ok(Some(Part { text: text.into(), secret: None }));
        }
        let is_public = table.take("public").map(Table::decode).transpose()? == Some(true);
        let (policy, default) = (table.source(), table.take("default"));
        let mut source: toml::Spanned<SecretSource> = table.decode()?;
        source.get_mut().optional |= default.is_some();
        let text = if is_public { self.host.setting(&source) } else { self.host.secret(&source) };
        let Some(text) = text? else { return default.map_or(Ok(None), |it| self.read_part(it)) };
        let secret = (!is_public).then(|| source.into_inner().resolved(policy));
        if let Some(source) = &secret {
            self.redactor.add_with_all_parts(&text);
            self.secrets.push(source.clone());
        }
        Ok(Some(Part { text, secret }))
    }

    /// `is_reserved` says which other headers the policy may not set.
    pub fn add_headers(
        &mut self,
        bearer: Option<Table<'_>>,
        given: Option<Table<'_>>,
        is_reserved: impl Fn(&str) -> bool,
    ) -> Result<(), Diagnostic> {
        bearer.map_or(Ok(()), |it| self.add_header(AUTHORIZATION, it, Scheme::Bearer))?;
        for (written, value) in given.map(Table::into_named).transpose()?.unwrap_or_default() {
            let at = |message| Diagnostic::at(&written, message);
            let name = written.get_ref().parse::<HeaderName>();
            let name = name.map_err(|_| at("this is not a header's name"))?;
            let is_ours = is_reserved(name.as_str()) || OUR_HEADERS.contains(&name.as_str());
            if is_ours || self.has_header(&name) {
                return Err(at("this header is set already"));
            }
            self.add_header(name, value, Scheme::None)?;
        }
        Ok(())
    }

    pub fn has_header(&self, name: &HeaderName) -> bool {
        self.headers.iter().any(|header| header.name == name)
    }

    fn add_header(
        &mut self,
        name: HeaderName,
        value: Table<'_>,
        scheme: Scheme,
    ) -> Result<(), Diagnostic> {
        let invalid = value.error("a header's value is one line of plain text");
        if name == AUTHORIZATION && !value.is_table() {
            return value.decode::<SecretSource>().map(drop);
        }
        let Some(parts) = self.read_parts(value)? else { return Ok(()) };
        self.headers.push(Header::new(name, scheme, parts, &self.host.secrets).ok_or(invalid)?);
        Ok(())
    }

    /// Adds the `Authorization` header for a user and a password.
    pub fn add_basic(&mut self, user: Table<'_>, password: Table<'_>) -> Result<(), Diagnostic> {
        let invalid = user.error("a user's name has no `:`");
        password.clone().decode::<SecretSource>()?;
        let Some((mut parts, password)) = self.read_parts(user)?.zip(self.read_parts(password)?)
        else {
            return Ok(());
        };
        let is_plain = !joined(&parts).contains(':');
        parts.extend(
            [Part { text: ":".to_owned().into(), secret: None }].into_iter().chain(password),
        );
        let header = Header::new(AUTHORIZATION, Scheme::Basic, parts, &self.host.secrets);
        self.headers.push(header.filter(|_| is_plain).ok_or(invalid)?);
        Ok(())
    }

    pub fn take_headers(&mut self) -> GivenHeaders {
        GivenHeaders::new(std::mem::take(&mut self.headers), self.host.secrets.clone())
    }
}
