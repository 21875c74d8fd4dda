//! Noticing a request that gives its length in two ways. hyper drops one of them before we see it.

const NEEDLE: &[u8] = b"\ncontent-length:";

/// A request has this extension if it had both `Transfer-Encoding` and `Content-Length`.
#[derive(Clone, Copy)]
pub struct TwoLengths;

/// It reads one request's head as it arrives, and keeps none of it.
#[derive(Default)]
pub(super) struct HeadScanner {
    matched: usize,
    line_breaks: u8,
    has_begun: bool,
    pub has_content_length: bool,
}

impl HeadScanner {
    pub fn feed(&mut self, mut bytes: &[u8]) {
        while let Some(byte) = bytes.split_off_first().filter(|_| self.line_breaks < 2) {
            if *byte == b'\r' {
                continue;
            }
            let is_break = *byte == b'\n';
            // Blank lines may come before a request.
            self.has_begun |= !is_break;
            self.line_breaks = if is_break && self.has_begun { self.line_breaks + 1 } else { 0 };
            let goes_on = NEEDLE.get(self.matched) == Some(&byte.to_ascii_lowercase());
            self.matched = if goes_on { self.matched + 1 } else { is_break.into() };
            self.has_content_length |= self.matched == NEEDLE.len();
            // The rest of such a line changes nothing.
            if self.matched == 0 {
                bytes = bytes.split_at(memchr::memchr(b'\n', bytes).unwrap_or(bytes.len())).1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_header_of_that_name_counts_wherever_the_head_is_cut() {
        for (head, has_it) in [
            ("\r\nPOST / HTTP/1.1\r\nHost: a\r\nContent-LENGTH: 1\r\n\r\n", true),
            ("POST / HTTP/1.1\ncontent-type: a\ncontent-length:1\n\n", true),
            ("POST / HTTP/1.1\r\nX: content-length: 1\r\n\r\ncontent-length: 1", false),
        ] {
            for (first, rest) in (0..head.len()).map(|at| head.as_bytes().split_at(at)) {
                let mut scanner = HeadScanner::default();
                [first, rest].into_iter().for_each(|part| scanner.feed(part));
                assert_eq!(scanner.has_content_length, has_it, "{head:?} at {}", first.len());
            }
        }
    }
}
