use keystile::engine::{Caller, SystemPermits, Verifier};
use keystile::server::Pipeline;
use keystile::vault::{Authenticate, Identity, SendMessage};

fn without_the_screen(pipeline: &Pipeline, caller: Caller, action: SendMessage) {
    let _ = &pipeline.authorizer; // E0616
    let _ = pipeline.authorize(&caller, action); // E0599
}

fn grant_to_oneself(verifier: Verifier) -> SystemPermits<Authenticate> {
    SystemPermits::new(verifier) // E0624
}

fn read_the_key(identity: &Identity) {
    let _ = &identity.key; // E0616
}

fn sign_in_elsewhere(challenge: String, relay: String) -> Authenticate {
    Authenticate { challenge, relay } // E0560
}

fn main() {}
