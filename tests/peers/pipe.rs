//! A child server with no mind of its own: it joins its stdio to the test's socket. Its first line
//! is its process id and `LBA_CAPTURE_ROOT`. A line from the test that starts with `!` goes to stderr.

use std::io::{self, BufRead, BufReader, Write};
#[cfg(windows)]
use std::net::TcpStream as Socket;
#[cfg(unix)]
use std::os::unix::net::UnixStream as Socket;
use std::{env, process, thread};

fn main() -> io::Result<()> {
    let mut socket = Socket::connect(env::args().nth(1).unwrap_or_default())?;
    writeln!(socket, "{} {}", process::id(), env::var("LBA_CAPTURE_ROOT").unwrap_or_default())?;
    let mut from_test = BufReader::new(socket.try_clone()?);
    let outlives_stdin = env::args().any(|argument| argument == "--stubborn");
    thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            let _ = socket.write_all(format!("{line}\n").as_bytes());
        }
        if !outlives_stdin {
            process::exit(0);
        }
    });
    let (mut stdout, mut at_line_start) = (io::stdout(), true);
    while let chunk @ [first, ..] = from_test.fill_buf()? {
        if at_line_start && *first == b'!' {
            let mut line = Vec::new();
            from_test.read_until(b'\n', &mut line)?;
            io::stderr().write_all(&line)?;
            continue;
        }
        let piece = chunk.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
        stdout.write_all(piece)?;
        stdout.flush()?;
        at_line_start = piece.ends_with(b"\n");
        let length = piece.len();
        from_test.consume(length);
    }
    process::exit(3)
}
