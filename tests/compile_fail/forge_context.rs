use std::sync::Arc;

use keystile::modules::gateway::Ends;
use keystile::server::{Pipeline, RequestContext};

fn without_the_screen(pipeline: Arc<Pipeline>, real: RequestContext) -> RequestContext {
    RequestContext { pipeline, ..real } // E0451
}

fn with_messages_of_ones_own(mine: Ends, real: Ends) -> Ends {
    Ends { outgoing: mine.outgoing, ..real } // E0451
}

fn main() {}
