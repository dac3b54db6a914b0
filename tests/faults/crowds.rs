//! Several runs in one project at once.

use std::time::Instant;

use super::project::{EVERY_KIND, Project};
use crate::harness::{Output, rounds, signal};

#[test]
fn each_succeeds_although_one_is_killed() {
    let (mut project, mut random) = (Project::with_belongings(), fastrand::Rng::with_seed(15));
    for _ in 0..rounds(2) {
        project.advance();
        let (calls, start) = (project.model.count(), Instant::now());
        let cold = project.cold_copy().observe(&EVERY_KIND);
        let (length, needed) = (start.elapsed(), project.model.count() - calls);

        let [doomed, others @ ..] = [(); 4].map(|()| {
            let mut targets = EVERY_KIND;
            random.shuffle(&mut targets);
            project.spawn(&targets)
        });
        std::thread::sleep(length.mul_f64(random.f64() / 2.0));
        signal(&doomed, libc::SIGKILL);
        Output::of(doomed);
        others.into_iter().for_each(|child| _ = Output::of(child).exits(0));

        assert_eq!(project.observe(&EVERY_KIND), cold);
        // Each of the two campaigns may have lost a call in flight.
        assert!(project.model.count() - calls - needed <= needed + 2);
    }
    project.has_its_belongings();
}
