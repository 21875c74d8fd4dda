//! What is wrong with a policy, and where.

use std::ops::Range;

use toml::Spanned;

use crate::domain::text::suggest;

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// Of further errors, and of further warnings, only the number is kept.
const MAX_KEPT: usize = 200;
const MAX_HELP_LEN: usize = 4 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub(super) is_error: bool,
    is_exposure: bool,
    pub(super) span: Option<Range<usize>>,
    pub(super) message: String,
    pub(super) help: Option<String>,
}

impl Diagnostic {
    pub fn new(span: Option<Range<usize>>, message: impl Into<String>) -> Self {
        Self { is_error: true, is_exposure: false, span, message: message.into(), help: None }
    }

    pub fn at<T>(place: &Spanned<T>, message: impl Into<String>) -> Self {
        Self::new(Some(place.span()), message)
    }

    pub fn never_matches(span: Range<usize>, why: &str) -> Self {
        Self::new(Some(span), format!("this rule can never match: {why}"))
    }

    /// Returns "unknown WHAT `name`", with the nearest of the known names.
    pub fn unknown<'a>(
        what: &str,
        name: &Spanned<impl AsRef<str>>,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let given = name.get_ref().as_ref();
        Self::at(name, format!("unknown {what} `{given}`")).help(suggest(given, known))
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        // A list of choices can be as long as the policy.
        let help = help.into();
        Self { help: Some(help.split_at(help.floor_char_boundary(MAX_HELP_LEN)).0.into()), ..self }
    }

    /// Makes it a warning that a file's mode gives away a secret, or the policy.
    #[must_use]
    pub fn exposure(self) -> Self {
        Self { is_exposure: true, ..self.warning() }
    }

    pub fn is_exposure(&self) -> bool {
        self.is_exposure
    }

    pub fn is_error(&self) -> bool {
        self.is_error
    }

    pub fn remedy(&self) -> Option<&str> {
        self.help.as_deref()
    }

    #[must_use]
    pub fn warning(self) -> Self {
        Self { is_error: false, ..self }
    }
}

impl From<toml::de::Error> for Diagnostic {
    /// Serde reports in its own terms, and only as text.
    fn from(error: toml::de::Error) -> Self {
        let (span, text) = (error.span(), error.message());
        for (prefix, what) in [("unknown field `", "key"), ("unknown variant `", "value")] {
            let rest = text.strip_prefix(prefix).unwrap_or_default();
            if let Some((given, known)) = rest.split_once('`') {
                let help = suggest(given, known.split('`').skip(1).step_by(2));
                return Self::new(span, format!("unknown {what} `{given}`")).help(help);
            }
        }
        let text = text.replace("missing field", "missing key").replace("a sequence", "a list");
        Self::new(span, text)
    }
}

impl From<prometheus::Error> for Diagnostic {
    fn from(error: prometheus::Error) -> Self {
        Self::new(None, format!("cannot register a metric: {error}"))
    }
}

/// All diagnostics so far, so that one run of `check` reports it all.
#[derive(Debug, Default)]
pub struct Diagnostics {
    kept: Vec<Diagnostic>,
    errors: usize,
    warnings: usize,
}

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        let count = if diagnostic.is_error { &mut self.errors } else { &mut self.warnings };
        *count += 1;
        if *count <= MAX_KEPT || diagnostic.is_exposure {
            self.kept.push(diagnostic);
        }
    }

    pub fn extend(&mut self, more: impl IntoIterator<Item = Diagnostic>) {
        more.into_iter().for_each(|diagnostic| self.push(diagnostic));
    }

    /// Returns how many there have been, kept or not.
    pub(super) fn count(&self) -> usize {
        self.errors + self.warnings
    }

    /// Returns the value, or keeps the error and returns `None`.
    pub fn ok<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|diagnostic| self.push(diagnostic)).ok()
    }

    /// Returns the value, or keeps the error and returns the default.
    pub fn or_default<T: Default>(&mut self, result: Result<T>) -> T {
        self.ok(result).unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.kept.iter()
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    pub fn first_error(&self) -> &str {
        self.kept.iter().find(|one| one.is_error).map_or("", |one| &one.message)
    }

    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.kept.iter().filter(|one| !one.is_error).map(|one| one.message.as_str())
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        let mut all = Self::default();
        all.push(diagnostic);
        all
    }
}
