//! How well a value fits a matcher.

/// An `allow` takes only `Yes`. A `deny` on a named argument fires on all but `No`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    WrongType,
    /// Programs read the value in different ways.
    Unclear,
    Yes,
}

impl From<bool> for Fit {
    fn from(fits: bool) -> Self {
        if fits { Self::Yes } else { Self::No }
    }
}
