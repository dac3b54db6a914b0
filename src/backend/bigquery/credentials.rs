//! Access tokens from Google's application default credentials.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use rustls::{
    SignatureScheme,
    pki_types::{PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value as Json, json};

use crate::{
    backend::{
        Cause, EngineError,
        server::http::{Http, Reply, parse_url},
    },
    cache::now_ms,
    graph::Cancel,
};

const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const METADATA_URL: &str =
    "http://metadata.google.internal/computeMetadata/v1/instance/service-accounts/default/token";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const SERVICE: &str = "Google's token service";

pub struct Credentials {
    given: Option<String>,
    /// A file, or `metadata`. The metadata server is asked only then, never as a last resort.
    source: Option<String>,
    /// A token, and until when to use it.
    fetched: Mutex<Option<(String, Instant)>>,
}

impl Credentials {
    pub fn new(given: Option<String>, source: Option<String>) -> Credentials {
        Credentials { given, source, fetched: Mutex::default() }
    }

    pub fn token(&self, cancel: &Cancel) -> Result<String, EngineError> {
        let mut fetched = self.fetched.lock();
        let current = fetched.as_ref().filter(|(_, until)| Instant::now() < *until).map(|(token, _)| token);
        if let Some(token) = self.given.as_ref().or(current) {
            return Ok(token.clone());
        }
        let token = self.fetch(cancel).map_err(|error| {
            let cause = error.downcast_ref::<EngineError>().map_or(Cause::Unavailable, |error| error.cause);
            EngineError::new(format!("cannot log in to BigQuery: {error:#}")).because(cause)
        })?;
        Ok(fetched.insert(token).0.clone())
    }

    fn fetch(&self, cancel: &Cancel) -> Result<(String, Instant)> {
        let reply = if self.source.as_deref() == Some("metadata") {
            let http = Http::new(SERVICE, parse_url(METADATA_URL)?, false, None)?;
            http.send(
                http.request(Method::GET, http.base.clone())?.header("Metadata-Flavor", "Google"),
                cancel,
            )?
        } else {
            self.exchange(cancel)?
        };
        let answer: Json = serde_json::from_slice(&reply.body).unwrap_or_default();
        let said = answer["error_description"].as_str().or(answer["error"].as_str()).unwrap_or_default();
        let token = answer["access_token"]
            .as_str()
            .with_context(|| format!("{SERVICE} answered {} {said}", reply.status))?;
        let life = answer["expires_in"].as_u64().unwrap_or(3600).min(24 * 3600).saturating_sub(300);
        Ok((token.to_owned(), Instant::now() + Duration::from_secs(life)))
    }

    fn exchange(&self, cancel: &Cancel) -> Result<Reply> {
        let named = self.source.clone().or_else(|| std::env::var("GOOGLE_APPLICATION_CREDENTIALS").ok());
        // Where a path belongs, people also put the key itself, which must not be shown.
        let text = match named {
            Some(key) if key.trim_start().starts_with('{') => key,
            Some(path) => std::fs::read_to_string(path).context("cannot read the file of its credentials")?,
            None => {
                let folder = std::env::var_os("CLOUDSDK_CONFIG").map(PathBuf::from);
                let folder =
                    folder.or_else(|| Some(dirs::home_dir()?.join(".config/gcloud"))).unwrap_or_default();
                std::fs::read_to_string(folder.join("application_default_credentials.json")).ok().context(
                    "there are no credentials; give the backend `credentials` or a `token`, set \
                     GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`",
                )?
            }
        };
        let key: Json = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .context("its credentials are not JSON")?;
        let field =
            |name: &str| key[name].as_str().with_context(|| format!("its credentials have no `{name}`"));
        let url = field("token_uri").unwrap_or(TOKEN_URL);
        let form = match field("type")? {
            "service_account" => vec![
                ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer".to_owned()),
                ("assertion", assertion(field("client_email")?, field("private_key")?, url)?),
            ],
            "authorized_user" => {
                let fields = ["client_id", "client_secret", "refresh_token"]
                    .map(|name| Ok((name, field(name)?.to_owned())));
                [Ok(("grant_type", "refresh_token".to_owned()))]
                    .into_iter()
                    .chain(fields)
                    .collect::<Result<_>>()?
            }
            other => bail!("credentials of the type `{other}` are not supported; give the backend a `token`"),
        };
        let form = form
            .iter()
            .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        let http = Http::new(SERVICE, parse_url(url)?, true, None)?;
        let request = http
            .request(Method::POST, http.base.clone())?
            .header("Content-Type", "application/x-www-form-urlencoded");
        Ok(http.send(request.body(form.collect::<Vec<_>>().join("&")), cancel)?)
    }
}

/// A JWT in which a service account asks for an hour's access.
fn assertion(email: &str, private_key: &str, audience: &str) -> Result<String> {
    let now = now_ms() / 1000;
    let claims = json!({"iss": email, "scope": SCOPE, "aud": audience, "iat": now, "exp": now + 3600});
    let signed = [json!({"alg": "RS256", "typ": "JWT"}), claims]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let key = PrivateKeyDer::from_pem_slice(private_key.as_bytes()).ok();
    let key = key.and_then(|key| rustls::crypto::ring::sign::any_supported_type(&key).ok());
    let signer = key.and_then(|key| key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256]));
    let signature = signer.context("its `private_key` is no RSA key in PEM")?.sign(signed.as_bytes())?;
    Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
