//! Expressions and types, with only the brackets that they need.

use super::{INDENT, Writer, closable, spelling::literal, write_word};
use crate::{
    featureql::{limits, syntax::ast::*},
    text::sql_string,
};

fn strength(expr: &Expr) -> u8 {
    match &expr.kind {
        ExprKind::Call(call) if !call.group.is_empty() => 0,
        ExprKind::Prefix("NOT", _) => precedence::NOT,
        ExprKind::Prefix(..) => precedence::SIGN,
        ExprKind::Postfix(..) => precedence::IS,
        ExprKind::Infix(operator, _) | ExprKind::Rounded(operator, ..) => precedence::of_infix(operator),
        ExprKind::Between { .. } | ExprKind::Among { .. } => precedence::MEMBERSHIP,
        // A dot after these would run into the number.
        ExprKind::Literal(Literal::Decimal(digits)) if digits.ends_with('.') => precedence::SIGN,
        _ => precedence::POSTFIX,
    }
}

impl Writer<'_> {
    fn field(&mut self, name: &Name) {
        self.keeping_case(|writer| writer.name(name));
    }

    /// An item of `ROW` or `EXTEND`.
    fn field_item(&mut self, item: &Item) {
        match (item.names.first(), item.expr.as_name()) {
            (None, Some(name)) => self.field(name),
            (None, None) => self.expr(&item.expr, 1),
            (Some(name), _) => {
                self.expr(&item.expr, 1);
                self.put(" AS ");
                self.field(name);
            }
        }
    }

    pub(super) fn sort_key(&mut self, key: &SortKey) {
        self.expr(&key.expr, 1);
        self.put(if key.direction.descending { " DESC" } else { "" });
        self.put(if key.direction.nulls_first { " NULLS FIRST" } else { "" });
    }

    fn list(&mut self, exprs: &[Expr]) {
        self.each(exprs, |writer, expr| writer.expr(expr, 1));
    }

    /// In brackets if it holds together less tightly than `needed`.
    pub(super) fn expr(&mut self, expr: &Expr, needed: u8) {
        let bracketed = strength(expr) < needed;
        self.put(if bracketed { "(" } else { "" });
        self.open_ended(expr);
        self.put(if bracketed { ")" } else { "" });
    }

    /// Where nothing follows that a `GROUP BY` could take for a key.
    pub(super) fn open_ended(&mut self, expr: &Expr) {
        limits::recurse(|| self.kind(&expr.kind, strength(expr)));
    }

    fn after(&mut self, prefix: &str, expr: &Expr) {
        self.put(prefix);
        self.expr(expr, 1);
    }

    fn kind(&mut self, kind: &ExprKind, own: u8) {
        match kind {
            ExprKind::Literal(value) => self.put(&literal(value)),
            ExprKind::Name(name) => self.name(name),
            ExprKind::Prefix(operator, operand) => {
                self.put(if *operator == "NOT" { "NOT " } else { operator });
                self.expr(operand, own + 1);
            }
            ExprKind::Postfix(operator, operand) => {
                self.expr(operand, own);
                self.put(&format!(" {operator}"));
            }
            ExprKind::Infix(operator, operands) => self.infix(operator, &operands[..], own),
            ExprKind::Rounded(operator, places, operands) => {
                self.infix(&format!("{operator}.{places}"), &operands[..], own);
            }
            ExprKind::Between { negated, operands } => {
                self.infix(if *negated { "NOT BETWEEN" } else { "BETWEEN" }, &operands[..2], own);
                self.put(" AND ");
                self.expr(&operands[2], own + 1);
            }
            ExprKind::Among { operator, value, list } => {
                self.expr(value, own);
                self.put(&format!(" {operator} ("));
                self.list(list);
                self.put(")");
            }
            ExprKind::Case { subject, branches, otherwise } => {
                self.put("CASE");
                subject.iter().for_each(|subject| self.after(" ", subject));
                for (condition, result) in branches {
                    self.after(" WHEN ", condition);
                    self.after(" THEN ", result);
                }
                otherwise.iter().for_each(|otherwise| self.after(" ELSE ", otherwise));
                self.put(" END");
            }
            ExprKind::Array(elements) => {
                self.put("ARRAY[");
                self.list(elements);
                self.put("]");
            }
            ExprKind::Index(operands) => {
                self.expr(&operands[0], precedence::POSTFIX);
                self.put("[");
                match operands[1].as_name() {
                    Some(name) => self.field(name),
                    None => self.expr(&operands[1], 1),
                }
                self.put("]");
            }
            ExprKind::Call(call) => self.call(call),
            ExprKind::Type(ty) => {
                let start = self.out.len();
                self.type_expr(ty);
                let quoted = sql_string(&self.out.split_off(start));
                self.put(&format!("TYPE {quoted}"));
            }
            form => {
                self.open_form(form);
                self.put(")");
            }
        }
    }

    /// A form that looks like a call, up to its closing bracket.
    fn open_form(&mut self, form: &ExprKind) {
        match form {
            ExprKind::Cast { value, to, or_null } => {
                self.after(if *or_null { "TRY_CAST(" } else { "CAST(" }, value);
                self.put(" AS ");
                self.type_expr(to);
            }
            ExprKind::Row(items) => {
                self.put("ROW(");
                self.each(items, Self::field_item);
            }
            ExprKind::Input(ty) => {
                self.put("INPUT(");
                self.type_expr(ty);
            }
            ExprKind::External(columns) => self.columns("EXTERNAL_COLUMNS(", columns, self.multiline),
            ExprKind::Executor(executor) => {
                self.put(&format!("{}({}", executor.function(), sql_string(&executor.route.executor)));
                let tables = executor.tables.iter().filter(|tables| !tables.is_empty()).map(|tables| {
                    format!(
                        "tables=ARRAY[{}]",
                        Vec::from_iter(tables.iter().map(|it| sql_string(it))).join(", ")
                    )
                });
                let timeout = executor.route.timeout.map(humantime::format_duration);
                let options = Vec::from_iter(tables.chain(timeout.map(|it| format!("timeout='{it}'"))));
                if !options.is_empty() {
                    self.put(&format!(" WITH ({})", options.join(", ")));
                }
            }
            ExprKind::Redis(keys, source) => {
                ["EXTERNAL_REDIS(KEY ", " FIELD "]
                    .iter()
                    .zip(keys)
                    .for_each(|(word, key)| self.after(word, key));
                self.put(" FROM ");
                self.name(source);
            }
            ExprKind::Keyset(columns) => self.columns("KEYSET(", columns, false),
            ExprKind::Bind(Binding::Columns(columns)) => self.columns("BIND_COLUMNS(", columns, false),
            ExprKind::Bind(Binding::Value(value)) => self.after("BIND_VALUE(", value),
            ExprKind::Bind(Binding::Values(values)) => self.after("BIND_VALUES(", values),
            ExprKind::Bind(Binding::Sql(sql)) => self.put(&format!("BIND_SQL({}", closable(sql))),
            ExprKind::Bind(Binding::Keyset(name)) => {
                self.put("BIND_KEYSET(");
                self.name(name);
            }
            ExprKind::Extend(extend) => {
                self.after("EXTEND(", &extend.base);
                self.put(" WITH ");
                self.each(&extend.added, Self::field_item);
                self.put(" VIA ");
                self.each(&extend.via, Self::field);
                self.put(if extend.bound_to.is_empty() { "" } else { " BIND TO " });
                self.each(&extend.bound_to, Self::name);
            }
            ExprKind::Transform(rows, query) => {
                self.after("TRANSFORM(", rows);
                self.put(" USING (");
                self.keeping_case(|writer| writer.query(query));
                self.put(")");
            }
            ExprKind::Variant { target, replaced, with } => {
                self.after("VARIANT(", target);
                self.put(" REPLACING ");
                self.each(replaced, Self::name);
                self.put(" WITH ");
                self.list(with);
            }
            _ => self.put("ENTITY("),
        }
    }

    fn infix(&mut self, operator: &str, operands: &[Expr], own: u8) {
        self.expr(&operands[0], own);
        self.put(&format!(" {operator} "));
        self.expr(&operands[1], own + 1);
    }

    fn call(&mut self, call: &Call) {
        let (receiver, arguments) = call.arguments.split_at(usize::from(call.method));
        if let [receiver] = receiver {
            self.expr(receiver, precedence::POSTFIX);
            self.put(".");
        }
        self.put(&call.name);
        self.put(if call.distinct { "(DISTINCT " } else { "(" });
        self.put(if call.star { "*" } else { "" });
        match arguments {
            [only] if call.order.is_empty() => self.open_ended(only),
            _ => self.list(arguments),
        }
        self.put(if call.children.is_empty() { "" } else { " FOR " });
        self.each(&call.children, Self::name);
        self.put(if call.order.is_empty() { "" } else { " ORDER BY " });
        self.each(&call.order, Self::sort_key);
        self.put(")");
        for (keyword, predicate) in [(" FILTER (WHERE ", &call.filter), (" WITHIN (WHERE ", &call.within)] {
            if let Some(predicate) = predicate {
                self.after(keyword, predicate);
                self.put(")");
            }
        }
        if let Some(over) = &call.over {
            self.over(over);
        }
        if !call.group.is_empty() {
            let names_only = call.group.iter().all(|key| key.as_name().is_some());
            self.put(if names_only { " GROUP BY " } else { " GROUP BY (" });
            self.list(&call.group);
            self.put(if names_only { "" } else { ")" });
        }
    }

    fn over(&mut self, over: &Over) {
        self.put(if over.partition.is_empty() { " OVER (" } else { " OVER (PARTITION BY " });
        self.list(&over.partition);
        let mut gap = if over.partition.is_empty() { "" } else { " " };
        if !over.order.is_empty() {
            self.put(&format!("{gap}ORDER BY "));
            self.each(&over.order, Self::sort_key);
            gap = " ";
        }
        if let Some(frame) = &over.frame {
            self.put(&format!("{gap}{}", frame.spell(literal)));
        }
        self.put(")");
    }

    fn columns(&mut self, opening: &str, columns: &Columns, one_a_line: bool) {
        let gap = if one_a_line { format!("\n{INDENT}{INDENT}") } else { " ".to_owned() };
        self.put(opening);
        for (index, column) in columns.columns.iter().enumerate() {
            self.put(if index == 0 { "" } else { "," });
            self.put(if index == 0 && !one_a_line { "" } else { &gap });
            self.put(&column.name.to_string());
            if let Some(ty) = &column.ty {
                self.put(" ");
                self.type_expr(ty);
            }
            column.bound_to.iter().for_each(|key| self.after(" BIND TO ", key));
        }
        match (&columns.via, &columns.origin) {
            (Some(source), Origin::Table(parts)) => {
                self.put(&format!("{gap}FROM VIEW("));
                self.name(source);
                self.put(&format!(
                    "[{}])",
                    Vec::from_iter(parts.iter().map(Identifier::to_string)).join(".")
                ));
            }
            (_, origin) => self.put(&format!("{gap}FROM {origin}")),
        }
        if one_a_line {
            self.put(&format!("\n{INDENT}"));
        }
    }

    fn type_expr(&mut self, ty: &TypeExpr) {
        match ty {
            TypeExpr::Scalar(ty, entity) => {
                self.put(&ty.to_string());
                if let Some(entity) = entity {
                    self.put("#");
                    self.name(entity);
                }
            }
            TypeExpr::Array(element) => {
                self.put("ARRAY(");
                self.type_expr(element);
                self.put(")");
            }
            TypeExpr::Row(fields) => {
                self.put("ROW(");
                self.each(fields, |writer, (name, ty)| {
                    writer.put(&format!("{} ", write_word(&name.written())));
                    writer.type_expr(ty);
                });
                self.put(")");
            }
        }
    }
}
