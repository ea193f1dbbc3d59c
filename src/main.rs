//! The `reaper` binary.

fn main() -> std::process::ExitCode {
    reaper::main()
}
