//! What is done to a run. Only processes of the run's own sandbox are ever touched.

use std::process::{Child, Stdio};

use fastrand::Rng;
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;
use shakedown_suites::Sandbox;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// A child process, known by a word of its command line, gets SIGKILL.
    Kill(&'static str),
    /// A child process gets SIGSTOP, and never SIGCONT.
    Freeze(&'static str),
    /// One of three API servers is killed and started again.
    RestartApiServer,
    /// No process of the run can make a file grow any more.
    FullDisk,
    /// The harness itself gets this signal.
    Signal(Signal),
    /// Four runs share the machine.
    Crowd,
}

/// What came of injecting a fault.
pub enum Injected {
    /// Its victim is not running yet.
    NotYet,
    Done,
    /// This process now stands in for the victim.
    Replaced(Child),
}

impl Fault {
    /// Each kind comes up in turn, so that a short soak has them all.
    pub fn choose(seed: u64, deployer: &str, random: &mut Rng) -> Self {
        let mut children = vec!["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "crane", "host"];
        children.extend(match deployer {
            "helmfile" => &["helmfile", "helm"][..],
            "flux" => &["flux", "helm"],
            _ => &["redis-server", "argocd-repo-server", "argocd-application-controller"],
        });
        let child = children[random.usize(..children.len())];
        let signals = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL];
        match seed % 10 {
            0 => Self::Crowd,
            1 | 6 => Self::Kill(child),
            2 | 7 => Self::Freeze(child),
            3 | 8 => Self::Signal(signals[random.usize(..signals.len())]),
            4 => Self::RestartApiServer,
            5 => Self::FullDisk,
            _ => Self::None,
        }
    }

    /// Whether the run must end just as it would have without it.
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::None | Self::Crowd | Self::RestartApiServer)
    }

    /// Whether the harness is left unable to write its reports.
    pub fn stops_reports(self) -> bool {
        matches!(self, Self::FullDisk | Self::Signal(Signal::SIGKILL))
    }

    pub fn inject(self, sandbox: &Sandbox, harness: i32) -> Injected {
        let send = |pid, signal| {
            // The victim may have ended by itself just now.
            let _ = signal::kill(Pid::from_raw(pid), signal);
            Injected::Done
        };
        match self {
            Self::None | Self::Crowd => Injected::Done,
            Self::Signal(signal) => send(harness, signal),
            Self::Kill(name) => find(sandbox, name).map_or(Injected::NotYet, |pid| send(pid, Signal::SIGKILL)),
            Self::Freeze(name) => find(sandbox, name).map_or(Injected::NotYet, |pid| send(pid, Signal::SIGSTOP)),
            Self::RestartApiServer => {
                let Some(pid) = find(sandbox, "kube-apiserver") else { return Injected::NotYet };
                let (words, dir) = (strings(pid, "cmdline"), std::fs::read_link(format!("/proc/{pid}/cwd")));
                let (Some((program, args)), Ok(dir)) = (words.split_first(), dir) else { return Injected::NotYet };
                send(pid, Signal::SIGKILL);
                shakedown_suites::eventually("the API server to end", || {
                    strings(pid, "cmdline").is_empty().then_some(())
                });
                let mut again = sandbox.program(program);
                again.args(args).current_dir(dir).stdout(Stdio::null()).stderr(Stdio::null());
                again.spawn().map_or(Injected::Done, Injected::Replaced)
            }
            Self::FullDisk => {
                for (pid, _) in sandbox.processes() {
                    let mut limit = sandbox.program("prlimit");
                    limit.args(["--fsize=0", "--pid", &pid.to_string()]).output().expect("prlimit is installed");
                }
                Injected::Done
            }
        }
    }
}

fn strings(pid: i32, file: &str) -> Vec<String> {
    let bytes = std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
}

/// A process with this program or subcommand. One binary plays each of Argo CD's parts, named by a variable.
fn find(sandbox: &Sandbox, name: &str) -> Option<i32> {
    let is_named = |(pid, line): &(i32, String)| {
        line.split(' ').take(2).any(|word| word.rsplit('/').next() == Some(name))
            || strings(*pid, "environ").contains(&format!("ARGOCD_BINARY_NAME={name}"))
    };
    sandbox.processes().into_iter().find(is_named).map(|(pid, _)| pid)
}
