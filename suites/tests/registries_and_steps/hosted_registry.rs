//! A stand-in for a hosted registry: token authentication, no deletion of its own, and GitHub's and ECR's APIs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::http::{self, Request, response};

pub const PASSWORD: &str = "correct-horse-battery";
/// A tag that its own lane deletes just before ours is asked for, so that ours becomes the last.
pub const DEPARTING: &str = "departing";
const TOKEN: &str = "granted-token";

pub struct Hosted {
    pub host: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// Each request that was served, as `METHOD target`.
    pub requests: Vec<String>,
    /// Statuses with which to answer the next requests whose `METHOD target` starts so.
    pub outages: Vec<(&'static str, u16)>,
    /// The manifest under each tag of the one repository.
    pub tags: BTreeMap<String, Vec<u8>>,
    /// As on ECR, until it is created.
    pub lacks_repository: bool,
    blobs: BTreeSet<String>,
}

impl Hosted {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let address = http::listen(move |mut stream| {
            if let Some(request) = Request::read(&mut stream) {
                let _ = stream.write_all(&shared.lock().unwrap().answer(&request));
            }
        });
        Self { host: address.to_string(), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn docker_config(&self, password: &str) -> String {
        json!({"auths": {&self.host: {"auth": BASE64_STANDARD.encode(format!("me:{password}"))}}}).to_string()
    }
}

fn digest(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

fn json_response(status: u16, body: Value) -> Vec<u8> {
    response(status, &[("Content-Type", "application/json")], body.to_string())
}

fn refusal(status: u16, code: &str) -> Vec<u8> {
    json_response(status, json!({"errors": [{"code": code, "message": code.to_lowercase()}]}))
}

impl State {
    fn answer(&mut self, request: &Request) -> Vec<u8> {
        let line = format!("{} {}", request.method, request.target);
        if let Some(index) = self.outages.iter().position(|(start, _)| line.starts_with(start)) {
            return response(self.outages.remove(index).1, &[], "try later");
        }
        self.requests.push(line);
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let authorization = request.header("authorization");
        match path.split('/').nth(1).unwrap_or_default() {
            "" => self.ecr(request),
            "token" => match BASE64_STANDARD.decode(authorization.trim_start_matches("Basic ")) {
                Ok(pair) if pair.ends_with(format!(":{PASSWORD}").as_bytes()) => {
                    json_response(200, json!({"token": TOKEN}))
                }
                _ => refusal(401, "UNAUTHORIZED"),
            },
            "v2" if authorization == format!("Bearer {TOKEN}") => self.distribution(request, path, query),
            "v2" => {
                let challenge = format!(r#"Bearer realm="http://{}/token",service="stand-in""#, request.header("host"));
                response(401, &[("WWW-Authenticate", &challenge)], "")
            }
            _ if authorization == format!("Bearer {PASSWORD}") => self.github(&request.method, path),
            _ => response(401, &[], ""),
        }
    }

    fn distribution(&mut self, request: &Request, path: &str, query: &str) -> Vec<u8> {
        let (kind, name) = path.rsplit_once('/').map(|(rest, name)| (rest.rsplit('/').next().unwrap(), name)).unwrap();
        match (request.method.as_str(), kind) {
            _ if self.lacks_repository => refusal(404, "NAME_UNKNOWN"),
            ("HEAD", "blobs") => response(if self.blobs.contains(name) { 200 } else { 404 }, &[], ""),
            ("POST", "uploads") => response(202, &[("Location", &format!("{path}1?_state=kept"))], ""),
            ("PUT", "uploads")
                if query == format!("_state=kept&digest={}", digest(&request.body).replace(':', "%3A")) =>
            {
                self.blobs.insert(digest(&request.body));
                response(201, &[("Location", path)], "")
            }
            ("PUT", "manifests") => {
                self.tags.insert(name.into(), request.body.clone());
                response(201, &[("Location", path)], "")
            }
            ("GET" | "HEAD", "manifests") => self
                .tags
                .get(name)
                .map_or_else(|| refusal(404, "MANIFEST_UNKNOWN"), |manifest| response(200, &[], manifest)),
            _ => refusal(405, "UNSUPPORTED"),
        }
    }

    /// The package is a private one of the token's owner, and a version's id is its place among the tags.
    fn github(&mut self, method: &str, path: &str) -> Vec<u8> {
        let Some(rest) = path.strip_prefix("/user/packages/container/uat%2Fstack") else {
            return response(404, &[], "");
        };
        match (method, rest.strip_prefix("/versions/")) {
            ("GET", _) => {
                let versions =
                    self.tags.values().enumerate().map(|(id, manifest)| json!({"id": id, "name": digest(manifest)}));
                return json_response(200, versions.collect());
            }
            (_, Some(_)) if self.tags.len() == 1 || self.tags.remove(DEPARTING).is_some() => {
                return response(400, &[], "You cannot delete the last tagged version");
            }
            (_, Some(id)) => {
                let tag = self.tags.keys().nth(id.parse().unwrap()).unwrap().clone();
                self.tags.remove(&tag);
            }
            (_, None) => self.tags.clear(),
        }
        response(204, &[], "")
    }

    fn ecr(&mut self, request: &Request) -> Vec<u8> {
        let call: Value = serde_json::from_slice(&request.body).unwrap();
        match request.header("x-amz-target").rsplit('.').next().unwrap() {
            "GetAuthorizationToken" => {
                let token = BASE64_STANDARD.encode(format!("AWS:{PASSWORD}"));
                return json_response(200, json!({"authorizationData": [{"authorizationToken": token}]}));
            }
            "DescribeRepositories" if self.lacks_repository => {
                return json_response(
                    400,
                    json!({"__type": "RepositoryNotFoundException", "message": "no such repository"}),
                );
            }
            "CreateRepository" => self.lacks_repository = call["repositoryName"] != "me/uat/stack",
            "BatchDeleteImage" => {
                self.tags.retain(|_, manifest| call["imageIds"][0]["imageDigest"] != digest(manifest))
            }
            _ => {}
        }
        json_response(200, json!({}))
    }
}
