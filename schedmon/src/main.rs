fn main() -> std::process::ExitCode {
    schedmon::main()
}
