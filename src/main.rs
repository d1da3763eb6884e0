fn main() -> std::process::ExitCode {
    mrbench::main()
}
