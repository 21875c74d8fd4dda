//! Newline-delimited messages, bounded while they are read.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::budget::Reservation;

/// How much of either end of a long line is kept: enough to find its id.
const KEPT: usize = 4096;
/// Other work gets to run after so many bytes.
const BURST: usize = 512 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Whole(Vec<u8>),
    /// The first bytes of a line that has just passed the limit. The rest is skipped.
    TooLong(Vec<u8>),
    /// The last bytes of that line, once it has ended.
    Tail(Vec<u8>),
}

pub struct Lines<R> {
    reader: R,
    limit: usize,
    line: Vec<u8>,
    skipping: bool,
    /// The length of the last line.
    last_length: usize,
    since_yield: usize,
    /// Covers the lines that were read since it was last taken. Reading waits for it.
    pub held: Reservation,
}

impl<R: AsyncBufRead + Unpin> Lines<R> {
    pub fn new(reader: R, limit: usize) -> Self {
        Self {
            reader,
            limit,
            line: Vec::new(),
            skipping: false,
            last_length: 0,
            since_yield: 0,
            held: Reservation::default(),
        }
    }

    /// Returns the next line that is not blank. Safe to cancel: a partial line is kept.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            match self.next_or_blank().await? {
                Some(Line::Whole(line)) if line.trim_ascii().is_empty() => drop(self.held.take()),
                line => return Ok(line),
            }
        }
    }

    pub(super) async fn next_or_blank(&mut self) -> io::Result<Option<Line>> {
        loop {
            // Lines that are in the buffer await nothing, so a flood of them would hold up all other work.
            tokio::task::coop::consume_budget().await;
            if self.since_yield >= BURST {
                self.since_yield = 0;
                tokio::task::yield_now().await;
            }
            let available = self.reader.fill_buf().await?;
            let ended = available.is_empty();
            let newline = memchr::memchr(b'\n', available);
            let length = newline.unwrap_or(available.len());
            self.since_yield += length;
            if !self.skipping {
                self.held.grow(length).await;
            }
            if self.line.is_empty() && newline.is_none() {
                // Long lines come in runs, as frames do. This saves growing the buffer step by step.
                self.line.reserve(self.last_length + KEPT);
            }
            self.line.extend_from_slice(available.split_at(length).0);
            if self.skipping {
                self.line.drain(..self.line.len().saturating_sub(KEPT));
            } else if self.line.len() > self.limit {
                self.reader.consume(length);
                self.skipping = true;
                let start = self.line.iter().take(KEPT).copied().collect();
                self.line = self.line.split_off(self.line.len().saturating_sub(KEPT));
                drop(self.held.take());
                return Ok(Some(Line::TooLong(start)));
            }
            self.reader.consume(length + usize::from(newline.is_some()));
            if newline.is_some() || ended {
                let mut line = std::mem::take(&mut self.line);
                if line.capacity() > 2 * line.len() + KEPT {
                    line.shrink_to_fit();
                }
                self.last_length = line.len();
                return Ok(match std::mem::take(&mut self.skipping) {
                    true => Some(Line::Tail(line)),
                    false => (!ended || !line.is_empty()).then_some(Line::Whole(line)),
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_long_line_is_told_at_once_and_costs_only_itself() {
        let input = tokio::io::BufReader::with_capacity(1, "abcd\n\r\nabcdefg\né".as_bytes());
        let mut lines = Lines::new(input, 4);
        assert_eq!(lines.next().await.unwrap(), Some(Line::Whole(b"abcd".into())));
        assert_eq!(lines.next().await.unwrap(), Some(Line::TooLong(b"abcde".into())));
        assert_eq!(lines.next().await.unwrap(), Some(Line::Tail(b"abcdefg".into())));
        assert_eq!(lines.next().await.unwrap(), Some(Line::Whole("é".into())));
        assert_eq!(lines.next().await.unwrap(), None);
    }
}
