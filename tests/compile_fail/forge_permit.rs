use keystile::engine::Permit;
use keystile::vault::SendMessage;

fn from_another(action: SendMessage, other: Permit<SendMessage>) -> Permit<SendMessage> {
    Permit { action, ..other } // E0451
}

fn main() {}
