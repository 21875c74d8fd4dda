//! Noise messages on a stream, each behind its length in two bytes.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use snow::StatelessTransportState;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio_util::io::StreamReader;

use crate::os::net::Stream;

const MAX_RECORD: usize = u16::MAX as usize;
const TAG: usize = 16;

pub type Plaintext = StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>;

pub async fn read_record(from: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Vec<u8>> {
    let length = usize::from(from.read_u16().await?);
    if length > limit {
        return Err(ErrorKind::InvalidData.into());
    }
    let mut record = vec![0; length];
    from.read_exact(&mut record).await.map(|_| record)
}

pub async fn write_record(to: &mut (impl AsyncWrite + Unpin), record: &[u8]) -> io::Result<()> {
    let length = u16::try_from(record.len()).map_err(io::Error::other)?;
    to.write_all(&[&length.to_be_bytes(), record].concat()).await
}

pub fn split(stream: Stream, keys: StatelessTransportState) -> (Opener, Sealer) {
    let ((reader, writer), keys) = (tokio::io::split(stream), Arc::new(keys));
    (Opener { reader, keys: Arc::clone(&keys), count: 0 }, Sealer { writer, keys, count: 0 })
}

pub struct Opener {
    reader: ReadHalf<Stream>,
    keys: Arc<StatelessTransportState>,
    /// The nonce, so a record that is dropped, repeated or moved does not open.
    count: u64,
}

impl Opener {
    pub async fn next(&mut self) -> io::Result<Bytes> {
        let record = read_record(&mut self.reader, MAX_RECORD).await?;
        let mut plain = vec![0; record.len()];
        let opened = self.keys.read_message(self.count, &record, &mut plain);
        plain.truncate(opened.map_err(|_| ErrorKind::InvalidData)?);
        self.count += 1;
        Ok(plain.into())
    }

    /// Its end is an error, so a line that was cut short is never read.
    pub fn into_plaintext(self) -> Plaintext {
        let next = async |mut opener: Self| Ok(Some((opener.next().await?, opener)));
        StreamReader::new(stream::try_unfold(self, next).boxed())
    }
}

pub struct Sealer {
    writer: WriteHalf<Stream>,
    keys: Arc<StatelessTransportState>,
    count: u64,
}

impl Sealer {
    pub(super) async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(MAX_RECORD - TAG) {
            let mut record = vec![0; chunk.len() + TAG];
            self.keys.write_message(self.count, chunk, &mut record).map_err(io::Error::other)?;
            self.count += 1;
            write_record(&mut self.writer, &record).await?;
        }
        Ok(())
    }

    /// If this is cancelled, the link cannot be used again.
    pub async fn send_line(&mut self, line: &str) -> io::Result<()> {
        let (whole, last) = line.as_bytes().split_at(line.len() - line.len() % (MAX_RECORD - TAG));
        self.send(whole).await?;
        self.send(&[last, b"\n"].concat()).await
    }
}
