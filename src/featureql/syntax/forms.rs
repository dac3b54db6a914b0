//! Types, and the calls that have a syntax of their own between their brackets.

use super::{
    ast::{Binding, Column, Columns, Expr, ExprKind, Extend, Identifier, Literal, Origin, TypeExpr},
    expression::plain_call,
    lexer::{Kind, tokenize},
    parser::Parser,
};
use crate::featureql::{
    Span, Type,
    error::{Checked, Fault, code, near_names},
    limits,
};

impl Parser<'_> {
    /// The inside of `name(...)`, unless it is an ordinary call. A form that takes a receiver removes it.
    pub fn special_form(
        &mut self,
        name: &str,
        span: Span,
        receiver: &mut Option<Expr>,
    ) -> Checked<Option<ExprKind>> {
        let mut subject = |parser: &mut Self| receiver.take().map_or_else(|| parser.expression(), Ok);
        let form = match name {
            "CAST" | "TRY_CAST" => {
                let value = Box::new(subject(self)?);
                self.expect("AS")?;
                ExprKind::Cast { value, to: self.type_expr()?, or_null: name == "TRY_CAST" }
            }
            "EXTEND" => subject(self).and_then(|base| self.extend(base))?,
            "TRANSFORM" => {
                let rows = Box::new(subject(self)?);
                self.expect("USING")?;
                ExprKind::Transform(rows, Box::new(self.bracketed(Self::query)?))
            }
            "VARIANT" => subject(self).and_then(|target| self.variant(target))?,
            "BIND_VALUE" => ExprKind::Bind(Binding::Value(Box::new(subject(self)?))),
            "BIND_VALUES" => ExprKind::Bind(Binding::Values(Box::new(subject(self)?))),
            "BIND_COLUMNS" => ExprKind::Bind(Binding::Columns(self.columns(false, false)?)),
            "BIND_SQL" => {
                let sql = self.sql()?;
                self.origins.push(Origin::Sql(sql.clone()));
                ExprKind::Bind(Binding::Sql(sql))
            }
            "BIND_KEYSET" => ExprKind::Bind(Binding::Keyset(self.name()?)),
            "ROW" => ExprKind::Row(self.list(Self::item)?),
            "ARRAY" => ExprKind::Array(if self.at(")") { Vec::new() } else { self.list(Self::expression)? }),
            "ENTITY" => ExprKind::Entity,
            "INPUT" => ExprKind::Input(self.type_expr()?),
            "EXTERNAL_COLUMNS" => ExprKind::External(self.columns(true, true)?),
            "EXTERNAL_REDIS" => self.external_redis()?,
            "SOURCE_REDIS" | "SOURCE_JDBC" => self.executor(name == "SOURCE_JDBC")?,
            "KEYSET" => ExprKind::Keyset(self.columns(true, false)?),
            "EXTRACT" => {
                let unit = self.field_name()?;
                let unit = Expr { kind: ExprKind::Literal(Literal::Text(unit.key())), span: unit.span };
                self.expect("FROM")?;
                plain_call("DATE_PART", span, vec![unit, self.expression()?])
            }
            _ => return Ok(None),
        };
        if receiver.is_some() {
            let message = format!("{name} cannot follow a dot");
            return Err(Fault::new(code::SYNTAX, span, message, format!("write {name}(...) by itself")));
        }
        Ok(Some(form))
    }

    fn extend(&mut self, base: Expr) -> Checked<ExprKind> {
        self.expect("WITH")?;
        let added = self.list(Self::item)?;
        self.expect("VIA")?;
        let via = self.list(Self::field_name)?;
        let bound_to = if self.eat_bind_to() { self.list(Self::name)? } else { Vec::new() };
        Ok(ExprKind::Extend(Box::new(Extend { base, added, via, bound_to })))
    }

    fn variant(&mut self, target: Expr) -> Checked<ExprKind> {
        self.expect("REPLACING")?;
        if self.name_length(1) > 0 {
            self.eat_any(&["FEATURES", "FEATURE"]);
        }
        let replaced = self.list(Self::name)?;
        self.expect("WITH")?;
        Ok(ExprKind::Variant { target: Box::new(target), replaced, with: self.list(Self::expression)? })
    }

    fn eat_bind_to(&mut self) -> bool {
        self.eat_any(&["BIND TO", "BOUND TO"]).is_some()
    }

    fn columns(&mut self, typed: bool, keyed: bool) -> Checked<Columns> {
        let column = |parser: &mut Self| {
            let span = parser.peek().span;
            let name = parser.identifier()?;
            let ty = typed.then(|| parser.type_expr()).transpose()?;
            let bound_to = (keyed && parser.eat_bind_to()).then(|| parser.expression()).transpose()?;
            Ok(Column { name, ty, bound_to, span })
        };
        let columns =
            if self.at("(") { self.bracketed(|parser| parser.list(column))? } else { self.list(column)? };
        self.expect("FROM")?;
        let first = self.peek().span;
        let (origin, via) = match self.eat("VIEW") {
            true => self.bracketed(|parser| parser.view(keyed))?,
            false => (self.origin()?, None),
        };
        self.origins.extend(via.is_none().then(|| origin.clone()));
        Ok(Columns { columns, origin, via, origin_span: self.since(first) })
    }

    fn origin(&mut self) -> Checked<Origin> {
        match self.eat_any(&["TABLE", "SQL", "PARQUET"]) {
            Some("SQL") => self.bracketed(Self::sql).map(Origin::Sql),
            Some("TABLE") if self.ahead(1).kind != Kind::Text => {
                self.bracketed(Self::table_name).map(Origin::Table)
            }
            Some(_) => self.bracketed(Self::text).map(Origin::Parquet),
            None if self.peek().kind == Kind::Text => self.text().map(Origin::Parquet),
            None => Err(self.unexpected("`TABLE(name)`, `SQL(query)` or 'file.parquet'")),
        }
    }

    pub(super) fn table_name(&mut self) -> Checked<Vec<Identifier>> {
        let mut parts = vec![self.identifier()?];
        while self.eat(".") {
            parts.push(self.identifier()?);
        }
        Ok(parts)
    }

    fn sql(&mut self) -> Checked<String> {
        match self.peek().text.trim() {
            "" => Err(self.unexpected("a SQL query")),
            sql => {
                self.advance();
                Ok(sql.to_owned())
            }
        }
    }

    /// `TYPE 'ROW(a BIGINT)'`. Everything inside is placed at the quoted text.
    pub fn quoted_type(&mut self) -> Checked<ExprKind> {
        self.advance();
        let span = self.peek().span;
        let text = self.text()?;
        let mut tokens =
            tokenize(&text, 0, false, &mut Vec::new()).map_err(|fault| Fault { span, ..fault })?;
        tokens.iter_mut().for_each(|token| token.span = span);
        let mut inner = Parser::new(tokens);
        let ty = inner.type_expr()?;
        inner.expect_end()?;
        Ok(ExprKind::Type(ty))
    }

    pub fn type_expr(&mut self) -> Checked<TypeExpr> {
        self.type_at_depth(0)
    }

    fn type_at_depth(&mut self, depth: usize) -> Checked<TypeExpr> {
        if depth > limits::TYPE_DEPTH {
            return Err(Fault::past_limit(self.peek().span, limits::TYPE_DEPTH, "levels in one type"));
        }
        let inner = |parser: &mut Self| parser.type_at_depth(depth + 1);
        let ty = if self.eat("ARRAY") {
            TypeExpr::Array(Box::new(self.bracketed(inner)?))
        } else if self.eat("ROW") {
            let field = |parser: &mut Self| Ok((parser.field_name()?, inner(parser)?));
            TypeExpr::Row(self.bracketed(|parser| parser.list(field))?)
        } else {
            TypeExpr::Scalar(self.scalar_type()?, self.eat("#").then(|| self.name()).transpose()?)
        };
        Ok(if self.eat("[ ]") { TypeExpr::Array(Box::new(ty)) } else { ty })
    }

    fn scalar_type(&mut self) -> Checked<Type> {
        if self.peek().kind != Kind::Word {
            return Err(self.unexpected("a type"));
        }
        let token = self.advance();
        let name = token.text.to_uppercase();
        match Type::scalar(&name) {
            Some(Type::Decimal(_)) if self.at("(") => {
                let (precision, scale) = self.bracketed(|parser| {
                    Ok((parser.count()?, if parser.eat(",") { parser.count()? } else { 0 }))
                })?;
                if !(1..=38).contains(&precision) || scale > precision {
                    let hint = "the precision is 1 to 38 and the scale at most the precision: DECIMAL(18,2)";
                    return Err(Fault::new(
                        code::UNKNOWN_TYPE,
                        self.since(token.span),
                        "no such DECIMAL",
                        hint,
                    ));
                }
                Ok(Type::Decimal(Some((precision as u8, scale as u8))))
            }
            Some(Type::Double) => {
                self.eat("PRECISION");
                Ok(Type::Double)
            }
            Some(ty) => Ok(ty),
            None => {
                let hint = near_names(&name, Type::SCALAR_NAMES.into_iter().chain(["ARRAY", "ROW"]), "");
                Err(Fault::new(code::UNKNOWN_TYPE, token.span, format!("unknown type {name}"), hint))
            }
        }
    }
}
