//! Giving the agent pipes of its own. Through `/proc` it could open any other stream afresh: a log
//! file to read it, a pipe to take what others write to it.

use std::fs::{self, File};
use std::io::ErrorKind::{BrokenPipe, Interrupted, WouldBlock};
use std::io::{self, IsTerminal, PipeReader, Read, Write};
use std::{os::fd::AsFd, process::Stdio, thread};

use rustix::event::{PollFd, PollFlags, poll};
use tokio::{process::Command, sync::oneshot};

use super::paths::identity;
use crate::sandbox::plan::{Guard, Plan};

#[derive(Default)]
pub struct Streams {
    /// Closing one tells its copier that the agent has exited. The receiver ends with the copier.
    copiers: Vec<(io::PipeWriter, oneshot::Receiver<io::Result<()>>)>,
}

impl Streams {
    /// Gives the command pipes in place of our streams. A terminal is handed on as it is.
    pub fn for_command(plan: &Plan, command: &mut Command) -> io::Result<Self> {
        let mut streams = Self::default();
        if !plan.confine {
            return Ok(streams);
        }
        let [input, output, errors] =
            [duplicate(io::stdin())?, duplicate(io::stdout())?, duplicate(io::stderr())?];
        command.stdin(input_for(plan, input)?);
        let is_shared = identity(&output.metadata()?) == identity(&errors.metadata()?);
        if !output.is_terminal() {
            let pipe = streams.copy_to(output)?;
            command.stdout(pipe.try_clone()?);
            // One pipe keeps the two in order.
            if is_shared {
                command.stderr(pipe);
            }
        }
        if !is_shared && !errors.is_terminal() {
            command.stderr(streams.copy_to(errors)?);
        }
        Ok(streams)
    }

    pub fn for_stderr(command: &mut Command) -> io::Result<Self> {
        let mut streams = Self::default();
        command.stderr(streams.copy_to(duplicate(io::stderr())?)?);
        Ok(streams)
    }

    fn copy_to(&mut self, to: File) -> io::Result<io::PipeWriter> {
        let ((from, theirs), (exited, running)) = (io::pipe()?, io::pipe()?);
        let (copying, copied) = oneshot::channel();
        thread::Builder::new().spawn(move || copying.send(copy(from, to, &exited)))?;
        self.copiers.push((running, copied));
        Ok(theirs)
    }

    /// Passes on what the agent wrote before it exited. It cannot know of a write that failed here.
    pub async fn finish(self) -> io::Result<()> {
        let mut outcome = Ok(());
        for (running, copied) in self.copiers {
            drop(running);
            match copied.await {
                Ok(Err(error)) if error.kind() != BrokenPipe => outcome = Err(error),
                _ => {}
            }
        }
        outcome
    }
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

fn input_for(plan: &Plan, mut input: File) -> io::Result<Stdio> {
    let ours = input.metadata()?;
    if !ours.is_file() && !ours.is_dir() {
        return Ok(Stdio::inherit());
    }
    let secrets = plan.guarded.iter().filter(|one| one.guard == Guard::Hidden);
    let (theirs, mut feed) = io::pipe()?;
    let mut secrets = secrets.filter_map(|one| fs::metadata(&one.path).ok());
    if secrets.all(|it| identity(&it) != identity(&ours)) {
        thread::Builder::new().spawn(move || io::copy(&mut input, &mut feed))?;
    }
    Ok(theirs.into())
}

/// Copies until the agent exits, then what is left in the pipe, which its children may hold open.
fn copy(mut from: PipeReader, mut to: File, exited: &PipeReader) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let mut watched = [PollFd::new(exited, PollFlags::IN), PollFd::new(&from, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        if watched.first().is_some_and(|exited| !exited.revents().is_empty()) {
            let mut left = Vec::new();
            let waiting = rustix::io::ioctl_fionread(&from)?;
            from.take(waiting).read_to_end(&mut left)?;
            return write_all(&mut to, &left);
        }
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => write_all(&mut to, buffer.split_at(length).0)?,
        }
    }
}

/// Writes all the bytes, even if whoever shares the stream with us has made it non-blocking.
fn write_all(to: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match to.write(bytes) {
            Ok(written) => bytes = bytes.split_at(written).1,
            Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {
                let _ = poll(&mut [PollFd::new(to, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
