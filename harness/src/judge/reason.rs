//! Why something is pending, and how long that may last.

use std::time::Duration;

use crate::model::{Finding, ObjectId, State};

const MINUTE: u64 = 60;

macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident = $grace:expr,)*) => {
        /// The reason of a pending finding. States that alternate while one fault lasts share a reason.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($(#[$doc])* $name,)*
        }

        impl Reason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// The word in findings and in `gate.grace`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            /// How long it may last by default; without one, as long as the budget.
            pub fn grace(self) -> Option<Duration> {
                match self { $(Self::$name => $grace,)* }.map(Duration::from_secs)
            }
        }
    };
}

reasons! {
    /// A registry or repository refuses the credentials.
    Unauthorized = Some(45),
    /// A tag, branch or image is not there.
    TagNotFound = Some(45),
    /// An admission webhook or policy turned an object down.
    AdmissionDenied = Some(45),
    /// A registry, repository or cluster does not answer.
    Unreachable = Some(5 * MINUTE),
    /// An admission webhook cannot be called.
    WebhookUnavailable = Some(10 * MINUTE),
    /// An object's CRD is not installed.
    KindNotServed = Some(10 * MINUTE),
    /// A deployer is retrying after some other error.
    Retrying = None,
    /// An image does not pull.
    ImagePullBackOff = Some(10 * MINUTE),
    /// A container keeps exiting.
    CrashLoopBackOff = Some(10 * MINUTE),
    /// A container cannot be made, most often for want of a Secret or ConfigMap.
    CreateContainerConfigError = Some(10 * MINUTE),
    /// No node takes a pod. The GPU driver's own start-up probe allows 21 minutes.
    Unschedulable = Some(25 * MINUTE),
    /// A controller is refused when it makes pods, or has made none.
    FailedCreate = Some(5 * MINUTE),
    /// A taint or selector keeps the device plugin off a GPU node.
    DevicePluginExcluded = Some(40),
    /// The stack is ready, and holds nothing that could offer GPUs.
    NoDevicePlugin = Some(MINUTE),
    /// A node offers some of its GPUs, but too few.
    GpusShort = Some(5 * MINUTE),
    /// There are more GPU nodes, or more GPUs on one, than the census has.
    CensusExceeded = Some(5 * MINUTE),
    /// A GPU node offers none yet.
    GpusNotOffered = None,
    /// There are too few GPU nodes.
    GpuNodesMissing = None,
    /// A node is not Ready.
    NodeNotReady = None,
    /// A node is cordoned.
    Cordoned = None,
    /// A node still has a start-up taint.
    StartupTaint = None,
    /// An expected object does not exist.
    Missing = None,
    /// An object is being deleted.
    Terminating = None,
    /// The status describes an earlier spec.
    NotObserved = None,
    /// Another revision is installed.
    OldRevision = None,
    /// An Application differs from its source.
    OutOfSync = None,
    /// An Application is Degraded.
    Degraded = None,
    /// An object is held back, and something else may release it.
    Suspended = None,
    /// A Service that is called has no ready endpoint.
    NoEndpoints = None,
    /// A load balancer has no address.
    NoAddress = None,
    /// A claim has no volume.
    Unbound = None,
    /// Work is under way.
    Progressing = None,
    /// An object does not report that it is ready.
    NotReady = None,
    /// One of the user's checks does not pass yet.
    CheckPending = None,
    /// Everything is ready, but has not been for long enough.
    Holding = None,
    /// An object only waits on another finding.
    Waiting = None,
}

impl Reason {
    /// The reason with this name, or with this name in the kubelet's words.
    pub fn named(name: &str) -> Option<Self> {
        let name = if name == "ErrImagePull" { Self::ImagePullBackOff.name() } else { name };
        Self::ALL.iter().copied().find(|reason| reason.name() == name)
    }

    /// A pending finding about an object.
    pub fn of(self, id: &ObjectId, message: impl Into<String>) -> Finding {
        Finding { namespace: id.namespace.clone(), ..self.about(id.to_string(), message) }
    }

    /// A pending finding about something that is no object.
    pub fn about(self, subject: impl Into<String>, message: impl Into<String>) -> Finding {
        let finding = Finding::about(subject, State::Pending, self.name(), message);
        match self {
            Self::Unauthorized
            | Self::Unreachable
            | Self::GpusShort
            | Self::GpuNodesMissing
            | Self::NodeNotReady
            | Self::Cordoned
            | Self::StartupTaint
            | Self::NoAddress => finding.blame_environment(),
            _ => finding,
        }
    }
}
