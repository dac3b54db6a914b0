//! What a call needs before and after its template is filled.

use super::{Ported, templates::Filling};
use crate::{
    backend::server::Flavor,
    featureql::{Call, Dialect, FunctionKind, Lack, Type, functions::Pattern},
};

impl Ported {
    pub(super) fn spell_call(&self, mut call: Call) -> Result<String, Lack> {
        let signature = call.signature;
        self.widen_numbers(&mut call)?;
        if let Some(sql) = self.filter_by_null(&mut call)? {
            return Ok(sql);
        }
        let compares = signature.parameters.iter().any(|parameter| parameter.pattern != Pattern::Any);
        for argument in call.arguments.iter().filter(|it| call.distinct || (compares && it.ty.is_nested())) {
            self.check_key(argument.ty)?;
        }
        // An array that goes into an array, or comes out of one, changes its form.
        let of_elements = Pattern::Array(Box::new(Pattern::Same));
        let has_elements = signature.returns == of_elements
            || signature.parameters.iter().any(|it| it.pattern == of_elements);
        for (argument, parameter) in call.arguments.iter_mut().zip(&signature.parameters) {
            if has_elements && parameter.pattern == Pattern::Same {
                argument.sql = self.apply("as_element", &[(&argument.sql, argument.ty)], argument.ty)?;
            }
        }
        let prefixes = [("OVER ", !call.window.is_empty()), ("DISTINCT ", call.distinct)];
        let filling = Filling::of_call(self, &call);
        let special = prefixes
            .iter()
            .filter(|(_, applies)| *applies)
            .map(|(prefix, _)| format!("{prefix}{}", signature.function));
        if call.distinct && !call.window.is_empty() && self.flavor != Flavor::BigQuery {
            return Err(Lack("DISTINCT in a window".to_owned()));
        }
        let name = { special }.find(|name| filling.has(name));
        let sql = filling.entry(name.as_deref().unwrap_or(signature.function))?;
        match &signature.returns {
            Pattern::Same if has_elements => self.apply("from_element", &[(&sql, call.ty)], call.ty),
            // Its functions count in 32 bits, and arithmetic on those would overflow early.
            Pattern::Exactly(Type::Bigint)
                if self.flavor == Flavor::Postgres && !sql.ends_with(" AS BIGINT)") =>
            {
                Ok(format!("CAST({sql} AS BIGINT)"))
            }
            _ => Ok(sql),
        }
    }

    /// Engines widen whole numbers and decimals to doubles late or not at all.
    fn widen_numbers<'a>(&self, call: &mut Call<'a>) -> Result<(), Lack> {
        let parameters = &call.signature.parameters;
        let pattern = |at: usize| &parameters[at.min(parameters.len() - 1)].pattern;
        let is_variable = |at: usize| matches!(pattern(at), Pattern::Same | Pattern::SameNumber);
        let is_double = |ty: &Type| *ty.element().unwrap_or(ty).base() == Type::Double;
        let any_double = call.arguments.iter().enumerate().any(|(at, it)| {
            is_double(it.ty) && (is_variable(at) || *pattern(at) == Pattern::Array(Box::new(Pattern::Same)))
        });
        for (at, argument) in call.arguments.iter_mut().enumerate() {
            let wanted = *pattern(at) == Pattern::Exactly(Type::Double) || (any_double && is_variable(at));
            if wanted && argument.ty.is_numeric() && !is_double(argument.ty) {
                argument.sql = self.convert(&argument.sql, argument.ty, &Type::Double, false)?;
                argument.ty = &Type::Double;
            }
        }
        Ok(())
    }

    /// Where there is no FILTER, the rows that it leaves out get NULL, which the aggregate ignores.
    fn filter_by_null(&self, call: &mut Call) -> Result<Option<String>, Lack> {
        let has_filter =
            self.flavor == Flavor::Postgres || (self.flavor == Flavor::Trino && call.window.is_empty());
        let Some(filter) = call.filter.take_if(|_| !has_filter) else { return Ok(None) };
        let function = call.signature.function;
        if function == "ARRAY_AGG" || call.signature.kind() == Some(FunctionKind::Window) {
            call.filter = Some(filter);
            return Filling::of_call(self, call).entry(&format!("FILTER {function}")).map(Some);
        }
        let Some(argument) = call.arguments.get_mut(usize::from(function.ends_with("_BY"))) else {
            return Ok(Some(format!("count(CASE WHEN {filter} THEN 1 END){}", call.window)));
        };
        let (whole, kept) = (argument.sql.clone(), format!("CASE WHEN {filter} THEN {} END", argument.sql));
        call.order =
            call.order.replacen(&format!("BY {whole} "), &format!("BY {kept} "), usize::from(call.distinct));
        argument.sql = kept;
        Ok(None)
    }
}
