//! A project with a job of each kind, whose sources can be moved on to a new version.

use std::{collections::BTreeMap, fs, ops::Deref, sync::Arc};

use serde_json::{Value as Json, json};

use crate::{
    eval::{pets, right_answer},
    harness::{Output, Sandbox, files_in},
    mock_model::{MockModel, Response},
};

/// `@` is the version.
const PIPELINE: &str = "
features:
  entities:
    card: {key: card_id}
  views:
    loaded: {entities: [card], source: {path: cards.csv, timestamp: at}, features: {n: BIGINT}}
    pushed: {entities: [card], push: swipes, features: {m: BIGINT}}
    notes: {entities: [card], push: notes, features: {note: VARCHAR}}
targets:
  shell: {run: 'for n in 1 2 3 4; do seq @ ${n}0000 > out/run/$n || exit; sleep 0.02; done', outputs: [out/run/]}
  database: {sql: 'CREATE TABLE t AS SELECT i, hash(i + @) AS h FROM range(50000) t(i)', outputs: [scratch/t.duckdb]}
  export: {sql: \"ATTACH 'scratch/t.duckdb' AS d (READ_ONLY); FROM d.t ORDER BY i\", outputs: [out/t.csv, out/t.parquet]}
  snippets: {slt: [snippets.slt]}
  classic: {slt: [classic.test]}
  materialize: {materialize: [loaded]}
  push: {push: swipes, from: swipes.csv, to: online_and_offline}
  training_set: {training_set: [loaded], requests: {path: swipes.csv}, outputs: [out/train.parquet]}
  campaign: {campaign: c}
  translation: {sql2fql: hops}
";

pub const EVERY_KIND: [&str; 9] = [
    "shell",
    "export",
    "snippets",
    "classic",
    "materialize",
    "push",
    "training_set",
    "campaign",
    "translation",
];
const CARDS: usize = 8000;

/// Each verdict, output and served value, by name.
pub type Observed = BTreeMap<String, String>;

pub struct Project {
    sandbox: Sandbox,
    pub model: Arc<MockModel>,
    version: usize,
}

impl Deref for Project {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Project {
    /// With what a user would miss in `.rowmake/`: a catalog, a push and a paid reply.
    pub fn with_belongings() -> Project {
        let model = MockModel::start(|request| match request.said_by("tool").len() {
            _ if request.tools().is_empty() => Response::text("```sql\nSELECT 1\n```"),
            0 => Response::call("query", json!({"query": "SELECT 1"})),
            _ => right_answer(request),
        });
        let mut project = Project { sandbox: pets(), model: Arc::new(model), version: 0 };
        project.advance();
        project.write_campaign("paid", json!([project.model_named("paid")]));
        let note = json!({"card_id": "a", "event_timestamp": "2026-01-01T00:00:00Z", "note": "kept"});
        project.json(&["features", "push", "notes", &note.to_string(), "--to", "both"]);
        project.json(&["query", "CREATE FEATURE KEPT AS 'kept'"]);
        project.json(&["eval", "run", "paid"]);
        project
    }

    /// Commands that succeed, and say `kept`, only while each belonging is there. None calls a model.
    pub fn read_belongings(&self) -> [Output; 4] {
        let calls = self.model.count();
        let commands: [&[&str]; 4] = [
            &["query", "RETURN KEPT"],
            &["features", "get", "notes", "card_id=a"],
            &["features", "materialize", "notes", "--force"],
            &["eval", "report", "paid", "--force"],
        ];
        let outputs = commands.map(|command| self.run(command));
        assert_eq!(self.model.count(), calls);
        outputs
    }

    #[track_caller]
    pub fn has_its_belongings(&self) {
        for (output, text) in self.read_belongings().into_iter().zip(["kept", "kept", "1 entity", "100.0%"]) {
            output.exits(0).says(text);
        }
    }

    /// The same sources, with nothing run yet.
    pub fn cold_copy(&self) -> Project {
        let copy = Project { sandbox: pets(), model: self.model.clone(), version: self.version };
        copy.write_sources();
        copy
    }

    /// Edits the sources so that every job has work to do.
    pub fn advance(&mut self) {
        self.version += 1;
        self.write_sources();
    }

    fn model_named(&self, id: &str) -> Json {
        json!({"id": id, "base_url": self.model.base_url()})
    }

    fn write_campaign(&self, name: &str, models: Json) {
        let campaign =
            json!({"suite": "pets", "profiles": ["sql"], "models": models, "concurrency": 1, "variants": 1});
        self.write(&format!("campaigns/{name}.json"), campaign.to_string());
    }

    fn write_sources(&self) {
        let version = self.version;
        self.write("pipelines/main.yaml", PIPELINE.replace('@', &version.to_string()));

        let at = jiff::Timestamp::from_second(1_700_000_000 + version as i64).unwrap();
        let rows: String = (0..CARDS).map(|card| format!("C-{card},{at},{}\n", card + version)).collect();
        self.write("cards.csv", format!("card_id,at,n\n{rows}"));
        self.write("swipes.csv", format!("card_id,event_timestamp,m\n{rows}"));

        let mut classic = format!("statement ok\nCREATE TABLE t AS SELECT {version} AS n\n\n");
        let mut snippets = format!("# step0\n{classic}");
        for step in 1..=20 {
            let records = format!(
                "statement ok\nUPDATE t SET n = n + 1\n\nquery I\nSELECT n FROM t\n----\n{}\n\n",
                version + step
            );
            classic += &records;
            snippets += &format!("# step{step}\n# depends: step{}\n{records}", step - 1);
        }
        self.write("classic.test", classic).write("snippets.slt", snippets);

        let model = self.model_named(&format!("m{version}"));
        self.write_campaign("c", json!([model]));
        self.write_campaign("hops", json!(["builtin", model]));
    }

    /// Runs the targets, which must succeed.
    #[track_caller]
    pub fn observe(&self, targets: &[&str]) -> Observed {
        let (report, mut seen) = (self.json(targets), Observed::new());
        for result in report["results"].as_array().unwrap() {
            let verdict =
                ["status", "message", "records", "correct", "robust", "matched"].map(|key| &result[key]);
            seen.insert(result["name"].as_str().unwrap().to_owned(), json!(verdict).to_string());
        }
        for file in files_in(&self.path("out")) {
            let name = file.strip_prefix(self.path("")).unwrap().to_str().unwrap();
            // A campaign's files hold the model's latency.
            let bytes = if name.starts_with("out/logs/") { Vec::new() } else { fs::read(&file).unwrap() };
            seen.extend(
                (!name.contains("/paid/")).then(|| (name.to_owned(), blake3::hash(&bytes).to_string())),
            );
        }
        if targets.iter().any(|target| ["materialize", "push"].contains(target)) {
            seen.insert("served".to_owned(), self.served());
        }
        seen
    }

    /// The values of cards from the first to the last.
    pub fn served(&self) -> String {
        let cards = Vec::from_iter((0..CARDS).step_by(421).map(|card| format!("card_id=C-{card}")));
        let keys = Vec::from_iter(cards.iter().map(String::as_str));
        self.run(&[&["features", "get", "loaded,pushed"], &keys[..]].concat()).exits(0).stdout
    }
}
