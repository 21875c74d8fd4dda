//! What a server is given: its command and variables, or its URL and headers.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use secrecy::zeroize::Zeroizing;

use super::endpoint::{Launch, Remote};
use crate::policy::{Diagnostic, SecretSource, Table};
use crate::server::{Host, Redactor};
use crate::vault::HOLDS_THE_KEY;

/// We set these, and all that begin with `mcp-`.
const OUR_HEADERS: [&str; 6] =
    ["host", "accept", "content-type", "content-length", "transfer-encoding", "connection"];

/// Reads the values that a server is given, and remembers which are secret.
pub struct Values<'a, 'h> {
    pub host: &'a mut Host<'h>,
    pub redactor: Redactor,
    pub secrets: Vec<SecretSource>,
}

impl Values<'_, '_> {
    /// Reads a string or a reference. A reference is a secret unless it says `public = true`.
    fn read(&mut self, mut table: Table<'_>) -> Result<Option<Zeroizing<String>>, Diagnostic> {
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

    pub fn launch(
        &mut self,
        command: Table<'_>,
        env: Option<Table<'_>>,
        logs_stderr: bool,
    ) -> Result<Launch, Diagnostic> {
        let policy = command.source();
        let not_a_list =
            Diagnostic::new(Some(command.span()), "expected a program and its arguments")
                .help(r#"there is no shell; write each word on its own: ["node", "server.js"]"#);
        let mut words = Vec::new();
        for word in command.into_items().ok_or_else(|| not_a_list.clone())? {
            words.extend(self.read(word)?.map(|word| word.to_string()));
        }
        let (program, arguments) =
            words.split_first().filter(|(program, _)| !program.is_empty()).ok_or(not_a_list)?;
        let is_path = program.contains(std::path::is_separator);
        let program = if is_path { policy.resolve(program.as_ref()) } else { program.into() };
        let mut environment = Vec::new();
        for (name, value) in env.map(Table::into_named).transpose()?.unwrap_or_default() {
            if name.get_ref().is_empty() || name.get_ref().contains(['=', '\0']) {
                return Err(Diagnostic::at(&name, "this cannot be a variable's name"));
            }
            environment.extend(self.read(value)?.map(|value| (name.into_inner(), value)));
        }
        Ok(Launch { program, arguments: arguments.to_vec(), environment, logs_stderr })
    }

    pub fn remote(
        &mut self,
        url: Table<'_>,
        bearer: Option<Table<'_>>,
        given: Option<Table<'_>>,
    ) -> Result<Remote, Diagnostic> {
        let span = url.span();
        let text = self.read(url)?.unwrap_or_default();
        let url = text.parse().map_err(|why: &str| Diagnostic::new(Some(span), why))?;
        let mut headers = HeaderMap::new();
        if let Some(bearer) = bearer {
            headers.extend(self.header(AUTHORIZATION, bearer, "Bearer ")?);
        }
        for (written, value) in given.map(Table::into_named).transpose()?.unwrap_or_default() {
            let at = |message| Diagnostic::at(&written, message);
            let name = written.get_ref().parse::<HeaderName>();
            let name = name.map_err(|_| at("this is not a header's name"))?;
            let is_ours = name.as_str().starts_with("mcp-") || OUR_HEADERS.contains(&name.as_str());
            if is_ours || headers.contains_key(&name) {
                return Err(at("this header is set already"));
            }
            headers.extend(self.header(name, value, "")?);
        }
        Ok(Remote { url, headers })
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
