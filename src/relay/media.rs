//! The relay's store of files. Each request is signed under a permit for that one file.

use axum::body::Body;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::Deserialize;

use super::Relay;
use crate::domain::{Code, Refusal};
use crate::engine::Permit;
use crate::os;
use crate::protocol::http::{Client, SendError};
use crate::vault::{Attachment, Transfer};

const MAX_DESCRIPTION: usize = 16 << 10;
/// Later relays take any file only at the first. Earlier ones have only the second.
const UPLOAD_ROUTES: [&str; 2] = ["/upload", "/media/upload"];

#[derive(Deserialize)]
struct Description {
    url: String,
    sha256: String,
    size: u64,
    #[serde(rename = "type")]
    media_type: String,
    dim: Option<String>,
}

impl Relay {
    pub async fn upload(
        &self,
        permit: &Permit<Transfer>,
        name: &str,
        size: u64,
        bytes: Body,
    ) -> Result<Attachment, Refusal> {
        let digest = self.verifier.check(permit, os::now())?.digest;
        // Asking with no file and no credential saves sending the file twice.
        let [later, earlier] = UPLOAD_ROUTES;
        let probe = self.request(Method::PUT, later).header(CONTENT_LENGTH, 0);
        let asked = self.send(probe, permit, HeaderMap::new(), Body::empty()).await?;
        let is_earlier =
            [StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED].contains(&asked.status());

        // The relay tells a file's type by its bytes, but for a video's.
        let media_type = if name.to_ascii_lowercase().ends_with(".mp4") {
            "video/mp4"
        } else {
            "application/octet-stream"
        };
        let request = self.request(Method::PUT, if is_earlier { earlier } else { later });
        let request = request
            .header(CONTENT_LENGTH, size)
            .header(CONTENT_TYPE, media_type)
            .header("x-sha-256", hex::encode(digest));
        let credential = self.vault.sign_transfer(permit)?;
        let response = succeeded(self.send(request, permit, credential, bytes).await?)?;
        let text = Limited::new(response.into_body(), MAX_DESCRIPTION).collect().await.ok();
        let described =
            text.and_then(|it| serde_json::from_slice::<Description>(&it.to_bytes()).ok());
        let wrong = || {
            Refusal::new(
                Code::RelayRejected,
                "Nothing was posted. The relay describes another file than it was sent.",
            )
        };
        let Description { url, media_type, dim: dimensions, .. } =
            described.filter(|it| it.is_of(&digest, size)).ok_or_else(wrong)?;
        Ok(Attachment { name: name.into(), url, media_type, digest, size, dimensions })
    }

    /// The caller must check the bytes against the digest.
    pub async fn download(&self, permit: &Permit<Transfer>) -> Result<Body, Refusal> {
        let digest = hex::encode(self.verifier.check(permit, os::now())?.digest);
        let request = self.request(Method::GET, &format!("/media/{digest}"));
        let credential = self.vault.sign_transfer(permit)?;
        let response = self.send(request, permit, credential, Body::empty()).await?;
        Ok(Body::new(succeeded(response)?.into_body()))
    }

    fn request(&self, method: Method, route: &str) -> http::request::Builder {
        let relay = &self.settings.relay;
        let request =
            Request::builder().method(method).uri(format!("{}{route}", relay.base_path()));
        request.header(HOST, relay.authority()).header(ACCEPT_ENCODING, "identity")
    }

    async fn send(
        &self,
        request: http::request::Builder,
        permit: &Permit<Transfer>,
        credential: HeaderMap,
        body: Body,
    ) -> Result<Response<Incoming>, Refusal> {
        let failed = |why: String| {
            Refusal::new(
                Code::RelayUnavailable,
                format!("Nothing was done. The relay's files cannot be reached: {why}."),
            )
        };
        let mut request = request.body(body).map_err(|it| failed(it.to_string()))?;
        request.headers_mut().extend(self.settings.headers().map_err(|it| failed(it.to_string()))?);
        request.headers_mut().extend(credential);
        let check_lease = || async { permit.check_lease(os::now()) };
        let sent =
            Client::new(self.settings.connector()).send_checked(request, check_lease).await?;
        sent.map_err(|(SendError::NotSent(why) | SendError::Broken(why))| failed(why))
    }
}

impl Description {
    /// These texts go into a message that we sign, so each must have the form that is expected of it.
    fn is_of(&self, digest: &[u8; 32], size: u64) -> bool {
        let is_plain = |text: &str, more: &str| {
            text.len() <= 512 && text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        let digest = hex::encode(digest);
        (&self.sha256, self.size) == (&digest, size)
            && ["http://", "https://", "/"].iter().any(|start| self.url.starts_with(start))
            && self.url.contains(&format!("/{digest}"))
            && is_plain(&self.url, ":/._-[]")
            && is_plain(&self.media_type, "/.+-")
            && self.dim.as_ref().is_none_or(|it| is_plain(it, ""))
    }
}

/// The relay's own words are not kept, since they could repeat the credential.
fn succeeded(response: Response<Incoming>) -> Result<Response<Incoming>, Refusal> {
    let (code, why) = match response.status().as_u16() {
        200 | 201 => return Ok(response),
        401 => (
            Code::RelayRejected,
            "does not take our credential. The operator must check the clock. For a relay of June 2026, see BUZZ_REQUIRE_AUTH_TOKEN in docs/acp.md",
        ),
        403 => (
            Code::RelayRejected,
            "does not count this key as a member. The operator must set `auth_tag`",
        ),
        404 => (Code::NotFound, "has no such file, or stores none"),
        413 => (Code::TooLarge, "takes no file of this type that is so large"),
        400 | 415 | 422 => (
            Code::RelayRejected,
            "does not take this type of file. It refuses HTML and programs, for example",
        ),
        429 => (Code::RateLimited, "has a quota, which is used up. Try again later"),
        _ => (Code::RelayUnavailable, "failed. Try again later"),
    };
    Err(Refusal::new(code, format!("Nothing was done. The relay {why}.")))
}
