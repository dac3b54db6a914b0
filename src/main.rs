/// It also replaces the C allocator, which DuckDB's planner leans on heavily.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    rowmake::cli::main()
}
