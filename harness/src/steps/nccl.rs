//! What nccl-tests' `all_reduce_perf` measured.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::pattern;

/// `$1` is the number of GPUs. The largest size is the one that shows a link's bandwidth.
pub const SCRIPT: &str = r#"PATH="$PATH:/opt/nccl-tests/build" exec all_reduce_perf -b 8 -e 8G -f 4 -g "$1""#;

/// Size, count, type, operation and root, then time, algbw, busbw and #wrong, out of place and in place.
/// Launchers put a rank before the row, and options add columns after it. Per-iteration timing adds four to each half.
static ROW: LazyLock<Regex> = LazyLock::new(|| {
    let half = r"\s+\S+\s+\S+\s+(\S+)\s+(N/A|[0-9][0-9.e+]*)";
    let timing = r"(?:(?:\s+[0-9][0-9.e+]*){4})?";
    pattern(
        &format!(r"(?m)(?:^|[\s:])([0-9]+)\s+[0-9]+\s+[a-z][a-z0-9]*\s+[a-z]+\s+-?[0-9]+{half}{timing}{half}(?:\s|$)")
            .replace(r"\s+", r"[ \t]+"),
    )
});
static FOOTER: LazyLock<Regex> = LazyLock::new(|| pattern(r"Out of bounds values\s*:\s*([0-9]+)"));

/// The result at the largest size. The average of a sweep says little, since small sizes measure only latency.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measured {
    pub bytes: u64,
    /// In GB/s: the slower of the out-of-place and the in-place run.
    pub bus_bandwidth: f64,
}

/// `None` when the log holds no results.
pub fn read(log: &str) -> Option<Result<Measured, String>> {
    let rows: Vec<_> = ROW.captures_iter(log).map(|row| row.extract().1).collect();
    let measure = |[size, out_of_place, _, in_place, _]: &[&str; 5]| {
        let bandwidth = |text: &str| text.parse().ok().filter(|value: &f64| value.is_finite()).unwrap_or(0.0);
        Measured { bytes: size.parse().unwrap_or(0), bus_bandwidth: bandwidth(out_of_place).min(bandwidth(in_place)) }
    };
    let largest = rows
        .iter()
        .map(measure)
        .max_by(|a, b| a.bytes.cmp(&b.bytes).then(b.bus_bandwidth.total_cmp(&a.bus_bandwidth)))?;
    let footers: Vec<_> = FOOTER.captures_iter(log).map(|footer| footer.extract::<1>().1[0]).collect();
    let mut wrong = rows.iter().flat_map(|[_, _, first, _, second]| [first, second]).chain(&footers);
    Some(if wrong.any(|count| !["0", "N/A"].contains(count)) {
        Err("all-reduce gave wrong values".into())
    } else if footers.is_empty() {
        Err("the test's output ends before its summary".into())
    } else {
        Ok(largest)
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const SWEEP: &str = "\
# nThread 1 nGpus 1 minBytes 8 maxBytes 17179869184 step: 2(factor) warmup iters: 5 iters: 20
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
           8             2     float     sum      -1    61.20    0.00    0.00      0    60.90    0.00    0.00      0
  8589934592    2147483648     float     sum      -1    33625  255.46  478.99      0    33590  255.73  479.49      0
node-0:41:41 [0] NCCL INFO comm 0x5 rank 0 nranks 16 - Init COMPLETE
 17179869184    4294967296     float     sum      -1    66100  259.91  487.33      0    66200  259.51  486.59      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 53.02
";

    #[rstest]
    #[case("", "")]
    #[case("[1,0]<stdout>:", "")]
    #[case("0: ", "\r")]
    #[case("", "   2027-01-02 10:00:00")]
    fn the_largest_size_counts_whatever_surrounds_a_row(#[case] before: &str, #[case] after: &str) {
        let log: String = SWEEP.lines().flat_map(|line| [before, line, after, "\n"]).collect();
        assert_eq!(read(&log), Some(Ok(Measured { bytes: 16 << 30, bus_bandwidth: 486.59 })));
    }

    #[test]
    fn per_iteration_times_are_not_taken_for_bandwidths() {
        let half = |bandwidth| format!("33625  255.46  {bandwidth}  0  33100.0  34010.5  33990.1  0.85");
        let log = format!("8 2 float sum -1  {}  {}\n# Out of bounds values : 0 OK\n", half(478.99), half(477.5));
        assert_eq!(read(&log), Some(Ok(Measured { bytes: 8, bus_bandwidth: 477.5 })));
    }

    #[test]
    fn unchecked_values_are_not_wrong_ones() {
        assert!(read(&SWEEP.replace("      0", "    N/A")).unwrap().is_ok());
    }

    #[rstest]
    #[case("478.99      0", "478.99  2e+06", "wrong values")]
    #[case("0 OK", "2 FAILED", "wrong values")]
    #[case("# Out of bounds values : 0 OK", "", "ends before its summary")]
    fn a_fast_but_unsound_run_is_refused(#[case] sound: &str, #[case] unsound: &str, #[case] expected: &str) {
        assert!(read(&SWEEP.replace(sound, unsound)).unwrap().unwrap_err().contains(expected));
    }

    #[test]
    fn a_log_with_no_rows_has_no_result() {
        assert_eq!(read("Server listening on 0.0.0.0 port 22.\n# Out of bounds values : 0 OK\n"), None);
    }
}
