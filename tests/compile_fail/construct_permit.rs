use keystile::engine::{Engine, Permit, Verifier};
use keystile::vault::SendMessage;

fn by_constructor(action: SendMessage, verifier: Verifier) -> Permit<SendMessage> {
    Permit::new(action, todo!(), verifier) // E0624
}

fn as_a_system_action(engine: &Engine, action: SendMessage) -> Permit<SendMessage> {
    engine.system_permits().grant(action) // E0308
}

fn main() {}
