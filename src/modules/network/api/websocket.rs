//! A WebSocket to an API. What the agent sends passes as it is, and what comes back is redacted.

use std::io::{self, Cursor};
use std::sync::Arc;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::modules::network::{flow::Flow, tunnel::Copying};
use crate::protocol::dial::STREAM_BUFFER;
use crate::server::StreamMask;

const MAX_CONTROL_LEN: u64 = 125;

/// One mask is for messages, and one for the control frames that may come between their parts.
pub async fn relay(
    (client, server): (OnUpgrade, OnUpgrade),
    flow: Arc<Flow>,
    masks: [StreamMask; 2],
) {
    let Ok(both) = tokio::try_join!(client, server) else { return };
    let [(from_client, to_client), (from_server, to_server)] =
        [both.0, both.1].map(|it| tokio::io::split(TokioIo::new(it)));
    let copying = Copying::new(flow.share.clone(), || flow.is_live());
    let back = copy_masked(BufReader::new(from_server), to_client, &copying, masks);
    copying.both(copying.copy(from_client, to_server, None), back).await;
}

/// A long frame leaves as several, so that no message has to be held whole.
async fn copy_masked(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    copying: &Copying<impl Fn() -> bool>,
    [mut for_data, mut for_control]: [StreamMask; 2],
) -> io::Result<()> {
    while let Some((header, mut left)) = read_header(&mut from).await? {
        let is_control = matches!(header.opcode, OpCode::Control(_));
        let is_encoded = header.mask.is_some() || header.rsv1 || header.rsv2 || header.rsv3;
        if is_encoded || is_control && (left > MAX_CONTROL_LEN || !header.is_final) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let (mask, mut opcode) =
            (if is_control { &mut for_control } else { &mut for_data }, header.opcode);
        loop {
            let mut part = vec![0; usize::try_from(left).unwrap_or(usize::MAX).min(STREAM_BUFFER)];
            left -= from.read_exact(&mut part).await? as u64;
            let is_final = header.is_final && left == 0;
            let (clean, mut frame) = (mask.push(&part, is_final), Vec::new());
            let ours = FrameHeader { is_final, opcode, ..FrameHeader::default() };
            ours.format(clean.len() as u64, &mut frame).map_err(io::Error::other)?;
            copying.send(&mut to, &[frame, clean].concat()).await?;
            tokio::task::yield_now().await;
            if left == 0 {
                break;
            }
            opcode = OpCode::Data(Data::Continue);
        }
    }
    to.shutdown().await?;
    // The other direction has nobody left to talk to.
    Err(io::ErrorKind::UnexpectedEof.into())
}

async fn read_header(
    from: &mut (impl AsyncRead + Unpin),
) -> io::Result<Option<(FrameHeader, u64)>> {
    let mut bytes = Vec::new();
    while let Ok(byte) = from.read_u8().await {
        bytes.push(byte);
        if let Some(header) =
            FrameHeader::parse(&mut Cursor::new(&bytes)).map_err(io::Error::other)?
        {
            return Ok(Some(header));
        }
    }
    Ok(None)
}
