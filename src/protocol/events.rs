//! Messages in a stream of server-sent events, bounded while they are read.

use std::io::{self, ErrorKind};

use tokio::io::AsyncBufRead;

use super::{Line, Lines};

const FIELD: &[u8] = b"data:";

pub struct Events<R> {
    pub(super) lines: Lines<R>,
    limit: usize,
    data: Vec<u8>,
}

impl<R: AsyncBufRead + Unpin> Events<R> {
    pub fn new(reader: R, limit: usize) -> Self {
        let max_line = limit.saturating_add("data: \r".len());
        Self { lines: Lines::new(reader, max_line), limit, data: Vec::new() }
    }

    /// Returns the data of the next event that has any. One over the limit is `FileTooLarge`.
    pub async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        while let Some(line) = self.lines.next_or_blank().await? {
            let Line::Whole(line) = line else { return Err(ErrorKind::FileTooLarge.into()) };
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
