//! FeatureQL: how long compiling takes, and its SQL beside SQL written directly.

use std::{
    fmt::Display,
    fs::File,
    hint::black_box,
    io::{BufWriter, Write},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rowmake::{
    backend::{Backend, Connection, OpenOptions, duckdb::DuckDb},
    featureql::{Catalog, Detail, DuckDbDialect, Session},
    rows::{render_row, rows_match},
    text::sql_string,
};
use tpchgen::{csv::*, generators::*};

use crate::measure::{compare, median, shared};

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let start = Instant::now();
    black_box(work()?);
    Ok(start.elapsed())
}

fn session() -> Session {
    Session::private(Catalog::default(), &DuckDbDialect)
}

pub fn translate() -> Result<()> {
    let report = |what: &str, text: &str| {
        let once = || timed(|| Ok(session().translate(text, Detail::Sql)?));
        let first = once()?;
        println!("{what:<56} median {:>8.1?}   first {first:.1?}", median(21, once)?);
        anyhow::Ok(())
    };
    let printed = std::fs::read_to_string(shared("spec/000_ad969ae01384e657.txt")?)?;
    let vessels = printed.split("\n\n").find(|paragraph| paragraph.starts_with("DEFINE\n"));
    report("the vessel query", vessels.context("the vessel query is missing")?)?;
    let shapes = [
        ("chained", "@ + 1", false),
        ("chained and all returned", "@ + 1", true),
        ("each read twice", "@ + @", false),
    ];
    for (shape, link, all_returned) in shapes {
        for length in [500, 1000, 2000] {
            let links: String = (1..=length)
                .map(|at| format!("F{at} := {},\n", link.replace('@', &format!("F{}", at - 1))))
                .collect();
            let items =
                if all_returned { format!("RETURN {links}") } else { format!("{links} RETURN F{length}") };
            let text = format!("DEFINE F0 := INPUT(BIGINT), {items} FOR F0 := BIND_VALUES(ARRAY[1, 2])");
            report(&format!("{length} features, {shape}"), &text)?;
        }
    }
    Ok(())
}

const QUERIES: [(&str, &str, &str); 5] = [
    ("Q1 groups lines", include_str!("tpch/01.fql"), include_str!("tpch/01.sql")),
    ("Q3 looks up two levels", include_str!("tpch/03.fql"), include_str!("tpch/03.sql")),
    ("Q5 looks up five tables", include_str!("tpch/05.fql"), include_str!("tpch/05.sql")),
    ("Q13 collapses, then groups", include_str!("tpch/13.fql"), include_str!("tpch/13.sql")),
    ("Q18 collapses and looks up", include_str!("tpch/18.fql"), include_str!("tpch/18.sql")),
];

const PRIMARY_KEYS: [(&str, &str); 6] = [
    ("region", "r_regionkey"),
    ("nation", "n_nationkey"),
    ("supplier", "s_suppkey"),
    ("customer", "c_custkey"),
    ("orders", "o_orderkey"),
    ("lineitem", "l_orderkey, l_linenumber"),
];

/// FeatureQL's time includes compiling and its checks that keys are unique, which primary keys make free.
pub fn beside_sql() -> Result<()> {
    let database = DuckDb::default().open(&OpenOptions::default())?;
    let (mut connection, mut direct, mut session) = (database.connect()?, database.connect()?, session());
    load_tpch(&mut *connection, tempfile::tempdir()?.path())?;
    session.run(include_str!("tpch/model.fql"), &mut *connection)?;
    for declares_keys in [false, true] {
        for (table, key) in PRIMARY_KEYS.into_iter().filter(|_| declares_keys) {
            connection.execute(&format!("ALTER TABLE {table} ADD PRIMARY KEY ({key})"))?;
        }
        for (name, featureql, sql) in QUERIES {
            let expected: Vec<String> = direct.query(sql)?.rows.iter().map(|row| render_row(row)).collect();
            let rows = session.run(featureql, &mut *connection)?.table.rows;
            ensure!(
                !rows.is_empty() && rows_match(&expected, &rows, true),
                "{name} gives other rows than its SQL"
            );
            let what = format!("{name}, {} keys", if declares_keys { "primary" } else { "undeclared" });
            let ours = || timed(|| Ok(session.run(featureql, &mut *connection)?));
            compare(&what, 15, ours, "SQL", || timed(|| Ok(direct.query(sql)?)))?;
        }
    }
    Ok(())
}

/// At scale 1.
fn load_tpch(connection: &mut dyn Connection, folder: &Path) -> Result<()> {
    let mut load = |table: &str, header: &str, rows: &mut dyn Iterator<Item = Box<dyn Display>>| {
        let path = folder.join("rows.csv");
        let mut file = BufWriter::new(File::create(&path)?);
        writeln!(file, "{header}")?;
        for row in rows {
            writeln!(file, "{row}")?;
        }
        file.flush()?;
        let is_money = |name: &&str| {
            ["price", "quantity", "discount", "tax", "acctbal"].iter().any(|end| name.ends_with(end))
        };
        let money: Vec<String> =
            header.split(',').filter(is_money).map(|name| format!("'{name}': 'DECIMAL(15,2)'")).collect();
        let types =
            if money.is_empty() { String::new() } else { format!(", types = {{{}}}", money.join(", ")) };
        let path = sql_string(&path.to_string_lossy());
        anyhow::Ok(
            connection
                .execute(&format!("CREATE TABLE {table} AS FROM read_csv({path}, header = true{types})"))?,
        )
    };
    macro_rules! load {
        ($table:literal, $generator:ident, $csv:ident) => {
            let rows = $generator::new(1.0, 1, 1).into_iter();
            load($table, $csv::header(), &mut rows.map(|row| Box::new($csv::new(row)) as Box<dyn Display>))?;
        };
    }
    load!("region", RegionGenerator, RegionCsv);
    load!("nation", NationGenerator, NationCsv);
    load!("supplier", SupplierGenerator, SupplierCsv);
    load!("customer", CustomerGenerator, CustomerCsv);
    load!("orders", OrderGenerator, OrderCsv);
    load!("lineitem", LineItemGenerator, LineItemCsv);
    Ok(())
}
