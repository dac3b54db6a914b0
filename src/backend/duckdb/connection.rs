//! Running statements on one DuckDB connection.

use std::{ffi::CString, ptr, sync::Arc};

use duckdb::v2::{self as sys, DUCKDB_V2_RESULT_TYPE as ResultType};

use super::{
    Instance,
    decode::{Decoder, columns},
    ffi::{Owned, call, out, owned},
    sandbox::{self, Sandbox},
};
use crate::{
    backend::{Cells, Connection, Delivery, EngineError, Interrupter},
    rows::Shape,
};

pub(super) struct DuckConnection {
    decoder: Decoder,
    session: Arc<Session>,
    sandbox: Option<Arc<Sandbox>>,
}

struct Session {
    handle: Owned<sys::duckdb_v2_connection_handle>,
    instance: Arc<Instance>,
}

// SAFETY: queries need `&mut DuckConnection`. Other threads only interrupt, which DuckDB allows.
unsafe impl Send for Session {}
unsafe impl Sync for Session {}
unsafe impl Send for DuckConnection {}

impl DuckConnection {
    pub(super) fn open(instance: Arc<Instance>, sandbox: Option<Arc<Sandbox>>) -> Result<Self, EngineError> {
        let handle = out!(duckdb_v2_connection_create(instance.handle()))?;
        let handle = owned!(handle, duckdb_v2_connection_destroy);
        let decoder = Decoder::new(out!(duckdb_v2_connection_get_factory(*handle))?)?;
        Ok(DuckConnection { decoder, session: Arc::new(Session { handle, instance }), sandbox })
    }

    fn deliver(
        &self,
        result: sys::duckdb_v2_result_handle,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        let fetch = || {
            let chunk = out!(duckdb_v2_result_fetch_chunk(result))?;
            Ok((!chunk.is_null()).then(|| owned!(chunk, duckdb_v2_data_chunk_destroy)))
        };
        // A statement that expands into several, such as PIVOT, has no schema until it has started.
        let mut next = fetch()?;
        let columns = columns(result)?;
        let shape = match out!(duckdb_v2_result_get_result_type(result))? {
            ResultType::DUCKDB_V2_RESULT_TYPE_QUERY_RESULT => Shape::Rows,
            ResultType::DUCKDB_V2_RESULT_TYPE_CHANGED_ROWS => Shape::Changed,
            _ => Shape::Nothing,
        };
        let width = columns.len();
        receive(Delivery::Start(columns, shape))?;
        let mut delivered = (0, 0);
        while let Some(chunk) = next {
            let rows = self.decoder.rows(*chunk, width, cells)?;
            self.sandbox.iter().try_for_each(|sandbox| sandbox.admit(&rows, &mut delivered))?;
            receive(Delivery::Rows(rows))?;
            next = fetch()?;
        }
        Ok(())
    }

    fn run(
        &mut self,
        sql: &str,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        let connection = *self.session.handle;
        let lex = |query: &str| DuckConnection::open(self.session.instance.clone(), None)?.query(query);
        let check = |_| sandbox::check_text(sql, lex);
        let may_explain = self.sandbox.as_ref().map(check).transpose()?;
        let sql = CString::new(sql).map_err(|_| EngineError::new("the SQL holds a NUL character"))?;
        let errors_abort_transaction = true;
        let statements = out!(duckdb_v2_parse_sql(connection, sql.as_ptr(), errors_abort_transaction))?;
        let statements = owned!(statements, duckdb_v2_statement_iterator_destroy);
        loop {
            let statement = out!(duckdb_v2_statement_iterator_next(*statements))?;
            if statement.is_null() {
                return Ok(());
            }
            let statement = owned!(statement, duckdb_v2_sql_statement_destroy);
            if let Some(may_explain) = may_explain {
                sandbox::check_statement(out!(duckdb_v2_sql_statement_get_type(*statement))?, may_explain)?;
            }
            let result =
                out!(duckdb_v2_statement_execute(connection, *statement, ptr::null(), ptr::null(), 0))?;
            let result = owned!(result, duckdb_v2_result_destroy);
            match cells {
                Cells::Discard => out!(duckdb_v2_result_drain(*result)).map(drop)?,
                _ => self.deliver(*result, cells, receive)?,
            }
        }
    }
}

impl Connection for DuckConnection {
    fn stream(
        &mut self,
        sql: &str,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        self.session.instance.examine(sql);
        self.run(sql, cells, receive).inspect_err(|error| self.session.instance.note(error))
    }

    fn interrupter(&self) -> Interrupter {
        // Weak, so that a watcher never keeps a database file open.
        let session = Arc::downgrade(&self.session);
        Arc::new(move || {
            if let Some(session) = session.upgrade() {
                let _ = call!(duckdb_v2_connection_interrupt(*session.handle));
            }
        })
    }
}
