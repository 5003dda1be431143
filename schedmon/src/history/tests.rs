//! Histories of made-up workloads, under made-up clocks and on real files.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::mpsc;

use jiff::Timestamp;
use schedmon_common::State;
use tempfile::TempDir;

use super::disk::FILE;
use super::generated::{Generator, THRESHOLDS};
use super::*;
use crate::groups::GroupId;
use crate::model::{Task, Wait};

const SECOND: Nanos = 1_000_000_000;
const STEP: Nanos = 10 * SECOND;
/// In 2023, so that no test runs into the present.
const EPOCH: i64 = 1_700_000_000;

/// One run of a daemon.
struct Daemon {
    history: History,
    generator: Generator,
    clocks: Clocks,
    /// The first group's running time in each step.
    running: Vec<u128>,
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(EPOCH + seconds).unwrap()
}

fn second_of(moment: Moment) -> i64 {
    moment.wall().unwrap().as_second() - EPOCH
}

fn on_disk(folder: &Path) -> Options {
    Options { state_dir: Some(folder.into()), ..Options::default() }
}

impl Daemon {
    fn start(options: &Options, second: i64) -> Self {
        let clocks = Clocks { suspended: 0, wall_offset: at(second).as_nanosecond() as i64 };
        let history = History::new(options, 0, clocks, THRESHOLDS).unwrap();
        history.save();
        Self { history, generator: Generator::new(3), clocks, running: Vec::new() }
    }

    fn record(&mut self, change: impl FnOnce(&mut Step)) {
        let mut step = self.generator.step(STEP);
        self.running.push(step.window.subjects[0].usage.counters.time[0]);
        change(&mut step);
        self.history.record(step, self.clocks);
    }

    fn run(mut self, steps: usize) -> Self {
        for _ in 0..steps {
            self.record(|_| {});
            self.history.save();
        }
        self
    }

    /// Returns once the folder is free.
    fn stop(self) {
        let folder = self.history.disk.as_ref().unwrap().path.parent().unwrap().to_owned();
        drop(self);
        File::open(folder).unwrap().lock().unwrap();
    }

    fn between(&self, from: i64, to: i64) -> Past {
        self.history.past(Span::Between(at(from), at(to))).unwrap()
    }

    fn all(&self) -> Coverage {
        self.history.past(Span::ALL).unwrap().coverage
    }

    fn problem(&self) -> String {
        self.history.status().unwrap().disk.unwrap().problem.unwrap_or_default()
    }

    fn id(&self, group: usize) -> GroupId {
        GroupId::of(&self.generator.groups[group])
    }

    /// Asserts that the sum of what the answer says it covers is exact, and gives those seconds.
    #[track_caller]
    fn exact(&self, from: i64, to: i64) -> (i64, i64) {
        let Past { coverage, window } = self.between(from, to);
        let (from, to) = (second_of(coverage.from), second_of(coverage.to));
        let subject = window.subjects.iter().find(|subject| subject.id == self.id(0)).unwrap();
        let expected: u128 = self.running[from as usize / 10..to as usize / 10].iter().sum();
        assert_eq!(subject.usage.counters.time[0], expected, "from {from} to {to}");
        let lengths = [coverage.seconds, window.seconds(), subject.span()].map(|it| it as i64);
        assert_eq!((lengths, coverage.gaps.len()), ([to - from; 3], 0));
        (from, to)
    }
}

fn bounds(coverage: &Coverage) -> (i64, i64, Vec<(i64, i64)>) {
    let gaps = coverage.gaps.iter().map(|gap| (second_of(gap.from), second_of(gap.to)));
    (second_of(coverage.from), second_of(coverage.to), gaps.collect())
}

fn names(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string());
    names.map(Result::unwrap).collect()
}

#[test]
fn any_span_is_widened_to_whole_steps_and_sums_exactly() {
    let daemon = Daemon::start(&Options::default(), 0).run(80);
    for from in (0..800).step_by(73) {
        for to in (from + 1..=800).step_by(111) {
            assert_eq!(daemon.exact(from, to), (from / 10 * 10, (to + 9) / 10 * 10));
        }
    }
    let near = daemon.history.past(Span::Near(at(18), at(42))).unwrap().coverage;
    assert_eq!(bounds(&near), (20, 40, vec![]));
    let last = daemon.history.past(Span::Last(64 * SECOND)).unwrap().coverage;
    assert_eq!(bounds(&last), (740, 800, vec![]));
    assert!(daemon.between(-100, -50).window.subjects.is_empty());

    let (_, series) = daemon.history.series(Span::ALL, Some(daemon.id(0)), 10).unwrap();
    let sum: u128 = series.iter().map(|it| it.subjects[0].usage.counters.time[0]).sum();
    assert!((5..=10).contains(&series.len()) && sum == daemon.running.iter().sum());
}

#[test]
fn short_of_room_old_steps_merge_with_exact_sums_and_keep_the_worst_wait() {
    let folder = TempDir::new().unwrap();
    let options = Options { max_bytes: 256 << 10, ..on_disk(folder.path()) };
    Daemon::start(&options, -500).run(8).stop();
    let mut daemon = Daemon::start(&options, 0);
    let (id, labels) = (daemon.id(1), daemon.generator.groups[1].clone());
    daemon.record(|step| {
        let task = Task { tid: 7, pid: None, name: "burst".into() };
        let wait = Wait::new(task, State::Woken, step.window.period.start, 30_000_000);
        step.waits.group(id, &labels).add(wait.into(), &THRESHOLDS);
    });
    let daemon = daemon.run(299);
    assert_eq!([daemon.exact(0, 3000), daemon.exact(2975, 2985)], [(0, 3000), (2970, 2990)]);
    assert_eq!(bounds(&daemon.all()), (-500, 3000, vec![(-420, 0)]));
    let (from, to) = daemon.exact(11, 12);
    assert!(from == 0 && to >= 60, "{from} to {to}");
    let waits = daemon.history.waits(Span::ALL, Detail::Worst, &|group, _| group == id).unwrap();
    assert_eq!((waits.groups.len(), &*waits.groups[0].waits[0].task.name), (1, "burst"));

    let files = names(folder.path()).into_iter().map(|it| fs::metadata(folder.path().join(it)));
    let files: Vec<_> = files.map(Result::unwrap).collect();
    assert!(files.iter().map(fs::Metadata::len).sum::<u64>() <= options.max_bytes);
    assert!(files.iter().all(|file| file.mode() & 0o777 == 0o600));
}

#[test]
fn a_restart_leaves_a_gap_and_a_group_is_the_same_after_it() {
    let folder = TempDir::new().unwrap();
    Daemon::start(&on_disk(folder.path()), 0).run(8).stop();
    let mut daemon = Daemon::start(&on_disk(folder.path()), 500);
    let gone = daemon.id(2);
    daemon.generator.groups.pop();
    let daemon = daemon.run(2);
    let Past { coverage, window } = daemon.between(-1000, 1000);
    assert_eq!((bounds(&coverage), coverage.seconds), ((0, 520, vec![(80, 500)]), 100.0));
    let lives =
        window.subjects.iter().map(|it| (it.id == gone, it.span(), it.ended.map(second_of)));
    assert!(lives.eq([(false, 100.0, None), (false, 100.0, None), (true, 80.0, Some(80))]));
    assert_eq!(bounds(&daemon.between(100, 200).coverage), (100, 200, vec![(100, 200)]));
    let (_, series) = daemon.history.series(Span::ALL, None, 1).unwrap();
    assert!(series.iter().map(crate::explain::Window::seconds).eq([80.0, 20.0]));
}

#[test]
fn time_past_the_retention_goes() {
    let options = Options { retention: Duration::from_mins(10), ..Options::default() };
    let (from, to, _) = bounds(&Daemon::start(&options, 0).run(100).all());
    assert!((390..=400).contains(&from) && to == 1000, "{from} to {to}");
}

#[test]
fn a_run_moves_with_the_wall_clock_and_a_suspension_is_a_gap() {
    let mut daemon = Daemon::start(&Options::default(), 0).run(3);
    for jump in [400 * 86_400, -800 * 86_400] {
        daemon.clocks.wall_offset += jump * SECOND as i64;
        daemon = daemon.run(1);
        let start = daemon.clocks.wall_offset / SECOND as i64 - EPOCH;
        let length = 10 * daemon.running.len() as i64;
        assert_eq!(bounds(&daemon.all()), (start, start + length, vec![]));
    }
    let mut daemon = Daemon::start(&Options::default(), 0).run(3);
    daemon.clocks.suspended += 100 * SECOND as i64;
    assert_eq!(bounds(&daemon.run(9).all()), (0, 220, vec![(30, 130)]));
}

#[test]
fn a_start_with_a_wrong_date_erases_and_overlaps_nothing() {
    for wrong in [-400 * 86_400, 20, 400 * 86_400] {
        let folder = TempDir::new().unwrap();
        Daemon::start(&on_disk(folder.path()), 0).run(4).stop();
        let mut daemon = Daemon::start(&on_disk(folder.path()), wrong).run(1);
        assert_eq!(daemon.all().seconds as i64, 50);
        daemon.clocks.wall_offset = at(100).as_nanosecond() as i64;
        assert_eq!(bounds(&daemon.run(1).all()), (0, 120, vec![(40, 100)]));
    }
}

#[test]
fn a_damaged_database_is_set_aside_whole_and_a_new_one_begins() {
    let damages: [fn(&File, u64); 4] = [
        |file, _| file.write_all_at(b"not a database at all", 0).unwrap(),
        |file, length| file.set_len(length / 2).unwrap(),
        |file, length| file.write_all_at(&vec![0xa5; length as usize / 2], length / 4).unwrap(),
        // Only a step's own checksum shows this one.
        |file, length| {
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, 0).unwrap();
            let frames = bytes.windows(4).enumerate().filter(|(_, it)| it == b"\x28\xb5\x2f\xfd");
            frames.for_each(|(at, _)| file.write_all_at(b"?", at as u64 + 1).unwrap());
        },
    ];
    for damage in damages {
        let folder = TempDir::new().unwrap();
        Daemon::start(&on_disk(folder.path()), 0).run(10).stop();
        let path = folder.path().join(FILE);
        let file = File::options().read(true).write(true).open(&path).unwrap();
        damage(&file, file.metadata().unwrap().len());
        let daemon = Daemon::start(&on_disk(folder.path()), 500).run(2);
        assert_eq!(bounds(&daemon.all()), (500, 520, vec![]));
        let daemon = daemon.run(1);
        assert_eq!(daemon.problem(), "");
        daemon.stop();
        let aside: Vec<_> = names(folder.path()).into_iter().filter(|it| it != FILE).collect();
        assert!(aside.len() == 1 && aside[0].starts_with("history.db.damaged-"), "{aside:?}");
        let inode = fs::metadata(folder.path().join(&aside[0])).unwrap().ino();
        assert_eq!(inode, file.metadata().unwrap().ino());
        assert_eq!(Daemon::start(&on_disk(folder.path()), 600).all().seconds as i64, 30);
    }
}

#[test]
fn a_newer_schema_is_refused_untouched() {
    let folder = TempDir::new().unwrap();
    Daemon::start(&on_disk(folder.path()), 0).run(2).stop();
    let path = folder.path().join(FILE);
    let newer = rusqlite::Connection::open(&path).unwrap();
    newer.pragma_update(None, "user_version", store::VERSION + 1).unwrap();
    drop(newer);
    let before = fs::read(&path).unwrap();
    let daemon = Daemon::start(&on_disk(folder.path()), 500).run(2);
    assert!(daemon.problem().contains("newer than this schedmon's"), "{}", daemon.problem());
    assert_eq!(bounds(&daemon.all()), (500, 520, vec![]));
    daemon.stop();
    assert!(fs::read(&path).unwrap() == before && names(folder.path()) == [FILE]);
}

#[test]
fn while_the_disk_hangs_memory_answers_and_afterwards_the_file_catches_up() {
    let folder = TempDir::new().unwrap();
    let mut daemon = Daemon::start(&on_disk(folder.path()), 0).run(1);
    let (release, held) = mpsc::channel::<()>();
    assert!(daemon.history.on_disk(move |_| Ok(held.recv()?)).is_err());
    (0..20).for_each(|_| daemon.record(|_| {}));
    assert_eq!(daemon.exact(0, 210), (0, 210));
    assert!(daemon.all().warning.is_some() && daemon.problem() == "the disk does not answer");
    release.send(()).unwrap();
    while !daemon.problem().is_empty() {
        std::thread::yield_now();
    }
    daemon.run(1).stop();
    assert_eq!(Daemon::start(&on_disk(folder.path()), 600).all().seconds as i64, 220);
}

#[test]
fn a_second_daemon_leaves_the_folder_to_the_first() {
    let folder = TempDir::new().unwrap();
    let first = Daemon::start(&on_disk(folder.path()), 0).run(1);
    let second = Daemon::start(&on_disk(folder.path()), 0).run(1);
    assert!(second.problem().contains("another schedmon") && first.problem().is_empty());
}

#[test]
fn a_long_wait_is_found_from_a_span_in_its_middle() {
    let mut daemon = Daemon::start(&Options::default(), 0).run(4);
    let (id, labels) = (daemon.id(0), daemon.generator.groups[0].clone());
    daemon.record(|step| {
        let task = Task { tid: 7, pid: None, name: "stuck".into() };
        let wait = Wait::new(task, State::Blocked, Moment::default().moved_to(STEP), 35 * SECOND);
        step.waits.group(id, &labels).add(wait.into(), &THRESHOLDS);
    });
    let daemon = daemon.run(4);
    let found = [(2, 8), (22, 24), (46, 90)].map(|(from, to)| {
        let waits = daemon.history.waits(
            Span::Between(at(from), at(to)),
            Detail::Matching(&|_, _| true),
            &|_, _| true,
        );
        let groups = waits.unwrap().groups;
        groups.iter().flat_map(|it| &it.waits).filter(|it| it.state == State::Blocked).count()
    });
    assert_eq!(found, [0, 1, 0]);
}

#[test]
fn a_churn_of_names_is_bounded_and_loses_no_time() {
    let (mut generator, mut sum, mut expected) = (Generator::new(400), Step::default(), 0);
    for round in 1..=4 {
        generator.groups = (0..400).map(|number| generator.labels(round * 400 + number)).collect();
        let step = generator.step(STEP);
        expected += step.window.node.counters.time[0];
        sum.merge(step, &THRESHOLDS);
    }
    let subjects = &sum.window.subjects;
    assert!(subjects.len() <= 1024 && sum.waits.len() <= 1024);
    assert_eq!(subjects.iter().map(|it| it.usage.counters.time[0]).sum::<u128>(), expected);
    assert_eq!(subjects.iter().filter(|it| it.ended.is_none() && it.id.0 != 0).count(), 400);
}
