//! A dialect's table, and filling in its templates.
//!
//! A line is `KEY, KEY = template`, and goes on in the indented lines after it. The first entry that fits is taken.
//!
//! - A key is a name, for any arguments, or `NAME(KIND KIND)`. A kind is a type such as `VARCHAR`, `ARRAY` or
//!   `ARRAY<ROW>`; `OPEN` for a decimal of unknown scale; `TEXTUAL` for text or an array of it; `POSITIVE` or `'day'`
//!   for such a literal; or `_`. `A|B` is either, and a last `*` is any further arguments. `OVER NAME`,
//!   `DISTINCT NAME` and `FILTER NAME` are for calls with that clause. Lower-case names are the dialect's own parts.
//! - The template `same` is DuckDB's, and `! thing` says that the engine has no such thing.
//! - `@name = body` defines a macro, which `@name(first; second)` calls with `#1` and `#2`.
//! - Beside the placeholders of the function table, there are `{all}` and `{rest}` for lists of arguments,
//!   `{element}` for the element `e` of the first argument (`{item}` is `e` as it is stored), `{fields}` for that
//!   argument's fields, `{filter}` and `{window}`. `{cast}` and `{refusal}` are a cast's word and its answer to a
//!   bad value. `{0:name}` passes the value through an entry, or through one of [`Filling::through`]'s own.

use rustc_hash::FxHashMap;

use super::{LACKS, Ported, literals};
use crate::featureql::{
    Dialect, Literal, Type,
    dialect::{Call, Lack, Operand, fill},
};

pub struct Templates(FxHashMap<String, Vec<Entry>>);

struct Entry {
    kinds: Option<Vec<String>>,
    template: String,
}

impl Templates {
    /// The tables are part of the source, and tests use all of them: a malformed line is a bug here.
    pub fn read(table: &str) -> Templates {
        let lines: Vec<&str> =
            table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        let (mut entries, mut macros) = (FxHashMap::<String, Vec<Entry>>::default(), FxHashMap::default());
        macros.insert("marker".to_owned(), LACKS.to_owned());
        for lines in lines.chunk_by(|_, next| next.starts_with(' ')) {
            let line = lines.iter().map(|line| line.trim()).collect::<Vec<_>>().join(" ");
            let (keys, template) = line.split_once(" = ").expect("an entry has a template");
            let template = expand(template, &macros);
            if let Some(name) = keys.strip_prefix('@') {
                macros.insert(name.to_owned(), template);
                continue;
            }
            for key in keys.split(", ") {
                let (name, kinds) =
                    key.split_once('(').map_or((key, None), |(name, kinds)| (name, Some(kinds)));
                let kinds = kinds
                    .map(|kinds| kinds.trim_end_matches(')').split_whitespace().map(str::to_owned).collect());
                entries.entry(name.to_owned()).or_default().push(Entry { kinds, template: template.clone() });
            }
        }
        Templates(entries)
    }

    pub fn longest(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.iter().map(|entry| entry.template.as_str()).max_by_key(|template| template.len())
    }

    fn find(&self, name: &str, operands: &[Operand]) -> Option<&str> {
        let fits = |kinds: &Vec<String>| {
            let (fixed, more) = kinds
                .split_last()
                .filter(|(last, _)| *last == "*")
                .map_or((&kinds[..], false), |(_, it)| (it, true));
            (operands.len() == fixed.len() || (more && operands.len() > fixed.len()))
                && fixed
                    .iter()
                    .zip(operands)
                    .all(|(kinds, operand)| kinds.split('|').any(|kind| is_kind(operand, kind)))
        };
        self.0
            .get(name)?
            .iter()
            .find(|entry| entry.kinds.as_ref().is_none_or(fits))
            .map(|entry| entry.template.as_str())
    }
}

fn expand(template: &str, macros: &FxHashMap<String, String>) -> String {
    // The last call has no other inside it.
    let Some((before, call)) = template.rsplit_once('@') else { return template.to_owned() };
    let (name, rest) = call.split_once('(').expect("a macro is called with brackets");
    let mut depth = 1;
    let end = rest.find(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        depth == 0
    });
    let (arguments, after) = rest.split_at(end.expect("a macro's brackets close"));
    let body = arguments.split("; ").zip(1..).fold(macros[name].clone(), |body, (argument, number)| {
        body.replace(&format!("#{number}"), &argument.replace('#', "\0"))
    });
    expand(&format!("{before}{}{}", body.replace('\0', "#"), &after[1..]), macros)
}

fn kind_of(ty: &Type) -> String {
    match ty.base() {
        Type::Null => "BIGINT".to_owned(),
        other => other.to_string().split('(').next().unwrap_or_default().to_owned(),
    }
}

fn is_kind(operand: &Operand, kind: &str) -> bool {
    match (kind, operand.literal) {
        ("_", _) => true,
        ("OPEN", _) => *operand.ty.base() == Type::Decimal(None),
        ("TEXTUAL", _) => *operand.ty.element().unwrap_or(operand.ty).base() == Type::Varchar,
        ("POSITIVE", Some(Literal::Integer(digits) | Literal::Decimal(digits) | Literal::Double(digits))) => {
            digits.parse().is_ok_and(|number: f64| number > 0.0)
        }
        (_, Some(Literal::Text(text))) if kind.starts_with('\'') => kind.trim_matches('\'') == text,
        _ => match kind.strip_prefix("ARRAY<") {
            Some(element) => {
                operand.ty.element().is_some_and(|own| kind_of(own) == element.trim_end_matches('>'))
            }
            None => kind_of(operand.ty) == kind,
        },
    }
}

/// What a template's placeholders stand for.
#[derive(Clone, Copy)]
pub struct Filling<'f> {
    pub dialect: &'f Ported,
    pub operands: &'f [Operand<'f>],
    /// Of the result.
    pub ty: &'f Type,
    pub or_null: bool,
    pub call: Option<&'f Call<'f>>,
}

impl<'f> Filling<'f> {
    pub fn new(dialect: &'f Ported, operands: &'f [Operand<'f>], ty: &'f Type) -> Filling<'f> {
        Filling { dialect, operands, ty, or_null: false, call: None }
    }

    pub fn of_call(dialect: &'f Ported, call: &'f Call<'f>) -> Filling<'f> {
        Filling { call: Some(call), ..Filling::new(dialect, &call.arguments, call.ty) }
    }

    pub fn has(&self, name: &str) -> bool {
        self.dialect.templates.find(name, self.operands).is_some()
    }

    pub fn entry(&self, name: &str) -> Result<String, Lack> {
        let template = match (self.dialect.templates.find(name, self.operands), self.call) {
            (Some("same"), Some(call)) => &call.signature.translation,
            (Some(template), _) => {
                template.strip_prefix("! ").map_or(Ok(template), |what| Err(Lack(what.to_owned())))?
            }
            (None, _) => {
                let kinds: Vec<String> = self.operands.iter().map(|operand| kind_of(operand.ty)).collect();
                return Err(Lack(match name {
                    "cast" => format!("cast from {}", kinds.join(" to ")),
                    _ => format!("{name}({})", kinds.join(", ")),
                }));
            }
        };
        fill(template, |placeholder| self.placeholder(placeholder).transpose())
    }

    fn placeholder(&self, placeholder: &str) -> Option<Result<String, Lack>> {
        let (head, steps) = placeholder.split_once(':').unwrap_or((placeholder, ""));
        let through = |operand: &Operand, target: &Type| {
            steps.split_terminator(':').try_fold(operand.sql.clone(), |sql, step| {
                self.through(step, &Operand { sql, ..operand.clone() }, target)
            })
        };
        let list = |operands: &[Operand]| {
            Ok(operands.iter().map(|it| through(it, self.ty)).collect::<Result<Vec<_>, _>>()?.join(", "))
        };
        let element_of = |ty: &'f Type| ty.element().unwrap_or(ty);
        Some(match head {
            "all" => list(self.operands),
            "rest" => list(&self.operands[1..]),
            "item" => through(&Operand::of("e", element_of(self.operands[0].ty)), element_of(self.ty)),
            "element" => {
                let ty = element_of(self.operands[0].ty);
                let value = self.dialect.apply("from_element", &[("e", ty)], ty);
                value.and_then(|value| through(&Operand::of(&value, ty), element_of(self.ty)))
            }
            "fields" => self.fields(steps),
            "cast" => self.dialect.apply(if self.or_null { "try_word" } else { "cast_word" }, &[], self.ty),
            "refusal" if self.or_null => Ok("TRUE".to_owned()),
            "refusal" => Ok(self
                .dialect
                .raise(&self.dialect.string(&format!("Could not convert a value to {}", self.ty)))),
            "scale" | "whole_digits" => {
                let declared = [self.ty, self.operands[0].ty].into_iter().find_map(|ty| match ty.base() {
                    Type::Decimal(size) => Some(size.unwrap_or((18, 3))),
                    _ => None,
                });
                Ok(declared
                    .map_or(0, |(digits, scale)| if head == "scale" { scale } else { digits - scale })
                    .to_string())
            }
            "type" => Ok(self.dialect.type_name(self.ty)),
            "filter" => Ok(self.call?.filter.clone().unwrap_or("TRUE".to_owned())),
            "window" => Ok(self.call?.window.clone()),
            _ => match head.parse().ok().and_then(|at: usize| self.operands.get(at)) {
                Some(operand) => through(operand, self.ty),
                None => Ok(self.call?.clause(head)?),
            },
        })
    }

    /// One step of a placeholder. `target` is what `cast` casts to.
    fn through(&self, step: &str, operand: &Operand, target: &Type) -> Result<String, Lack> {
        let (dialect, Operand { sql, ty, literal }) = (self.dialect, operand);
        let text = || match literal {
            Some(Literal::Text(text) | Literal::Integer(text)) => Ok(text.as_str()),
            _ => Err(Lack("pattern, path or replacement that is not written out".to_owned())),
        };
        match step {
            "raw" => text().map(str::to_owned),
            "unquoted" => Ok(sql.trim_matches('\'').to_owned()),
            "text" => dialect.convert(sql, ty, &Type::Varchar, false),
            "cast" => dialect.convert(sql, ty, target, self.or_null),
            "parse" => dialect.convert(sql, &Type::Varchar, ty, true),
            "store" => dialect.apply("as_element", &[(sql, target)], target),
            _ if literals::STEPS.contains(&step) => {
                Ok(dialect.string(&literals::translate(step, text()?, dialect.flavor)?))
            }
            _ => dialect.apply(step, &[(sql, ty)], ty),
        }
    }

    /// The fields of the row `v`, each through the step and put together as the step calls for.
    fn fields(&self, step: &str) -> Result<String, Lack> {
        let (dialect, mut values) = (self.dialect, Vec::new());
        let own = self.operands[0].ty.fields().map_or(&[][..], |fields| fields);
        for (place, field) in own.iter().enumerate() {
            let value = match step {
                "read" => {
                    let name = Literal::Text(field.name.clone());
                    let name = Operand {
                        literal: Some(&name),
                        ..Operand::of(&dialect.string(&field.name), &Type::Varchar)
                    };
                    Filling::new(dialect, &[Operand::of("v", &field.ty), name], &field.ty).entry("member")?
                }
                _ => dialect.field("v", place, field),
            };
            let target = self.ty.fields().map_or(&field.ty, |fields| &fields[place].ty);
            let value = self.through(step, &Operand::of(&value, &field.ty), target)?;
            let name =
                format!("{}{}:", if place == 0 { "" } else { "," }, serde_json::Value::from(&*field.name));
            values.push(if step == "json" {
                format!("{} || coalesce({value}, 'null')", dialect.string(&name))
            } else {
                value
            });
        }
        Ok(match step {
            "json" => format!("'{{' || {} || '}}'", values.join(" || ")),
            "read" | "cast" => dialect.row(&values, self.ty),
            _ => values.join(", "),
        })
    }
}
