//! What etcd says of its members, and whether one of them can be spared.

use serde::Deserialize;

use crate::model::{Finding, Object, State};

/// With fewer, losing one loses the majority.
pub const FEWEST_MEMBERS: usize = 3;

/// A control-plane node.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub address: String,
    pub boot_id: String,
    pub is_cordoned: bool,
    pub is_ready: bool,
}

impl Node {
    pub fn of(node: &Object) -> Self {
        let mut addresses = node.at("status.addresses").items();
        let internal = addresses.find(|address| address.key("type").text() == "InternalIP").unwrap_or_default();
        Self {
            name: node.name().into(),
            address: internal.key("address").text().into(),
            boot_id: node.at("status.nodeInfo.bootID").text().into(),
            is_cordoned: node.at("spec.unschedulable").is_true(),
            is_ready: node.condition("Ready").key("status").text() == "True",
        }
    }
}

/// The etcd cluster, as one peer sees it.
#[derive(Clone, Debug)]
pub struct Etcd {
    /// The node that was asked.
    pub peer: String,
    pub members: Vec<Member>,
}

/// A voting member.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// The name of its node or, if it runs on none of them, its own.
    pub node: String,
    pub is_leader: bool,
    /// Why it is not healthy.
    pub trouble: Option<String>,
}

#[derive(Deserialize)]
struct MemberList {
    members: Vec<Listed>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    #[serde(rename = "ID")]
    id: u64,
    name: String,
    #[serde(rename = "clientURLs")]
    client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    is_learner: bool,
}

#[derive(Deserialize)]
struct EndpointStatus {
    #[serde(rename = "Status")]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    leader: u64,
}

#[derive(Deserialize)]
struct EndpointHealth {
    endpoint: String,
    health: bool,
    error: Option<String>,
}

impl Etcd {
    /// What to ask `etcdctl`, in the order in which [`Self::parse`] takes the answers.
    pub const QUESTIONS: [&[&str]; 3] =
        [&["member", "list"], &["endpoint", "status"], &["endpoint", "health", "--cluster"]];

    pub fn parse(peer: &str, [members, status, health]: [&str; 3], nodes: &[Node]) -> serde_json::Result<Self> {
        let list: MemberList = serde_json::from_str(members)?;
        let [EndpointStatus { status }] = serde_json::from_str(status)?;
        let health: Vec<EndpointHealth> = serde_json::from_str(health)?;
        let member = |listed: Listed| {
            let is_at = |node: &&Node| listed.client_urls.iter().any(|url| host_of(url) == Some(&node.address));
            let node = nodes.iter().find(|node| node.name == listed.name).or_else(|| nodes.iter().find(is_at));
            let trouble = match health.iter().find(|checked| listed.client_urls.contains(&checked.endpoint)) {
                Some(checked) if checked.health => None,
                checked => {
                    Some(checked.and_then(|checked| checked.error.clone()).unwrap_or("it did not answer".into()))
                }
            };
            Member {
                node: node.map_or(&listed.name, |node| &node.name).clone(),
                is_leader: listed.id == status.leader,
                trouble,
            }
        };
        Ok(Self {
            peer: peer.into(),
            members: list.members.into_iter().filter(|it| !it.is_learner).map(member).collect(),
        })
    }

    pub fn leader(&self) -> Option<&str> {
        self.members.iter().find(|member| member.is_leader).map(|member| member.node.as_str())
    }

    pub fn summary(&self) -> String {
        let healthy = self.members.iter().filter(|member| member.trouble.is_none()).count();
        let (all, leader) = (self.members.len(), self.leader().unwrap_or("none"));
        format!("{healthy} of {all} etcd members are healthy and the leader is {leader}, says {}", self.peer)
    }

    /// What keeps the cluster from sparing a member. The `excused` node may itself be cordoned or down.
    pub fn objections(&self, nodes: &[Node], excused: Option<&str>) -> Vec<Finding> {
        let mut found = Vec::new();
        let mut object = |subject: String, reason: &str, message: String| {
            found.push(Finding::about(subject, State::Fail, reason, message).blame_environment());
        };
        for member in self.members.iter().filter(|member| Some(member.node.as_str()) != excused) {
            if let Some(trouble) = &member.trouble {
                let message = format!("its etcd member is down, says {}: {trouble}", self.peer);
                object(format!("Node/{}", member.node), "MemberDown", message);
            }
        }
        if self.members.len() < FEWEST_MEMBERS {
            object("Cluster/etcd".into(), "TooFewMembers", too_few(self.members.len()));
        }
        if self.leader().is_none() {
            object("Cluster/etcd".into(), "NoLeader", format!("etcd has no leader, says {}", self.peer));
        }
        for node in nodes {
            let (name, subject) = (&node.name, format!("Node/{}", node.name));
            if !self.members.iter().any(|member| member.node == *name) {
                object(subject, "NoMember", "no voting etcd member has this node's name or address".into());
            } else if Some(name.as_str()) == excused {
                continue;
            } else if node.is_cordoned {
                object(
                    subject,
                    "Cordoned",
                    format!("it is already cordoned; if no work on it is under way, uncordon {name}"),
                );
            } else if !node.is_ready {
                object(subject, "NotReady", "it is not Ready".into());
            }
        }
        found
    }
}

pub fn too_few(members: usize) -> String {
    format!("too few members to lose one: the control plane has {members}, and keeping quorum takes {FEWEST_MEMBERS}")
}

fn host_of(url: &str) -> Option<&str> {
    Some(url.split_once("://")?.1.rsplit_once(':')?.0.trim_matches(['[', ']']))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn nodes() -> Vec<Node> {
        let node =
            |n| Node { name: format!("cp-{n}"), address: format!("10.0.0.{n}"), is_ready: true, ..Node::default() };
        (1..=3).map(node).collect()
    }

    /// Members whose names are not their nodes', the second leading, with ids that no float can tell apart.
    fn etcd(voting: u64, healthy: &[u64]) -> Etcd {
        let url = |n: u64| format!("https://10.0.0.{n}:2379");
        let member =
            |n| json!({"ID": u64::MAX - n, "name": format!("m{n}"), "clientURLs": [url(n)], "isLearner": n > voting});
        let members = json!({"members": (1..=3).map(member).collect::<Vec<_>>()}).to_string();
        let status = json!([{"Status": {"leader": u64::MAX - 2}}]).to_string();
        let health: Vec<_> = healthy.iter().map(|n| json!({"endpoint": url(*n), "health": true})).collect();
        Etcd::parse("cp-1", [&members, &status, &json!(health).to_string()], &nodes()).unwrap()
    }

    fn objections(etcd: &Etcd, nodes: &[Node], excused: Option<&str>) -> Vec<String> {
        etcd.objections(nodes, excused).iter().map(|it| format!("{} {}", it.object, it.reason)).collect()
    }

    #[test]
    fn members_are_matched_to_nodes_by_address() {
        assert_eq!(etcd(3, &[1, 2, 3]).summary(), "3 of 3 etcd members are healthy and the leader is cp-2, says cp-1");
    }

    #[rstest]
    #[case::sound(3, &[1, 2, 3], None, &[])]
    #[case::unheard_of_is_down(3, &[1, 2], None, &["Node/cp-3 MemberDown"])]
    #[case::down_and_excused(3, &[1, 2], Some("cp-3"), &[])]
    #[case::another_is_down(3, &[1, 2], Some("cp-2"), &["Node/cp-3 MemberDown"])]
    #[case::a_learner_has_no_vote(2, &[1, 2, 3], None, &["Cluster/etcd TooFewMembers", "Node/cp-3 NoMember"])]
    fn a_member_is_spared_only_when_the_rest_are_sound(
        #[case] voting: u64,
        #[case] healthy: &[u64],
        #[case] excused: Option<&str>,
        #[case] expected: &[&str],
    ) {
        assert_eq!(objections(&etcd(voting, healthy), &nodes(), excused), expected);
    }

    #[test]
    fn a_cordoned_or_unready_node_is_an_objection() {
        let mut nodes = nodes();
        (nodes[0].is_cordoned, nodes[2].is_ready) = (true, false);
        assert_eq!(objections(&etcd(3, &[1, 2, 3]), &nodes, None), ["Node/cp-1 Cordoned", "Node/cp-3 NotReady"]);
    }
}
