//! What `[network]` and `[apis]` come to.

use std::sync::{Arc, Once};

use super::api::{Api, Placeholders};
use super::authority::Authority;
use super::egress::Egress;
use super::settings::{FenceMode, Settings};
use crate::domain::HostPort;
use crate::policy::Role;

pub struct Network {
    /// Without `[network]` there is no proxy and no fence, only `/api/`.
    pub(super) settings: Option<Settings>,
    pub(super) apis: Vec<Api>,
    pub(super) authority: Authority,
    pub(super) placeholders: Placeholders,
    pub(super) egress: Arc<Egress>,
    pub(super) untrusted_warning: Once,
}

impl Network {
    pub fn requires_fence(&self) -> bool {
        self.settings.as_ref().is_some_and(|it| it.fence == FenceMode::Required)
    }

    pub(super) fn apis_at<'a>(&'a self, to: &HostPort) -> impl Iterator<Item = &'a Api> {
        self.apis.iter().filter(move |api| api.remote.host == *to)
    }

    /// Chooses among the APIs of one host: one that the role may use, and then the longest prefix.
    pub(super) fn api_for<'a>(&'a self, to: &HostPort, path: &str, role: &Role) -> Option<&'a Api> {
        let rank = |api: &&Api| {
            (
                !api.covers(path),
                !role.has_allow_for(&api.name),
                usize::MAX - api.remote.prefix.len(),
            )
        };
        self.apis_at(to).min_by_key(rank)
    }
}
