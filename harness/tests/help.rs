use std::process::Command;

#[test]
fn completions_cover_the_commands() {
    let output = Command::new(env!("CARGO_BIN_EXE_shakedown")).args(["completions", "bash"]).output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stdout).contains("judge"));
}
