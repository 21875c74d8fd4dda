//! `--learn`, the sign by which `doctor` knows of it, and `suggest`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tracing::warn;

use super::{load::Loaded, modules};
use crate::domain::text::{is_plain_name, printable};
use crate::os::files;
use crate::policy::Observation;
use crate::server::{Finding, Learner};

const WARNING: &str = "learning: a request to a server, an API or a host that no rule matches is let through, writes included";
/// The rest of a policy must fit beside it.
const MAX_SUGGESTED_BYTES: usize = 1 << 20;
const HEADER: &str = "\
# These rules allow what was recorded. The agent chose that, so read them before you use them.
# A wider `allow` that the policy already has, such as those of `import`, stays in force until you delete it.
";

pub fn start(loaded: &Loaded) -> Result<Option<Learner>, String> {
    let Some(path) = &loaded.learning else { return Ok(None) };
    let learner = Learner::open(path)
        .map_err(|error| format!("cannot learn into {}: {error}", path.display()))?;
    warn!(file = printable(&path.to_string_lossy()), "{WARNING}");
    Ok(Some(learner))
}

fn sign_of(loaded: &Loaded) -> Option<PathBuf> {
    let policy = loaded.source.path().canonicalize().ok()?;
    let name = hex::encode(Sha256::digest(policy.as_os_str().as_encoded_bytes()).split_at(8).0);
    Some(loaded.state.place_for("learning")?.join(name))
}

/// The sign is a lock on a file, so it goes with its process, however that ends.
pub fn put_up_sign(loaded: &Loaded) -> Option<File> {
    files::open_private(&sign_of(loaded)?).ok().filter(|file| file.lock_shared().is_ok())
}

pub fn has_sign(loaded: &Loaded) -> bool {
    sign_of(loaded)
        .and_then(|path| File::open(path).ok())
        .is_some_and(|file| file.try_lock().is_err())
}

pub fn finding() -> Finding {
    Finding::warn(
        "learning",
        format!("a sidecar with this policy is {WARNING}"),
        "run `keystile suggest`, and restart it without --learn",
    )
}

/// Returns the text of the rules, and the numbers of the lines that could not be read.
pub fn suggest(path: &Path) -> Result<(String, Vec<usize>), String> {
    let text = files::read_text(path, Observation::MAX_FILE_BYTES * 2)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let (mut groups, mut known, mut unread) =
        (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new(), Vec::new());
    for (line, number) in text
        .lines()
        .map(str::trim)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && known.insert(*line))
    {
        match Observation::parse(line)
            .filter(|it| is_plain_name(&it.role) && is_plain_name(&it.target))
        {
            Some(one) => {
                groups.entry((one.role.clone(), one.target.clone())).or_default().push(one)
            }
            None => unread.push(number),
        }
    }
    if groups.is_empty() {
        let why = if unread.is_empty() {
            "records no request"
        } else {
            "was not written by --learn, or a later Keystile wrote it"
        };
        return Err(format!("{} {why}", path.display()));
    }
    let (modules, mut rules, mut tests) = (modules::all(), String::from(HEADER), String::new());
    for ((role, target), seen) in &groups {
        let all = Vec::from_iter(modules.iter().flat_map(|module| module.suggest(seen)));
        if all.is_empty() {
            rules += &format!(
                "\n# The role `{role}` only looked at what `{target}` offers, so it gets no rule, and will not see it.\n"
            );
        }
        rules.extend(all.iter().map(|one| one.to_rule(role, target)));
        tests.extend(all.iter().filter_map(|one| one.to_test()));
    }
    if rules.len() + tests.len() > MAX_SUGGESTED_BYTES {
        return Err("the rules would come to over 1 MiB; write wider ones by hand, or learn from a shorter run".into());
    }
    Ok((rules + &tests, unread))
}
