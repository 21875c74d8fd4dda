//! Where the strings, numbers and brackets of a JSON text are. `serde_json` judges its syntax.

use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token {
    /// With its quotes.
    String(Range<usize>),
    Number(Range<usize>),
    /// `true`, `false` or `null`.
    Word,
    OpenArray,
    OpenObject,
    Close,
}

#[derive(Debug)]
pub struct Tokens<'a> {
    text: &'a [u8],
    next: usize,
    /// See [`Shape::longest_string`].
    known_string: &'a [u8],
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, next: 0, known_string: &[] }
    }

    fn skip_string(&mut self) -> Option<()> {
        let rest = self.text.get(self.next..)?;
        if rest.get(..self.known_string.len()).is_some_and(|it| std::ptr::eq(it, self.known_string))
            && !self.known_string.is_empty()
        {
            self.next += self.known_string.len();
            return Some(());
        }
        loop {
            let rest = self.text.get(self.next..)?;
            let before = rest.get(..memchr::memchr(b'"', rest)?)?;
            self.next += before.len() + 1;
            // A quote is escaped if an odd number of backslashes stands before it.
            if before.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0 {
                return Some(());
            }
        }
    }
}

impl Iterator for Tokens<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        loop {
            let start = self.next;
            self.next += 1;
            return Some(match self.text.get(start)? {
                b't' | b'f' | b'n' => Token::Word,
                b'[' => Token::OpenArray,
                b'{' => Token::OpenObject,
                b'}' | b']' => Token::Close,
                b'"' => self.skip_string().map(|()| Token::String(start..self.next))?,
                b'-' | b'0'..=b'9' => {
                    let continues = |byte: &&u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
                    self.next += self.text.get(self.next..)?.iter().take_while(continues).count();
                    Token::Number(start..self.next)
                }
                _ => continue,
            });
        }
    }
}

/// The items of a valid array, or the keys and values of a valid object by turns.
#[derive(Clone)]
pub(super) struct Elements<'a> {
    rest: &'a str,
    known_string: &'a [u8],
}

impl<'a> Elements<'a> {
    pub fn inside(json: &'a str, known_string: &'a str, bracket: char) -> Option<Self> {
        let rest = json.trim_ascii_start().strip_prefix(bracket)?;
        Some(Self { rest, known_string: known_string.as_bytes() })
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let (mut scan, mut depth) = (Tokens::new(self.rest.as_bytes()), 0_usize);
        scan.known_string = self.known_string;
        loop {
            let byte = scan.text.get(scan.next)?;
            scan.next += 1;
            match (byte, depth) {
                (b'"', _) => scan.skip_string()?,
                (b',' | b':' | b'}' | b']', 0) => break,
                (b'{' | b'[', _) => depth += 1,
                (b'}' | b']', _) => depth -= 1,
                _ => {}
            }
        }
        let part = self.rest.get(..scan.next - 1)?.trim_ascii();
        self.rest = self.rest.get(scan.next..)?;
        (!part.is_empty()).then_some(part)
    }
}

/// What one pass over a valid text finds.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub depth: usize,
    pub has_line_break: bool,
    /// What follows its opening quote. A large result is mostly one string, and knowing where that
    /// ends saves reading it again for each object around it.
    pub longest_string: Range<usize>,
}

impl Shape {
    pub fn of(text: &str) -> Self {
        let (mut scan, mut shape, mut depth) = (Tokens::new(text.as_bytes()), Self::default(), 0);
        while let Some(byte) = scan.text.get(scan.next) {
            scan.next += 1;
            match byte {
                b'"' => {
                    let start = scan.next;
                    let Some(()) = scan.skip_string() else { break };
                    if scan.next - start > shape.longest_string.len() {
                        shape.longest_string = start..scan.next;
                    }
                }
                b'{' | b'[' => (depth, shape.depth) = (depth + 1, shape.depth.max(depth + 1)),
                b'}' | b']' => depth = usize::saturating_sub(depth, 1),
                b'\n' | b'\r' => shape.has_line_break = true,
                _ => {}
            }
        }
        shape
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_ignores_what_is_inside_a_string() {
        let shape = Shape::of("{\"a\":[[\"[[\\n\"]],\r\"b\":{}}");
        assert_eq!(shape, Shape { depth: 3, has_line_break: true, longest_string: 8..13 });
        assert!(!Shape::of(r#"["\n"]"#).has_line_break);
    }

    #[test]
    fn what_is_inside_a_string_is_not_a_token() {
        let tokens: Vec<Token> = Tokens::new(br#"["\"[1\\",true,-1.5e+3]"#).collect();
        assert_eq!(
            tokens,
            [
                Token::OpenArray,
                Token::String(1..9),
                Token::Word,
                Token::Number(15..22),
                Token::Close
            ]
        );
    }
}
