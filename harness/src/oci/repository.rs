//! Authenticated requests to one repository, for all that `oci-client` lacks: deleting, and telling "absent" from "failed".

use std::sync::{Mutex, PoisonError};

use http::header::{ACCEPT, WWW_AUTHENTICATE};
use http::{Method, StatusCode};
use oci_client::Reference;
use oci_client::manifest::{IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE};
use reqwest::{Certificate, RequestBuilder, Response};
use serde_json::Value;
use url::{Host, Url};

use super::retry::{Failure, Operation, REQUEST_LIMIT, found};
use super::{Address, Login, credentials, ecr};
use crate::config::registry::Provider;
use crate::deadline::Deadline;
use crate::error::{Context, Error, Problem, Result};
use crate::files;
use crate::secret::Secret;

pub const USER_AGENT: &str = concat!("shakedown/", env!("CARGO_PKG_VERSION"));

pub struct Repository {
    pub(super) address: Address,
    pub(super) login: Option<Login>,
    pub(super) asks_for_login: bool,
    pub(super) ca: Option<String>,
    http: reqwest::Client,
    /// The registry's `/v2/`.
    pub(super) root: Url,
    /// What answered the last challenge.
    proof: Mutex<Option<Proof>>,
    denied_hint: String,
}

#[derive(Clone)]
enum Proof {
    Basic,
    Bearer(Secret),
}

impl Repository {
    /// A repository that is reached at `address.push` with just this login and CA (PEM). Makes no request.
    pub fn new(address: &Address, login: Option<Login>, ca: Option<String>) -> Result<Self> {
        crate::tls::choose_provider();
        let scheme = if address.plain_http { "http" } else { "https" };
        let root = Url::parse(&format!("{scheme}://{}/v2/", reference(address).resolve_registry()))
            .map_err(|error| Error::input(format!("`{}` is not a repository: {error}", address.push)))?;
        let roots = Certificate::from_pem_bundle(ca.as_deref().unwrap_or_default().as_bytes());
        let roots = roots.or_cannot("read the registry's CA certificate")?;
        let builder = reqwest::Client::builder().user_agent(USER_AGENT);
        let builder = match (is_loopback(&root), address.plain_http) {
            // Loading the system's roots would take longer than a small push.
            (true, true) => builder.no_proxy().tls_certs_only(roots),
            (true, false) => builder.no_proxy().tls_certs_merge(roots),
            (false, _) => builder.tls_certs_merge(roots),
        };
        let http = builder.build().or_cannot("set up an HTTP client")?;
        let mut repository = Self {
            address: address.clone(),
            login: None,
            asks_for_login: false,
            ca,
            http,
            root,
            proof: Mutex::default(),
            denied_hint: String::new(),
        };
        repository.log_in(login);
        Ok(repository)
    }

    /// Reaches the registry, and looks for the user's own login only if it asks for one.
    pub(super) async fn open(address: &Address, deadline: &Deadline) -> Result<Self> {
        let mut repository = Self::new(address, None, read_ca(address)?)?;
        let ping = || async {
            let response = repository.http.get(repository.root.clone()).send().await?;
            match response.status() {
                status if status.is_success() => Ok(response.headers().contains_key(WWW_AUTHENTICATE)),
                StatusCode::UNAUTHORIZED => Ok(true),
                _ => Err(Failure::of_response(response).await),
            }
        };
        let asks_for_login = repository.operation("reach the registry of").run(deadline, ping).await?;
        repository.asks_for_login = asks_for_login;
        if asks_for_login {
            let login = match credentials::find(address.parts().0, deadline).await? {
                None if address.provider() == Provider::Ecr => Some(ecr::login(address, deadline).await?),
                found => found,
            };
            repository.log_in(login);
        }
        Ok(repository)
    }

    fn log_in(&mut self, login: Option<Login>) {
        let host = self.address.parts().0;
        self.denied_hint = match &login {
            Some(login) => {
                format!("{host} refused the credentials of `{}`; check the password and its rights", login.user)
            }
            None => format!("no credentials were found for {host}; run `docker login {host}`"),
        };
        self.login = login;
    }

    /// `verb` reads like "push to".
    pub(super) fn operation(&self, verb: &str) -> Operation<'_> {
        Operation {
            action: format!("{verb} {}", self.address.push),
            denied_hint: &self.denied_hint,
            limit: REQUEST_LIMIT,
        }
    }

    /// One request for a path in the repository, such as `manifests/v1`. `None` when there is no such thing.
    pub(super) async fn request(&self, method: Method, path: &str) -> Result<Option<Response>, Failure> {
        let url = format!("{}{}/{path}", self.root, self.address.parts().1);
        let send = |proof: Option<Proof>| {
            let accepted = [OCI_IMAGE_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE].join(", ");
            let request = self.http.request(method.clone(), &url).header(ACCEPT, accepted);
            match proof {
                Some(Proof::Basic) => self.with_login(request).send(),
                Some(Proof::Bearer(token)) => request.bearer_auth(token.expose()).send(),
                None => request.send(),
            }
        };
        let known = self.proof.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut response = send(known).await?;
        // After a redirect the challenge is another host's, and the login is not for it.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == self.root.origin() {
            let proof = self.answer(&response).await?;
            *self.proof.lock().unwrap_or_else(PoisonError::into_inner) = Some(proof.clone());
            response = send(Some(proof)).await?;
        }
        found(response).await
    }

    async fn answer(&self, refusal: &Response) -> Result<Proof, Failure> {
        let headers = refusal.headers().get_all(WWW_AUTHENTICATE).into_iter().filter_map(|value| value.to_str().ok());
        let mut challenges = headers.flat_map(|header| http_auth::parse_challenges(header).unwrap_or_default());
        let Some(bearer) = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) else {
            return Ok(Proof::Basic);
        };
        let parameter = |name: &str| {
            bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
        };
        let query: Vec<_> =
            ["service", "scope"].into_iter().filter_map(|name| Some((name, parameter(name)?))).collect();
        let response =
            self.with_login(self.http.get(parameter("realm").unwrap_or_default()).query(&query)).send().await?;
        if !response.status().is_success() {
            return Err(Failure::of_response(response).await);
        }
        let grant: Value = response.json().await?;
        let token = grant["token"].as_str().or(grant["access_token"].as_str());
        token
            .map(|token| Proof::Bearer(Secret::new(token)))
            .ok_or(Failure::Final("its token service gave no token".into()))
    }

    fn with_login(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.login {
            Some(login) => request.basic_auth(&login.user, Some(login.password.expose())),
            None => request,
        }
    }
}

pub fn reference(address: &Address) -> Reference {
    let (host, name) = address.parts();
    Reference::with_tag(host.into(), name.into(), address.tag.clone())
}

/// Such a host is reached directly whatever `HTTP_PROXY` says, as it is by Helm, Flux and Docker.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}

fn read_ca(address: &Address) -> Result<Option<String>> {
    let Some(file) = &address.ca_file else { return Ok(None) };
    let pem = files::read_text(file)?;
    if Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default().is_empty() {
        return Err(Problem::new("the file holds no PEM certificate").at(file, None).into());
    }
    Ok(Some(pem))
}
