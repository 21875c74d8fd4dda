fn main() -> std::process::ExitCode {
    keystile::cli::main()
}
