//! The entries of `requests`: a method or `*`, and a path.

use toml::Spanned;

use crate::modules::network::{git::route, path};
use crate::policy::{
    Context, Diagnostic, Effect, Glob, GlobSyntax, Pattern, PatternSyntax, Uris, Vars,
};

const FORM: &str =
    r#"write a method in upper case or `*`, a space and a path: "GET /repos/acme/**""#;
/// With these a server echoes the request, credential and all, or opens a tunnel.
pub const REFUSED_METHODS: [&str; 3] = ["TRACE", "TRACK", "CONNECT"];
/// A `deny` takes a path for part of a URL, so that it fires on any reading of it.
const ORIGIN: &str = "http://api";

#[derive(Debug)]
pub struct Requests;

#[derive(Debug)]
struct RequestPattern {
    method: Option<String>,
    /// One for each reading of an escaped slash.
    paths: Vec<Box<dyn Pattern>>,
    effect: Effect,
}

#[derive(Debug)]
struct AllowedPath(Glob);

pub fn is_method(text: &str) -> bool {
    (1..=32).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-')
}

impl PatternSyntax for Requests {
    fn parse(
        &self,
        entry: &Spanned<String>,
        context: Context<'_>,
    ) -> Result<Box<dyn Pattern>, Diagnostic> {
        let never = |why| Diagnostic::never_matches(entry.span(), why).help(FORM);
        let (method, written) = match entry.get_ref().split_whitespace().collect::<Vec<_>>()[..] {
            ["*"] => ("*", "/**"),
            [method, path] if (method == "*" || is_method(method)) && path.starts_with('/') => {
                (method, path)
            }
            _ => return Err(never("that is not a method and a path")),
        };
        let effect = context.effect;
        if effect == Effect::Allow && REFUSED_METHODS.contains(&method) {
            return Err(never("this method is always refused"));
        }
        if written.contains('?') {
            return Err(never("the query is not matched, so leave it out"));
        }
        // Braces hold variables here, so they stay as they are.
        let canonical =
            path::canonical(written).map_err(never)?.replace("%7B", "{").replace("%7D", "}");
        let first = path::for_rules(&canonical);
        let parse = |text: String| -> Result<Box<dyn Pattern>, Diagnostic> {
            match effect {
                Effect::Deny => {
                    Uris.parse(&Spanned::new(entry.span(), format!("{ORIGIN}{text}")), context)
                }
                Effect::Allow => {
                    let glob =
                        Glob::parse(&Spanned::new(entry.span(), text), GlobSyntax::Glob, context)?;
                    Ok(Box::new(AllowedPath(glob)))
                }
            }
        };
        let paths = path::other_reading(&first).into_iter().chain([first]).map(parse);
        let method = (method != "*").then(|| method.to_owned());
        Ok(Box::new(RequestPattern { method, paths: paths.collect::<Result<_, _>>()?, effect }))
    }

    fn normalize(&self, value: &str) -> Result<String, &'static str> {
        let parts = value.trim().split_once(' ').filter(|(method, _)| is_method(method));
        let (method, target) =
            parts.ok_or(r#"a request is a method in upper case and a path: "GET /user""#)?;
        let path = path::canonical(target.trim().split('?').next().unwrap_or_default())?;
        Ok(format!("{method} {}", path::for_rules(&path)))
    }

    /// An entry cannot spell an escaped brace, so any segment is taken in the place of one that has it.
    fn entry_for(&self, value: &str) -> Option<String> {
        let spell = |segment: &str| {
            if segment.contains("%7B") || segment.contains("%7D") {
                "*".into()
            } else {
                Glob::escape(segment)
            }
        };
        Some(Vec::from_iter(value.split('/').map(spell)).join("/"))
    }

    fn other_reading(&self, value: &str) -> Option<String> {
        path::other_reading(value)
    }

    fn objection(&self, value: &str) -> Option<String> {
        objection(value).map(str::to_owned)
    }
}

/// Says why no entry of `requests` can allow it, if that is so.
pub fn objection(request: &str) -> Option<&'static str> {
    match request.split_once(' ')? {
        (method, _) if REFUSED_METHODS.contains(&method) => Some("This method is always refused."),
        (_, path) if route::is_git(path) => Some(
            "This is one of git's routes, which only `repos` and `git` open, and only as git spells them.",
        ),
        _ => None,
    }
}

impl Pattern for RequestPattern {
    fn matches(&self, value: &str, vars: &Vars) -> bool {
        let (method, path) = value.split_once(' ').unwrap_or_default();
        let covers = |text: &str| self.paths.iter().any(|pattern| pattern.matches(text, vars));
        let is_named = |method| self.method.as_ref().is_none_or(|own| own == method);
        match self.effect {
            Effect::Allow => is_named(method) && covers(path) && objection(value).is_none(),
            // Servers answer a HEAD with the code for a GET.
            Effect::Deny => {
                (is_named(method) || method == "HEAD" && is_named("GET"))
                    && covers(&format!("{ORIGIN}{path}"))
            }
        }
    }

    fn variables(&self) -> Vec<&str> {
        self.paths.iter().flat_map(|path| path.variables()).collect()
    }
}

impl Pattern for AllowedPath {
    fn matches(&self, path: &str, vars: &Vars) -> bool {
        self.0.matches(path, vars)
    }

    fn variables(&self) -> Vec<&str> {
        self.0.variables().collect()
    }
}
