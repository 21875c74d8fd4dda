use keystile::os::Hardened;

fn main() {
    let _ = Hardened(()); // E0423
}
