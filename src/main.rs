fn main() -> std::process::ExitCode {
    cohort::main()
}
