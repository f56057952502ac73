//! What `nvidia-smi` says of one node's GPUs.

use itertools::Itertools;

use crate::config::steps::{GpuProbe, driver_version};

/// One field that a driver does not know fails a whole query, so remapped rows are asked for apart.
pub const SCRIPT: &str = "\
set -e
query() { nvidia-smi --format=csv,noheader,nounits --query-gpu=\"$1\"; }
query index,name,driver_version,ecc.mode.current,ecc.errors.uncorrected.volatile.total
echo '# remapped rows'
query index,remapped_rows.pending,remapped_rows.failure || true
";
const SEPARATOR: &str = "# remapped rows";

#[derive(Debug, PartialEq)]
pub struct Reading {
    /// Reads like "8 x NVIDIA H100 80GB HBM3, driver 590.48.01".
    pub summary: String,
    pub faults: Vec<String>,
    /// Whether every GPU reported on its remapped rows.
    pub has_remapped_rows: bool,
}

/// Judges the output of [`SCRIPT`] on a node that should have `count` GPUs.
pub fn read(output: &str, count: usize, wanted: &GpuProbe) -> Reading {
    let (gpus, remapped) = output.split_once(SEPARATOR).unwrap_or((output, ""));
    let (gpus, remapped): (Vec<[&str; 5]>, Vec<[&str; 3]>) = (rows(gpus), rows(remapped));
    let mut faults = Vec::new();
    if gpus.len() < count.max(1) {
        faults.push(format!("nvidia-smi shows {} of {count} GPUs", gpus.len()));
    }
    let oldest = wanted.min_driver.as_deref();
    for [index, name, driver, ecc, errors] in &gpus {
        if let Some(model) = wanted.model.as_ref().filter(|model| !name.to_lowercase().contains(&model.to_lowercase()))
        {
            faults.push(format!("GPU {index} is {name}, not {model}"));
        }
        if let Some(oldest) = oldest.filter(|oldest| driver_version(driver) < driver_version(oldest)) {
            faults.push(format!("the driver is {driver}, older than {oldest}"));
        }
        if wanted.ecc && *ecc != "Enabled" {
            faults.push(format!("GPU {index} has ECC {ecc}"));
        } else if *errors != "0" && (*ecc == "Enabled" || !is_absent(errors)) {
            faults.push(format!("GPU {index} has uncorrected ECC errors: {errors}"));
        }
    }
    for [index, pending, failure] in &remapped {
        for (value, meaning) in
            [(pending, "needs a reset to remap a memory row"), (failure, "failed to remap a memory row")]
        {
            if !["No", "0"].contains(value) && !is_absent(value) {
                faults.push(format!("GPU {index} {meaning} ({value})"));
            }
        }
    }
    let models = gpus.iter().map(|[_, name, driver, ..]| format!("{name}, driver {driver}")).dedup_with_count();
    Reading {
        summary: models.map(|(count, model)| format!("{count} x {model}")).join("; "),
        faults: faults.into_iter().unique().collect(),
        has_remapped_rows: remapped.len() == gpus.len() && !remapped.iter().flatten().any(|value| is_absent(value)),
    }
}

/// The lines that have `N` fields and begin with a GPU's index.
fn rows<const N: usize>(text: &str) -> Vec<[&str; N]> {
    let rows = text.lines().filter_map(|line| line.split(',').map(str::trim).collect_array::<N>());
    rows.filter(|row| row[0].parse::<u32>().is_ok()).collect()
}

fn is_absent(value: &str) -> bool {
    ["N/A", "[N/A]", "[Not Supported]"].contains(&value)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const HEALTHY: &str = "\
0, NVIDIA H100 80GB HBM3, 590.48.01, Enabled, 0
1, NVIDIA H100 80GB HBM3, 590.48.01, Enabled, 0
# remapped rows
0, No, No
1, No, No
";

    fn probe(output: &str) -> Reading {
        read(
            output,
            2,
            &GpuProbe { model: Some("h100".into()), min_driver: Some("580.105.08".into()), ..GpuProbe::default() },
        )
    }

    #[test]
    fn a_healthy_node_has_no_faults() {
        let summary = "2 x NVIDIA H100 80GB HBM3, driver 590.48.01".into();
        assert_eq!(probe(HEALTHY), Reading { summary, faults: vec![], has_remapped_rows: true });
    }

    #[rstest]
    #[case(
        "1, NVIDIA H100 80GB HBM3, 590.48.01, Enabled, 0",
        "Unable to determine the device handle",
        "shows 1 of 2 GPUs"
    )]
    #[case("1, NVIDIA H100", "1, NVIDIA A100", "GPU 1 is NVIDIA A100 80GB HBM3, not h100")]
    #[case("590.48.01", "580.82.07", "the driver is 580.82.07, older than 580.105.08")]
    #[case("Enabled, 0\n#", "Disabled, [N/A]\n#", "GPU 1 has ECC Disabled")]
    #[case("Enabled, 0\n#", "Enabled, 3\n#", "GPU 1 has uncorrected ECC errors: 3")]
    #[case("Enabled, 0\n#", "Enabled, [GPU requires reset]\n#", "[GPU requires reset]")]
    #[case("1, No, No", "1, Yes, No", "GPU 1 needs a reset")]
    #[case("1, No, No", "1, No, Yes", "GPU 1 failed to remap")]
    #[case(HEALTHY, "", "shows 0 of 2 GPUs")]
    fn each_fault_is_named(#[case] healthy: &str, #[case] faulty: &str, #[case] expected: &str) {
        let faults = probe(&HEALTHY.replace(healthy, faulty)).faults;
        assert!(faults.len() == 1 && faults[0].contains(expected), "{faults:?}");
    }

    #[rstest]
    #[case("0, [N/A], N/A\n1, [N/A], N/A\n")]
    #[case("Field \"remapped_rows.pending\" is not a valid field to query.\n")]
    fn rows_that_cannot_be_read_are_not_called_healthy(#[case] answer: &str) {
        let reading = probe(&HEALTHY.replace("0, No, No\n1, No, No\n", answer));
        assert!(reading.faults.is_empty() && !reading.has_remapped_rows);
    }
}
