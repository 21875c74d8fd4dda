//! A file's bytes, screened and hashed as they arrive, in a temporary file that has no name.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::domain::{Code, Refusal, lock};
use crate::protocol::dial::STREAM_BUFFER;
use crate::server::RequestContext;

pub const MAX_FILE: u64 = 50 << 20;
/// So much of each part is screened again with the next. No spelling of a key is longer.
const OVERLAP: usize = 1_024;

pub struct Spooled {
    file: Mutex<File>,
    pub size: u64,
    pub digest: [u8; 32],
}

pub fn too_large_a_file() -> Refusal {
    Refusal::new(Code::TooLarge, format!("A file may have {} MiB.", MAX_FILE >> 20))
}

impl Spooled {
    /// The body may be silent for `patience`. `broken` is the error if it does not end well.
    pub async fn receive(
        body: &mut Body,
        folder: &Path,
        context: &RequestContext,
        (patience, broken): (Duration, Refusal),
    ) -> Result<Self, Refusal> {
        let cannot = |why: io::Error| {
            Refusal::new(
                Code::Internal,
                format!("The file cannot be kept: {}. Tell your operator.", why.kind()),
            )
        };
        let mut file = Arc::new(tempfile::tempfile_in(folder).map_err(cannot)?);
        let (mut hash, mut size, mut recent) = (Sha256::new(), 0, Vec::new());
        while size + body.size_hint().lower().min(MAX_FILE + 1) <= MAX_FILE {
            let frame =
                timeout(patience, body.frame()).await.ok().and_then(|it| it.transpose().ok());
            let Some(frame) = frame.ok_or_else(|| broken.clone())? else {
                let file = Arc::into_inner(file).ok_or(broken)?.into();
                return Ok(Self { file, size, digest: hash.finalize().into() });
            };
            let (part, pipeline) =
                (frame.into_data().unwrap_or_default(), Arc::clone(context.pipeline()));
            size += part.len() as u64;
            let work = move || {
                recent.extend_from_slice(&part);
                if pipeline.holds_credential_in(&recent) {
                    return Err(Refusal::new(
                        Code::SecretInContent,
                        "The file holds a secret key or a session token, so it is not passed on. Tell your operator.",
                    ));
                }
                recent.drain(..recent.len().saturating_sub(OVERLAP));
                hash.update(&part);
                file.write_all(&part).map_err(cannot).map(|()| (file, hash, recent))
            };
            // The disk may be slow, so this is work for another thread whatever its size.
            (file, hash, recent) = context.share().judge(usize::MAX, work).await?;
        }
        Err(too_large_a_file())
    }

    /// Reads from the start, in parts. Several readers may do so at once.
    pub fn parts(self: Arc<Self>) -> impl stream::Stream<Item = io::Result<Bytes>> + use<> {
        stream::try_unfold((self, 0), async |(own, at)| {
            let read = move || {
                let (mut file, mut part) = (lock(&own.file), Vec::with_capacity(STREAM_BUFFER));
                file.seek(SeekFrom::Start(at))?;
                let size = (&mut *file).take(STREAM_BUFFER as u64).read_to_end(&mut part)? as u64;
                drop(file);
                Ok((size > 0).then(|| (part.into(), (own, at + size))))
            };
            spawn_blocking(read).await?
        })
    }
}
