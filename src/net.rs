//! The one HTTP client and TLS stack.

use reqwest::{ClientBuilder, Url};

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but the alternative is a long C build")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A client for one server. It follows no redirect, so a credential goes nowhere else, and it reaches
/// loopback without a proxy.
pub fn client_for(server: &Url) -> ClientBuilder {
    let _ = cryptography().install_default();
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("rowmake/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none());
    if server.scheme() == "http" {
        // Loading the system's certificates takes longer than many local requests.
        builder = builder.tls_certs_only([]);
    }
    if is_loopback(server) { builder.no_proxy() } else { builder }
}
