//! The types of features, and which of them go together.

use std::{fmt, sync::Arc};

use super::syntax::{ast::TypeExpr, parse_type, write_word};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Type {
    /// Of a bare `NULL`, which fits anywhere.
    Null,
    Boolean,
    Bigint,
    /// Precision and scale, where they were declared. The engine tracks them through arithmetic.
    Decimal(Option<(u8, u8)>),
    Double,
    Varchar,
    Date,
    Timestamp,
    Interval,
    Array(Arc<Type>),
    Row(Arc<[Field]>),
    /// A key of the entity with this full name.
    Key(Arc<Type>, Arc<str>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Field {
    pub name: String,
    pub ty: Type,
}

impl Field {
    /// The name of a field that was given none.
    pub(super) fn default_name(index: usize) -> String {
        format!("field_{}", index + 1)
    }

    pub(super) fn is_named(&self, name: &str) -> bool {
        self.name.chars().flat_map(char::to_uppercase).eq(name.chars().flat_map(char::to_uppercase))
    }
}

/// Why two types do not go together.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Clash {
    Types,
    Entities(Arc<str>, Arc<str>),
}

impl Type {
    pub(super) const SCALAR_NAMES: [&str; 8] =
        ["BIGINT", "DECIMAL", "DOUBLE", "VARCHAR", "BOOLEAN", "DATE", "TIMESTAMP", "INTERVAL"];

    /// By its upper-case name, or one of SQL's other names for it.
    pub(super) fn scalar(name: &str) -> Option<Type> {
        Some(match name {
            "BIGINT" | "INT" | "INTEGER" | "SMALLINT" | "TINYINT" => Type::Bigint,
            "DECIMAL" | "NUMERIC" => Type::Decimal(None),
            "DOUBLE" | "FLOAT" | "REAL" => Type::Double,
            "VARCHAR" | "TEXT" | "STRING" => Type::Varchar,
            "BOOLEAN" | "BOOL" => Type::Boolean,
            "DATE" => Type::Date,
            "TIMESTAMP" | "DATETIME" => Type::Timestamp,
            "INTERVAL" => Type::Interval,
            _ => return None,
        })
    }

    pub fn array(element: Type) -> Type {
        Type::Array(Arc::new(element))
    }

    /// Without the entity.
    pub fn base(&self) -> &Type {
        match self {
            Type::Key(base, _) => base,
            other => other,
        }
    }

    pub fn entity(&self) -> Option<&str> {
        match self {
            Type::Key(_, entity) => Some(entity),
            _ => None,
        }
    }

    pub fn element(&self) -> Option<&Type> {
        match self {
            Type::Array(element) => Some(element),
            _ => None,
        }
    }

    pub fn fields(&self) -> Option<&Arc<[Field]>> {
        match self {
            Type::Row(fields) => Some(fields),
            _ => None,
        }
    }

    pub fn is_numeric(&self) -> bool {
        matches!(self.base(), Type::Bigint | Type::Decimal(_) | Type::Double)
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Type::Array(_) | Type::Row(_))
    }

    /// Whether the text spells this type. It may leave out entities, their namespaces and a decimal's digits.
    pub fn is_described_by(&self, text: &str) -> bool {
        parse_type(text).is_ok_and(|written| self.fits(&written))
    }

    fn fits(&self, written: &TypeExpr) -> bool {
        match (written, self.base()) {
            (TypeExpr::Array(written), Type::Array(element)) => element.fits(written),
            (TypeExpr::Row(written), Type::Row(fields)) => {
                let same = |((name, ty), field): (&(super::syntax::ast::Name, _), &Field)| {
                    field.is_named(&name.written()) && field.ty.fits(ty)
                };
                written.len() == fields.len() && written.iter().zip(fields.iter()).all(same)
            }
            (TypeExpr::Scalar(written, entity), base) => {
                let own = format!(".{}", self.entity().unwrap_or_default());
                (written == base || matches!((written, base), (Type::Decimal(None), Type::Decimal(_))))
                    && entity.as_ref().is_none_or(|entity| own.ends_with(&format!(".{}", entity.key())))
            }
            _ => false,
        }
    }

    /// Whether an engine holds both alike: entities make no difference to it.
    pub(super) fn stored_like(&self, other: &Type) -> bool {
        match (self.base(), other.base()) {
            (Type::Array(left), Type::Array(right)) => left.stored_like(right),
            (Type::Row(left), Type::Row(right)) => {
                left.len() == right.len()
                    && left.iter().zip(right.iter()).all(|(a, b)| a.name == b.name && a.ty.stored_like(&b.ty))
            }
            (left, right) => left == right,
        }
    }

    /// How deep it nests, and how many fields it has in all.
    pub(super) fn extent(&self) -> (usize, usize) {
        match self {
            Type::Array(element) => {
                let (depth, fields) = element.extent();
                (depth + 1, fields)
            }
            Type::Row(fields) => fields
                .iter()
                .map(|field| field.ty.extent())
                .fold((1, 0), |(depth, count), inner| (depth.max(inner.0 + 1), count + inner.1 + 1)),
            _ => (0, 0),
        }
    }

    /// The type that holds the values of both.
    pub(super) fn unify(&self, other: &Type) -> Result<Type, Clash> {
        use Type::*;
        Ok(match (self, other) {
            (Null, known) | (known, Null) => known.clone(),
            (Key(_, left), Key(_, right)) if left != right => {
                return Err(Clash::Entities(left.clone(), right.clone()));
            }
            (Key(base, entity), other) | (other, Key(base, entity)) => match base.unify(other.base())? {
                wider if wider == **base => Key(base.clone(), entity.clone()),
                wider => wider,
            },
            (Array(left), Array(right)) => Type::array(left.unify(right)?),
            (Row(left), Row(right)) if left.len() == right.len() => {
                let fields = left.iter().zip(right.iter()).enumerate().map(|(index, (a, b))| {
                    let name = match Field::default_name(index) {
                        unnamed if a.is_named(&b.name) || b.name == unnamed => &a.name,
                        unnamed if a.name == unnamed => &b.name,
                        _ => return Err(Clash::Types),
                    };
                    Ok(Field { name: name.clone(), ty: a.ty.unify(&b.ty)? })
                });
                Row(fields.collect::<Result<_, _>>()?)
            }
            (left, right) if left == right => left.clone(),
            (Double, number) | (number, Double) if number.is_numeric() => Double,
            (left, right) if left.is_numeric() && right.is_numeric() => Decimal(None),
            (Date, Timestamp) | (Timestamp, Date) => Timestamp,
            _ => return Err(Clash::Types),
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Null => out.write_str("NULL"),
            Type::Boolean => out.write_str("BOOLEAN"),
            Type::Bigint => out.write_str("BIGINT"),
            Type::Decimal(None) => out.write_str("DECIMAL"),
            Type::Decimal(Some((precision, scale))) => write!(out, "DECIMAL({precision},{scale})"),
            Type::Double => out.write_str("DOUBLE"),
            Type::Varchar => out.write_str("VARCHAR"),
            Type::Date => out.write_str("DATE"),
            Type::Timestamp => out.write_str("TIMESTAMP"),
            Type::Interval => out.write_str("INTERVAL"),
            Type::Array(element) => write!(out, "ARRAY({element})"),
            Type::Row(fields) => {
                let fields: Vec<String> =
                    fields.iter().map(|field| format!("{} {}", write_word(&field.name), field.ty)).collect();
                write!(out, "ROW({})", fields.join(", "))
            }
            Type::Key(base, entity) => write!(out, "{base}#{entity}"),
        }
    }
}
