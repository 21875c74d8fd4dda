//! The log.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, fmt};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub fn start<W>(level: LevelFilter, format: Format, output: fn() -> W)
where
    W: std::io::Write + 'static,
{
    // Libraries log whole frames and request bodies, so none of theirs pass at any level.
    let ours_only = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    // Reporting a failed write would go to the same stderr, and panic.
    let lines = fmt::layer().with_writer(output).with_target(false).log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    let subscriber = tracing_subscriber::registry().with(lines.with_filter(ours_only));
    // Fails only when a log is already running, which then stays.
    let _ = tracing::subscriber::set_global_default(subscriber);
}
