use keystile::vault::{SendMessage, Vault};

fn sign_unchecked(vault: &Vault, action: SendMessage) {
    let _ = vault.sign_message(action);
}

fn take_the_key(vault: &Vault) {
    let _ = &vault.keys;
}

fn main() {}
