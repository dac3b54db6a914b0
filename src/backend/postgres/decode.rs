//! PostgreSQL's types, and its text for their values.

use std::{iter::Peekable, str::Chars};

use crate::{
    backend::server::values::scalar,
    rows::{Column, DataType, Interval, Value},
};

/// The id of each built-in type that has a name here, and of its array.
static TYPES: [(u32, u32, &str, DataType); 21] = [
    (16, 1000, "BOOLEAN", DataType::Boolean),
    (17, 1001, "BYTEA", DataType::Other),
    (19, 1003, "NAME", DataType::Text),
    (20, 1016, "BIGINT", DataType::Integer),
    (21, 1005, "SMALLINT", DataType::Integer),
    (23, 1007, "INTEGER", DataType::Integer),
    (25, 1009, "VARCHAR", DataType::Text),
    (26, 1028, "OID", DataType::Integer),
    (114, 199, "JSON", DataType::Other),
    (700, 1021, "FLOAT", DataType::Float),
    (701, 1022, "DOUBLE", DataType::Double),
    (1042, 1014, "CHAR", DataType::Text),
    (1043, 1015, "VARCHAR", DataType::Text),
    (1082, 1182, "DATE", DataType::Date),
    (1083, 1183, "TIME", DataType::Other),
    (1114, 1115, "TIMESTAMP", DataType::Timestamp),
    (1184, 1185, "TIMESTAMP WITH TIME ZONE", DataType::Timestamp),
    (1186, 1187, "INTERVAL", DataType::Other),
    (1700, 1231, "DECIMAL", DataType::Decimal),
    (2950, 2951, "UUID", DataType::Other),
    (3802, 3807, "JSONB", DataType::Other),
];

pub struct PgType {
    name: &'static str,
    element: DataType,
    is_array: bool,
}

impl PgType {
    pub fn of(oid: u32) -> PgType {
        match TYPES.iter().find(|(own, array, ..)| [*own, *array].contains(&oid)) {
            Some((own, _, name, element)) => PgType { name, element: element.clone(), is_array: oid != *own },
            None => PgType { name: "OTHER", element: DataType::Other, is_array: false },
        }
    }

    pub fn column(&self, name: &str, modifier: i32) -> Column {
        let (mut type_name, mut data_type) = (self.name.to_owned(), self.element.clone());
        if data_type == DataType::Decimal && modifier >= 4 {
            type_name += &format!("({},{})", (modifier - 4) >> 16, (modifier - 4) & 0x7ff);
        }
        if self.is_array {
            (type_name, data_type) = (type_name + "[]", DataType::List(Box::new(data_type)));
        }
        Column { name: name.to_owned(), type_name, data_type }
    }

    pub fn value(&self, text: &str) -> Value {
        // Bounds other than the usual ones come before the first brace.
        match text.split_once('{').filter(|_| self.is_array) {
            Some((_, elements)) => self.list(&mut elements.chars().peekable()),
            None => self.element(text),
        }
    }

    fn element(&self, text: &str) -> Value {
        match (self.name == "INTERVAL").then_some(text).and_then(Interval::parse) {
            Some(interval) => Value::Text(interval.to_string()),
            None => scalar(text, &self.element),
        }
    }

    /// The elements up to the closing brace. Arrays have at most six dimensions.
    fn list(&self, text: &mut Peekable<Chars>) -> Value {
        let mut items = Vec::new();
        while let Some(first) = text.next_if(|next| *next != '}') {
            let mut item = String::new();
            match first {
                ',' => {}
                '{' => items.push(self.list(text)),
                '"' => {
                    while let Some(next) = text.next().filter(|next| *next != '"') {
                        item.extend(if next == '\\' { text.next() } else { Some(next) });
                    }
                    items.push(self.element(&item));
                }
                _ => {
                    item.push(first);
                    item.extend(std::iter::from_fn(|| text.next_if(|next| !",}".contains(*next))));
                    items.push(if item == "NULL" { Value::Null } else { self.element(&item) });
                }
            }
        }
        text.next();
        Value::List(items)
    }
}
