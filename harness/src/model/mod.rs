//! The values that every other module speaks in. Nothing here does I/O or reads a clock.

mod digest;
mod event;
mod field;
mod levels;
mod names;
mod object;
mod outcome;
mod pattern;
mod snapshot;
mod verdict;

pub use digest::sha256;
pub use event::{ComponentInfo, Event, FORMAT_VERSION, Happened, LaneInfo, RunInfo};
pub use field::Field;
pub use levels::levels;
pub use names::{ClusterType, Deployer, Phase, Policy, Signal};
pub use object::{GroupKind, Object, ObjectId, is_list, kinds};
pub use outcome::{Availability, Difference, Leftover, Order, OrderViolation, Parity, SetAside, StepResult};
pub use pattern::pattern;
pub use snapshot::Snapshot;
pub use verdict::{Blame, Finding, Judgement, State, Verdict};
