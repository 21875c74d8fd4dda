//! What the engine's handles share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::permit::Verifier;
use super::questions::Questions;
use super::rate::Buckets;
use super::record::Sink;
use super::session::Session;
use super::session_table::SessionTable;
use super::turns::ActiveTurns;
use crate::domain::PublicKey;
use crate::policy::Roles;

pub(super) struct State {
    pub verifier: Verifier,
    pub max_calls: usize,
    pub sink: Arc<dyn Sink>,
    /// A reload replaces them.
    pub roles: Mutex<Roles>,
    pub sessions: Mutex<SessionTable>,
    pub buckets: Mutex<Buckets>,
    pub questions: Mutex<Questions>,
    pub turns: Mutex<ActiveTurns>,
    pub stand_ins: Mutex<HashMap<PublicKey, Arc<Session>>>,
}
