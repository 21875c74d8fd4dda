//! The file of `--learn`, which has one JSON line for each request that was allowed.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::{Mutex, Once};

use tracing::error;

use crate::domain::{Code, Refusal, lock};
use crate::engine::Authority;
use crate::os::files;
use crate::policy::{Observation, Request};

pub struct Learner {
    file: Mutex<File>,
    first_failure: Once,
}

impl Learner {
    /// A mistake in the path must not make us add to another file.
    pub fn open(path: &Path) -> io::Result<Self> {
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            return Err(io::Error::other("it is not a plain file"));
        }
        let (mut file, mut start) = (files::open_log(path)?, Vec::new());
        let mut earlier = File::open(path)?;
        (&mut earlier).take(Observation::START.len() as u64).read_to_end(&mut start)?;
        if !Observation::START.as_bytes().starts_with(&start) {
            return Err(io::Error::other("it holds something else; name a new file"));
        }
        files::make_private(&file)?;
        // A full disk may have left half a line.
        if earlier.seek(io::SeekFrom::End(-1)).is_ok()
            && io::read_to_string(earlier).ok().as_deref() != Some("\n")
        {
            file.write_all(b"\n")?;
        }
        Ok(Self { file: file.into(), first_failure: Once::new() })
    }

    /// `redact` returns a text without its secrets, or `None` if it holds none.
    pub(super) fn record(
        &self,
        authority: &Authority<'_>,
        request: &Request<'_>,
        redact: impl Fn(&str) -> Option<String>,
    ) -> Result<(), Refusal> {
        let Some(rule) = authority.role.candidates(request).find(|rule| rule.is_learned) else {
            return Ok(());
        };
        let observe = |one: &Request<'_>| {
            let (role, vars) = (authority.role.name.clone(), authority.vars.clone());
            Some(Observation {
                role,
                vars,
                was_asked: authority.asking(one).is_some(),
                ..Observation::of(&rule.target, one, &redact)?
            })
        };
        let all = [request].into_iter().chain(&request.also).filter_map(observe);
        self.append(&String::from_iter(all.map(|it| it.to_line()))).map_err(|error| {
            self.first_failure.call_once(|| error!(%error, "cannot write the file of --learn, so requests are refused"));
            Refusal::new(Code::Internal, "The request cannot be recorded for learning, so it goes no further. Tell your operator.")
        })
    }

    /// Several processes may share the file, so the lines go in one write.
    fn append(&self, lines: &str) -> io::Result<()> {
        let mut file = lock(&self.file);
        if file.metadata()?.len() + lines.len() as u64 > Observation::MAX_FILE_BYTES as u64 {
            return Err(io::Error::other(
                "it is full; run `keystile suggest` on it, and start a new one",
            ));
        }
        file.write_all(lines.as_bytes())
    }
}
