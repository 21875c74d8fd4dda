use keystile::engine::Permit;
use keystile::vault::{SendMessage, Vault};

fn twice(vault: &Vault, permit: Permit<SendMessage>) {
    let _ = vault.sign_message(permit);
    let _ = vault.sign_message(permit); // E0382
}

fn by_copy(permit: Permit<SendMessage>) -> [Permit<SendMessage>; 2] {
    [permit.clone(), permit] // E0599
}

fn main() {}
