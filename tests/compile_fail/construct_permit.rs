use keystile::engine::{Engine, Permit};
use keystile::vault::SendMessage;

fn by_constructor(action: SendMessage) -> Permit<SendMessage> {
    Permit::new(action) // E0624
}

fn as_our_own_work(engine: &Engine, action: SendMessage) -> Permit<SendMessage> {
    engine.grant(action) // E0277
}

fn main() {}
