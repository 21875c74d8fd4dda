use keystile::engine::{Engine, Permit};
use keystile::vault::SendMessage;

fn by_constructor(action: SendMessage) -> Permit<SendMessage> {
    Permit::new(action)
}

fn as_our_own_work(engine: &Engine, action: SendMessage) -> Permit<SendMessage> {
    engine.grant(action)
}

fn main() {}
