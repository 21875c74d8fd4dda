//! The mock relay's repositories. As in Buzz, the machine's own git answers, in protocol version 0,
//! and nothing inflates a request. Whoever is admitted may push anything.

use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{Request, StatusCode, header::CONTENT_TYPE};
use nostr::event::Event;

use super::{Relay, credentials, first_value};
use crate::domain::git::Repository;
use crate::domain::kind::HTTP_AUTH;

const WINDOW_SECONDS: u64 = 60;
const SERVICES: [&str; 2] = ["git-upload-pack", "git-receive-pack"];

impl Relay {
    pub(super) fn serve_git(
        &self,
        request: &Request<Bytes>,
        now: u64,
    ) -> Result<Response, (StatusCode, &'static str)> {
        let (path, absent) =
            (request.uri().path(), (StatusCode::NOT_FOUND, "repository not found"));
        let (root, service) = match path.strip_suffix("/info/refs") {
            Some(root) => {
                (root, request.uri().query().unwrap_or_default().trim_start_matches("service="))
            }
            None => path.rsplit_once('/').ok_or(absent)?,
        };
        if !request.headers().contains_key(http::header::AUTHORIZATION) {
            return Err((StatusCode::UNAUTHORIZED, "missing Authorization header"));
        }
        let is_right = |event: &Event| {
            first_value(event, "u") == Some(&format!("{}{root}", self.http_base()))
                && event.created_at.as_secs().abs_diff(now) <= WINDOW_SECONDS
        };
        let event = credentials::event_in(request.headers(), HTTP_AUTH).filter(is_right);
        let key = event.ok_or((StatusCode::UNAUTHORIZED, "NIP-98 auth failed"))?.pubkey;
        if !self.admits(key, credentials::owner_in(request.headers(), &key)) {
            return Err((StatusCode::FORBIDDEN, "restricted: not a relay member"));
        }
        let repository =
            Repository::parse(root.trim_start_matches("/git/").trim_end_matches(".git"));
        let repository = repository.filter(|it| self.store.has(it) && SERVICES.contains(&service));
        let folder =
            self.repositories.as_ref().ok_or(absent)?.join(repository.ok_or(absent)?.name());
        let body = Some(request.body()).filter(|_| !path.ends_with("/info/refs"));
        run(&folder, service, body).map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "git failed"))
    }
}

/// With no body, it lists the refs.
fn run(folder: &Path, service: &str, body: Option<&Bytes>) -> io::Result<Response> {
    let git = || {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|it| ("PATH", it))).stderr(Stdio::null());
        git
    };
    git().args(["init", "--quiet", "--bare", "--initial-branch=main"]).arg(folder).status()?;
    let mut input = tempfile::tempfile()?;
    input.write_all(body.map_or(&[], |it| it))?;
    input.rewind()?;
    let mut git = git();
    git.args([service.trim_start_matches("git-"), "--stateless-rpc"]);
    git.args(body.is_none().then_some("--advertise-refs")).arg(folder).stdin(input);
    let (start, what) = match body {
        Some(_) => (String::new(), "result"),
        None => (format!("{:04x}# service={service}\n0000", service.len() + 15), "advertisement"),
    };
    let kind = [(CONTENT_TYPE, format!("application/x-{service}-{what}"))];
    Ok((kind, [start.into_bytes(), git.output()?.stdout].concat()).into_response())
}
