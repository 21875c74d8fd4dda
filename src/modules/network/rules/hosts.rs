//! The entries of `hosts`.

use std::net::IpAddr;

use toml::Spanned;

use crate::domain::HostPort;
use crate::domain::address_class::{Class, class_of};
use crate::modules::network::host::{self, HTTP, HTTPS, LOCALHOST};
use crate::policy::{Context, Diagnostic, Effect, Glob, GlobSyntax, Pattern, PatternSyntax, Vars};

const FORM: &str = r#"write a name or an address, with a port unless it is 80 or 443: "*.example.com", "db.example:5432" or "[::1]:8080""#;

#[derive(Debug)]
pub struct Hosts;

#[derive(Debug)]
pub struct HostPattern {
    pub name: Name,
    port: Option<u16>,
    effect: Effect,
}

#[derive(Debug)]
pub enum Name {
    /// A name or an address, in its one spelling.
    Exact(String),
    /// In a `deny` it also covers addresses.
    Pattern(Glob),
}

impl HostPattern {
    /// `glob` reads a name that has a wildcard or a variable.
    pub fn parse(
        entry: &Spanned<String>,
        effect: Effect,
        glob: impl FnOnce(&str) -> Result<Glob, Diagnostic>,
    ) -> Result<Self, Diagnostic> {
        let never = |why| Diagnostic::never_matches(entry.span(), why).help(FORM);
        let text = entry.get_ref().as_str();
        // A colon may be inside an address or a placeholder, as in `[::1]` and `a-{n:int}.test`.
        let is_port = |rest: &str| !rest.split('{').next().unwrap_or_default().contains([']', '}']);
        let mut cuts =
            text.rmatch_indices(':').map(|(at, _)| (text.split_at(at).0, text.split_at(at + 1).1));
        let (name, port) = match cuts.find(|(_, rest)| is_port(rest)) {
            _ if text.contains('/') => {
                return Err(never("a host has no scheme, path or prefix length"));
            }
            Some((name, port)) => {
                let port = port.parse().ok().filter(|port| *port > 0);
                (name, Some(port.ok_or_else(|| never("a port is one number from 1 to 65535"))?))
            }
            None => (text, None),
        };
        if !name.contains(['*', '{']) {
            let exact = host::parse(&format!("{name}:1"), None)
                .ok_or_else(|| never("that is not a host"))?;
            return Ok(Self { name: Name::Exact(exact.host), port, effect });
        }
        let name = name.strip_suffix('.').unwrap_or(name);
        // It is the name with a `*` for each placeholder.
        let shape = Vec::from_iter(name.split(['{', '}']).step_by(2)).join("*");
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_*".contains(&it))
        };
        let is_numeric = shape.bytes().all(|byte| byte.is_ascii_digit() || b".*".contains(&byte));
        let name = match name {
            _ if is_numeric && shape.contains(char::is_numeric) => {
                return Err(never("a wildcard matches only names, so spell out each address"));
            }
            _ if !shape.split('.').all(is_label) => {
                return Err(never("that is not a host"));
            }
            _ => Name::Pattern(glob(&lowercase_outside_braces(name))?),
        };
        Ok(Self { name, port, effect })
    }

    /// Reads an entry of an `allow` again, with no role at hand. A variable stands for any text.
    pub fn of_allow(entry: &Spanned<String>) -> Result<Self, Diagnostic> {
        Self::parse(entry, Effect::Allow, |text| {
            Ok(Glob::wildcards(if text.contains('{') { "*" } else { text }))
        })
    }

    /// Returns the ports that an `allow` opens.
    pub fn ports(&self) -> Vec<u16> {
        self.port.map_or(vec![HTTP, HTTPS], |port| vec![port])
    }

    /// Returns the most special kind of address to which it may lead.
    pub fn reach(&self) -> Class {
        match &self.name {
            Name::Exact(host) if is_spelt_out(host) => Class::Special,
            Name::Exact(_) => Class::Private,
            Name::Pattern(_) => Class::Public,
        }
    }

    pub fn covers(&self, HostPort { host, port }: &HostPort, vars: &Vars) -> bool {
        let is_deny = self.effect == Effect::Deny;
        let is_usual = is_deny || [HTTP, HTTPS].contains(port);
        self.port.map_or(is_usual, |own| own == *port)
            && match &self.name {
                Name::Exact(own) => own == host,
                Name::Pattern(glob) => (is_deny || !is_spelt_out(host)) && glob.matches(host, vars),
            }
    }
}

/// A variable's name keeps its case.
fn lowercase_outside_braces(name: &str) -> String {
    let lower = |it: &str| if it.ends_with('}') { it.into() } else { it.to_ascii_lowercase() };
    name.split_inclusive(['{', '}']).map(lower).collect()
}

fn is_spelt_out(host: &str) -> bool {
    host == LOCALHOST || host.parse::<IpAddr>().is_ok()
}

impl PatternSyntax for Hosts {
    fn parse(
        &self,
        entry: &Spanned<String>,
        context: Context<'_>,
    ) -> Result<Box<dyn Pattern>, Diagnostic> {
        let glob =
            |text: &str| Glob::parse(&Spanned::new(entry.span(), text), GlobSyntax::Glob, context);
        Ok(Box::new(HostPattern::parse(entry, context.effect, glob)?))
    }

    /// A learned host counts as a pattern, and a corporate proxy would not check an address for us.
    fn entry_for(&self, value: &str) -> Option<String> {
        let to = host::parse(value, None).filter(|it| {
            !it.is_loopback() && it.ip().is_none_or(|it| class_of(it) == Class::Public)
        })?;
        Some(
            if [HTTP, HTTPS].contains(&to.port) { value.rsplit_once(':')?.0 } else { value }
                .to_owned(),
        )
    }

    fn normalize(&self, value: &str) -> Result<String, &'static str> {
        host::parse(value, Some(HTTPS))
            .map(|it| it.to_string())
            .ok_or("a host is NAME or NAME:PORT")
    }
}

impl Pattern for HostPattern {
    fn matches(&self, value: &str, vars: &Vars) -> bool {
        let read = value.rsplit_once(':').and_then(|(host, port)| {
            Some(HostPort { host: host.trim_matches(['[', ']']).into(), port: port.parse().ok()? })
        });
        read.map_or(self.effect == Effect::Deny, |to| self.covers(&to, vars))
    }

    fn variables(&self) -> Vec<&str> {
        if let Name::Pattern(glob) = &self.name { glob.variables().collect() } else { Vec::new() }
    }
}
