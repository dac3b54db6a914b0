use rowmake::featureql::{FunctionKind, Type, functions};

use super::Bench;

/// An argument for a parameter such as `places const BIGINT`, with `T` and `N` standing for `variable`.
fn sample(parameter: &str, variable: &str) -> String {
    let (name, ty) = (parameter.split(' ').next().unwrap(), parameter.rsplit(' ').next().unwrap());
    match (name, ty.trim_end_matches('.')) {
        ("type", _) => "TYPE 'BIGINT'".to_owned(),
        ("format", _) => "'%Y'".to_owned(),
        ("path", _) => "'$'".to_owned(),
        ("escape", _) => "'!'".to_owned(),
        ("group", _) => "0".to_owned(),
        (_, "VARCHAR") => "'1200'".to_owned(),
        (_, "BIGINT" | "DOUBLE") => "1".to_owned(),
        (_, "BOOLEAN") => "TRUE".to_owned(),
        (_, "DATE" | "TIMESTAMP") => "DATE '2024-02-29'".to_owned(),
        (_, "INTERVAL") => "INTERVAL 1 DAY".to_owned(),
        (_, "UNIT") => "'MONTH'".to_owned(),
        (_, "T" | "N" | "ANY") => variable.to_owned(),
        (_, array) => format!("ARRAY[{}]", sample(&array["ARRAY(".len()..array.len() - 1], variable)),
    }
}

#[test]
fn every_signature_runs_and_gives_the_type_that_it_declares() {
    let (mut bench, mut wrong) = (Bench::empty(), Vec::new());
    assert!(functions().count() >= 120);
    for function in functions().filter(|function| function.name != "FROM_BASE64") {
        for signature in &function.signatures {
            let parameters = signature.text[1..].split_once(") -> ").unwrap().0;
            let is_generic =
                parameters.split([' ', '(', ')', ',', '.']).any(|word| matches!(word, "T" | "N"));
            for variable in &["1", "1.5", "1.5e0"][..if is_generic { 3 } else { 1 }] {
                let arguments: Vec<String> =
                    parameters.split_terminator(", ").map(|each| sample(each, variable)).collect();
                let over = if function.kind == FunctionKind::Window { " OVER ()" } else { "" };
                let text = format!("RETURN {}({}){over}", function.name, arguments.join(", "));
                match bench.session.run(&text, &mut *bench.connection) {
                    Err(error) => wrong.push(format!("{text}: {error}")),
                    Ok(answer) => {
                        let (mut declared, mut actual) =
                            (&answer.translation.columns[0].ty, &*answer.table.columns[0].type_name);
                        while let (Type::Array(element), Some(inner)) = (declared, actual.strip_suffix("[]"))
                        {
                            (declared, actual) = (element, inner);
                        }
                        if actual.split('(').next() != Some(&declared.to_string()) {
                            wrong.push(format!("{text} is {actual}, not {declared}"));
                        }
                    }
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
