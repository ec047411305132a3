//! Orders the instances so that each follows its inputs, and rejects cycles between them.
//! Stages may read each other in a cycle, as the rounds of back-translation do, if no instance does.

use std::collections::HashMap;

use itertools::Itertools;

use super::expand::{Expansion, list_referenced_cells};
use crate::spec::{Cell, Reference, Spec, SpecError, SpecResult};

/// Counts each member of a gather.
pub const MAX_EDGE_COUNT: usize = 1_000_000;

/// A stage's index, and one of its cells.
pub type InstanceId = (usize, Cell);

/// An instance on the path of the depth-first search.
struct Frame<'a> {
    id: InstanceId,
    /// The inputs that remain, last first.
    inputs: Vec<(InstanceId, &'a Reference)>,
    /// The reference by which the previous frame reads it.
    reference: Option<&'a Reference>,
}

pub fn create_edge_count_error(spec: &Spec, stage: usize) -> SpecError {
    spec.stages[stage].0.error(format!(
        "here the spec exceeds the limit of {MAX_EDGE_COUNT} references between instances"
    ))
}

impl Expansion {
    /// Every instance, in topological order, and otherwise in the order of the stages and the grid.
    pub fn sort_instances(&self, spec: &Spec) -> SpecResult<Vec<InstanceId>> {
        let list_instances =
            |&stage: &usize| self.stages[stage].cells.iter().map(move |cell| (stage, cell.clone()));
        let instances = self.order.iter().flat_map(list_instances);
        if self.cyclic_stages.is_empty() {
            return Ok(instances.collect());
        }
        // Whether each visited instance is ordered. Those that are not are on `path`.
        let mut is_ordered = HashMap::new();
        let (mut order, mut path, mut edge_count) = (Vec::new(), Vec::<Frame>::new(), 0);
        for root in instances {
            let mut next = Some((root, None));
            while let Some((id, reference)) = next.take().or_else(|| {
                while let Some(frame) = path.pop_if(|frame| frame.inputs.is_empty()) {
                    is_ordered.insert(frame.id.clone(), true);
                    order.push(frame.id);
                }
                path.last_mut()?.inputs.pop().map(|(id, reference)| (id, Some(reference)))
            }) {
                match is_ordered.get(&id) {
                    Some(true) => {}
                    Some(false) => return Err(create_cycle_error(spec, &path, &id, reference)),
                    None => {
                        let inputs = self.list_inputs(spec, &id)?;
                        edge_count += inputs.len();
                        if edge_count > MAX_EDGE_COUNT {
                            return Err(create_edge_count_error(spec, id.0));
                        }
                        is_ordered.insert(id.clone(), false);
                        path.push(Frame { id, inputs, reference });
                    }
                }
            }
        }
        Ok(order)
    }

    /// The instances that one reads, last first.
    fn list_inputs(
        &self,
        spec: &Spec,
        (stage, cell): &InstanceId,
    ) -> SpecResult<Vec<(InstanceId, &Reference)>> {
        let variant = self.stages[*stage].get_variant(cell).expect("every cell has a variant");
        let mut inputs = Vec::new();
        for slot in variant.slots.iter() {
            for (_, reference) in &slot.references {
                let axes = &self.stages[reference.stage].axes;
                let cells = list_referenced_cells(spec, axes, reference, slot.count, cell)?;
                inputs.extend(cells.into_iter().map(|cell| ((reference.stage, cell), reference)));
            }
        }
        inputs.reverse();
        Ok(inputs)
    }
}

/// The error that the last instance of `path` reads `start`, which is on it, by `closing_reference`.
fn create_cycle_error(
    spec: &Spec,
    path: &[Frame],
    start: &InstanceId,
    closing_reference: Option<&Reference>,
) -> SpecError {
    let cycle = path.iter().skip_while(|frame| frame.id != *start).collect_vec();
    let format_id = |(stage, cell): &InstanceId| {
        spec.grid.id(spec.stages.get_index(*stage).map_or("", |(name, _)| name), cell)
    };
    let ids = cycle.iter().map(|frame| &frame.id).chain([start]).map(format_id).join(" -> ");
    // A reference that an axis supplies is the likeliest to be wrong.
    let references = cycle[1..].iter().filter_map(|frame| frame.reference).chain(closing_reference);
    let reference = references.min_by_key(|reference| reference.node.use_site.is_none());
    let error = (reference.expect("an edge comes from a reference").node)
        .error(format!("these stages read each other in a cycle: {ids}"));
    if start.1.iter().any(Option::is_some) {
        error.help("to iterate, pin the reference to an earlier value of an axis, as in `student@round=first`")
    } else {
        error
    }
}
