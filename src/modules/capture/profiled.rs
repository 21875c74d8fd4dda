//! A server that has the Actor's profile, and what it is bound to.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::Spanned;

use super::actor::{Actor, PROFILE};
use super::{guest::GuestSpec, host::HostSpec};
use crate::domain::Period;
use crate::modules::gateway::{Endpoint, Extension, Pinned, Preset, Settings};
use crate::os::{self, files};
use crate::policy::{Diagnostic, Table};
use crate::server::Host;

const KEYS: [&str; 3] = ["profile", "guest", "user_data_dir"];
const CAPTURE_ROOT: &str = "LBA_CAPTURE_ROOT";
const BELOW_EDITOR_DATA: [&str; 4] =
    ["User", "globalStorage", "svelderrainruiz.labview-benchmark-actor", "captures"];

pub struct ProfiledServer {
    pub actor: Arc<Actor>,
    pub host: Option<HostSpec>,
    guest: Option<Arc<GuestSpec>>,
    capture_root: Option<String>,
    span: Range<usize>,
}

impl ProfiledServer {
    /// Returns `None` for a server without a profile.
    pub fn read(
        mut table: Table<'_>,
        guest: Option<&Arc<GuestSpec>>,
    ) -> Result<Option<Self>, Diagnostic> {
        let policy = table.source();
        let [profile, host, data_folder] = KEYS.map(|key| table.take(key));
        let Some(profile) = profile.map(Table::decode::<Spanned<String>>).transpose()? else {
            let Some(stray) = host.or(data_folder) else { return Ok(None) };
            let message = format!(r#"this needs profile = "{PROFILE}""#);
            return Err(Diagnostic::new(Some(stray.span()), message));
        };
        if profile.get_ref() != PROFILE {
            return Err(Diagnostic::unknown("profile", &profile, [PROFILE]));
        }
        if let Some(root) = table.take("env").and_then(|mut env| env.take(CAPTURE_ROOT)) {
            return Err(Diagnostic::new(Some(root.span()), "the profile sets this")
                .help("for another edition of VS Code, give its folder as `user_data_dir`"));
        }
        let host = host.map(HostSpec::read).transpose()?;
        let given = data_folder.map(Table::decode::<PathBuf>).transpose()?;
        let data = given.map(|folder| policy.resolve(&folder)).or_else(os::editor_data_folder);
        let root = data.map(|data| data.join(PathBuf::from_iter(BELOW_EDITOR_DATA)));
        let capture_root = root.and_then(|root| root.into_os_string().into_string().ok());
        if capture_root.is_none() && host.is_none() {
            return Err(Diagnostic::at(&profile, "cannot tell where VS Code keeps its data")
                .help("set `user_data_dir`"));
        }
        let binding = host.as_ref().map(|host| &host.binding).or(guest.map(|guest| &guest.binding));
        let actor = Arc::new(Actor { binding: binding.cloned() });
        let span = table.take("command").map_or(profile.span(), |command| command.span());
        Ok(Some(Self { actor, host, guest: guest.cloned(), capture_root, span }))
    }

    /// The guest runs nothing but the entry that was pinned.
    fn check_entry(&self, settings: &Settings, pinned: Option<&Pinned>) -> Result<(), Diagnostic> {
        let Endpoint::Child(launch) = &settings.endpoint else { return Ok(()) };
        let real = |path: &Path| {
            files::resolve(&settings.folder, path).canonicalize().ok().filter(|path| path.is_file())
        };
        let files = pinned.into_iter().flat_map(Pinned::files);
        let covered: HashSet<_> = files.filter_map(|file| real(file.as_ref())).collect();
        let mut entries: Vec<_> =
            launch.arguments.iter().filter_map(|it| real(it.as_ref())).collect();
        if entries.is_empty() {
            entries.extend(real(&launch.program));
        }
        let help = if entries.is_empty() {
            "no file is there; after an update of the Actor, change its folder here and in `pin`"
        } else if entries.iter().all(|entry| covered.contains(entry)) {
            return Ok(());
        } else {
            "list each file that it names in pin = { files = […] }"
        };
        let message = "this profile runs only an entry that exists and is pinned";
        Err(Diagnostic::new(Some(self.span.clone()), message)
            .help(format!("{help}, then run `{}`", settings.pin_command())))
    }
}

impl Extension for ProfiledServer {
    fn preset(&self, host: &mut Host<'_>) -> Result<Preset, Diagnostic> {
        let root = self.capture_root.iter().map(|root| (CAPTURE_ROOT.to_owned(), root.clone()));
        let end = self.host.as_ref().map(|spec| spec.open(host)).transpose()?;
        Ok(Preset {
            profile: Arc::clone(&self.actor) as _,
            link: end.map(|end| Arc::new(end) as _),
            keys: &KEYS,
            environment: root.collect(),
            // It is longer than the Actor's slowest tool, and on the host longer than on the guest.
            timeout: Period::seconds(if self.host.is_some() { 40 } else { 35 }),
            // The largest frame, in base64, is 11,184,812 bytes.
            max_response: 12 << 20,
            max_uri: 2048,
        })
    }

    fn check_pin(&self, settings: &Settings, pinned: Option<&Pinned>) -> Result<(), Diagnostic> {
        self.check_entry(settings, pinned)?;
        self.guest.as_ref().zip(pinned).map_or(Ok(()), |(guest, pinned)| guest.check_pin(pinned))
    }
}
