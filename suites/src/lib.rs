//! What the suites share: a sandbox in which to run the binary.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

/// The `shakedown` binary that Cargo built beside this test.
pub fn binary() -> PathBuf {
    let built = std::env::current_exe().unwrap().parent().unwrap().with_file_name("shakedown");
    let binary = std::env::var_os("SHAKEDOWN_BIN").map_or(built, PathBuf::from);
    assert!(binary.is_file(), "{} is missing; run the suites from the workspace's root", binary.display());
    binary
}

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// One of the pinned programs, installed if need be.
pub fn program(name: &str) -> PathBuf {
    // A thread of its own, since the caller may be inside a runtime.
    let find = || tokio::runtime::Runtime::new().unwrap().block_on(shakedown::testing::program(name)).unwrap();
    std::thread::scope(|scope| scope.spawn(find).join().unwrap())
}

/// Runs kubectl, with arguments that are split on white space.
pub fn kubectl(kubeconfig: impl AsRef<Path>, args: &str) -> Outcome {
    let cache = tempfile::tempdir().unwrap();
    let mut kubectl = Command::new(program("kubectl"));
    kubectl.env("KUBECONFIG", kubeconfig.as_ref()).env("KUBECACHEDIR", cache.path()).args(args.split_whitespace());
    Outcome::of(kubectl.stdout(Stdio::piped()).stderr(Stdio::piped()))
}

/// Polls until `probe` has an answer. The limit only keeps a broken test from hanging.
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// A working folder with its own state, temporary files and credentials, so that a test sees only what it made.
pub struct Sandbox(tempfile::TempDir);

impl Default for Sandbox {
    fn default() -> Self {
        let sandbox = Self(tempfile::Builder::new().prefix("suite-").tempdir().unwrap());
        std::fs::create_dir(sandbox.path("tmp")).unwrap();
        sandbox
    }
}

impl Sandbox {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn write_script(&self, name: &str, content: &str) -> PathBuf {
        let path = self.write(name, content);
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        path
    }

    /// Writes `charts/<name>` with one template.
    pub fn write_chart(&self, name: &str, template: &str) {
        self.write(&format!("charts/{name}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"));
        self.write(&format!("charts/{name}/templates/all.yaml"), template);
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Any program, set to run in the sandbox.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        for (name, path) in
            [("SHAKEDOWN_STATE", "state"), ("TMPDIR", "tmp"), ("DOCKER_CONFIG", "docker"), ("KUBECONFIG", "kubeconfig")]
        {
            command.env(name, self.path(path));
        }
        command.env("AWS_EC2_METADATA_DISABLED", "true").env_remove("GITHUB_ACTIONS").env_remove("GITHUB_STEP_SUMMARY");
        command
    }

    /// The binary, with arguments that are split on white space.
    pub fn command(&self, args: &str) -> Command {
        let mut command = self.program(binary());
        command.args(args.split_whitespace());
        command
    }

    pub fn run(&self, args: &str) -> Outcome {
        Outcome::of(&mut self.command(args))
    }

    /// The command lines of the live processes that were started in this sandbox.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let mark = self.0.path().to_string_lossy();
        let read = |pid: i32, file: &str| {
            Some(String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{file}")).ok()?).replace('\0', " "))
        };
        let pids =
            std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let is_ours = |pid: &i32| {
            let cwd = std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(&*mark));
            cwd || ["environ", "cmdline"].iter().any(|file| read(*pid, file).is_some_and(|text| text.contains(&*mark)))
        };
        pids.filter(is_ours).filter_map(|pid| Some((pid, read(pid, "cmdline")?))).collect()
    }

    /// Waits until no process and no temporary file of this sandbox is left.
    pub fn assert_nothing_left(&self) {
        eventually("every process to end", || self.processes().is_empty().then_some(()));
        eventually("the temporary files to go", || self.path("tmp").read_dir().unwrap().next().is_none().then_some(()));
    }
}

impl Drop for Sandbox {
    /// A test that fails may leave a kept cluster.
    fn drop(&mut self) {
        for (pid, _) in self.processes() {
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::SIGKILL);
        }
    }
}

/// A finished command.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        Self::wait(command.spawn().unwrap())
    }

    pub fn wait(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stderr, self.stdout);
        self
    }

    /// Asserts that either stream holds the text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in:\n{}\n{}",
            self.stderr,
            self.stdout
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in:\n{}\n{}", self.stdout, self.stderr))
    }
}
