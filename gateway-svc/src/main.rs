//! The `gateway-svc` program.

fn main() -> std::process::ExitCode {
    gateway_svc::cli::main()
}
