//! Validated values and error codes. Imports nothing else of ours.

pub mod activity;
mod address;
pub mod address_class;
mod approval_id;
mod error;
mod fixed_hex;
pub mod git;
mod ids;
pub mod kind;
mod level;
mod moment;
mod owner_tag;
mod slug;
pub mod text;
mod token;
mod trace;
mod units;

pub use address::{Address, HostPort, RelayUrl, ServerUrl};
pub use approval_id::ApprovalId;
pub use error::{Code, Refusal};
pub use fixed_hex::decode_hex;
pub use ids::{
    ChannelId, EventId, PublicKey, SessionId, Uuid, is_signature, npub, parse_event_id,
    parse_public_key,
};
pub use level::Level;
pub use moment::Moment;
pub use owner_tag::OwnerTag;
pub use slug::Slug;
pub use token::{TOKEN_FILE_VARIABLE, TOKEN_VARIABLE, Token, TokenHash, URL_VARIABLE};
pub use trace::TraceParent;
pub use units::{ByteSize, Count, Period, Rate};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks state that every critical section leaves whole, so poisoning says nothing about it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns bytes from the system's generator.
pub fn random<const N: usize>() -> Result<[u8; N], Refusal> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|_| Refusal::new(Code::Internal, "The system's random generator failed."))?;
    Ok(bytes)
}
