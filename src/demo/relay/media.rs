//! The mock relay's store of files.

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{Method, Request, StatusCode, header::CONTENT_TYPE};
use nostr::event::Event;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Relay, credentials, first_value};
use crate::domain::kind::MEDIA_AUTH;

/// How a file of each known type begins, and its extension.
const TYPES: [(&[u8], &str, &str); 3] = [
    (b"\x89PNG", "image/png", "png"),
    (b"%PDF", "application/pdf", "pdf"),
    (b"<!DOCTYPE html", "text/html", "html"),
];
const MAX_AGE_SECONDS: u64 = 600;
const STRICT_LIFE_SECONDS: u64 = 60;

fn type_of(bytes: &[u8]) -> (&'static str, &'static str) {
    let known = TYPES.iter().find(|(start, ..)| bytes.starts_with(start));
    known.map_or(("application/octet-stream", "bin"), |(_, name, extension)| (name, extension))
}

type Failure = (StatusCode, String);

impl Relay {
    pub(super) fn serve_media(&mut self, request: &Request<Bytes>, now: u64) -> Response {
        let answer = match (request.method(), request.uri().path()) {
            (&Method::PUT, "/upload") if self.media.is_later => self.upload(request, now),
            (&Method::PUT, "/media/upload") if !self.media.is_later => self.upload(request, now),
            (&Method::GET, path) => self.download(request, path.trim_start_matches("/media/"), now),
            (&Method::DELETE, _) => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
            _ => return StatusCode::NOT_FOUND.into_response(),
        };
        answer.unwrap_or_else(|(status, why)| {
            (status, json!({ "error": why }).to_string()).into_response()
        })
    }

    fn upload(&mut self, request: &Request<Bytes>, now: u64) -> Result<Response, Failure> {
        let (bytes, digest) = (request.body(), hex::encode(Sha256::digest(request.body())));
        let claimed = request.headers().get("x-sha-256").filter(|it| **it == digest);
        self.check_credential(request, "upload", claimed.map_or("", |_| &digest), now)?;
        let (name, extension) = type_of(bytes);
        if name == "text/html" {
            let why = format!("disallowed content type: {name}");
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        let url = format!("{}/media/{digest}.{extension}", self.http_base());
        let about = json!({ "url": url, "sha256": digest, "size": bytes.len(), "type": name });
        self.media.files.insert(digest, bytes.clone());
        Ok(about.to_string().into_response())
    }

    fn download(
        &self,
        request: &Request<Bytes>,
        name: &str,
        now: u64,
    ) -> Result<Response, Failure> {
        let (digest, extension) = name.split_once('.').unwrap_or((name, ""));
        if self.media.is_later {
            self.check_credential(request, "get", digest, now)?;
        }
        let file =
            self.media.files.get(digest).filter(|it| ["", type_of(it).1].contains(&extension));
        let file = file.ok_or((StatusCode::NOT_FOUND, "not found".into()))?;
        Ok(([(CONTENT_TYPE, type_of(file).0)], file.clone()).into_response())
    }

    fn check_credential(
        &self,
        request: &Request<Bytes>,
        verb: &str,
        digest: &str,
        now: u64,
    ) -> Result<(), Failure> {
        let is_right = |event: &Event| {
            let (value, made) = (|name| first_value(event, name), event.created_at.as_secs());
            let ends: u64 = value("expiration").and_then(|it| it.parse().ok()).unwrap_or(0);
            let is_strict = value("server").is_some() && ends <= made + STRICT_LIFE_SECONDS;
            (value("t"), value("x")) == (Some(verb), Some(digest))
                && value("server").is_none_or(|it| self.url.iter().any(|url| url.authority() == it))
                && (made..=made + MAX_AGE_SECONDS).contains(&now)
                && now < ends
                && (is_strict || !self.media.is_later)
        };
        let event = credentials::event_in(request.headers(), MEDIA_AUTH).filter(is_right);
        let key = event.ok_or((StatusCode::UNAUTHORIZED, "authentication failed".into()))?.pubkey;
        match self.admits(key, credentials::owner_in(request.headers(), &key)) {
            true => Ok(()),
            false => Err((StatusCode::FORBIDDEN, "relay membership required".into())),
        }
    }

    /// Each attachment must be described as it is stored.
    pub(super) fn check_attachments(&self, event: &Event) -> Result<(), String> {
        for tag in event.tags.iter().filter(|tag| tag.kind() == "imeta") {
            let field = |name| {
                tag.as_slice().iter().find_map(|it| it.strip_prefix(name)).unwrap_or_default()
            };
            if !field("url ").starts_with(&format!("{}/media/", self.http_base())) {
                return Err("invalid: imeta url must be a local /media/ path".into());
            }
            let file =
                self.media.files.get(field("x ")).ok_or("invalid: imeta names no stored file")?;
            let checks = [
                ("m", field("m "), "MIME", type_of(file).0.to_owned()),
                ("size", field("size "), "size", file.len().to_string()),
            ];
            if let Some((name, said, what, real)) = checks.iter().find(|it| it.1 != it.3) {
                return Err(format!(
                    "invalid: imeta {name} ({said}) does not match stored {what} ({real})"
                ));
            }
        }
        Ok(())
    }
}
