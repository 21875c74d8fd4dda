//! A file of lines, each of which is whole or absent.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use super::{LineWriter, files};

/// No line of ours is longer.
pub const MAX_LINE: u64 = 256 << 10;

/// Each `write` is one line.
struct LogFile {
    file: File,
    /// The file ends in part of a line, which the next must not be joined to.
    is_cut: bool,
}

/// Opens a file, a FIFO or a device for appending lines.
pub fn open(path: &Path) -> io::Result<Box<dyn Write + Send>> {
    let file = files::open_log(path)?;
    if !file.metadata()?.is_file() {
        return Ok(Box::new(LineWriter::new(file)));
    }
    let mut last = [b'\n'];
    let _ = File::open(path)
        .and_then(|mut it| it.seek(SeekFrom::End(-1)).and_then(|_| it.read(&mut last)));
    Ok(Box::new(LogFile { file, is_cut: last != [b'\n'] }))
}

/// Returns a regular file's last line, without its line break.
pub fn last_line(path: &Path) -> Option<Vec<u8>> {
    let length = path.metadata().ok().filter(|it| it.is_file() && it.len() > 0)?.len();
    let (mut file, mut end) = (File::open(path).ok()?, Vec::new());
    file.seek(SeekFrom::Start(length.saturating_sub(MAX_LINE))).ok()?;
    file.take(length.min(MAX_LINE)).read_to_end(&mut end).ok()?;
    end.pop_if(|last| *last == b'\n');
    end.rsplit(|byte| *byte == b'\n').next().map(Vec::from)
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.is_cut {
            self.file.write_all(b"\n")?;
            self.is_cut = false;
        }
        // A file takes less only when its disk or its quota is full.
        let written = self.file.write(line)?;
        if written == line.len() {
            return Ok(written);
        }
        // If another process has written since, its line must not be cut off with ours.
        let end = self
            .file
            .stream_position()
            .ok()
            .filter(|end| self.file.metadata().is_ok_and(|it| it.len() == *end));
        self.is_cut =
            end.is_none_or(|end| self.file.set_len(end.saturating_sub(written as u64)).is_err());
        Err(io::ErrorKind::StorageFull.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
