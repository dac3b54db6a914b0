//! FeatureQL: text, to a syntax tree (`syntax`), to a typed graph (`check`, `dag`), to SQL (`plan`, `dialect`).
//!
//! Compiling does no I/O. A [`Session`] adds a catalog and runs the SQL on a connection.
//!
//! ```
//! use rowmake::featureql::{Catalog, Detail, DuckDbDialect, Session};
//!
//! let session = Session::private(Catalog::default(), &DuckDbDialect);
//! let translation = session.translate("RETURN GREETING := UPPER('hello')", Detail::Sql)?;
//! assert_eq!(translation.sql, "SELECT upper('hello') AS \"GREETING\"");
//! # Ok::<(), rowmake::featureql::Error>(())
//! ```

mod catalog;
mod check;
mod compile;
mod dag;
mod detect;
mod dialect;
mod error;
mod functions;
pub mod limits;
mod lookups;
mod plan;
mod ported;
mod session;
mod store;
mod syntax;
mod types;

pub use catalog::{Catalog, Feature};
pub use compile::{Detail, OutputColumn, Translation};
pub use detect::{changes_catalog, effects, is_featureql, reads_docs, writes_database};
pub use dialect::{Call, Dialect, DuckDbDialect, Lack, Operand, dialect_for};
pub use error::{Error, Location, Span, code};
pub use functions::{Function, FunctionKind, Signature, function, functions};
pub use plan::Read;
pub use session::{Answer, Session};
pub use syntax::{
    ast::{Identifier, Literal, Origin},
    write_name, write_word,
};
pub use types::{Field, Type};

/// A row of `SHOW DOCS`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Doc {
    pub name: String,
    /// `CODE_SAMPLE` or `DOC_PAGE`.
    pub category: &'static str,
    pub content: String,
}

impl Doc {
    pub fn snippet(name: &str, content: &str) -> Doc {
        Doc { name: name.to_owned(), category: "CODE_SAMPLE", content: content.to_owned() }
    }

    pub fn page(name: &str, content: &str) -> Doc {
        Doc { category: "DOC_PAGE", ..Doc::snippet(name, content) }
    }
}

/// What `SHOW DOCS` lists. It is asked only when a query does.
pub trait Docs: Send + Sync {
    fn entries(&self) -> &[Doc];
}

impl Docs for Vec<Doc> {
    fn entries(&self) -> &[Doc] {
        self
    }
}

/// The text in the standard layout, with its meaning and comments kept.
pub fn format(text: &str) -> Result<String, Error> {
    let script = syntax::parse_script(text).map_err(|fault| fault.locate(text))?;
    Ok(syntax::format_script(&script, text))
}
