//! A server that has the Actor's profile, and what it is bound to.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::Spanned;

use super::actor::{Actor, PROFILE};
use super::guest::GuestSpec;
use super::host::HostSpec;
use super::transport::LinkTransport;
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
            let needs = |table: Table<'_>| {
                Diagnostic::new(Some(table.span()), format!(r#"this needs profile = "{PROFILE}""#))
            };
            return host.or(data_folder).map(needs).map_or(Ok(None), Err);
        };
        if profile.get_ref() != PROFILE {
            return Err(Diagnostic::unknown("profile", &profile, [PROFILE]));
        }
        if let Some(root) = table.take("env").and_then(|mut env| env.take(CAPTURE_ROOT)) {
            return Err(Diagnostic::new(Some(root.span()), "the profile sets this")
                .help("for another edition of VS Code, give its folder as `user_data_dir`"));
        }
        let host = host.map(HostSpec::read).transpose()?;
        let given = data_folder
            .map(Table::decode::<PathBuf>)
            .transpose()?
            .map(|folder| policy.resolve(&folder));
        let root = given
            .or_else(os::editor_data_folder)
            .map(|data| BELOW_EDITOR_DATA.iter().fold(data, |up, name| up.join(name)));
        let capture_root = match root.and_then(|root| root.into_os_string().into_string().ok()) {
            None if host.is_none() => {
                return Err(Diagnostic::at(&profile, "cannot tell where VS Code keeps its data")
                    .help("set `user_data_dir`"));
            }
            root => root,
        };
        let binding = host.as_ref().map(|host| &host.binding).or(guest.map(|guest| &guest.binding));
        Ok(Some(Self {
            actor: Arc::new(Actor::new(binding.cloned())),
            host,
            guest: guest.cloned(),
            capture_root,
            span: table.take("command").map_or(profile.span(), |command| command.span()),
        }))
    }

    /// The guest runs nothing but the entry that was pinned.
    fn check_entry(&self, settings: &Settings, pinned: Option<&Pinned>) -> Result<(), Diagnostic> {
        let Endpoint::Child(launch) = &settings.endpoint else { return Ok(()) };
        let real = |path: &Path| {
            files::resolve(&settings.folder, path).canonicalize().ok().filter(|path| path.is_file())
        };
        let covered: HashSet<_> = pinned
            .into_iter()
            .flat_map(Pinned::files)
            .filter_map(|file| real(file.as_ref()))
            .collect();
        let given: Vec<_> =
            launch.arguments.iter().filter_map(|word| real(word.as_ref())).collect();
        let entries =
            if given.is_empty() { real(&launch.program).into_iter().collect() } else { given };
        let help = match (entries.iter().all(|entry| covered.contains(entry)), entries.is_empty()) {
            (true, false) => return Ok(()),
            (_, true) => {
                "no file is there; after an update of the Actor, change its folder here and in `pin`"
            }
            _ => r#"list each file that it names in pin = { files = […] }"#,
        };
        let message = "this profile runs only an entry that exists and is pinned";
        Err(Diagnostic::new(Some(self.span.clone()), message)
            .help(format!("{help}, then run `{}`", settings.pin_command())))
    }
}

impl Extension for ProfiledServer {
    fn preset(&self, host: &mut Host<'_>) -> Result<Preset, Diagnostic> {
        let root = self.capture_root.iter().map(|root| (CAPTURE_ROOT.to_owned(), root.clone()));
        Ok(Preset {
            profile: Arc::clone(&self.actor) as _,
            link: self
                .host
                .as_ref()
                .map(|spec| spec.open(host))
                .transpose()?
                .map(|end| Arc::new(LinkTransport(end.into())) as _),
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
