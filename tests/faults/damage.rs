//! Files that are cut short, zeroed, changed in one bit or deleted.

use std::{fs, path::Path};

use fastrand::Rng;

use super::project::{EVERY_KIND, Project};
use crate::harness::{files_in, replace_file, rounds};

#[derive(Debug, Clone, Copy)]
enum Harm {
    Halve,
    Empty,
    Zero,
    ZeroSecondHalf,
    FlipBit,
    Delete,
}

impl Harm {
    fn strike(self, file: &Path, random: &mut Rng) {
        let mut bytes = fs::read(file).unwrap();
        let length = bytes.len();
        match self {
            Harm::Delete => return fs::remove_file(file).unwrap(),
            _ if length == 0 => bytes.push(1),
            Harm::Halve => bytes.truncate(length / 2),
            Harm::Empty => bytes.clear(),
            Harm::Zero => bytes.fill(0),
            Harm::ZeroSecondHalf => bytes[length / 2..].fill(0),
            Harm::FlipBit => bytes[random.usize(..length)] ^= 1 << random.u8(..8),
        }
        replace_file(file, &bytes);
    }
}

#[test]
fn a_damaged_cache_costs_only_time() {
    let (project, mut random) = (Project::with_belongings(), Rng::with_seed(11));
    let (cold, calls) = (project.observe(&EVERY_KIND), project.model.count());
    let harms = [Harm::FlipBit, Harm::Halve, Harm::ZeroSecondHalf, Harm::Zero, Harm::Delete];
    for harm in harms.into_iter().cycle().take(rounds(harms.len())) {
        // A spared index then points at damaged files, and the other way round.
        for file in files_in(&project.path("cache")) {
            if matches!(harm, Harm::FlipBit) || random.bool() {
                harm.strike(&file, &mut random);
            }
        }
        project.remove("out");
        assert_eq!(project.observe(&EVERY_KIND), cold, "{harm:?}");
    }
    assert_eq!(project.model.count(), calls);
    project.has_its_belongings();
}

#[test]
fn a_damaged_materialized_view_is_rebuilt() {
    let (project, mut random) = (Project::with_belongings(), Rng::with_seed(12));
    let cold = project.observe(&["materialize"]);
    let file = project.path(".rowmake/features-v1/online/loaded.view.sqlite");
    for harm in [Harm::Halve, Harm::Empty, Harm::Zero, Harm::Delete] {
        harm.strike(&file, &mut random);
        assert_eq!(project.observe(&["materialize"]), cold, "{harm:?}");
    }
    // Only a read of those rows can find this, and it says what to do.
    Harm::ZeroSecondHalf.strike(&file, &mut random);
    project.run(&["features", "get", "loaded", "card_id=C-999"]).exits(2).says("--force");
    assert_eq!(project.observe(&["materialize", "--force"]), cold);
    project.has_its_belongings();
}

#[test]
fn a_damaged_belonging_is_named_and_left_for_repair() {
    let (project, mut random) = (Project::with_belongings(), Rng::with_seed(13));
    let files = files_in(&project.path(".rowmake"));
    for name in ["catalog.json", "pushed.sqlite", "offline.sqlite", "replies.sqlite"] {
        let file = files.iter().find(|file| file.ends_with(name)).unwrap();
        let intact = fs::read(file).unwrap();
        for harm in [Harm::Halve, Harm::Zero] {
            harm.strike(file, &mut random);
            let damaged = fs::read(file).unwrap();
            let outputs = project.read_belongings();
            let mut failures = outputs.into_iter().filter(|output| output.status != 0).peekable();
            assert!(failures.peek().is_some(), "{harm:?} of {name} went unnoticed");
            failures.for_each(|output| _ = output.says(name));
            assert!(fs::read(file).unwrap() == damaged, "{name} was written over");
            replace_file(file, &intact);
        }
    }
    project.has_its_belongings();
}

#[test]
fn locks_and_other_leftovers_hold_nothing() {
    let (mut project, mut random) = (Project::with_belongings(), Rng::with_seed(14));
    project.observe(&EVERY_KIND);
    for harm in [Harm::FlipBit, Harm::Delete] {
        let mut files = files_in(&project.path(".rowmake"));
        files.retain(|file| !matches!(file.extension().and_then(|it| it.to_str()), Some("sqlite" | "json")));
        assert!(files.len() > 3);
        files.iter().for_each(|file| harm.strike(file, &mut random));
        project.advance();
        assert_eq!(project.observe(&EVERY_KIND), project.cold_copy().observe(&EVERY_KIND), "{harm:?}");
    }
    project.has_its_belongings();
}
