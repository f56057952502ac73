//! Which programs there are, and where each comes from.

use std::fmt;

use itertools::Itertools;

use crate::model::sha256;

/// Where a program comes from. Packages are conda-forge's, as `name=version`.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Conda(&'static str),
    /// The user's own copy comes first, since it is the one that they have set up.
    PathOrConda(&'static str),
    Path {
        instructions: &'static str,
    },
}

macro_rules! catalog {
    ($($tool:ident = $program:literal from $origin:expr,)*) => {
        /// A program that the harness runs.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Tool {
            $($tool,)*
        }

        impl Tool {
            pub const ALL: &[Self] = &[$(Self::$tool,)*];

            /// The name of its file.
            pub fn program(self) -> &'static str {
                match self { $(Self::$tool => $program,)* }
            }

            pub(super) fn origin(self) -> Origin {
                match self { $(Self::$tool => $origin,)* }
            }
        }
    };
}

const ETCD: Origin = Origin::Conda("etcd=3.4.16");
const KUBERNETES: Origin = Origin::Conda("kubernetes-server=1.34.3");

catalog! {
    Argocd = "argocd" from Origin::Conda("argocd-cli=3.4.3"),
    Aws = "aws" from Origin::PathOrConda("awscli=2.36.47"),
    Crane = "crane" from Origin::Conda("crane=0.21.6"),
    Eksctl = "eksctl" from Origin::Path { instructions: "https://eksctl.io/installation" },
    Etcd = "etcd" from ETCD,
    Etcdctl = "etcdctl" from ETCD,
    Flux = "flux" from Origin::Conda("flux=2.8.8"),
    Helm = "helm" from Origin::Conda("kubernetes-helm=4.2.0"),
    Helmfile = "helmfile" from Origin::Conda("helmfile=1.5.2"),
    Kind = "kind" from Origin::PathOrConda("kubernetes-kind=0.31.0"),
    KubeApiserver = "kube-apiserver" from KUBERNETES,
    KubeControllerManager = "kube-controller-manager" from KUBERNETES,
    KubeScheduler = "kube-scheduler" from KUBERNETES,
    Kubectl = "kubectl" from Origin::Conda("kubernetes-client=1.34.3"),
    Kustomize = "kustomize" from Origin::Conda("kustomize=5.8.1"),
    Oras = "oras" from Origin::Conda("oras=1.2.3"),
    Redis = "redis-server" from Origin::Conda("redis-server=8.8.0"),
}

impl Tool {
    pub(super) fn package(self) -> Option<&'static str> {
        match self.origin() {
            Origin::Conda(package) | Origin::PathOrConda(package) => Some(package),
            Origin::Path { .. } => None,
        }
    }

    /// The program and those that it cannot work without, which would otherwise be found unpinned on PATH.
    pub(super) fn with_companions(self) -> impl Iterator<Item = Self> {
        std::iter::once(self).chain((self == Self::Helmfile).then_some(Self::Helm))
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.program())
    }
}

pub(super) fn packages(tools: &[Tool]) -> Vec<&'static str> {
    tools.iter().filter_map(|tool| tool.package()).unique().collect()
}

/// Names this set of pins, so that releases with other pins keep their programs apart.
pub(super) fn fingerprint() -> String {
    sha256(packages(Tool::ALL).join(" "))[..8].into()
}
