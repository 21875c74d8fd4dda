//! Newline-delimited messages, bounded while they are read.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt};

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Whole(Vec<u8>),
    /// The first bytes of a line over the limit. The rest was skipped.
    TooLong(Vec<u8>),
}

#[derive(Debug)]
pub struct Lines<R> {
    reader: R,
    limit: usize,
    line: Vec<u8>,
    overflowed: bool,
}

impl<R: AsyncBufRead + Unpin> Lines<R> {
    pub fn new(reader: R, limit: usize) -> Self {
        Self { reader, limit, line: Vec::new(), overflowed: false }
    }

    /// The next line that is not blank. Safe to cancel: a partial line is kept.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            let available = self.reader.fill_buf().await?;
            let ended = available.is_empty();
            let newline = available.iter().position(|byte| *byte == b'\n');
            let length = newline.unwrap_or(available.len());
            let kept = length.min(self.limit - self.line.len());
            self.line.extend_from_slice(available.split_at(kept).0);
            self.overflowed |= kept < length;
            self.reader.consume(length + usize::from(newline.is_some()));
            if newline.is_none() && !ended {
                continue;
            }
            let line = std::mem::take(&mut self.line);
            if std::mem::take(&mut self.overflowed) {
                return Ok(Some(Line::TooLong(line)));
            } else if !line.trim_ascii().is_empty() {
                return Ok(Some(Line::Whole(line)));
            } else if ended {
                return Ok(None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_long_line_costs_only_itself() {
        let input = tokio::io::BufReader::with_capacity(3, "abcd\n\r\nabcde\né".as_bytes());
        let mut lines = Lines::new(input, 4);
        assert_eq!(lines.next().await.unwrap(), Some(Line::Whole(b"abcd".into())));
        assert_eq!(lines.next().await.unwrap(), Some(Line::TooLong(b"abcd".into())));
        assert_eq!(lines.next().await.unwrap(), Some(Line::Whole("é".into())));
        assert_eq!(lines.next().await.unwrap(), None);
    }
}
