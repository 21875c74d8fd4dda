//! The audit trail: one JSON object a line, whatever the log's level and format.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use serde::Serialize;

use super::chain::{Chain, SIGNATURE, signed_digest};
use crate::domain::lock;
use crate::os::{STDERR, log_file};

/// Returns a digest's signature, in hex.
type Sign<'a> = &'a dyn Fn([u8; 32]) -> String;

pub struct Audit {
    /// Without one, lines go to stderr, and have no chain.
    path: Option<PathBuf>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// It takes each line whole or not at all. There is none until it has been opened, which each write then tries.
    output: Option<Box<dyn Write + Send>>,
    /// There is none until the first line is written.
    chain: Option<Chain>,
    /// The file has at least so many bytes.
    length: u64,
    has_unsigned: bool,
}

impl Audit {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { path, state: Mutex::default() }
    }

    fn open(&self) -> io::Result<Box<dyn Write + Send>> {
        match &self.path {
            Some(path) => log_file::open(path),
            None => Ok(Box::new(STDERR.handle())),
        }
    }

    /// The old file is let go even if this fails, since it may have been deleted. Returns whether the chain
    /// now goes on in another file.
    pub fn reopen(&self) -> io::Result<bool> {
        let state = &mut *lock(&self.state);
        state.output = None;
        state.output = Some(self.open()?);
        let file = self.path.as_ref().and_then(|it| it.metadata().ok()).filter(|it| it.is_file());
        let Some(length) = file.map(|it| it.len()) else { return Ok(false) };
        Ok(std::mem::replace(&mut state.length, length) > length && state.chain.is_some())
    }

    /// Gives a slow reader a moment to take the last lines.
    pub fn flush(&self) {
        lock(&self.state).output.iter_mut().for_each(|output| _ = output.flush());
    }

    pub fn has_unsigned_lines(&self) -> bool {
        lock(&self.state).has_unsigned
    }

    /// The record must be an object. A signature covers the whole line before it, and so the whole chain.
    pub fn write(&self, record: &impl Serialize, sign: Option<Sign<'_>>) -> io::Result<()> {
        let mut line = Vec::with_capacity(512);
        serde_json::to_writer(&mut line, record)?;
        line.pop();
        let State { output, chain, length, has_unsigned } = &mut *lock(&self.state);
        let output = match output {
            Some(output) => output,
            closed => closed.insert(self.open()?),
        };
        let begin = |path: &PathBuf| Chain::after(log_file::last_line(path).as_deref());
        let mut first = self.path.as_ref().filter(|_| chain.is_none()).map(begin).transpose()?;
        chain.iter().chain(&first).try_for_each(|it| it.link(&mut line))?;
        match sign.map(|sign| sign(signed_digest(&line))) {
            Some(signature) => write!(line, "{}", SIGNATURE.join(&signature))?,
            None => line.push(b'}'),
        }
        let size = line.len();
        line.push(b'\n');
        output.write_all(&line)?;
        *chain = chain.take().or(first.take());
        chain.iter_mut().for_each(|it| it.advance(line.split_at(size).0));
        (*length, *has_unsigned) = (*length + line.len() as u64, sign.is_none());
        Ok(())
    }
}
