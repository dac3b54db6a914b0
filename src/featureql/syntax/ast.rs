//! The syntax tree. Nothing in it is resolved.

use crate::{
    backend::serving::{Live, Route},
    featureql::{Span, Type},
};

#[derive(Default)]
pub struct Script {
    pub statements: Vec<Statement>,
    pub comments: Vec<Span>,
    /// Every table, file and piece of SQL that its queries name.
    pub origins: Vec<Origin>,
}

pub struct Statement {
    pub kind: StatementKind,
    pub span: Span,
}

pub enum StatementKind {
    Query(Query),
    /// `CREATE FEATURE name AS expr` is a query of one item.
    Create {
        replace: bool,
        namespace: Option<Name>,
        query: Query,
    },
    Drop {
        if_exists: bool,
        names: Vec<Name>,
        namespace: Option<Name>,
    },
    /// The query's returned items are those of `INCLUDE`.
    Show {
        subject: Subject,
        namespace: Option<Name>,
        query: Query,
    },
    /// Each query with the SQL before it, and the SQL after the last.
    Hybrid {
        parts: Vec<(Span, Query)>,
        tail: Span,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Features,
    Docs,
}

#[derive(Default)]
pub struct Query {
    pub defined: Vec<Item>,
    pub distinct: bool,
    pub returned: Vec<Item>,
    pub namespaces: Vec<Name>,
    pub bindings: Vec<Item>,
    pub filter: Option<Expr>,
    pub order: Vec<SortKey>,
    pub limit: Option<u64>,
    pub offset: Option<u64>,
    pub span: Span,
}

/// An expression with no name, one, or several when it is a binding of tuples.
pub struct Item {
    pub names: Vec<Name>,
    pub expr: Expr,
    pub span: Span,
}

impl Item {
    pub fn binding(&self) -> Option<&Binding> {
        match &self.expr.kind {
            ExprKind::Bind(binding) => Some(binding),
            _ => None,
        }
    }

    /// The name that it gives to an expression.
    pub fn defines(&self) -> Option<&Name> {
        self.names.first().filter(|_| self.binding().is_none())
    }
}

#[derive(Debug, Clone)]
pub struct Name {
    /// As written, between the dots.
    pub parts: Vec<String>,
    pub span: Span,
}

impl Name {
    pub fn written(&self) -> String {
        self.parts.join(".")
    }

    /// How it is compared and printed.
    pub fn key(&self) -> String {
        self.written().to_uppercase()
    }
}

/// The name of something in a database, whose engine may care whether it was quoted.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Identifier {
    pub text: String,
    pub quoted: bool,
}

impl Identifier {
    /// As a database that folds names to lower case has it.
    pub fn folded(&self) -> String {
        if self.quoted { self.text.clone() } else { self.text.to_ascii_lowercase() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

pub struct SortKey {
    pub expr: Expr,
    pub direction: Direction,
}

pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

impl Expr {
    pub fn as_name(&self) -> Option<&Name> {
        match &self.kind {
            ExprKind::Name(name) => Some(name),
            _ => None,
        }
    }
}

/// Operators are named as in the function table.
pub enum ExprKind {
    Literal(Literal),
    Name(Name),
    Prefix(&'static str, Box<Expr>),
    Postfix(&'static str, Box<Expr>),
    Infix(&'static str, Box<[Expr; 2]>),
    /// `a >.2 b`
    Rounded(&'static str, u8, Box<[Expr; 2]>),
    Between {
        negated: bool,
        operands: Box<[Expr; 3]>,
    },
    /// `IN`, `LIKE ANY` and their kin.
    Among {
        operator: &'static str,
        value: Box<Expr>,
        list: Vec<Expr>,
    },
    Case {
        subject: Option<Box<Expr>>,
        branches: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
    Cast {
        value: Box<Expr>,
        to: TypeExpr,
        or_null: bool,
    },
    Array(Vec<Expr>),
    Row(Vec<Item>),
    Index(Box<[Expr; 2]>),
    Call(Box<Call>),
    /// `TYPE 'ROW(a BIGINT)'`
    Type(TypeExpr),
    Entity,
    Input(TypeExpr),
    External(Columns),
    Keyset(Columns),
    Executor(Box<Executor>),
    /// A key, perhaps a field, and the source.
    Redis(Vec<Expr>, Name),
    Bind(Binding),
    Extend(Box<Extend>),
    Transform(Box<Expr>, Box<Query>),
    Variant {
        target: Box<Expr>,
        replaced: Vec<Name>,
        with: Vec<Expr>,
    },
}

/// Numbers keep their digits as written.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Literal {
    Null,
    Boolean(bool),
    Integer(String),
    Decimal(String),
    Double(String),
    Text(String),
    Date(String),
    Timestamp(String),
    Interval(String),
}

#[derive(Default)]
pub struct Call {
    /// In upper case.
    pub name: String,
    pub name_span: Span,
    /// Written as `x.F(y)`.
    pub method: bool,
    pub distinct: bool,
    pub star: bool,
    pub arguments: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub filter: Option<Expr>,
    pub group: Vec<Expr>,
    /// `RELATED(... FOR inputs)`.
    pub children: Vec<Name>,
    pub within: Option<Expr>,
    pub over: Option<Over>,
}

#[derive(Default)]
pub struct Over {
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub frame: Option<Frame>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    /// `ROWS`, `RANGE` or `GROUPS`.
    pub unit: &'static str,
    pub start: Bound,
    pub end: Bound,
}

/// No distance means unbounded.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Bound {
    Preceding(Option<Literal>),
    Current,
    Following(Option<Literal>),
}

impl Frame {
    /// FeatureQL and SQL spell frames alike, but for their literals.
    pub fn spell(&self, literal: impl Fn(&Literal) -> String) -> String {
        let distance =
            |distance: &Option<Literal>| distance.as_ref().map_or("UNBOUNDED".to_owned(), &literal);
        let bound = |bound: &Bound| match bound {
            Bound::Preceding(by) => format!("{} PRECEDING", distance(by)),
            Bound::Current => "CURRENT ROW".to_owned(),
            Bound::Following(by) => format!("{} FOLLOWING", distance(by)),
        };
        format!("{} BETWEEN {} AND {}", self.unit, bound(&self.start), bound(&self.end))
    }
}

pub enum TypeExpr {
    Scalar(Type, Option<Name>),
    Array(Box<TypeExpr>),
    Row(Vec<(Name, TypeExpr)>),
}

/// Where rows come from.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Origin {
    Table(Vec<Identifier>),
    Sql(String),
    Parquet(String),
    Live(Live),
}

/// `SOURCE_REDIS`, or `SOURCE_JDBC`, which has tables. With none listed, any may be read.
#[derive(Clone)]
pub struct Executor {
    pub route: Route,
    pub tables: Option<Vec<String>>,
}

impl Executor {
    pub fn function(&self) -> &'static str {
        if self.tables.is_some() { "SOURCE_JDBC" } else { "SOURCE_REDIS" }
    }
}

pub struct Columns {
    pub columns: Vec<Column>,
    pub origin: Origin,
    /// The source whose table `origin` names, in `VIEW(source[table])`.
    pub via: Option<Name>,
    pub origin_span: Span,
}

pub struct Column {
    pub name: Identifier,
    /// Absent in `BIND_COLUMNS`, where the input has the type.
    pub ty: Option<TypeExpr>,
    pub bound_to: Option<Expr>,
    pub span: Span,
}

pub enum Binding {
    Value(Box<Expr>),
    Values(Box<Expr>),
    Columns(Columns),
    Sql(String),
    Keyset(Name),
}

pub struct Extend {
    pub base: Expr,
    pub added: Vec<Item>,
    pub via: Vec<Name>,
    pub bound_to: Vec<Name>,
}

/// How tightly an operator holds its operands.
pub mod precedence {
    pub const NOT: u8 = 3;
    pub const IS: u8 = 4;
    pub const COMPARISON: u8 = 5;
    pub const MEMBERSHIP: u8 = 6;
    pub const SIGN: u8 = 11;
    pub const POSTFIX: u8 = 12;

    pub fn of_infix(operator: &str) -> u8 {
        match operator {
            "OR" => 1,
            "AND" => 2,
            "IS DISTINCT FROM" | "IS NOT DISTINCT FROM" => IS,
            "=" | "<>" | "<" | "<=" | ">" | ">=" => COMPARISON,
            "||" => 7,
            "+" | "-" => 8,
            "*" | "/" | "//" | "%" => 9,
            "^" => 10,
            _ => MEMBERSHIP,
        }
    }
}
