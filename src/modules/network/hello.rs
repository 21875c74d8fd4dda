//! Finding the name that a TLS client asks for. rustls parses the hello, and nothing is answered.

use rustls::server::Acceptor;

const MAX_LEN: usize = 64 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Hello {
    /// It is another protocol.
    NotTls,
    Tls {
        name: Option<String>,
    },
    Malformed,
}

#[derive(Default)]
pub struct HelloReader {
    acceptor: Acceptor,
    length: usize,
}

impl HelloReader {
    /// Takes a client's next bytes. Returns `None` if it needs more.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Option<Hello> {
        // Some servers skip records of other kinds before the hello, so each kind counts as TLS.
        // Its second byte is the major version.
        let is_tls = |(at, byte): (usize, &u8)| {
            if at == 0 { matches!(byte, 0x14..=0x18) } else { *byte == 3 }
        };
        if !(self.length..2).zip(bytes).all(is_tls) {
            return Some(Hello::NotTls);
        }
        self.length += bytes.len();
        while !bytes.is_empty() {
            match self.acceptor.read_tls(&mut bytes).map(|read| (read, self.acceptor.accept())) {
                Ok((_, Ok(Some(hello)))) => {
                    let name = hello.client_hello().server_name().map(str::to_owned);
                    return Some(Hello::Tls { name });
                }
                Ok((1.., Ok(None))) => {}
                _ => return Some(Hello::Malformed),
            }
        }
        (self.length > MAX_LEN).then_some(Hello::Malformed)
    }
}
