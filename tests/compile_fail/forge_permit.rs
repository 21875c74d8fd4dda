use keystile::engine::Permit;
use keystile::vault::SendMessage;

fn by_literal(action: SendMessage) -> Permit<SendMessage> {
    Permit { action } // E0451
}

fn main() {}
