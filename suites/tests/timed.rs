//! What the benchmark runs to time the library under nextest. It gives the test a cluster of ready Applications.

use std::time::Duration;

use shakedown::{Target, Wait};

#[tokio::test]
async fn every_application_is_ready() -> shakedown::Result<()> {
    let wait = Wait::argocd().namespace("argocd").timeout(Duration::from_secs(300));
    wait.on(&Target::ambient()).await?.assert_passed();
    Ok(())
}
