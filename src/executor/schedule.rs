//! The scheduler: starts each instance once its inputs are stored and its resources are free.
//! A failure stops only what depends on it, and instances with equal keys run once.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use torna_cache::Digest;
use torna_stage::{Kind, Progress, ResourceClass};

use super::budget::{Budget, Reservation};
use super::display::{StageMonitor, create_overall_bar, iterate_warnings, log_result};
use super::job::{Job, JobOutcome};
use super::worker::STOP_TIMEOUT;
use super::{Slurm, local};
use crate::fingerprint::experiment::{CacheMissReason, CacheStatus, Experiment};
use crate::graph::NodeIndex;
use crate::tracking::links::ResultLinks;
use crate::tracking::records::RunRecorder;

const TICK_INTERVAL: Duration = Duration::from_millis(200);
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// How many stages beyond the thread budget may be committing their results.
const MAX_COMMITTING_COUNT: usize = 32;
/// How many queued stages to try against the free resources.
const QUEUE_LOOKAHEAD: usize = 256;

/// An instance goes from `Waiting` through `Queued` and `Running` to `Finished`, skipping the steps that it does not need.
enum State {
    /// No target needs it. It is still looked up when its inputs are stored, if it had a link to keep current.
    Unneeded {
        is_linked: bool,
    },
    /// An input has no result yet.
    Waiting,
    /// Its key is known and not stored. It waits for the budget, or for another instance with the same key.
    Queued,
    Running,
    Finished(StageStatus),
}

#[derive(Clone)]
pub enum StageStatus {
    Ran,
    Cached,
    Failed(String),
    /// An input failed, or the run was interrupted first.
    Skipped,
}

enum Event {
    /// The stage no longer needs its reservation.
    Computed(NodeIndex),
    Ended(NodeIndex, JobOutcome),
    /// The process that held its key has released it.
    Unlocked(NodeIndex),
}

/// Light stages go first, since they unblock others soon; then those with the longest chain of consumers.
type Priority = (bool, Reverse<usize>, NodeIndex);

struct Task {
    monitor: StageMonitor,
    reservation: Option<Reservation>,
    in_worker: bool,
}

pub struct Scheduler<'a> {
    experiment: &'a mut Experiment,
    links: &'a mut ResultLinks,
    recorder: &'a mut RunRecorder,
    budget: Budget,
    slurm: Option<Arc<Slurm>>,
    /// The dispatched instances that are Slurm jobs.
    cluster_nodes: HashSet<NodeIndex>,
    states: Vec<State>,
    /// For each instance, how many of its inputs have no result.
    missing_inputs: Vec<usize>,
    /// For each instance, the length of the longest chain of its consumers.
    depths: Vec<usize>,
    queue: BTreeSet<Priority>,
    /// The instances that wait for each key. The first does the work.
    waiters: HashMap<Digest, Vec<NodeIndex>>,
    tasks: HashMap<NodeIndex, Task>,
    /// How many heavy stages are queued or running on this machine.
    heavy_count: usize,
    events: mpsc::UnboundedSender<Event>,
    stopping: watch::Sender<bool>,
    overall_bar: ProgressBar,
}

impl<'a> Scheduler<'a> {
    /// Runs what `needed` lacks, and keeps the links of `linked` current. Both have been looked up.
    /// Returns a status for each of `needed`, and whether the run was interrupted.
    pub fn run(
        experiment: &'a mut Experiment,
        links: &'a mut ResultLinks,
        recorder: &'a mut RunRecorder,
        budget: Budget,
        slurm: Option<Slurm>,
        needed: &[NodeIndex],
        linked: &[NodeIndex],
    ) -> Result<(Vec<StageStatus>, bool)> {
        let is_stored = |node: NodeIndex| experiment.is_stored(node);
        if needed.iter().all(|&node| is_stored(node)) {
            return Ok((vec![StageStatus::Cached; needed.len()], false));
        }
        links.invalidate_report()?;
        let graph = &experiment.graph;
        let mut states: Vec<_> =
            graph.iterate_nodes().map(|_| State::Unneeded { is_linked: false }).collect();
        linked.iter().for_each(|node| states[node.index()] = State::Unneeded { is_linked: true });
        needed.iter().for_each(|&node| {
            states[node.index()] =
                if is_stored(node) { State::Finished(StageStatus::Cached) } else { State::Waiting }
        });
        let missing_inputs = graph
            .iterate_nodes()
            .map(|node| graph.iterate_inputs(node).filter(|&input| !is_stored(input)).count())
            .collect();
        let mut depths = vec![0; states.len()];
        for &node in needed.iter().rev() {
            depths[node.index()] = graph
                .iterate_consumers(node)
                .map(|consumer| depths[consumer.index()] + 1)
                .max()
                .unwrap_or(0);
        }
        let overall_bar =
            create_overall_bar(needed.iter().filter(|&&node| !is_stored(node)).count());
        let (events, receiver) = mpsc::unbounded_channel();
        let (queue, waiters, tasks) = Default::default();
        let (slurm, stopping) = (slurm.map(Arc::new), watch::Sender::new(false));
        let mut scheduler = Self {
            experiment,
            links,
            recorder,
            budget,
            slurm,
            cluster_nodes: HashSet::new(),
            states,
            missing_inputs,
            depths,
            queue,
            waiters,
            tasks,
            heavy_count: 0,
            events,
            stopping,
            overall_bar,
        };

        // The pool that light stages share.
        rayon::ThreadPoolBuilder::new().num_threads(scheduler.budget.threads).build_global().ok();
        let runtime = super::create_runtime()?;
        let result = runtime.block_on(scheduler.run_event_loop(needed, receiver));
        runtime.shutdown_background();
        scheduler.overall_bar.finish_and_clear();
        // A report that was written during the run shows stages as running.
        result.and(scheduler.links.invalidate_report())?;
        let status = |node: &NodeIndex| match &scheduler.states[node.index()] {
            State::Finished(status) => status.clone(),
            _ => StageStatus::Skipped,
        };
        Ok((needed.iter().map(status).collect(), *scheduler.stopping.borrow()))
    }

    async fn run_event_loop(
        &mut self,
        needed: &[NodeIndex],
        mut receiver: mpsc::UnboundedReceiver<Event>,
    ) -> Result<()> {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut receive_signal =
            async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        let create_interval = |period| {
            let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            ticks
        };
        let (mut ticks, mut saves) =
            (create_interval(TICK_INTERVAL), create_interval(SAVE_INTERVAL));
        needed.iter().for_each(|&node| self.enqueue_node(node));
        let mut stopped_at: Option<Instant> = None;
        loop {
            match stopped_at {
                None => self.start_ready_nodes()?,
                // Only workers have checkpoints to write. Stages in this process get `STOP_TIMEOUT`, and then exit with it.
                Some(time)
                    if time.elapsed() > STOP_TIMEOUT
                        && !self.tasks.values().any(|task| task.in_worker) =>
                {
                    return Ok(());
                }
                Some(_) => {}
            }
            if self.tasks.is_empty() {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = receive_signal() => {
                    if stopped_at.replace(Instant::now()).is_some_and(|first| first.elapsed() > TICK_INTERVAL) {
                        return Ok(());
                    }
                    self.request_stop().await;
                }
                _ = ticks.tick() => {
                    self.tasks.values_mut().for_each(|task| task.monitor.refresh());
                    self.overall_bar.tick();
                }
                _ = saves.tick() => self.links.save_history(self.experiment),
                Some(event) = receiver.recv() => self.handle_event(event)?,
            }
        }
    }

    async fn request_stop(&mut self) {
        if self.stopping.send_replace(true) {
            return;
        }
        tracing::info!("stopping; press Ctrl-C again to stop without waiting for checkpoints");
        torna_stage::request_stop();
        if let Some(slurm) = &self.slurm {
            slurm.cancel_all().await;
        }
    }

    /// Queues `node` if it is needed and its key is known and not stored.
    fn enqueue_node(&mut self, node: NodeIndex) {
        let (State::Waiting, CacheStatus::Missing { key, reason }) =
            (&self.states[node.index()], self.experiment.get_cache_status(node))
        else {
            return;
        };
        self.states[node.index()] = State::Queued;
        let waiters = self.waiters.entry(*key).or_default();
        waiters.push(node);
        if waiters.len() == 1 {
            if let CacheMissReason::Damaged(damage) = reason {
                tracing::warn!(
                    "rebuilding {}, whose stored result is damaged: {damage}",
                    self.experiment.graph[node].id
                );
            }
            self.dispatch_node(node);
        }
    }

    fn dispatch_node(&mut self, node: NodeIndex) {
        if self.needs_cluster(node) {
            self.cluster_nodes.insert(node);
        }
        let is_heavy = self.is_heavy(node);
        self.heavy_count += usize::from(is_heavy);
        match self.slurm.clone().filter(|_| self.is_for_cluster(node)) {
            Some(slurm) => self.submit_to_slurm(node, slurm),
            None => drop(self.queue.insert((is_heavy, Reverse(self.depths[node.index()]), node))),
        }
    }

    /// Whether `node`, whose inputs are stored, is to be a Slurm job.
    fn needs_cluster(&mut self, node: NodeIndex) -> bool {
        let instance = &self.experiment.graph[node];
        let resources = &instance.variant.resources;
        let Some(slurm) = self.slurm.as_ref().filter(|_| !resources.local) else {
            return false;
        };
        instance.kind().resource_class != ResourceClass::Light
            || resources.has_request()
            || Job::new(self.experiment, node)
                .is_ok_and(|job| slurm.is_large_input(job.count_input_bytes()))
    }

    fn is_for_cluster(&self, node: NodeIndex) -> bool {
        self.cluster_nodes.contains(&node)
    }

    fn is_heavy(&self, node: NodeIndex) -> bool {
        matches!(
            self.experiment.graph[node].kind().resource_class,
            ResourceClass::Heavy | ResourceClass::Neural
        ) && !self.is_for_cluster(node)
    }

    fn start_ready_nodes(&mut self) -> Result<()> {
        let mut deferred = Vec::new();
        while !self.budget.is_exhausted()
            && deferred.len() < QUEUE_LOOKAHEAD
            && self.has_task_capacity()
        {
            let Some(next @ (_, _, node)) = self.queue.pop_first() else {
                break;
            };
            let instance = &self.experiment.graph[node];
            match self.budget.try_reserve(
                instance.stage.resolve_resource_class(),
                &instance.variant.resources,
                self.heavy_count,
            ) {
                Some(reservation) => self.start_locally(node, reservation)?,
                None => deferred.push(next),
            }
        }
        self.queue.extend(deferred);
        Ok(())
    }

    fn has_task_capacity(&self) -> bool {
        self.slurm.is_some() || self.tasks.len() < self.budget.threads + MAX_COMMITTING_COUNT
    }

    fn start_locally(&mut self, node: NodeIndex, reservation: Reservation) -> Result<()> {
        let job =
            Job { allocation: reservation.allocation.clone(), ..Job::new(self.experiment, node)? };
        let in_worker = self.is_heavy(node);
        let progress = (!in_worker).then(Progress::default);
        self.register_task(node, &job, progress.clone(), Some(reservation));
        match progress {
            None => self.spawn_task(node, local::run_in_worker(job, self.stopping.subscribe())),
            Some(progress) => {
                let events = self.events.clone();
                self.spawn_task(
                    node,
                    local::run_in_process(job, progress, move || {
                        drop(events.send(Event::Computed(node)))
                    }),
                );
            }
        }
        Ok(())
    }

    fn submit_to_slurm(&mut self, node: NodeIndex, slurm: Arc<Slurm>) {
        let job = Job::new(self.experiment, node)
            .expect("a queued instance has resolved its dependencies");
        let instance = &self.experiment.graph[node];
        let kind =
            Kind { resource_class: instance.stage.resolve_resource_class(), ..*instance.kind() };
        let resources = instance.variant.resources.clone();
        self.register_task(node, &job, None, None);
        self.spawn_task(node, async move { slurm.run_job(job, &kind, resources).await });
    }

    fn register_task(
        &mut self,
        node: NodeIndex,
        job: &Job,
        progress: Option<Progress>,
        reservation: Option<Reservation>,
    ) {
        let (in_worker, has_notes) = (
            self.is_heavy(node),
            self.experiment.graph[node].kind().resource_class != ResourceClass::External,
        );
        if in_worker {
            tracing::info!("start   {}", job.id);
        }
        self.states[node.index()] = State::Running;
        self.tasks.insert(
            node,
            Task {
                monitor: StageMonitor::new(&job.id, job.get_work_directory(), progress, has_notes),
                reservation,
                in_worker,
            },
        );
    }

    fn spawn_task(
        &self,
        node: NodeIndex,
        work: impl Future<Output = Result<JobOutcome>> + Send + 'static,
    ) {
        let events = self.events.clone();
        tokio::spawn(async move {
            let outcome =
                work.await.unwrap_or_else(|error| JobOutcome::Failed(format!("{error:#}")));
            let _ = events.send(Event::Ended(node, outcome));
        });
    }

    fn handle_event(&mut self, event: Event) -> Result<()> {
        let (Event::Computed(node) | Event::Ended(node, _) | Event::Unlocked(node)) = event;
        if let Some(reservation) =
            self.tasks.get_mut(&node).and_then(|task| task.reservation.take())
        {
            self.budget.release(reservation);
        }
        match event {
            Event::Computed(_) => {}
            Event::Ended(_, JobOutcome::Busy) => self.wait_for_lock(node),
            Event::Ended(_, outcome) => self.finish_task(node, outcome)?,
            Event::Unlocked(_) => {
                self.tasks.remove(&node);
                self.dispatch_node(node);
            }
        }
        Ok(())
    }

    /// Follows the process that holds the key, reserving nothing meanwhile.
    fn wait_for_lock(&mut self, node: NodeIndex) {
        self.heavy_count -= usize::from(self.is_heavy(node));
        let (id, events) = (&self.experiment.graph[node].id, self.events.clone());
        let work = self.tasks[&node].monitor.work.clone();
        tracing::info!("wait    {id}: another run is making it");
        self.tasks.insert(
            node,
            Task {
                monitor: StageMonitor::new(id, work.clone(), None, false),
                reservation: None,
                in_worker: false,
            },
        );
        tokio::spawn(async move {
            while work.is_locked() {
                tokio::time::sleep(TICK_INTERVAL / 2).await;
            }
            let _ = events.send(Event::Unlocked(node));
        });
    }

    fn finish_task(&mut self, node: NodeIndex, outcome: JobOutcome) -> Result<()> {
        self.heavy_count -= usize::from(self.is_heavy(node));
        let mut monitor = self.tasks.remove(&node).expect("only a running instance ends").monitor;
        let key =
            self.experiment.get_cache_status(node).get_key().expect("a running instance has a key");
        let waiters = self.waiters.remove(&key).unwrap_or_default();
        let failure = match &outcome {
            JobOutcome::Stored | JobOutcome::Reused => {
                self.experiment.forced.keys.remove(&key);
                for &waiter in &waiters {
                    self.experiment.forced.nodes.remove(&waiter);
                    self.experiment.lookup_node(waiter)?;
                }
                self.experiment
                    .get_cache_status(node)
                    .entry()
                    .is_none()
                    .then(|| "its result was altered as soon as it was stored".into())
            }
            JobOutcome::Failed(message) => Some(message.clone()),
            _ => Some("a signal stopped it; the same command resumes it".into()),
        };
        let id = &self.experiment.graph[node].id;
        if let Some(message) = failure {
            monitor.show_notes(&monitor.work.get_log_path());
            if !*self.stopping.borrow() {
                tracing::error!("{id} failed: {message}{}", monitor.format_log_tail());
                waiters.iter().for_each(|waiter| {
                    self.states[waiter.index()] =
                        State::Finished(StageStatus::Failed(message.clone()))
                });
                self.overall_bar.inc(waiters.len() as u64);
            }
            return Ok(());
        }
        let entry = self.experiment.get_cache_status(node).entry().expect("it is stored");
        monitor.show_notes(&entry.get_log_path());
        let has_run = matches!(outcome, JobOutcome::Stored);
        log_result(id, entry, has_run);
        // The notes of other classes include their warnings.
        if has_run && self.experiment.graph[node].kind().resource_class == ResourceClass::External {
            iterate_warnings(entry).for_each(|warning| tracing::warn!("{id}: {warning}"));
        }
        waiters.into_iter().try_for_each(|waiter| {
            self.mark_stored(
                waiter,
                if has_run && waiter == node { StageStatus::Ran } else { StageStatus::Cached },
            )
        })
    }

    /// Records that `node` is stored, and looks up each consumer that was waiting only for it, recursively.
    fn mark_stored(&mut self, node: NodeIndex, status: StageStatus) -> Result<()> {
        let mut stored = vec![(node, status)];
        while let Some((node, status)) = stored.pop() {
            self.links.link_result(self.experiment, node)?;
            if !matches!(self.states[node.index()], State::Unneeded { .. }) {
                self.states[node.index()] = State::Finished(status);
                self.overall_bar.inc(1);
            }
            for consumer in self.experiment.graph.iterate_consumers(node).collect::<Vec<_>>() {
                self.missing_inputs[consumer.index()] -= 1;
                if self.missing_inputs[consumer.index()] > 0
                    || matches!(self.states[consumer.index()], State::Unneeded { is_linked: false })
                {
                    continue;
                }
                self.experiment.lookup_node(consumer)?;
                if let State::Waiting = self.states[consumer.index()]
                    && let Some(key) = self.experiment.get_cache_status(consumer).get_key()
                {
                    self.recorder.add_key(key, &self.experiment.graph[consumer].id)?;
                }
                match self.experiment.get_cache_status(consumer) {
                    CacheStatus::Stored(_) => stored.push((consumer, StageStatus::Cached)),
                    _ => self.enqueue_node(consumer),
                }
            }
        }
        Ok(())
    }
}
