//! Values, how they are written, and the one place where rows are compared.

mod compare;
mod diff;
mod interval;
mod score;
mod value;

pub use compare::{cell_matches, rounds_to, rows_match, same_decimal};
pub use diff::diff_lines;
pub use interval::Interval;
pub use score::{Expected, Mismatch};
pub use value::Value;

pub type Row = Vec<Value>;

/// What rowmake tells apart among the types that engines have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DataType {
    Boolean,
    /// Any width, signed or not.
    Integer,
    Decimal,
    Float,
    Double,
    Text,
    Date,
    /// Any precision, with or without a zone.
    Timestamp,
    List(Box<DataType>),
    Struct(Vec<(String, DataType)>),
    Map(Box<DataType>, Box<DataType>),
    /// Anything else. Its values arrive as the engine's text.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    /// The type as the engine spells it, such as `DECIMAL(10,2)`.
    pub type_name: String,
    pub data_type: DataType,
}

/// What a statement answered with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Shape {
    /// A result set, which may be empty.
    Rows,
    /// One cell: the number of rows changed.
    Changed,
    #[default]
    Nothing,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    pub shape: Shape,
}

/// A row as a snippet file holds it: cells separated by tabs.
pub fn render_row(row: &[Value]) -> String {
    row.iter().map(Value::to_cell).collect::<Vec<_>>().join("\t")
}
