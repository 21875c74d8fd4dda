//! Finding out what a request asks of git. For a push, that takes the start of its body.

use std::io::Read;

use axum::body::Body;
use flate2::read::GzDecoder;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};

use super::call::{Call, Git};
use super::push::{self, Push};
use super::settings::Api;
use crate::domain::{Code, Refusal};
use crate::modules::network::git::route::{self, Route};
use crate::modules::network::headers::remove_all;
use crate::modules::network::rules::{DELETE, FETCH, PUSH};
use crate::policy::Limits;
use crate::protocol::budget::Charged;
use crate::server::RequestContext;
use crate::server::http::{only_header, read_body};

/// git compresses no request that is longer.
const MAX_INFLATED: usize = 1 << 20;

/// Tells the call what it asks of git, if anything. Returns what has been read of its body.
pub async fn read(
    (api, limits): (&Api, &Limits),
    context: &RequestContext,
    call: &mut Call,
    (headers, body): (&mut HeaderMap, &mut Body),
) -> Result<Push, Refusal> {
    let mut read = Push::nothing(context.share());
    let base = if api.git_host.is_some() { &*api.remote.prefix } else { "" };
    let path = call.path.strip_prefix(base).unwrap_or_default();
    let Some((route, repo, ending)) =
        route::parse(call.method.as_str(), path, call.query.as_deref())
    else {
        let only_git = Refusal::new(Code::NotFound, "Only git's own requests are served here.");
        return if api.git_host.is_some() { Err(only_git) } else { Ok(read) };
    };
    if headers.contains_key(http::header::UPGRADE)
        || route == Route::Push && headers.contains_key(CONTENT_ENCODING)
    {
        return Err(Refusal::invalid("git neither compresses a push nor switches protocols."));
    }
    let mut git = Git { repo: repo.into(), described: None, steps: Vec::new() };
    let is_compressed = only_header(headers, CONTENT_ENCODING) == Some("gzip");
    if route == Route::Push {
        read.read_list(body, limits.read_timeout.0).await?;
        git.steps
            .extend(read.list.commands.iter().map(|it| (push::operation(it), it.name.clone())));
    }
    if let Some(host) = &api.git_host {
        git.described = Some(host.describe(context, &git.repo).await?);
        // Its credential is for one spelling of the repository.
        call.path = format!("{base}/{}{ending}", git.repo);
    }
    if git.steps.is_empty() {
        let may = |operation| context.authority().allows(&git.request(&api.name, (operation, "")));
        let operation = match route {
            Route::Fetch => FETCH,
            _ if !may(PUSH) && may(DELETE) => DELETE,
            _ => PUSH,
        };
        let whole = match route {
            // Buzz's relay cannot inflate it.
            Route::Fetch if is_compressed && api.git_host.is_some() && may(FETCH) => {
                read.held.admit(MAX_INFLATED / 2).await;
                Some(inflate(std::mem::take(body), limits, context).await?)
            }
            Route::Fetch => None,
            // git tries a large push with an empty list first. Nothing may hide behind that.
            Route::Push => Some(b"0000".into()),
            Route::BeforePush => Some(Vec::new()),
        };
        if let Some(whole) = whole {
            (*body, read.start) = (Body::empty(), whole);
            remove_all(headers, [CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING]);
        }
        git.steps.push((operation, String::new()));
    }
    call.git = Some(git);
    Ok(read)
}

async fn inflate(
    body: Body,
    limits: &Limits,
    context: &RequestContext,
) -> Result<Vec<u8>, Refusal> {
    let Charged(bytes, _held) = read_body(body, MAX_INFLATED, limits, context.share()).await?;
    let work = move || {
        let mut all = Vec::new();
        match GzDecoder::new(&bytes[..]).take(MAX_INFLATED as u64 + 1).read_to_end(&mut all) {
            Ok(size) if size <= MAX_INFLATED => Ok(all),
            _ => Err(Refusal::invalid(
                "A compressed request must be gzip, of at most 1 MiB when inflated.",
            )),
        }
    };
    context.share().judge(MAX_INFLATED, work).await
}
