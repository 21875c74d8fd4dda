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
    pub fn feed(&mut self, bytes: &[u8]) {
        for byte in bytes.iter().filter(|byte| **byte != b'\r') {
            if self.line_breaks == 2 {
                return;
            }
            let is_break = *byte == b'\n';
            // Blank lines may come before a request.
            self.has_begun |= !is_break;
            self.line_breaks = if is_break && self.has_begun { self.line_breaks + 1 } else { 0 };
            let goes_on = NEEDLE.get(self.matched) == Some(&byte.to_ascii_lowercase());
            self.matched = if goes_on { self.matched + 1 } else { is_break.into() };
            self.has_content_length |= self.matched == NEEDLE.len();
        }
    }
}
