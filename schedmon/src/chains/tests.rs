//! The rules, on schedules that are written out by hand. Their times are in milliseconds.

use proptest::prelude::*;
use schedmon_common::exchange::Exchange;
use schedmon_common::log::{Flag, Length, Record};
use schedmon_common::wakeup::WakeKind::{self, Fork, Interrupt, Reply, Request, Signal, Softirq};
use schedmon_common::{GroupHash, Reason};

use super::*;
use crate::model::{Chain, ChainEnd, Task};
use crate::schedule::timeline::{ThreadName, Timeline};

const MILLI: Nanos = 1_000_000;

/// Each thread is a group of one cgroup, and has the CPU with its own number.
#[derive(Default)]
struct Schedule(Timeline);

fn id(thread: u32) -> ThreadId {
    ThreadId::new(thread, 0)
}

fn group(thread: u32) -> GroupHash {
    GroupHash(1 << 50 | u64::from(thread))
}

impl Schedule {
    fn turn(&mut self, thread: u32, time: Nanos) -> &mut Record {
        let task = Task { tid: thread, pid: Some(thread), name: thread.to_string() };
        self.0.threads.insert(id(thread), ThreadName { task, process: None, workload: None });
        let mut record = Record::at(time * MILLI);
        record.set_incoming(id(thread), group(thread));
        self.0.push(thread as usize, record);
        self.0.cpus[thread as usize].last_mut().unwrap()
    }

    fn throttled(&mut self, thread: u32, from: Nanos, to: Nanos) {
        self.turn(thread, to).set_throttled(Length::new((to - from) * MILLI));
    }

    fn slept(&mut self, thread: u32, reason: Reason, span: [Nanos; 2], waker: (WakeKind, u32)) {
        let record = self.turn(thread, span[1]);
        record.set_sleep(State::Sleeping, Length::new((span[1] - span[0]) * MILLI));
        record.set_sleep_reason(reason);
        record.set_waker(Record::pack_waker(id(waker.1), waker.1), waker.0 as u8, Length::new(0));
    }

    fn forked(&mut self, thread: u32, time: Nanos, parent: u32) {
        let waker = Record::pack_waker(id(parent), parent);
        self.turn(thread, time).set_waker(waker, Fork as u8, Length::new(0));
    }

    /// In microseconds.
    fn replied(&mut self, receiver: u32, [start, end]: [Nanos; 2], sender: u32) {
        self.0.exchanges.push(Exchange {
            start: start * 1000,
            end: end * 1000,
            receiver: id(receiver),
            receiver_group: group(receiver),
            sender: id(sender),
            cpu: sender,
            kind: Reply as u32,
        });
    }

    /// A thread that runs from the start, but for a throttle from 110 to 190.
    fn with_throttled(thread: u32) -> Self {
        let mut schedule = Self::default();
        schedule.turn(thread, 1);
        schedule.throttled(thread, 110, 190);
        schedule
    }

    fn explain(&self, budget: u64) -> Explained {
        let mut picker = Picker::default();
        for (cpu, records) in self.0.cpus.iter().enumerate() {
            for record in records {
                picker.offer(cpu, record);
            }
        }
        self.0.exchanges.iter().for_each(|exchange| picker.offer_exchange(exchange, 0));
        explain(&self.0, picker, Budget::in_all(budget))
    }

    /// The chain of a thread's longest sleep, and its credits as `(root, state, milliseconds)`.
    fn of(&self, thread: u32) -> (Option<Chain>, Vec<(u32, State, Nanos)>) {
        let Explained { paths, credits, .. } = self.explain(u64::MAX);
        let own = paths.iter().filter(|path| path.spans[0].thread == id(thread));
        let credits = credits.iter().filter(|credit| credit.waiter == group(thread));
        (
            own.max_by_key(|path| path.spans[0].length()).map(|path| path.chain(&self.0)),
            credits.map(|it| (it.root.0 as u32, it.state, it.waited / MILLI)).collect(),
        )
    }
}

fn tids(chain: &Chain) -> Vec<u32> {
    chain.links.iter().map(|link| link.task.tid).collect()
}

#[test]
fn a_reply_leads_to_the_root_and_a_request_to_nothing() {
    let mut schedule = Schedule::with_throttled(3);
    schedule.turn(2, 1);
    schedule.slept(2, Reason::Socket, [101, 195], (Reply, 3));
    schedule.slept(1, Reason::Poll, [100, 200], (Reply, 2));
    schedule.slept(4, Reason::Poll, [100, 200], (Request, 3));
    let (chain, credits) = schedule.of(1);
    let chain = chain.unwrap();
    assert_eq!((tids(&chain), credits), (vec![1, 2, 3], vec![(3, State::Throttled, 80)]));
    assert_eq!(chain.to_string(), "3 was throttled for 80 ms; 1 waited until 2 answered.");
    assert!(matches!(schedule.of(4), (None, credits) if credits.is_empty()));
}

#[test]
fn the_task_that_an_interrupt_lands_on_is_never_followed() {
    for kind in [Interrupt, Softirq] {
        let mut schedule = Schedule::with_throttled(3);
        schedule.turn(2, 1);
        schedule.slept(2, Reason::Socket, [101, 195], (kind, 3));
        schedule.slept(1, Reason::Socket, [100, 200], (Reply, 2));
        let (chain, credits) = schedule.of(1);
        assert_eq!((tids(&chain.unwrap()), credits), (vec![1, 2], Vec::new()));
    }
}

#[test]
fn an_idle_wait_ends_a_chain_unless_it_came_through_a_lock() {
    for (kind, expected) in [(Reply, vec![1, 2]), (Signal, vec![1, 2, 3])] {
        let mut schedule = Schedule::with_throttled(3);
        schedule.turn(2, 1);
        schedule.slept(2, Reason::Poll, [101, 195], (Request, 3));
        schedule.slept(1, Reason::Poll, [50, 99], (Request, 3));
        schedule.slept(1, Reason::Poll, [100, 200], (kind, 2));
        let (chain, credits) = schedule.of(1);
        assert_eq!(credits.len(), usize::from(kind == Signal));
        assert_eq!(chain.as_ref().unwrap().root().is_some(), kind == Signal);
        assert_eq!(tids(&chain.unwrap()), expected);
    }
}

#[test]
fn a_background_writer_that_an_idle_back_end_signals_may_have_been_idle_too() {
    let mut schedule = Schedule::default();
    schedule.turn(3, 1);
    schedule.turn(2, 1);
    schedule.slept(2, Reason::Poll, [90, 101], (Request, 4));
    schedule.slept(2, Reason::Poll, [102, 104], (Signal, 3));
    schedule.slept(2, Reason::Poll, [105, 199], (Request, 4));
    (1..7).for_each(|at| schedule.slept(1, Reason::Poll, [at * 2, at * 2 + 1], (Signal, 2)));
    schedule.slept(1, Reason::Poll, [100, 200], (Signal, 2));
    schedule.slept(4, Reason::Poll, [2, 198], (Request, 5));
    let chain = schedule.of(1).0.unwrap();
    assert_eq!((chain.end, chain.may_be_idle), (ChainEnd::Idle, true));
}

#[test]
fn a_few_walks_of_many_like_waits_give_their_exact_sum() {
    let mut schedule = Schedule::default();
    schedule.turn(2, 1);
    for at in (10..10_000).step_by(10) {
        schedule.throttled(2, at + 1, at + 5);
        schedule.slept(1, Reason::Socket, [at, at + 6], (Reply, 2));
    }
    for budget in [300, 1000, u64::MAX] {
        let waited = schedule.explain(budget).credits[0].waited;
        assert!(waited.abs_diff(999 * 4 * MILLI) < MILLI, "{waited} with {budget}");
    }
}

#[test]
fn a_futex_is_a_lock_only_to_a_thread_that_rests_in_another_way() {
    for (rest, is_pool) in [((WakeKind::Task, 2), true), ((Interrupt, 0), false)] {
        let mut schedule = Schedule::with_throttled(2);
        (1..12).for_each(|at| schedule.slept(1, Reason::Futex, [at * 2, at * 2 + 1], rest));
        schedule.slept(1, Reason::Futex, [100, 200], (WakeKind::Task, 2));
        let (chain, credits) = schedule.of(1);
        let chain = chain.unwrap();
        assert_eq!(chain.root().unwrap().state, State::Throttled);
        assert_eq!((chain.may_be_idle, credits.is_empty()), (is_pool, is_pool));
    }
}

#[test]
fn a_proxy_passes_on_only_the_request_that_fits() {
    for (start, expected) in [(100_200, vec![1, 2, 3]), (105_000, vec![1, 2])] {
        let mut schedule = Schedule::with_throttled(3);
        schedule.slept(2, Reason::Poll, [192, 198], (Request, 4));
        schedule.replied(2, [start, 199_800], 3);
        schedule.replied(1, [100_000, 200_000], 2);
        assert_eq!(tids(&schedule.of(1).0.unwrap()), expected);
    }
}

#[test]
fn a_chain_says_when_the_log_does_not_have_it() {
    let mut schedule = Schedule::default();
    schedule.throttled(2, 180, 190);
    schedule.slept(1, Reason::Socket, [100, 200], (Reply, 2));
    assert_eq!(schedule.of(1).0.unwrap().end, ChainEnd::LeftLog);
    schedule.turn(2, 300).mark(Flag::AfterGap);
    assert_eq!(schedule.of(1).0.unwrap().end, ChainEnd::Unknown);
}

#[test]
fn a_sample_of_many_short_waits_adds_up_to_about_all_of_them() {
    let mut schedule = Schedule::default();
    schedule.turn(2, 1);
    let (mut now, mut throttled) = (10, 0);
    for length in (0..20_000).map(|at| 1 + at % 7) {
        schedule.throttled(2, now + 1, now + 1 + length);
        schedule.slept(1, Reason::Socket, [now, now + length + 2], (Reply, 2));
        (now, throttled) = (now + length + 3, throttled + length);
    }
    let mut picker = Picker::default();
    let credits = schedule.0.cpus[1].chunks(1000).flat_map(|round| {
        for record in round {
            picker.offer(1, record);
        }
        explain(&schedule.0, picker.take(), Budget::in_all(u64::MAX)).credits
    });
    let ratio = credits.map(|it| it.waited).sum::<Nanos>() as f64 / (throttled * MILLI) as f64;
    assert!((ratio - 1.0).abs() < 0.1, "{ratio}");
    let short = schedule.explain(100);
    assert!(short.reads < 200 && short.paths.len() == 1, "{}", short.reads);
}

#[test]
fn a_crowd_s_waits_cover_no_more_time_than_has_passed() {
    let mut schedule = Schedule::default();
    schedule.turn(1, 1);
    for start in (10..1010).step_by(10) {
        schedule.throttled(1, start, start + 8);
        for waiter in 2..22 {
            schedule.slept(waiter, Reason::Socket, [start, start + 9], (Reply, 1));
            let record = schedule.0.cpus[waiter as usize].last_mut().unwrap();
            record.set_incoming(id(waiter), group(2));
        }
    }
    let [credit] = schedule.explain(u64::MAX).credits[..] else { panic!("no single credit") };
    assert!((10_000..22_000).contains(&(credit.waited / MILLI)), "{credit:?}");
    assert!((700..=1000).contains(&(credit.wall / MILLI)), "{credit:?}");
}

#[test]
fn the_critical_path_leaves_out_a_job_that_ended_early() {
    let mut schedule = Schedule::default();
    schedule.turn(9, 1);
    schedule.forked(1, 10, 9);
    schedule.forked(2, 11, 1);
    schedule.forked(3, 12, 1);
    schedule.slept(1, Reason::Child, [13, 40], (WakeKind::Task, 3));
    schedule.slept(2, Reason::Timer, [20, 90], (Interrupt, 3));
    schedule.slept(1, Reason::Child, [41, 100], (WakeKind::Task, 2));
    schedule.0.push(1, Record::at(102 * MILLI));
    let CriticalPath { segments, is_whole } = critical_path(&schedule.0, 1, None);
    let parts = segments.iter().map(|it| (it.task.tid, it.state, it.length / MILLI));
    let expected = [
        (1, State::Running, 1),
        (2, State::Running, 19),
        (2, State::Sleeping, 70),
        (1, State::Running, 2),
    ];
    assert_eq!((parts.collect::<Vec<_>>(), is_whole), (expected.to_vec(), true));
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// A recording can hold anything.
    #[test]
    fn any_schedule_is_walked_to_an_end_and_no_root_outlasts_its_wait(
        sleeps in prop::collection::vec((1..4_u32, 0..12_u8, 0..60_u64, 0..8_u8, 0..6_u32), 0..80),
    ) {
        let mut schedule = Schedule::default();
        for (now, (thread, reason, length, kind, waker)) in (60..).zip(sleeps) {
            let waker = (WakeKind::from_index(kind), waker);
            schedule.slept(thread, Reason::from_index(reason), [now - length, now], waker);
        }
        for path in schedule.explain(u64::MAX).paths {
            let links = path.chain(&schedule.0).links;
            prop_assert!(links.len() <= 17 && links.last().unwrap().length <= links[0].length);
        }
        critical_path(&schedule.0, 1, None);
    }
}
