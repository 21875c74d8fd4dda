//! Resource URIs. Only one spelling of each is let through.

use percent_encoding::percent_decode_str;
use toml::Spanned;
use url::Url;

use super::glob::{Glob, GlobSyntax, Piece};
use super::pattern::{Context, Pattern, PatternSyntax};
use super::place::Place;
use super::template;
use crate::domain::text::fold_case;
use crate::policy::{Diagnostic, Effect, VarType, Vars};

#[derive(Debug)]
pub struct Uris;

#[derive(Debug)]
struct UriPattern {
    effect: Effect,
    /// `None` stands for `"*"`, which is every URI.
    pattern: Option<Place>,
}

impl PatternSyntax for Uris {
    fn parse(
        &self,
        written: &Spanned<String>,
        context: Context<'_>,
    ) -> Result<Box<dyn Pattern>, Diagnostic> {
        let (text, effect) = (written.get_ref(), context.effect);
        if matches!(text.as_str(), "*" | "**") {
            return Ok(Box::new(UriPattern { effect, pattern: None }));
        }
        let parse =
            |text: &str| Glob::parse(&Spanned::new(written.span(), text), GlobSyntax::Uri, context);
        let never = |why| Diagnostic::never_matches(written.span(), why);
        let pattern = parse(text)?;
        let pattern = match effect {
            Effect::Allow if !could_be_canonical(&pattern) => {
                return Err(never("it is not a URI in canonical form").help(CANONICAL_FORM));
            }
            Effect::Allow => pattern,
            Effect::Deny if !text.contains(':') && !text.starts_with("**") => {
                let error = never("a URI is matched whole, with its scheme");
                return Err(error.help("begin it with SCHEME:// or **/"));
            }
            Effect::Deny => pattern.respelt(|text| fold_case(&decode(text))),
        };
        Ok(Box::new(UriPattern { effect, pattern: Some(Place::new(pattern, text, parse)) }))
    }

    fn objection(&self, uri: &str) -> Option<String> {
        (!is_canonical(uri)).then(|| format!("The URI is not in canonical form: {CANONICAL_FORM}."))
    }
}

impl Pattern for UriPattern {
    fn variables(&self) -> Vec<&str> {
        self.pattern.iter().flat_map(|place| place.written.variables()).collect()
    }

    fn matches(&self, uri: &str, vars: &Vars) -> bool {
        let Some(place) = &self.pattern else {
            return self.effect == Effect::Deny || is_canonical(uri);
        };
        let matches = |text: &str| place.written.matches(text, vars);
        if self.effect == Effect::Allow {
            return matches(uri) && is_canonical(uri);
        }
        // Many servers ignore a query, a fragment and a final slash, and all of them decode.
        let unfragmented = uri.split('#').next().unwrap_or_default();
        let path = unfragmented.split('?').next().unwrap_or_default();
        let readings = [uri, unfragmented, path, path.trim_end_matches('/')];
        readings.into_iter().any(|text| matches(&decode(text))) || place.is_reached_by(uri, vars)
    }

    fn matches_template(&self, template: &str, vars: &Vars) -> bool {
        match (&self.pattern, self.effect) {
            _ if !template.contains('{') => self.matches(template, vars),
            (_, Effect::Deny) => self.matches(&template::sample(template), vars),
            (pattern, Effect::Allow) => {
                has_plain_path(template)
                    && pattern
                        .as_ref()
                        .is_none_or(|p| template::overlaps(template, &p.written, vars))
            }
        }
    }
}

const CANONICAL_FORM: &str = "it needs a lower-case scheme and upper-case escapes, and has no \
    space, `.`, `..` or repeated slash, and no escaped letter, digit, `.`, `/`, `\\` or `%`";

/// Decodes all but the two escapes that would then end the path for a `**`.
fn decode(text: &str) -> String {
    let kept = text.replace("%3F", "%253F").replace("%3f", "%253f").replace("%23", "%2523");
    percent_decode_str(&kept).decode_utf8_lossy().into_owned()
}

/// Tries two kinds of value in each place, since a scheme takes no number and a port no letter.
fn could_be_canonical(pattern: &Glob) -> bool {
    ["a", "1"].into_iter().any(|filler| {
        let fill = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Variable(_, VarType::OneOf(all)) => all.first().cloned().unwrap_or_default(),
            Piece::Folders(_) => format!("{filler}/"),
            Piece::Below(_) => format!("/{filler}"),
            _ => filler.to_owned(),
        };
        let sample: String = pattern.pieces.iter().map(fill).collect();
        let may_hold_scheme =
            matches!(pattern.pieces.first(), Some(Piece::Run("?#") | Piece::Folders(_)));
        is_canonical(&sample) || may_hold_scheme && is_canonical(&format!("a:{sample}"))
    })
}

fn is_canonical(uri: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !br#""<>\^`{|}"#.contains(&byte);
    let is_plain = |url: Url| {
        let respells_host =
            url.authority().contains('@') || url.host_str().is_some_and(|host| host.ends_with('.'));
        (url.as_str() == uri || url.as_str().strip_suffix('/') == Some(uri))
            && !(url.is_special() && respells_host)
    };
    uri.bytes().all(is_allowed)
        && uri.split('%').skip(1).all(starts_with_needed_escape)
        && percent_decode_str(uri).decode_utf8().is_ok()
        && (!uri.starts_with("file:") || uri.starts_with("file:///"))
        && has_plain_path(uri)
        && Url::parse(uri).is_ok_and(is_plain)
}

/// An escape is upper-case hex, for a byte that is not plain, a separator, a control or a further escape.
fn starts_with_needed_escape(after_percent: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit() || ('A'..='F').contains(&c);
    let digits = after_percent.get(..2).filter(|digits| digits.chars().all(is_digit));
    digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()).is_some_and(|byte| {
        !byte.is_ascii_alphanumeric() && !byte.is_ascii_control() && !br"-._~/\%".contains(&byte)
    })
}

/// Refuses a dot segment anywhere, since a server may take a host or a query value for a path too.
fn has_plain_path(uri: &str) -> bool {
    let rest = uri.split_once(':').map_or(uri, |(_, rest)| rest);
    let path = rest.split(['?', '#']).next().unwrap_or_default();
    let decoded = percent_decode_str(rest).decode_utf8_lossy();
    let mut segments = decoded.split(['/', '?', '#', ';', '=', '&']).map(str::trim);
    !path.strip_prefix("//").unwrap_or(path).contains("//")
        && !segments.any(|segment| matches!(segment, "." | ".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_uris_are_canonical() {
        for uri in [
            "file:///srv/my%20notes/caf%C3%A9.md",
            "file:///C:/notes/",
            "https://example.com",
            "demo://resource/dynamic/text/1",
            "notes://a/batch?after=0&limit=12",
            "urn:isbn:0451450523",
            "ui://Widget/index.html#top",
        ] {
            assert!(is_canonical(uri), "{uri}");
        }
    }

    #[test]
    fn a_second_spelling_is_not() {
        let spellings = r"a://h/x/../y a://h/./y a://../y a://h/%2e%2e/y a://h/%2E%2E/y a://h/x%2Fy
            a://h/%252e a://h/x\y a://h//y a://h/%41 a://h/%c3%a9 a://h/%C0%AE a://h/%00 a://h/é
            A://h/y file:/y file://localhost/y https://H/y https://h:443/y a://h/..;/y a://h/%
            a://h/y?p=../z a://h/..%20/y /y https://u@h/y https://h./y";
        for uri in spellings.split_whitespace().chain(["a://h/x y", "a://h/y\n", ""]) {
            assert!(!is_canonical(uri), "{uri}");
        }
    }
}
