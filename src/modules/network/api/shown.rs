//! A request to an API, as the person who must approve it is shown it.

use std::collections::BTreeMap;

use axum::body::Body;
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::call::{Call, FOR_GIT};
use super::push::Push;
use crate::domain::{Code, Refusal};
use crate::modules::network::headers::remove_all;
use crate::policy::Limits;
use crate::protocol::{JsonBuf, budget::Charged};
use crate::server::{RequestContext, http::read_body};

/// These differ each time that a client repeats a request, so an approval could never be used. They are not sent.
const VARYING: [&str; 6] = [
    "traceparent",
    "tracestate",
    "x-request-id",
    "x-stainless-retry-count",
    "amz-sdk-request",
    "amz-sdk-invocation-id",
];

/// Returns all that would be sent. It reads the whole body into `read`, unless that is a pack, which its ids stand for.
pub async fn of(
    call: &Call,
    (headers, body, read): (&mut HeaderMap, &mut Body, &mut Push),
    context: &RequestContext,
    limits: &Limits,
) -> Result<JsonBuf, Refusal> {
    if let Some(git) = &call.git {
        // A push is shown without its headers, so it keeps only those that git needs.
        let unseen = headers.keys().filter(|name| !FOR_GIT.contains(&name.as_str())).cloned();
        let unseen = Vec::from_iter(unseen);
        remove_all(headers, unseen);
        let refs = read
            .list
            .commands
            .iter()
            .map(|it| json!({ "ref": it.name, "old": it.ids[0], "new": it.ids[1] }));
        return Ok(json!({ "repo": git.repo, "refs": Vec::from_iter(refs) }).into());
    }
    if headers.contains_key(UPGRADE) {
        return Err(Refusal::new(
            Code::Unsupported,
            "A person must approve this request, and cannot be shown what a WebSocket would carry.",
        ));
    }
    Charged(read.start, read.held) =
        read_body(std::mem::take(body), limits.max_request.0, limits, context.share()).await?;
    remove_all(headers, VARYING);
    remove_all(headers, [CONTENT_LENGTH, TRANSFER_ENCODING, EXPECT, HOST]);
    if read.start.is_empty() && ![http::Method::GET, http::Method::HEAD].contains(&call.method) {
        headers.insert(CONTENT_LENGTH, 0.into());
    }
    let mut fields = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in &*headers {
        fields.entry(name.as_str()).or_default().push(value.as_bytes().escape_ascii().to_string());
    }
    let bytes = &read.start;
    let (form, shown) = match str::from_utf8(bytes) {
        Ok(text) => ("text", text.to_owned()),
        Err(_) => ("escaped", bytes.escape_ascii().to_string()),
    };
    let body =
        json!({ "bytes": bytes.len(), "sha256": hex::encode(Sha256::digest(bytes)), form: shown });
    Ok(json!({ "method": call.method.as_str(), "path": call.target(), "headers": fields, "body": body }).into())
}
