use keystile::vault::{Frame, Reporter, SendMessage, ShowTurn, Vault};

fn sign_unchecked(vault: &Vault, action: SendMessage) {
    let _ = vault.sign_message(action); // E0308
}

fn report_unchecked(reporter: &Reporter, turn: &ShowTurn, frame: &Frame) {
    let _ = reporter.sign_frame(turn, frame); // E0308
}

fn take_the_key(vault: &Vault) {
    let _ = &vault.keys; // E0616
}

fn main() {}
