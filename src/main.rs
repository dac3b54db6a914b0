fn main() -> std::process::ExitCode {
    rowmake::cli::main()
}
