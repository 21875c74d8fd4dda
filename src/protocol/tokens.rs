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
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, next: 0 }
    }

    fn skip_string(&mut self) -> Option<()> {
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
pub(super) struct Elements<'a>(&'a str);

impl<'a> Elements<'a> {
    pub fn inside(json: &'a str, bracket: char) -> Option<Self> {
        json.trim_ascii_start().strip_prefix(bracket).map(Self)
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let (mut scan, mut depth) = (Tokens::new(self.0.as_bytes()), 0_usize);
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
        let part = self.0.get(..scan.next - 1)?.trim_ascii();
        self.0 = self.0.get(scan.next..)?;
        (!part.is_empty()).then_some(part)
    }
}

pub fn nests_deeper(text: &str, limit: usize) -> bool {
    let mut depth = 0_usize;
    Tokens::new(text.as_bytes()).any(|token| {
        match token {
            Token::OpenArray | Token::OpenObject => depth += 1,
            Token::Close => depth = depth.saturating_sub(1),
            Token::String(_) | Token::Number(_) | Token::Word => {}
        }
        depth > limit
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
