//! Every function, operator and cast on awkward values, beside DuckDB. A server may lack one, but never differ.

use rowmake::{
    backend::{Backend, Connection, Database, OpenOptions, duckdb::DuckDb},
    featureql::{Catalog, Error, FunctionKind, Session, code, dialect_for, function, functions},
    rows::{Row, Value, cell_matches, render_row},
};

/// Argument lists for one expression.
const CASES: usize = 24;
/// Expressions in one query, since a query costs Trino far more than a value does.
const TOGETHER: usize = 8;

const OPERATORS: [&str; 20] = [
    "+",
    "-",
    "*",
    "/",
    "//",
    "%",
    "^",
    "||",
    "=",
    "<>",
    "<",
    "<=",
    ">",
    ">=",
    "IS DISTINCT FROM",
    "IS NOT DISTINCT FROM",
    "LIKE",
    "ILIKE",
    "AND",
    "OR",
];
const SCALARS: [&str; 8] =
    ["BIGINT", "DECIMAL(6,2)", "DOUBLE", "VARCHAR", "BOOLEAN", "DATE", "TIMESTAMP", "INTERVAL"];
const UNITS: [&str; 10] =
    ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"];

/// Values of a type, separated by ` ; `, for a parameter of this name.
fn samples(name: &str, ty: &str) -> &'static str {
    match (name, ty) {
        ("json", _) => {
            r#"'{"b": [1, 2.5, null], "a": {"c": "x y"}}' ; '[1, "2", true]' ; '{"a": null}' ; '7' ; '"s"' ; '{"a":"5","b":false}'"#
        }
        ("spelling", _) => {
            "'12' ; ' 12 ' ; '-1.5' ; '2.5' ; '1e2' ; 'abc' ; '' ; 'TRUE' ; 'n' ; 'on' ; '2024-02-29' ; '2023-02-29' ; '2024-13-01' ; \
            '2024-1-2' ; '2024-01-31 23:59:59.5' ; '2024-01-31T10:00' ; 'nan' ; '-inf' ; '99999999999999999999' ; '12345.678' ; '3 days'"
        }
        ("year", _) => "2024 ; 1999",
        ("month" | "day" | "hour" | "minute" | "buckets", "BIGINT") => "1 ; 2 ; 12",
        ("second", _) => "0e0 ; 59.25e0",
        ("code", _) => "65 ; 233 ; 128512",
        ("rows", _) => "0 ; 1 ; 2",
        ("escape", _) => "'!'",
        ("seconds", _) => "0e0 ; -1.5e0 ; 1700000000.123456e0",
        (_, "BIGINT") => "0 ; 1 ; -1 ; 2 ; 3 ; -2 ; 7 ; -7 ; 25",
        (_, "DECIMAL(6,2)") => "0.00 ; 2.50 ; -2.50 ; 0.05 ; 1234.56 ; -1.00",
        (_, "DOUBLE") => {
            "0e0 ; 0.5e0 ; 2.5e0 ; -1.5e0 ; 1e0 ; 3e0 ; -8e0 ; 0.1e0 ; 123.456e0 ; 'nan'::DOUBLE"
        }
        (_, "VARCHAR") => {
            r"'' ; 'a' ; 'B' ; 'abcab' ; ' a,b,,c ' ; ',' ; 'ab' ; 'Éß' ; 'a%' ; 'a\b' ; 'it''s'"
        }
        (_, "BOOLEAN") => "TRUE ; FALSE",
        (_, "DATE") => "DATE '2024-01-31' ; DATE '2024-02-29' ; DATE '2023-12-31' ; DATE '2024-01-07'",
        (_, "TIMESTAMP") => {
            "TIMESTAMP '2024-01-31 23:59:59.999999' ; TIMESTAMP '2024-02-29 00:00:00' ; TIMESTAMP '2024-01-07 13:05:09.12' ; TIMESTAMP '2023-12-31 12:00:00'"
        }
        (_, "INTERVAL") => {
            "INTERVAL '1 month' ; INTERVAL '30 days' ; INTERVAL '-1 day' ; INTERVAL '36 hours' ; INTERVAL '14 months 2 days 1.5 seconds'"
        }
        (_, "ARRAY(BIGINT)") => {
            "ARRAY[] ; ARRAY[3, 1, 3] ; ARRAY[NULL, 2, 1, NULL] ; ARRAY[1, 2, 7] ; ARRAY[NULL]"
        }
        (_, "ARRAY(DECIMAL(6,2))") => {
            "ARRAY[] ; CAST(ARRAY[2.50, 0.05, 9999.99] AS ARRAY(DECIMAL(6,2))) ; CAST(ARRAY[NULL, -1.00] AS ARRAY(DECIMAL(6,2)))"
        }
        (_, "ARRAY(DOUBLE)") => {
            "ARRAY[] ; ARRAY[0.5e0, 3e0] ; ARRAY[2.5e0, 1e0] ; ARRAY[NULL, 'nan'::DOUBLE, 1e0]"
        }
        (_, "ARRAY(VARCHAR)") => r#"ARRAY[] ; ARRAY['a', 'B', 'a'] ; ARRAY['', NULL, 'q"{,}'] ; ARRAY['ab']"#,
        (_, "ARRAY(BOOLEAN)") => "ARRAY[] ; ARRAY[TRUE, NULL] ; ARRAY[FALSE, TRUE] ; ARRAY[NULL]",
        (_, "ARRAY(ARRAY(BIGINT))") => {
            "ARRAY[] ; ARRAY[ARRAY[3, 1, 3], NULL, ARRAY[]] ; ARRAY[ARRAY[1, 2, 7], ARRAY[NULL]]"
        }
        (_, "ROW(z VARCHAR, a DOUBLE)") => "ROW('a', 2.5e0) ; ROW('B', 3e0) ; ROW('a', NULL)",
        (_, "ARRAY(ROW(z VARCHAR, a DOUBLE))") => {
            "ARRAY[] ; ARRAY[ROW('a', 2.5e0), NULL, ROW('a', NULL)] ; ARRAY[ROW('B', 3e0), ROW('B', 3e0)]"
        }
        _ => "",
    }
}

/// What to write out for a parameter that takes no column.
fn literals(function: &str, name: &str, ty: &str) -> Vec<String> {
    let list = match name {
        _ if ty == "UNIT" => return UNITS.map(|unit| format!("'{unit}'")).into(),
        "pattern" if function.starts_with("REGEXP") => r"'(a)(b)?' ; '\W+' ; '(?i)B.$'",
        "replacement" => r"'<\0$1>'",
        "format" if function == "DATE_FORMAT" => {
            "'%Y-%m-%dT%H:%M:%S' ; '%a %A %b %B %j %y %I%p, week %V of %G %-d'"
        }
        "format" => "'%Y-%m-%d'",
        "path" => "'$' ; '$.a' ; '$.b[1]' ; '$.a.c' ; '$[1]'",
        "type" => {
            "TYPE 'ROW(a BIGINT, b ARRAY(DOUBLE))' ; TYPE 'ARRAY(VARCHAR)' ; TYPE 'ROW(a ROW(c VARCHAR), b BOOLEAN)'"
        }
        "places" => "0 ; 1 ; -1",
        "group" => "0 ; 1",
        "fraction" => "0.3",
        "separator" if ty.contains("const") => "'-'",
        "position" if function == "NTH_VALUE" => "2",
        "buckets" | "rows" => "2",
        _ => return Vec::new(),
    };
    list.split(" ; ").map(str::to_owned).collect()
}

/// An expression over `P0`, `P1` and so on, which have these names and types.
#[derive(Clone)]
pub struct Probe {
    expression: String,
    parameters: Vec<(String, String)>,
    kind: FunctionKind,
}

pub fn probes() -> Vec<Probe> {
    let mut probes = Vec::new();
    let callable = functions()
        .filter(|it| !it.name.starts_with("CURRENT_"))
        .chain(OPERATORS.into_iter().filter_map(function));
    for (function, signature) in
        callable.flat_map(|it| it.signatures.iter().map(move |signature| (it, signature)))
    {
        let text = signature.text[1..].split_once(") -> ").unwrap().0;
        let has = |letter| text.split([' ', '(', ')', ',', '.']).any(|word| word == letter);
        let variables: &[&str] = match () {
            _ if function.name == "JSON_PARSE_AS" => &[""],
            _ if has("N") => &SCALARS[..3],
            _ if has("T") || has("ANY") => {
                &["BIGINT", "DOUBLE", "VARCHAR", "INTERVAL", "ARRAY(BIGINT)", "ROW(z VARCHAR, a DOUBLE)"]
            }
            _ => &[""],
        };
        let mut written: Vec<&str> = text.split_terminator(", ").collect();
        written.extend(written.last().copied().filter(|last| last.ends_with("...")));
        for variable in variables {
            let (mut calls, mut parameters) = (vec![Vec::new()], Vec::new());
            for (name, ty) in written.iter().map(|it| it.trim_end_matches('.').split_once(' ').unwrap()) {
                let mut choices = literals(function.name, name, ty);
                if choices.is_empty() {
                    choices.push(format!("P{}", parameters.len()));
                    let ty = if ["T", "N", "ANY"].contains(&ty) {
                        variable.to_string()
                    } else {
                        ty.replace("(T)", &format!("({variable})")).replace("(N)", &format!("({variable})"))
                    };
                    parameters
                        .push((if function.name == "DATE_PARSE" { "spelling" } else { name }.to_owned(), ty));
                }
                calls = calls
                    .iter()
                    .flat_map(|call| choices.iter().map(move |it| [call.clone(), vec![it.clone()]].concat()))
                    .collect();
            }
            probes.extend(calls.iter().map(|arguments| {
                let expression = match (function.kind, &arguments[..]) {
                    (FunctionKind::Operator, [only]) => format!("{} {only}", function.name),
                    (FunctionKind::Operator, _) => arguments.join(&format!(" {} ", function.name)),
                    (FunctionKind::Aggregate, []) => "COUNT(*)".to_owned(),
                    _ => format!("{}({})", function.name, arguments.join(", ")),
                };
                Probe { expression, parameters: parameters.clone(), kind: function.kind }
            }));
        }
    }
    for (from, to) in SCALARS.iter().flat_map(|from| SCALARS.map(|to| (from, to))) {
        let parameters =
            vec![(if *from == "VARCHAR" { "spelling" } else { "" }.to_owned(), from.to_string())];
        probes.push(Probe {
            expression: format!("TRY_CAST(P0 AS {to})"),
            parameters,
            kind: FunctionKind::Scalar,
        });
    }
    probes.retain(|probe| probe.parameters.iter().all(|(name, ty)| !samples(name, ty).is_empty()));
    probes
}

impl Probe {
    fn cases(&self) -> Vec<String> {
        let mut cases = vec![String::new()];
        for (name, ty) in &self.parameters {
            let values = || samples(name, ty).split(" ; ").chain(["NULL"]);
            cases =
                cases.iter().flat_map(|case| values().map(move |value| format!("{case}, {value}"))).collect();
        }
        fastrand::Rng::with_seed(seed()).shuffle(&mut cases);
        cases.truncate(CASES);
        cases
    }

    fn expressions(&self) -> Vec<String> {
        let call = &self.expression;
        match self.kind {
            FunctionKind::Aggregate if call.contains("_BY(") => {
                vec![format!("({} GROUP BY PART)", call.replace("P1", "PLACE"))]
            }
            FunctionKind::Aggregate => vec![
                format!("({call} GROUP BY PART)"),
                format!("({call} FILTER (WHERE PLACE % 3 = 0) GROUP BY PART)"),
            ],
            FunctionKind::Window => vec![format!("{call} OVER (PARTITION BY PART ORDER BY PLACE)")],
            _ => vec![call.clone()],
        }
    }
}

fn seed() -> u64 {
    std::env::var("ROWMAKE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// One query for probes that have the same parameters and kind.
pub fn query(probes: &[Probe], cases: Option<&[String]>) -> String {
    let (first, all) = (&probes[0], probes[0].cases());
    let inputs: String =
        first.parameters.iter().enumerate().map(|(at, (_, ty))| format!(", P{at} := INPUT({ty})")).collect();
    let names: String = (0..first.parameters.len()).map(|at| format!(", P{at}")).collect();
    let rows =
        cases.unwrap_or(&all).iter().enumerate().map(|(at, case)| format!("ROW({at}, {}{case})", at.isqrt()));
    let columns =
        probes.iter().flat_map(Probe::expressions).enumerate().map(|(at, it)| format!(", R{at} := {it}"));
    let key = if first.kind == FunctionKind::Aggregate { "PART" } else { "PLACE" };
    format!(
        "DEFINE PLACE := INPUT(BIGINT), PART := INPUT(BIGINT){inputs} RETURN {key}{} FOR (PLACE, PART{names}) := BIND_VALUES(ARRAY[{}]) ORDER BY {key}",
        columns.collect::<String>(),
        rows.collect::<Vec<_>>().join(", ")
    )
}

struct Side {
    session: Session,
    connection: Box<dyn Connection>,
    database: Box<dyn Database>,
}

impl Side {
    fn of(backend: &dyn Backend) -> Side {
        let database =
            backend.open(&OpenOptions { single_threaded: true, ..OpenOptions::default() }).unwrap();
        let session = Session::private(Catalog::default(), dialect_for(backend.kind()).unwrap());
        Side { session, connection: database.connect().unwrap(), database }
    }

    fn run(&mut self, text: &str) -> Result<Vec<Row>, Error> {
        if self.connection.fault().is_some() {
            self.connection = self.database.connect().unwrap();
        }
        self.session.run(text, &mut *self.connection).map(|answer| answer.table.rows)
    }
}

#[derive(Default)]
struct Findings {
    wrong: Vec<String>,
    agreed: usize,
    lacked: usize,
}

/// The sign of a NaN differs between processors.
fn is_same(ours: &Value, theirs: &Value) -> bool {
    cell_matches(&ours.to_cell().replace("-nan", "nan"), theirs)
}

fn compare(probes: &[Probe], cases: &[String], sides: &mut [Side; 2], findings: &mut Findings) {
    let text = query(probes, Some(cases));
    let is_whole = probes[0].kind != FunctionKind::Scalar && probes[0].kind != FunctionKind::Operator;
    let label = || {
        format!(
            "{} on {:?}",
            probes[0].expression,
            probes[0].parameters.iter().map(|it| &it.1).collect::<Vec<_>>()
        )
    };
    let is_untranslated =
        |side: &Side| side.session.translate(&text, rowmake::featureql::Detail::Sql).is_err();
    let outcome = sides[0].run(&text).map(|ours| (ours, sides[1].run(&text)));
    match outcome {
        Ok((ours, Ok(theirs))) => {
            assert_eq!(ours.len(), theirs.len(), "{text}");
            let expressions: Vec<String> = probes.iter().flat_map(Probe::expressions).collect();
            for (at, expression) in expressions.iter().enumerate() {
                let differs = ours.iter().zip(&theirs).position(|(a, b)| !is_same(&a[at + 1], &b[at + 1]));
                findings.agreed += ours.len();
                findings.wrong.extend(differs.map(|row| {
                    let given =
                        if is_whole { format!("{:?}", probes[0].parameters) } else { cases[row].clone() };
                    let [ours, theirs] = [&ours, &theirs].map(|rows| render_row(&rows[row][at + 1..][..1]));
                    format!("{expression} of {given} is {theirs}, not {ours}")
                }));
            }
        }
        _ if probes.len() > 1 => {
            probes.chunks(probes.len().div_ceil(2)).for_each(|some| compare(some, cases, sides, findings))
        }
        Err(error) if is_untranslated(&sides[0]) => findings
            .wrong
            .extend((!error.message.contains("cannot be cast")).then(|| format!("{}: {error}", label()))),
        Err(_) if cases.len() > 1 && !is_whole => {
            let fails =
                |case: &String| sides[0].run(&query(probes, Some(std::slice::from_ref(case)))).is_err();
            let (failing, sound): (Vec<_>, Vec<_>) = cases.iter().cloned().partition(fails);
            [&failing[..failing.len().min(1)], &sound]
                .into_iter()
                .filter(|it| !it.is_empty() && it.len() < cases.len())
                .for_each(|some| compare(probes, some, sides, findings));
        }
        Err(error) if !is_whole && sides[1].run(&text).is_ok() => {
            findings.wrong.push(format!("{} of {} gives a value, not: {}", label(), cases[0], error.message))
        }
        Err(_) => {}
        // One awkward value must not hide the others.
        Ok((_, Err(error))) if error.code == code::UNSUPPORTED => {
            match cases.len() > CASES / 4 && !is_whole && !is_untranslated(&sides[1]) {
                true => cases.chunks(CASES / 4).for_each(|some| compare(probes, some, sides, findings)),
                false => findings.lacked += cases.len(),
            }
        }
        Ok((_, Err(error))) => findings.wrong.push(format!("{} fails: {}", label(), error.message)),
    }
}

pub fn agrees_with_duckdb(backend: &dyn Backend) {
    let mut probes = probes();
    let only = std::env::var("ROWMAKE_TEST_ONLY").map(|it| regex::Regex::new(&it).unwrap());
    probes.retain(|probe| only.iter().all(|only| only.is_match(&probe.expression)));
    let group = |probe: &Probe| {
        (
            probe.kind == FunctionKind::Aggregate,
            probe.kind == FunctionKind::Window,
            Vec::from_iter(probe.parameters.iter().map(|(name, ty)| (samples(name, ty), ty.clone()))),
        )
    };
    probes.sort_by_cached_key(group);
    let (mut sides, mut findings) = ([Side::of(&DuckDb::default()), Side::of(backend)], Findings::default());
    for some in probes.chunk_by(|a, b| group(a) == group(b)).flat_map(|alike| alike.chunks(TOGETHER)) {
        compare(some, &some[0].cases(), &mut sides, &mut findings);
    }
    let Findings { wrong, agreed, lacked } = findings;
    println!("{}: {agreed} values compared, {lacked} unsupported", backend.kind());
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(agreed > 4 * lacked, "{agreed} values were compared, and {lacked} unsupported");
}
