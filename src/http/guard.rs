//! Who may talk to a server at all.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use axum::http::{HeaderMap, header, uri::Authority};

use crate::{cache::Digest, ops::service::Fault};

pub const TOKEN_VARIABLE: &str = "ROWMAKE_TOKEN";

pub fn token() -> Option<String> {
    std::env::var(TOKEN_VARIABLE).ok().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty())
}

pub struct Guard {
    /// Digests are compared, so that the time it takes says nothing about the token.
    token: Option<Digest>,
    is_loopback: bool,
    names: Vec<String>,
}

impl Guard {
    /// `names` are further names that clients know this server by.
    pub fn new(address: IpAddr, names: Vec<String>, token: Option<&str>) -> Result<Guard> {
        ensure!(
            token.is_some() || address.is_loopback(),
            "{address} can be reached from other machines, so it needs a token: set {TOKEN_VARIABLE} to a long random text"
        );
        Ok(Guard { token: token.map(Digest::of), is_loopback: address.is_loopback(), names })
    }

    pub fn needs_token(&self) -> bool {
        self.token.is_some()
    }

    /// A page from elsewhere can point its own name at this address, or post to it from the user's browser.
    pub fn check_sender(&self, headers: &HeaderMap) -> Result<(), Fault> {
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        if !host.parse::<Authority>().is_ok_and(|authority| self.is_own(authority.host())) {
            let hint = "if it is, start the server with --allow-host NAME";
            return Err(Fault::forbidden("the Host header is not a name of this server").hint(hint));
        }
        let is_own_page =
            |origin: &str| origin.split_once("://").is_some_and(|(_, it)| it.eq_ignore_ascii_case(host));
        match headers.get(header::ORIGIN) {
            Some(origin) if !origin.to_str().is_ok_and(is_own_page) => {
                Err(Fault::forbidden("pages from another origin may not call this server"))
            }
            _ => Ok(()),
        }
    }

    fn is_own(&self, host: &str) -> bool {
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) if address.is_loopback() || !self.is_loopback => true,
            _ => self
                .names
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|it| it.eq_ignore_ascii_case(host)),
        }
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<(), Fault> {
        let given = || {
            let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then(|| Digest::of(token.trim()))
        };
        if self.token.is_none() || self.token == given() {
            return Ok(());
        }
        let hint = format!("send `Authorization: Bearer TOKEN`; rowmake's own clients read {TOKEN_VARIABLE}");
        Err(Fault::new(401, "UNAUTHORIZED", "the token is missing or wrong").hint(hint))
    }
}
