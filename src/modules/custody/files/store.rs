//! The files that sessions have given us, each under a handle that only its session can use.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::spool::{MAX_FILE, Spooled};
use crate::domain::{Code, Refusal, lock, random, text::printable};
use crate::engine::{Action, Session};
use crate::modules::custody::tools::UPLOAD_FILE;
use crate::os;
use crate::policy::{Diagnostic, Request};
use crate::server::{Host, Place, Places, RequestContext};
use crate::vault::in_channel;

/// Each is a descriptor.
const MAX_KEPT: u64 = 32;
const MAX_KEPT_BYTES: u64 = 4 * MAX_FILE;
const MAX_TRANSFERS: usize = 8;
pub(super) const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_NAME: usize = 255;

/// Where files wait. `app` gives it to the module.
#[derive(Clone)]
pub struct FileFolder(pub PathBuf);

pub struct Files {
    pub(super) folder: PathBuf,
    pub(super) read_timeout: Duration,
    transfers: Places,
    /// The oldest is first.
    kept: Mutex<Vec<Kept>>,
}

#[derive(Clone)]
pub struct Kept {
    handle: String,
    session: Arc<Session>,
    pub name: String,
    pub(super) file: Arc<Spooled>,
}

impl Kept {
    pub fn describe(&self) -> Value {
        json!({ "name": self.name, "size": self.file.size, "sha256": hex::encode(self.file.digest) })
    }
}

struct Keep;

impl Action for Keep {
    fn request(&self) -> Request<'_> {
        in_channel(UPLOAD_FILE, None)
    }
}

impl Files {
    pub fn new(host: &mut Host<'_>) -> Result<Self, Diagnostic> {
        let under_way =
            host.metrics.gauge("file_transfers", "Attachments that are being received or sent.")?;
        let (FileFolder(folder), transfers) = (host.take()?, Places::new(MAX_TRANSFERS, under_way));
        Ok(Self {
            folder,
            read_timeout: host.limits.read_timeout.0,
            transfers,
            kept: Mutex::default(),
        })
    }

    /// Does one transfer, when there is a place for it. It gets that place.
    pub(super) async fn transfer<T, F: Future<Output = Result<T, Refusal>>>(
        &self,
        context: &RequestContext,
        work: impl FnOnce(Place) -> F,
    ) -> Result<T, Refusal> {
        let busy =
            |_| Refusal::new(Code::Overloaded, "Too many files are under way. Try again later.");
        let place = timeout(self.read_timeout, self.transfers.take(context.session().id.as_str()))
            .await
            .map_err(busy)?;
        let late = |_| {
            Refusal::new(
                Code::RelayUnavailable,
                "Nothing was done. The file took over ten minutes.",
            )
        };
        timeout(TRANSFER_TIMEOUT, work(place)).await.map_err(late)?
    }

    /// Returns the file's handle.
    pub(super) async fn keep(
        &self,
        context: &RequestContext,
        name: &str,
        body: &mut Body,
    ) -> Result<String, Refusal> {
        let permit = context.authorize(Keep)?;
        if !(1..=MAX_NAME).contains(&name.len())
            || name.contains(['/', '\\'])
            || printable(name) != name
        {
            return Err(Refusal::invalid(
                "`name` must be a file's name of at most 255 bytes, with no folder or control character.",
            ));
        }
        let broken =
            Refusal::invalid("The file broke off, or paused for longer than `read_timeout`.");
        let receive = async |_place: Place| {
            Spooled::receive(body, &self.folder, context, (self.read_timeout, broken)).await
        };
        let file = Arc::new(self.transfer(context, receive).await?);
        if file.size == 0 {
            return Err(Refusal::invalid("The file is empty, and Buzz takes no empty attachment."));
        }
        permit.check_lease(os::now())?;
        let (handle, session) =
            (format!("att_{}", hex::encode(random::<12>()?)), Arc::clone(context.session()));
        let mut all = lock(&self.kept);
        all.retain(|it| it.session.is_live(os::now()));
        all.push(Kept { handle: handle.clone(), session, name: name.into(), file });
        make_room(&mut all);
        Ok(handle)
    }

    pub fn find(&self, session: &Session, handles: &[&str]) -> Result<Vec<Kept>, Refusal> {
        let message = "An attachment is not one of this session's, or has made way for newer ones. Upload it again.";
        let all = lock(&self.kept);
        let find = |handle: &&str| {
            all.iter().find(|it| it.handle == handle.trim() && it.session.id == session.id).cloned()
        };
        handles.iter().map(find).collect::<Option<_>>().ok_or(Refusal::new(Code::NotFound, message))
    }
}

/// Drops the oldest files of the session that holds most.
fn make_room(all: &mut Vec<Kept>) {
    // A small file counts for its descriptor.
    let cost = |it: &Kept| it.file.size.max(MAX_KEPT_BYTES / MAX_KEPT);
    while all.iter().map(cost).sum::<u64>() > MAX_KEPT_BYTES {
        let held = |one: &Kept| {
            all.iter().filter(|it| it.session.id == one.session.id).map(cost).sum::<u64>()
        };
        let most = all.iter().map(held).max();
        let Some(oldest) = all.iter().position(|it| Some(held(it)) == most) else { return };
        all.remove(oldest);
    }
}
