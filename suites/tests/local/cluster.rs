use shakedown::testing::LocalCluster;

#[tokio::test]
async fn starts() {
    let cluster = LocalCluster::builder().nodes("system", 1, None).registry().argocd().start().await.unwrap();
    assert_eq!(cluster.client().await.unwrap().apiserver_version().await.unwrap().minor, "34");
}
