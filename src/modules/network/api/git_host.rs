//! A git host whose credentials another module makes, afresh for each request.

use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};

use crate::domain::Refusal;
use crate::policy::Attribute;
use crate::server::RequestContext;

pub trait GitHost: Send + Sync {
    /// Returns one more attribute of the repository, for the rules.
    fn describe<'a>(
        &'a self,
        context: &'a RequestContext,
        repo: &'a str,
    ) -> BoxFuture<'a, Result<(&'static str, Attribute<'static>), Refusal>>;

    /// Returns the headers that sign in a request which has been allowed, by its repository and operation.
    fn sign_in(
        &self,
        context: &RequestContext,
        request: (&str, &'static str),
        described: &Attribute<'_>,
    ) -> Result<HeaderMap, Refusal>;

    /// Returns what stands for an answer that is no success. The host's own could repeat the credential.
    fn failure(&self, status: StatusCode) -> Refusal;
}
