//! Kills runs and collections at random instants, and checks that no result differs and the cache stays intact.
//! `TORNA_SOAK_KILLS` and `TORNA_SOAK_SEED` make it longer, or another one.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::every_kind;
use crate::project::{Project, SPEC};
use crate::web_server::WebServer;

const SIGNALS: [Signal; 4] = [Signal::SIGKILL, Signal::SIGKILL, Signal::SIGTERM, Signal::SIGINT];

struct Soak {
    project: Project,
    random: ChaCha8Rng,
    /// How often each command or stage was stopped before it had ended.
    kills: BTreeMap<String, usize>,
}

impl Soak {
    /// Starts a command, and signals it at a random instant within `duration`. Returns whether that stopped it.
    fn kill_command(&mut self, label: &str, args: &[&str], duration: Duration) -> bool {
        let started = self.project.start(args);
        std::thread::sleep(duration.mul_f64(self.random.random()));
        let ended = started.stop(*SIGNALS.choose(&mut self.random).unwrap());
        assert!(matches!(ended.status.code(), None | Some(0 | 130)), "{ended:?}");
        *self.kills.entry(label.into()).or_default() += usize::from(!ended.status.success());
        !ended.status.success()
    }

    fn measure_duration(&self, args: &[&str]) -> Duration {
        let started = Instant::now();
        self.project.torna(args).assert_exit_code(0);
        started.elapsed()
    }

    fn remove_entry(&self, stage: &str) {
        let key = self.project.plan(&[stage]).stage(stage)["key"].clone();
        fs::remove_dir_all(self.project.path(".torna/v1/store").join(key.as_str().unwrap()))
            .unwrap();
    }

    fn choose_thread_count(&mut self) -> &'static str {
        ["1", "2", "3"].choose(&mut self.random).unwrap()
    }

    /// Kills one stage twice while it alone runs, so that quick kinds and their commits are hit as often as slow ones.
    fn kill_stage(&mut self, stage: &str) {
        self.remove_entry(stage);
        let duration = self.measure_duration(&["run", SPEC, stage]);
        self.remove_entry(stage);
        for _ in 0..2 {
            let threads = self.choose_thread_count();
            self.kill_command(stage, &["run", SPEC, stage, "--threads", threads], duration);
        }
        self.project.run(&[stage]);
    }

    /// Kills a collection of everything, and then a cold run again and again while collections go on beside it.
    fn kill_everything(&mut self, cold_duration: Duration) {
        const GC_ARGS: [&str; 4] = ["cache", "gc", "--max-size", "0"];
        fs::remove_dir_all(self.project.path("results")).unwrap();
        let duration = self.measure_duration(&[&GC_ARGS[..], &["--dry-run"]].concat()) * 2;
        while self.kill_command("cache gc", &GC_ARGS, duration) && self.random.random_bool(0.7) {}
        self.project.torna(&["cache", "verify"]).assert_exit_code(0);
        self.project.torna(&GC_ARGS).assert_exit_code(0);
        for _ in 0..8 {
            let (threads, collection) =
                (self.choose_thread_count(), self.project.start(&["cache", "gc", "--unused"]));
            self.kill_command(
                "a whole run",
                &["run", SPEC, "--threads", threads],
                cold_duration / 5,
            );
            collection.wait().assert_exit_code(0);
        }
        self.project.run(&[]);
    }
}

fn read_setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
#[ignore = "needs Apertium and apertium-spa-arg"]
fn kills_at_random_instants_change_no_result() {
    let server = WebServer::start();
    for path in ["/text", "/OPUS-Demo/v1/mono/an.txt.gz"] {
        server.serve(path, "a line of text\n".repeat(1000));
    }
    let random = ChaCha8Rng::seed_from_u64(read_setting("TORNA_SOAK_SEED", 1));
    let mut soak =
        Soak { project: every_kind::project(&server.url), random, kills: BTreeMap::new() };
    let cold_duration = soak.measure_duration(&["run", SPEC]);
    let expected = soak.project.read_linked_results();
    let mut stages: Vec<_> = every_kind::stages("").into_iter().map(|(name, _)| name).collect();

    let check = |soak: &Soak| {
        assert!(
            soak.project.read_linked_results() == expected,
            "a result differs after {:?}",
            soak.kills
        );
        soak.project.torna(&["cache", "verify"]).assert_exit_code(0);
    };
    while (soak.kills.values().sum::<usize>() as u64) < read_setting("TORNA_SOAK_KILLS", 30) {
        stages.shuffle(&mut soak.random);
        for stage in &stages {
            soak.kill_stage(stage);
            soak.project.run(&[]);
            check(&soak);
        }
        soak.kill_everything(cold_duration);
        check(&soak);
    }
    println!("{} kills: {:?}", soak.kills.values().sum::<usize>(), soak.kills);
}
