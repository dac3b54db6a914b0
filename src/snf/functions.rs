//! The DuckDB functions that have a FeatureQL function of the same meaning. Any other is refused.

/// Those that FeatureQL calls by the same name.
const SCALARS: &str = "abs sign round floor ceil ceiling trunc mod power pow sqrt cbrt exp ln log log10 log2 pi \
    sin cos tan asin acos atan atan2 tanh degrees radians coalesce ifnull nullif if greatest least length lower \
    upper trim ltrim rtrim lpad rpad left right substring substr concat concat_ws replace translate reverse \
    repeat strpos instr contains starts_with ends_with split_part like_escape ilike_escape regexp_matches \
    regexp_extract chr ascii levenshtein md5 sha256 year quarter month week day hour minute second date_part \
    date_trunc date_diff date_add last_day make_date epoch array_length";
const RENAMED_SCALARS: [(&str, &str); 13] = [
    ("len", "LENGTH"),
    ("isnan", "IS_NAN"),
    ("isfinite", "IS_FINITE"),
    ("isodow", "DAY_OF_WEEK"),
    ("dayofyear", "DAY_OF_YEAR"),
    ("dayname", "DAY_NAME"),
    ("monthname", "MONTH_NAME"),
    ("datediff", "DATE_DIFF"),
    ("datepart", "DATE_PART"),
    ("datetrunc", "DATE_TRUNC"),
    ("strftime", "DATE_FORMAT"),
    ("strptime", "DATE_PARSE"),
    ("string_split", "SPLIT"),
];
const AGGREGATES: &str = "count sum avg min max min_by max_by arg_min arg_max any_value bool_and bool_or \
    array_agg string_agg median stddev stddev_samp stddev_pop variance var_samp var_pop corr covar_samp covar_pop";
const RENAMED_AGGREGATES: [(&str, &str); 5] = [
    ("mean", "AVG"),
    ("list", "ARRAY_AGG"),
    ("quantile_cont", "PERCENTILE"),
    ("arg_min_null", "MIN_BY"),
    ("arg_max_null", "MAX_BY"),
];
const WINDOWS: &str =
    "row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value";

fn find(name: &str, same: &str, renamed: &[(&str, &str)]) -> Option<String> {
    let own = same.split(' ').any(|known| known == name).then(|| name.to_uppercase());
    own.or_else(|| renamed.iter().find(|(sql, _)| *sql == name).map(|(_, ours)| (*ours).to_owned()))
}

pub fn scalar(name: &str) -> Option<String> {
    find(name, SCALARS, &RENAMED_SCALARS)
}

pub fn aggregate(name: &str) -> Option<String> {
    find(name, AGGREGATES, &RENAMED_AGGREGATES)
}

pub fn window(name: &str) -> Option<String> {
    find(name, WINDOWS, &[]).or_else(|| aggregate(name))
}

/// Whether a row on which the first argument is NULL makes no difference to the aggregate.
pub fn skips_nulls(name: &str) -> bool {
    !matches!(name, "array_agg" | "list" | "arg_min_null" | "arg_max_null")
}

/// The FeatureQL type that holds exactly the values of a DuckDB type.
pub fn featureql_type(sql: &str) -> Option<String> {
    let sql = sql.to_uppercase().replace(' ', "");
    if let Some(element) = sql.strip_suffix("[]") {
        return Some(format!("ARRAY({})", featureql_type(element)?));
    }
    let (name, size) = sql.split_at(sql.find('(').unwrap_or(sql.len()));
    Some(match name {
        "BIGINT" | "INT" | "INTEGER" | "SMALLINT" | "TINYINT" | "INT8" | "INT4" => "BIGINT".to_owned(),
        "DECIMAL" | "NUMERIC" => format!("DECIMAL{}", if size.is_empty() { "(18,3)" } else { size }),
        "DOUBLE" | "DOUBLEPRECISION" | "FLOAT8" => "DOUBLE".to_owned(),
        "VARCHAR" | "TEXT" | "STRING" | "CHAR" => "VARCHAR".to_owned(),
        "BOOLEAN" | "BOOL" => "BOOLEAN".to_owned(),
        "TIMESTAMP" | "DATETIME" if size.is_empty() => "TIMESTAMP".to_owned(),
        "DATE" | "INTERVAL" => name.to_owned(),
        _ => return None,
    })
}
