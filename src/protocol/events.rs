//! Messages in a stream of server-sent events, bounded while they are read.

use std::io::{self, ErrorKind};
use std::time::Duration;

use http::HeaderValue;
use tokio::io::AsyncBufRead;

use super::{Line, Lines};

const FIELD: &[u8] = b"data:";

const MAX_ID_LEN: usize = 1024;

/// How a stream can be taken up again.
#[derive(Clone, Default)]
pub struct Resumption {
    /// The id of the last event that came whole.
    pub last_id: Option<HeaderValue>,
    pub delay: Option<Duration>,
}

pub struct Events<R> {
    pub(super) lines: Lines<R>,
    limit: usize,
    data: Vec<u8>,
    id: Option<HeaderValue>,
    pub(super) resumption: Resumption,
}

impl<R: AsyncBufRead + Unpin> Events<R> {
    pub fn new(reader: R, limit: usize) -> Self {
        let max_line = limit.saturating_add("data: \r".len());
        let (data, id, resumption) = Default::default();
        Self { lines: Lines::new(reader, max_line), limit, data, id, resumption }
    }

    /// Returns the data of the next event that has any. One over the limit is `FileTooLarge`.
    pub async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        while let Some(line) = self.lines.next_or_blank().await? {
            let Line::Whole(line) = line else { return Err(ErrorKind::FileTooLarge.into()) };
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            self.note_resumption(line.trim_ascii_end());
            if self.data.is_empty() && !line.starts_with(FIELD) {
                // Comments are not kept, so they are not charged.
                drop(self.lines.held.take());
            } else if let Some(data) = line.strip_prefix(FIELD).map(<[u8]>::trim_ascii) {
                self.data.extend((!self.data.is_empty()).then_some(b'\n'));
                self.data.extend_from_slice(data);
                if self.data.len() > self.limit {
                    return Err(ErrorKind::FileTooLarge.into());
                }
            } else if line.trim_ascii().is_empty() && !self.data.is_empty() {
                return Ok(Some(std::mem::take(&mut self.data)));
            }
        }
        Ok(None)
    }

    fn note_resumption(&mut self, line: &[u8]) {
        let field = |name: &str| line.strip_prefix(name.as_bytes()).map(<[u8]>::trim_ascii);
        if let Some(id) = field("id:").filter(|id| (1..=MAX_ID_LEN).contains(&id.len())) {
            self.id = HeaderValue::from_bytes(id).ok();
        } else if let Some(millis) =
            field("retry:").and_then(|it| str::from_utf8(it).ok()?.parse().ok())
        {
            self.resumption.delay = Some(Duration::from_millis(millis));
        } else if line.is_empty() && self.id.is_some() {
            self.resumption.last_id = self.id.take();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_data_counts_and_it_is_bounded_across_lines() {
        let text = ": hi\n\nid: 1\ndata:\n\nevent: message\r\ndata: [1,\r\ndata:2]\r\n\r\n\
            data: 12345\ndata: 12345\n\n";
        let mut events = Events::new(text.as_bytes(), 10);
        assert_eq!(events.next().await.unwrap().unwrap(), b"[1,\n2]");
        assert_eq!(events.next().await.unwrap_err().kind(), ErrorKind::FileTooLarge);
    }
}
