//! The closed sets that configs, flags and reports name.

use std::fmt;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Declares an enum that reads and prints the same in a config, on the command line and in a report.
macro_rules! named {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema, ValueEnum)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $text)] #[value(name = $text)] $variant,)*
        }

        impl $name {
            /// The name that users write.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

named! {
    /// A way to install the stack.
    Deployer {
        /// `helmfile sync`
        Helmfile = "helmfile",
        /// An Argo CD app-of-apps
        Argocd = "argocd",
        /// The app-of-apps, packaged as a Helm chart
        ArgocdHelm = "argocd-helm",
        /// Flux Kustomizations and HelmReleases
        Flux = "flux",
    }
}

impl Deployer {
    /// Whether Argo CD does the installing.
    pub fn is_argocd(self) -> bool {
        matches!(self, Self::Argocd | Self::ArgocdHelm)
    }
}

named! {
    /// Where a lane runs.
    #[derive(Default)]
    ClusterType {
        /// A real control plane as child processes, with simulated nodes
        #[default]
        Local = "local",
        /// A kind cluster
        Kind = "kind",
        /// An EKS cluster made by eksctl
        Eks = "eks",
        /// A cluster that is already there, and is never deleted
        Existing = "existing",
        /// A cluster made by the user's own commands
        Command = "command",
    }
}

named! {
    /// Which Argo CD states count as installed.
    #[derive(Default)]
    Policy {
        /// Synced and Healthy only
        #[default]
        Strict = "strict",
        /// Also Synced with Progressing or Degraded, and OutOfSync with Healthy
        Tolerant = "tolerant",
    }
}

named! {
    /// A stage of a lane, in running order.
    Phase {
        /// Everything that can be known offline
        Check = "check",
        /// The cluster and the deployer's controllers start
        Cluster = "cluster",
        /// The deployer's files are written
        Bundle = "bundle",
        /// The bundle goes to the registry
        Push = "push",
        /// The bundle is handed to the deployer
        Install = "install",
        /// The deployer's own objects reach terminal-pass
        Sync = "sync",
        /// The live stack is ready, and stays so
        Gate = "gate",
        /// Workloads and probes run on the stack
        Steps = "steps",
        /// The inventory or the debug bundle is saved
        Collect = "collect",
        /// What the run made is deleted
        Teardown = "teardown",
    }
}

named! {
    /// A request to stop.
    Signal {
        /// Ctrl-C
        Interrupt = "SIGINT",
        /// A supervisor's or CI runner's request
        Terminate = "SIGTERM",
        /// The terminal went away
        Hangup = "SIGHUP",
    }
}

impl Signal {
    /// The exit code that shells give a process which this signal ended.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Hangup => 129,
            Self::Interrupt => 130,
            Self::Terminate => 143,
        }
    }
}
