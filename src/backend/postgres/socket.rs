//! A stream to the server, encrypted as `sslmode` says.

use std::{
    io::{self, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    os::unix::net::UnixStream,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};

use super::settings::{Settings, SslMode};

/// How long a read waits before it lets the reader look for an interruption.
const TICK: Duration = Duration::from_millis(50);
const QUIET: Duration = Duration::from_secs(60);

pub trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

/// An error of the kind `InvalidData` will not go away by trying again.
pub fn open(settings: &Settings) -> io::Result<Box<dyn Stream>> {
    if settings.host.starts_with('/') {
        let socket = UnixStream::connect(format!("{}/.s.PGSQL.{}", settings.host, settings.port))?;
        socket.set_read_timeout(Some(TICK))?;
        return Ok(Box::new(socket));
    }
    let mut connected = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in (settings.host.as_str(), settings.port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, settings.connect_timeout));
    }
    let mut socket = connected?;
    socket.set_nodelay(true)?;
    // A host that vanishes during a long query would otherwise be waited for without end.
    socket2::SockRef::from(&socket).set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(QUIET))?;
    socket.set_read_timeout(Some(settings.connect_timeout))?;
    let tls = if settings.ssl_mode == SslMode::Disable { None } else { negotiate(&mut socket, settings)? };
    socket.set_read_timeout(Some(TICK))?;
    Ok(match tls {
        Some(tls) => Box::new(rustls::StreamOwned::new(tls, socket)),
        None => Box::new(socket),
    })
}

fn negotiate(socket: &mut TcpStream, settings: &Settings) -> io::Result<Option<ClientConnection>> {
    let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
    let (mut request, mut answer) = (BytesMut::new(), [0]);
    frontend::ssl_request(&mut request);
    socket.write_all(&request)?;
    socket.read_exact(&mut answer)?;
    match (&answer, settings.ssl_mode) {
        (b"S", _) => {}
        (b"N", SslMode::Prefer) => return Ok(None),
        _ => return Err(invalid("it does not offer PostgreSQL's TLS".to_owned())),
    }
    let config = settings.tls.get_or_init(|| configure(settings).map_err(|error| format!("{error:#}")));
    let name = ServerName::try_from(settings.host.clone()).map_err(|error| invalid(error.to_string()))?;
    let mut tls = ClientConnection::new(config.clone().map_err(invalid)?, name).map_err(io::Error::other)?;
    tls.complete_io(socket)?;
    Ok(Some(tls))
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {path}"))
}

fn configure(settings: &Settings) -> Result<Arc<ClientConfig>> {
    let provider = Arc::new(crate::net::cryptography());
    let mut verifier = Verifier {
        chain: None,
        mode: settings.ssl_mode,
        algorithms: provider.signature_verification_algorithms,
    };
    if settings.ssl_mode >= SslMode::VerifyCa {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &settings.root_certificate {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        verifier.chain =
            Some(WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?);
    }
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(match &settings.client_certificate {
        Some((certificate, key)) => {
            let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read {key}"))?;
            builder.with_client_auth_cert(certificates(certificate)?, key)?
        }
        None => builder.with_no_client_auth(),
    }))
}

/// libpq's levels: `require` checks nothing, `verify-ca` the issuer, and `verify-full` the host's name too.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    mode: SslMode,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        issuers: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self.chain.as_ref().map(|chain| chain.verify_server_cert(own, issuers, name, ocsp, now)) {
            Some(Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })))
                if self.mode == SslMode::VerifyCa =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict.unwrap_or(Ok(ServerCertVerified::assertion())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
