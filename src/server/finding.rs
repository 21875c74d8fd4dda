//! One line of a doctor's report.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::domain::PublicKey;
use crate::domain::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    message: String,
    remedy: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Display) -> Self {
        Self { check, status: Status::Ok, message: printable(&message.to_string()), remedy: None }
    }

    pub fn warn(check: &'static str, message: impl Display, remedy: impl Display) -> Self {
        Self {
            status: Status::Warn,
            remedy: Some(printable(&remedy.to_string())),
            ..Self::ok(check, message)
        }
    }

    /// Puts the key in place of `AGENT_KEY` in the remedy. Given there, it would be starred out.
    #[must_use]
    pub fn naming(self, key: &PublicKey) -> Self {
        Self { remedy: self.remedy.map(|text| text.replace("AGENT_KEY", &key.to_hex())), ..self }
    }

    pub fn fail(check: &'static str, message: impl Display, remedy: impl Display) -> Self {
        Self { status: Status::Fail, ..Self::warn(check, message, remedy) }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Warn => "warn",
            Status::Fail => "FAIL",
        };
        write!(f, "{status:4}  {:10}  {}", self.check, self.message)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "\n{:18}to do: {remedy}", ""))
    }
}
