//! `keystile audit verify`.

use std::{fs::File, io::BufReader, path::PathBuf};

use crate::domain::{npub, parse_public_key, text::printable};
use crate::os::console::{Result, say, usage};
use crate::telemetry::verify::Verification;

const MAX_SHOWN: usize = 100;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Name each line that was changed, removed, added or moved
    #[command(after_help = "Example: keystile audit verify audit.jsonl.1 audit.jsonl --key npub1…")]
    Verify {
        /// The audit files, oldest first
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The public half of `log.audit_key`. With it, a checkpoint by that key must cover every line
        #[arg(long, value_name = "NPUB")]
        key: Option<String>,
        /// Accept lines that no checkpoint covers, as a writer leaves them that still runs or was killed
        #[arg(long, requires = "key")]
        allow_unsigned: bool,
    },
}

/// Returns the exit status.
pub fn audit(Action::Verify { files, key, allow_unsigned }: Action) -> Result<u8> {
    let Ok(key) = key.map(|it| parse_public_key(&it).ok_or(())).transpose() else {
        return usage("--key takes a public key: an npub, or 64 hex digits");
    };
    let names = Vec::from_iter(files.iter().map(|it| printable(&it.to_string_lossy())));
    let (mut all, mut faults, mut count) = (Verification::new(key), Vec::new(), 0);
    for (path, name) in files.iter().zip(&names) {
        let report = |fault| {
            count += 1;
            faults.extend((count <= MAX_SHOWN).then_some(fault));
        };
        let read = File::open(path).and_then(|file| all.read(name, BufReader::new(file), report));
        read.map_err(|error| format!("cannot read {name}: {error}"))?;
    }
    faults.iter().try_for_each(say)?;
    for place in all.continued.iter().take(MAX_SHOWN) {
        say(format!("note: {place} goes on from a file that was not given"))?;
    }
    if all.unchained > 0 {
        say(format!(
            "note: the first {} line(s) have no chain, as an earlier release wrote them, so they cannot be checked",
            all.unchained
        ))?;
    }
    for (place, lines) in all.unsigned().take(MAX_SHOWN) {
        say(format!("note: one writer's last {lines} line(s), up to {place}, are unsigned"))?;
    }
    for signer in all.signers.iter().filter(|_| key.is_none()).take(MAX_SHOWN) {
        say(format!(
            "note: signed by {}; give --key to be sure that this is your key",
            npub(signer)
        ))?;
    }
    let lacks_checkpoint = key.is_some() && all.checkpoints == 0;
    let has_unsigned = key.is_some() && !allow_unsigned && all.unsigned().next().is_some();
    let verdict = match count {
        0 if lacks_checkpoint => "FAIL: no checkpoint is signed by that key".into(),
        0 if has_unsigned => "FAIL: some lines are unsigned; see --allow-unsigned".into(),
        0 => "ok".into(),
        _ => format!("FAIL: breaks: {count}"),
    };
    say(format!("{verdict}; lines: {}; checkpoints: {}", all.lines, all.checkpoints))?;
    Ok((count > 0 || lacks_checkpoint || has_unsigned).into())
}
