//! `keystile upload` and `keystile download`. They run as the agent, so the sidecar opens no path of its.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use axum::body::Body;
use http::{Method, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::domain::parse_event_id;
use crate::modules::custody::{FILES_ROUTE, MAX_FILE, too_large_a_file};
use crate::os::console::{Failure, Result, say, usage};
use crate::protocol::{dial::STREAM_BUFFER, sidecar_client::SidecarClient};

#[derive(clap::Args)]
pub struct Upload {
    /// The file to attach
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Download {
    /// The id of the message that has the attachment
    event_id: String,
    /// Which of its attachments, counted from 0
    #[arg(long, value_name = "N", default_value_t = 0)]
    index: usize,
}

pub async fn upload(Upload { file: path }: Upload) -> Result {
    let client = SidecarClient::from_environment()?;
    let cannot = |why: &dyn std::fmt::Display| format!("cannot read {}: {why}", path.display());
    let mut file = File::open(&path).map_err(|it| cannot(&it))?;
    match file.metadata()? {
        about if about.is_dir() => return Err(cannot(&"it is a folder").into()),
        about if about.len() > MAX_FILE => return Err(too_large_a_file().into()),
        _ => {}
    }
    let parts = std::iter::from_fn(move || {
        let mut part = Vec::new();
        let read = (&mut file).take(STREAM_BUFFER as u64).read_to_end(&mut part);
        read.map(|size| (size > 0).then_some(part)).transpose()
    });
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let route = format!("{FILES_ROUTE}?name={}", utf8_percent_encode(&name, NON_ALPHANUMERIC));
    let body = Body::from_stream(futures_util::stream::iter(parts));
    let answer = json_of(client.stream(Method::POST, &route, body).await?).await;
    say(answer.get("attachment").and_then(Value::as_str).ok_or_else(|| failure(&answer))?)
}

pub async fn download(Download { event_id, index }: Download) -> Result {
    let Some(id) = parse_event_id(&event_id) else { return usage("an event id is 64 hex digits") };
    let route = format!("{FILES_ROUTE}/{id}/{index}");
    let mut response =
        SidecarClient::from_environment()?.stream(Method::GET, &route, Body::empty()).await?;
    if !response.status().is_success() {
        return Err(failure(&json_of(response).await));
    }
    let mut out = io::stdout().lock();
    while let Some(frame) = response.frame().await {
        out.write_all(&frame.map_err(|_| "the file broke off")?.into_data().unwrap_or_default())?;
    }
    Ok(out.flush()?)
}

async fn json_of(response: Response<Incoming>) -> Value {
    let bytes = Limited::new(response.into_body(), STREAM_BUFFER).collect().await;
    bytes.ok().and_then(|it| serde_json::from_slice(&it.to_bytes()).ok()).unwrap_or_default()
}

fn failure(answer: &Value) -> Failure {
    let message = answer.pointer("/error/message").and_then(Value::as_str);
    message.unwrap_or("the sidecar gave no answer that can be read").into()
}
