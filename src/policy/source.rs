//! The policy file's text, and diagnostics shown against it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use sha2::{Digest, Sha256};

use super::{Diagnostic, Diagnostics};
use crate::domain::text::{mask_secrets, printable};
use crate::os::files;

/// In some paths this stands for our own working directory.
pub const WORKING_FOLDER: &str = "{cwd}";

const MAX_POLICY_BYTES: usize = 4 << 20;
const MAX_SHOWN: usize = 20;
/// The renderer takes many times the size of the lines that it is given.
const MAX_EXCERPT_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub struct Source {
    path: PathBuf,

    text: String,
    /// A parsed document borrows from this, so it lives here.
    pub(super) outline: OnceLock<String>,
}

impl Source {
    /// An error is a finished report, like those of [`Self::render`].
    pub fn read(path: &Path) -> Result<Self, String> {
        let shown = path.display();
        let cannot = |error| printable(&format!("error: cannot read the policy {shown}: {error}"));
        let text = files::read_text(path, MAX_POLICY_BYTES).map_err(cannot)?;
        Ok(Self::new(&std::path::absolute(path).map_err(cannot)?, text.to_string()))
    }

    pub fn new(path: &Path, text: String) -> Self {
        Self { path: path.to_owned(), text, outline: OnceLock::new() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns enough of the text's SHA-256 to tell policies apart.
    pub fn digest(&self) -> String {
        hex::encode(Sha256::digest(&self.text).split_at(8).0)
    }

    pub fn resolve(&self, path: &Path) -> PathBuf {
        files::resolve(self.folder(), path)
    }

    /// Returns the diagnostics in file order, with excerpts from which secrets are starred out.
    pub fn render(&self, diagnostics: &Diagnostics) -> String {
        let mut all: Vec<&Diagnostic> = diagnostics.iter().collect();
        all.sort_by_key(|one| (!one.is_error, one.span.as_ref().map(|span| span.start)));
        let mut report: Vec<String> =
            all.iter().take(MAX_SHOWN).map(|one| self.render_one(one)).collect();
        if diagnostics.count() > MAX_SHOWN {
            report.push(format!("and {} more", diagnostics.count() - MAX_SHOWN));
        }
        report.join("\n\n")
    }

    /// Returns the errors on one line, with no excerpt.
    pub fn summarise(&self, diagnostics: &Diagnostics) -> String {
        let errors = diagnostics.iter().filter(|one| one.is_error).take(MAX_SHOWN);
        let describe = |one: &Diagnostic| match one.remedy() {
            Some(remedy) => format!("{}; {remedy}", self.locate(one)),
            None => self.locate(one),
        };
        errors.map(describe).collect::<Vec<_>>().join(". ")
    }

    /// Returns the message, after its line's number.
    pub fn locate(&self, Diagnostic { span, message, .. }: &Diagnostic) -> String {
        match span.as_ref().and_then(|span| self.line_at(span.start)) {
            Some(line) => format!("line {line}: {message}"),
            None => message.clone(),
        }
    }

    /// Returns the masked lines that hold the span, and its place in them, unless they are too long.
    fn excerpt(&self, span: Range<usize>) -> Option<(String, Range<usize>)> {
        let (before, after) = (self.text.get(..span.start)?, self.text.get(span.end..)?);
        // At the very end of the file, the last line is shown.
        let before =
            before.strip_suffix('\n').filter(|_| span.start == self.text.len()).unwrap_or(before);
        let start = before.rfind('\n').map_or(0, |at| at + 1);
        let end = after.find('\n').map_or(self.text.len(), |at| span.end + at + 1);
        let lines = self.text.get(start..end).filter(|lines| lines.len() <= MAX_EXCERPT_BYTES)?;
        let (lines, place) =
            (mask_literals(&mask_secrets(lines)), span.start - start..span.end - start);
        lines.get(place.clone()).is_some().then_some((lines, place))
    }

    fn line_at(&self, offset: usize) -> Option<usize> {
        self.text.get(..offset).map(|before| before.matches('\n').count() + 1)
    }

    fn render_one(&self, diagnostic: &Diagnostic) -> String {
        let level = if diagnostic.is_error { Level::ERROR } else { Level::WARNING };
        let path = printable(&self.path.to_string_lossy());
        let mut group = Group::with_title(level.primary_title(printable(&diagnostic.message)));
        let start = diagnostic.span.as_ref().map(|span| span.start);
        group = match (start, diagnostic.span.clone().and_then(|span| self.excerpt(span))) {
            (Some(start), Some((lines, place))) => {
                let first = self.line_at(start - place.start).unwrap_or(1);
                let snippet = Snippet::source(lines).line_start(first).path(path);
                group.element(snippet.annotation(AnnotationKind::Primary.span(place)))
            }
            _ => match start.and_then(|start| self.line_at(start)) {
                Some(line) => group.element(Origin::path(path).line(line)),
                None => group.element(Origin::path(path)),
            },
        };
        if let Some(help) = &diagnostic.help {
            group = group.element(Level::HELP.message(printable(help)));
        }
        Renderer::plain().render(&[group])
    }
}

/// These have no shape to know them by, so what follows the word goes, unless it is a table.
/// So does a URL that could hold a credential.
fn mask_literals(text: &str) -> String {
    const WORDS: [&str; 6] =
        ["passphrase", "password", "bearer", "authorization", "api-key", "-token"];
    const URL_KEYS: [&str; 3] = ["url", "relay", "proxy"];
    let mask_line = |line: &str| {
        let lower = line.to_ascii_lowercase();
        let in_url = lower.split_once("://").filter(|(_, rest)| rest.contains(['@', '?']));
        let ends = WORDS.iter().filter_map(|word| Some(lower.find(word)? + word.len()));
        let in_url = in_url.filter(|(key, _)| URL_KEYS.iter().any(|it| key.contains(it)));
        let end = ends.chain(in_url.map(|(key, _)| key.len())).min();
        let (before, after) = end.and_then(|end| line.split_at_checked(end)).unwrap_or((line, ""));
        if after.trim_start_matches([' ', '\t', '=', '"']).starts_with('{') {
            return line.to_owned();
        }
        let hidden = |byte| if b" =\r\n".contains(&byte) { char::from(byte) } else { '*' };
        before.chars().chain(after.bytes().map(hidden)).collect()
    };
    text.split_inclusive('\n').map(mask_line).collect()
}
