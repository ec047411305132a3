//! Sums one buffer of each of several devices, and leaves the sum in all of them.

use cubecl::server::ReduceOperation;
use torna_kernels::optimizer::accumulate;

use crate::Matrix;

/// Through the runtime's collectives, which on CUDA are NCCL's. The host does not wait.
pub fn all_reduce_on_devices(buffers: &[Matrix]) {
    let devices: Vec<_> = buffers.iter().map(|buffer| buffer.client.service_id().device).collect();
    for buffer in buffers {
        let (handle, element) = (buffer.handle.clone(), buffer.data_type.to_element());
        let mut client = buffer.client.clone();
        client.all_reduce(handle.clone(), handle, element, devices.clone(), ReduceOperation::Sum);
    }
    buffers.iter().for_each(|buffer| buffer.client.sync_collective());
}

/// Through main memory, in the order of `buffers`.
pub fn all_reduce_through_host(buffers: &[Matrix]) {
    let mut total = buffers[0].read_values();
    for buffer in &buffers[1..] {
        accumulate(&mut total, &[&buffer.read_values()]);
    }
    buffers.iter().for_each(|buffer| buffer.write_values(total.clone()));
}
