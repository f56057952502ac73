//! The machines that simulated nodes look like.

/// One instance type.
#[derive(Debug, PartialEq)]
pub struct Profile {
    pub name: &'static str,
    pub instance_type: &'static str,
    pub arch: &'static str,
    pub cpus: u32,
    pub memory_gib: u32,
    pub disk_gib: u32,
    pub max_pods: u32,
    pub gpus: u32,
    /// How many Elastic Fabric Adapters it has.
    pub efa: u32,
    /// The GPU's name, as nvidia-smi prints it.
    pub product: &'static str,
    pub architecture: &'static str,
    pub compute_major: u32,
    pub gpu_memory_mib: u32,
}

/// The profiles that a pool may name.
pub const PROFILES: &[Profile] = &[
    Profile {
        name: "h100",
        instance_type: "p5.48xlarge",
        arch: "amd64",
        cpus: 192,
        memory_gib: 2048,
        disk_gib: 3800,
        max_pods: 250,
        gpus: 8,
        efa: 32,
        product: "NVIDIA H100 80GB HBM3",
        architecture: "Hopper",
        compute_major: 9,
        gpu_memory_mib: 81559,
    },
    Profile {
        name: "gb200",
        instance_type: "p6e-gb200.36xlarge",
        arch: "arm64",
        cpus: 144,
        memory_gib: 960,
        disk_gib: 7600,
        max_pods: 250,
        gpus: 4,
        efa: 4,
        product: "NVIDIA GB200",
        architecture: "Blackwell",
        compute_major: 10,
        gpu_memory_mib: 189471,
    },
];

/// A node of a pool with no profile.
pub const GENERAL: Profile = Profile {
    name: "general",
    instance_type: "m7i.8xlarge",
    arch: "amd64",
    cpus: 32,
    memory_gib: 128,
    disk_gib: 500,
    max_pods: 250,
    gpus: 0,
    efa: 0,
    product: "",
    architecture: "",
    compute_major: 0,
    gpu_memory_mib: 0,
};

pub fn find(name: &str) -> Option<&'static Profile> {
    PROFILES.iter().find(|profile| profile.name == name)
}
