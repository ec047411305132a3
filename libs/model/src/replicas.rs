//! One copy of a model on each device, and the distribution of work among them.

use std::sync::Mutex;

use crate::Compute;

pub struct Replicas<M> {
    pub models: Vec<M>,
    pub compute: Compute,
}

impl<M: Sync> Replicas<M> {
    /// Calls `load` for each device of `compute`. The last call gets `source` itself, not a clone.
    pub fn load<S: Clone>(source: S, compute: Compute, load: impl Fn(S, Compute) -> M) -> Self {
        let sources = std::iter::repeat_n(source, compute.device_count);
        let models = sources.zip(compute.list_devices()).map(|(source, on)| load(source, on));
        Self { models: models.collect(), compute }
    }

    pub fn try_load(
        compute: Compute,
        load: impl Fn(Compute) -> anyhow::Result<M>,
    ) -> anyhow::Result<Self> {
        Ok(Self { models: compute.list_devices().map(load).collect::<Result<_, _>>()?, compute })
    }

    /// As [`Compute::map_items`]. With several devices, each takes the next item when it is free.
    pub fn map_items<T: Send, U: Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(&M, T) -> U + Sync + Send,
    ) -> Vec<U> {
        if let [model] = &self.models[..] {
            return self.compute.map_items(items, |item| work(model, item));
        }
        let queue = Mutex::new(items.into_iter().enumerate());
        let take_next = || queue.lock().expect("taking an item does not panic").next();
        collect_in_order(map_on_threads(&self.models, |_, model| {
            std::iter::from_fn(take_next).map(|(index, item)| (index, work(model, item))).collect()
        }))
    }
}

/// Gives each replica a thread, since one thread can't launch kernels fast enough for several GPUs.
pub fn map_on_threads<M: Sync, U: Send>(
    replicas: &[M],
    work: impl Fn(usize, &M) -> U + Sync,
) -> Vec<U> {
    if let [only] = replicas {
        return vec![work(0, only)];
    }
    std::thread::scope(|scope| {
        let work = &work;
        let spawn = |(index, replica)| scope.spawn(move || work(index, replica));
        let threads: Vec<_> = replicas.iter().enumerate().map(spawn).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// The results of all threads, in the order of their indices.
pub fn collect_in_order<U>(by_thread: Vec<Vec<(usize, U)>>) -> Vec<U> {
    let mut results: Vec<_> = by_thread.into_iter().flatten().collect();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
