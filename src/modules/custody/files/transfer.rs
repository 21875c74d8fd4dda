//! Taking files to the relay, and fetching them from it.

use std::sync::Arc;

use axum::body::Body;

use super::attached::Attached;
use super::spool::Spooled;
use super::store::Kept;
use crate::domain::{ChannelId, Code, EventId, Refusal};
use crate::engine::Permit;
use crate::modules::custody::relay_client::RelayClient;
use crate::server::Place;
use crate::vault::{Attachment, Transfer};

impl RelayClient<'_> {
    pub async fn upload_all(
        &self,
        channel: ChannelId,
        files: &[Kept],
    ) -> Result<Vec<Attachment>, Refusal> {
        let mut all = Vec::new();
        for Kept { name, file, .. } in files {
            let permit = self.context.authorize(Transfer {
                channel,
                digest: file.digest,
                is_upload: true,
            })?;
            let upload = async |_place: Place| {
                self.custody
                    .relay
                    .upload(&permit, name, file.size, Body::from_stream(Arc::clone(file).parts()))
                    .await
            };
            let stored = self.custody.files.transfer(self.context, upload).await;
            all.push(stored.map_err(|why| after(all.len(), why))?);
            self.renew_deadline();
        }
        Ok(all)
    }

    /// Returns an attachment of a message in an allowed channel, and that channel.
    pub async fn attached(
        &self,
        id: EventId,
        hint: Option<ChannelId>,
        index: usize,
    ) -> Result<(Attached, ChannelId), Refusal> {
        let message = self.message(id, hint).await?;
        let absent = Refusal::new(
            Code::NotFound,
            "That message has no such attachment. They are counted from 0.",
        );
        Ok((Attached::all_in(&message.event).nth(index).ok_or(absent)?, message.channel))
    }

    /// Keep the place for as long as the file.
    pub async fn download(
        &self,
        attached: &Attached,
        channel: ChannelId,
    ) -> Result<(Arc<Spooled>, Place, Permit<Transfer>), Refusal> {
        let (files, digest) = (&self.custody.files, attached.digest);
        let permit = self.context.authorize(Transfer { channel, digest, is_upload: false })?;
        let download = async |place| {
            let broken =
                Refusal::new(Code::RelayUnavailable, "The file broke off. Try again later.");
            let mut body = self.custody.relay.download(&permit).await?;
            Ok((
                Spooled::receive(
                    &mut body,
                    &files.folder,
                    self.context,
                    (files.read_timeout, broken),
                )
                .await?,
                place,
            ))
        };
        let (file, place) = files.transfer(self.context, download).await?;
        match file.digest == digest {
            true => Ok((file.into(), place, permit)),
            false => Err(Refusal::new(
                Code::RelayRejected,
                "The relay's file is not the one that the message names, so it is withheld.",
            )),
        }
    }
}

/// The relay cannot take a file back.
fn after(stored: usize, refusal: Refusal) -> Refusal {
    let why = refusal.message.trim_start_matches("Nothing was done. ");
    let message = format!(
        "The message was not posted, but its first {stored} files stay at the relay. {why}"
    );
    if stored == 0 { refusal } else { Refusal { message: message.into(), ..refusal } }
}
