//! One session: logging in, simple queries, and cancelling them.

use std::{
    io::{self, ErrorKind},
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::{
    authentication::{md5_hash, sasl},
    message::{
        backend::{DataRowBody, ErrorResponseBody, Message},
        frontend,
    },
};

use super::{
    decode::PgType,
    settings::Settings,
    socket::{self, Stream},
};
use crate::{
    backend::{
        Cause, Cells, Connection, Delivery, EngineError, Interrupter,
        server::{BATCH_ROWS, values::deliver_count},
    },
    rows::{Row, Shape, Value},
};

/// What makes text mean the same on every server. The backend's `settings` come later, and win.
const PARAMETERS: [(&str, &str); 7] = [
    ("application_name", "rowmake"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "1"),
    ("standard_conforming_strings", "on"),
];
/// How long the server has to act on a cancellation.
const GRACE: Duration = Duration::from_secs(2);

pub struct PgConnection {
    settings: Arc<Settings>,
    stream: Box<dyn Stream>,
    received: BytesMut,
    chunk: Box<[u8]>,
    /// The process id and the key that a cancellation names.
    process: (i32, i32),
    interrupted: Arc<AtomicBool>,
    /// When to stop waiting: set while logging in, and after a cancellation.
    deadline: Option<Instant>,
    has_only_read: bool,
}

fn fault(settings: &Settings, what: &str, error: &io::Error) -> EngineError {
    let cause = if error.kind() == ErrorKind::InvalidData { Cause::Unavailable } else { Cause::Transient };
    let why = match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "it does not answer".to_owned(),
        ErrorKind::UnexpectedEof => "it closed the connection".to_owned(),
        _ => error.to_string(),
    };
    EngineError::new(format!("{what} PostgreSQL at {}:{}: {why}", settings.host, settings.port))
        .because(cause)
}

fn refusal(body: &ErrorResponseBody) -> EngineError {
    let field = |kind: u8| {
        let found = body.fields().find(|field| Ok(field.type_() == kind)).ok()??;
        Some(String::from_utf8_lossy(found.value_bytes()).into_owned())
    };
    let severity = field(b'V').unwrap_or("ERROR".to_owned());
    let mut message = format!("{severity}: {}", field(b'M').unwrap_or_default());
    message.extend(field(b'D').map(|detail| format!("\nDETAIL: {detail}")));
    message.extend(field(b'H').map(|hint| format!("\nHINT: {hint}")));
    let sqlstate = field(b'C');
    let cause = match sqlstate.as_deref().unwrap_or_default() {
        "57P01" | "57P02" | "57P03" | "57P05" | "53300" | "08000" | "08006" => Cause::Transient,
        // The server is out of disk or memory, or cannot read its own files.
        "53100" | "53200" | "58030" => Cause::Unavailable,
        _ if severity != "ERROR" => Cause::Unavailable,
        "0A000" => Cause::Unsupported,
        _ => Cause::Statement,
    };
    EngineError { message, sqlstate, cause }
}

impl PgConnection {
    pub fn open(
        settings: &Arc<Settings>,
        database: &str,
        parameters: &[(String, String)],
    ) -> Result<PgConnection, EngineError> {
        let unreachable = |error| fault(settings, "cannot reach", &error);
        let mut connection = PgConnection {
            settings: settings.clone(),
            stream: socket::open(settings).map_err(unreachable)?,
            received: BytesMut::new(),
            chunk: vec![0; 32 << 10].into(),
            process: (0, 0),
            interrupted: Arc::default(),
            deadline: Some(Instant::now() + settings.connect_timeout),
            has_only_read: true,
        };
        let given = settings.parameters.iter().chain(parameters).map(|(name, value)| (&**name, &**value));
        let all =
            [("user", &*settings.user), ("database", database)].into_iter().chain(PARAMETERS).chain(given);
        connection.send(|out| frontend::startup_message(all, out)).map_err(unreachable)?;
        connection.log_in().map_err(unreachable)??;
        Ok(connection)
    }

    fn log_in(&mut self) -> io::Result<Result<(), EngineError>> {
        let (settings, mut scram) = (self.settings.clone(), None);
        let invalid = |message: &str| io::Error::new(ErrorKind::InvalidData, message);
        let password = || {
            let missing = || invalid("it asks for a password; put one in the URL or in PGPASSWORD");
            settings.password.as_deref().map(str::as_bytes).ok_or_else(missing)
        };
        loop {
            match (self.receive()?, &mut scram) {
                (Message::AuthenticationCleartextPassword, _) => {
                    self.send(|out| frontend::password_message(password()?, out))?
                }
                (Message::AuthenticationMd5Password(body), _) => {
                    let hash = md5_hash(settings.user.as_bytes(), password()?, body.salt());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?
                }
                (Message::AuthenticationSasl(_), _) => {
                    let scram = scram
                        .insert(sasl::ScramSha256::new(password()?, sasl::ChannelBinding::unsupported()));
                    self.send(|out| {
                        frontend::sasl_initial_response(sasl::SCRAM_SHA_256, scram.message(), out)
                    })?
                }
                (Message::AuthenticationSaslContinue(body), Some(scram)) => {
                    scram.update(body.data())?;
                    self.send(|out| frontend::sasl_response(scram.message(), out))?
                }
                (Message::AuthenticationSaslFinal(body), Some(exchange)) => {
                    exchange.finish(body.data())?;
                    scram = None;
                }
                (Message::BackendKeyData(body), _) => self.process = (body.process_id(), body.secret_key()),
                (Message::ErrorResponse(body), _) => return Ok(Err(refusal(&body))),
                (Message::ReadyForQuery(_), None) => return Ok(Ok(())),
                (
                    Message::AuthenticationOk | Message::ParameterStatus(_) | Message::NoticeResponse(_),
                    None,
                ) => {}
                _ => {
                    return Err(invalid(
                        "it asks for a way of logging in other than a password or a certificate",
                    ));
                }
            }
        }
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> io::Result<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        self.stream.write_all(&message)?;
        self.stream.flush()
    }

    fn receive(&mut self) -> io::Result<Message> {
        loop {
            if let Some(message) = Message::parse(&mut self.received)? {
                return Ok(message);
            }
            match self.deadline {
                None if self.interrupted.load(Relaxed) => self.cancel()?,
                Some(deadline) if Instant::now() > deadline => return Err(ErrorKind::TimedOut.into()),
                _ => {}
            }
            match self.stream.read(&mut self.chunk) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(length) => self.received.extend_from_slice(&self.chunk[..length]),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn cancel(&mut self) -> io::Result<()> {
        let (mut stream, mut request) = (socket::open(&self.settings)?, BytesMut::new());
        frontend::cancel_request(self.process.0, self.process.1, &mut request);
        stream.write_all(&request)?;
        stream.flush()?;
        // Once the server hangs up it has acted, and cannot hit a later query by mistake.
        let deadline = *self.deadline.insert(Instant::now() + GRACE);
        while stream.read(&mut [0]).is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
            && Instant::now() < deadline
        {}
        Ok(())
    }

    /// The inner error is the first that the server or `receive` gave. The session is ready again after it.
    fn converse(
        &mut self,
        sql: &str,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
    ) -> io::Result<Result<(), EngineError>> {
        self.send(|out| frontend::query(sql, out))?;
        let (mut result, mut types, mut rows) = (Ok(()), None::<Vec<PgType>>, Vec::new());
        loop {
            let delivers = result.is_ok() && cells != Cells::Discard;
            match self.receive()? {
                Message::RowDescription(body) if delivers => {
                    let fields: Vec<_> = body.fields().collect()?;
                    let types = types.insert(fields.iter().map(|it| PgType::of(it.type_oid())).collect());
                    let columns =
                        fields.iter().zip(types).map(|(it, ty)| ty.column(it.name(), it.type_modifier()));
                    result = receive(Delivery::Start(columns.collect(), Shape::Rows));
                }
                Message::DataRow(body) if delivers => {
                    rows.push(row(&body, types.as_deref().unwrap_or_default(), cells)?);
                    if rows.len() == BATCH_ROWS {
                        result = receive(Delivery::Rows(mem::take(&mut rows)));
                        self.interrupted.fetch_or(result.is_err(), Relaxed);
                    }
                }
                Message::CommandComplete(body) => {
                    let tag = body.tag()?;
                    self.has_only_read &= tag.starts_with("SELECT");
                    let changed = tag.rsplit_once(' ').and_then(|(_, count)| count.parse().ok());
                    match types.take() {
                        _ if !delivers => {}
                        Some(_) => result = receive(Delivery::Rows(mem::take(&mut rows))),
                        None => result = deliver_count(changed, receive),
                    }
                }
                Message::ErrorResponse(body) => match refusal(&body) {
                    error if error.is_fault() => return Ok(Err(error)),
                    error => result = result.and(Err(error)),
                },
                Message::CopyInResponse(_) => {
                    self.send(|out| frontend::copy_fail("there is no input to copy", out))?
                }
                Message::ReadyForQuery(_) => return Ok(result),
                _ => {}
            }
        }
    }
}

fn row(body: &DataRowBody, types: &[PgType], cells: Cells) -> io::Result<Row> {
    let (mut ranges, mut row) = (body.ranges(), Vec::with_capacity(types.len()));
    for ty in types {
        let text = ranges.next()?.flatten().map(|range| String::from_utf8_lossy(&body.buffer()[range]));
        row.push(match text {
            None => Value::Null,
            Some(text) if cells == Cells::Typed => ty.value(&text),
            Some(text) => Value::Text(text.into_owned()),
        });
    }
    Ok(row)
}

impl Connection for PgConnection {
    fn stream(
        &mut self,
        sql: &str,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        if sql.contains('\0') {
            return Err(EngineError::new("PostgreSQL has no NUL character").because(Cause::Unsupported));
        }
        self.interrupted.store(false, Relaxed);
        self.deadline = None;
        self.converse(sql, cells, receive).map_err(|error| fault(&self.settings, "lost", &error))?
    }

    fn interrupter(&self) -> Interrupter {
        let interrupted = self.interrupted.clone();
        Arc::new(move || interrupted.store(true, Relaxed))
    }

    fn has_only_read(&self) -> bool {
        self.has_only_read
    }

    fn renew(&mut self) -> bool {
        self.deadline = Some(Instant::now() + self.settings.connect_timeout);
        self.has_only_read =
            matches!(self.converse("DISCARD ALL", Cells::Discard, &mut |_| Ok(())), Ok(Ok(())));
        self.has_only_read
    }
}

impl Drop for PgConnection {
    /// Without this farewell the server logs an error.
    fn drop(&mut self) {
        let mut message = BytesMut::new();
        frontend::terminate(&mut message);
        let _ = self.stream.write_all(&message);
    }
}
