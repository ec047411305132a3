//! The `torna` executable: the engine, with the built-in stage kinds.

#[global_allocator]
static ALLOCATOR: torna::MiMalloc = torna::MiMalloc;

fn main() -> std::process::ExitCode {
    torna::main(torna::list_builtin_kinds())
}
