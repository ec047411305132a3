//! Follows the [`InputRole`]s that kinds declare through the graph.

use torna_stage::{InputRole, SelectionData, Type};

use super::{Edge, Graph, Variant};

impl Variant {
    /// The role that its kind declares for the input `field`.
    pub fn find_input_role(&self, field: &str) -> Option<InputRole> {
        let mut roles = self.kind.kind.input_roles.iter();
        roles.find(|(name, _)| *name == field).map(|&(_, role)| role)
    }
}

impl Edge {
    pub fn is_corpus(&self) -> bool {
        matches!(self.shape.ty, Type::Text | Type::Parallel)
    }
}

impl Graph {
    /// `edge` if it reads a corpus, and otherwise the corpora that its producer reads.
    fn list_corpus_edges<'a>(&'a self, edge: &'a Edge) -> Vec<&'a Edge> {
        if edge.is_corpus() {
            return vec![edge];
        }
        self[edge.from].inputs.iter().flatten().filter(|edge| edge.is_corpus()).collect()
    }

    /// Adds to each of `inputs` the texts that were selected on upstream of it. Returns all of those,
    /// and the ones that `variant` itself selects on.
    pub(super) fn propagate_selection_data(
        &self,
        variant: &Variant,
        inputs: &mut [Vec<Edge>],
    ) -> Vec<SelectionData> {
        let mut all_data = Vec::new();
        let mut insert = |data: SelectionData| {
            if !all_data.contains(&data) {
                all_data.push(data);
            }
        };
        for (slot, edges) in variant.slots.iter().zip(inputs) {
            if variant.find_input_role(&slot.field) == Some(InputRole::Selection) {
                let parameter = format!("{}.{}", variant.kind.kind.name, slot.field);
                for Edge { name, shape, .. } in
                    edges.iter().flat_map(|edge| self.list_corpus_edges(edge))
                {
                    let sides = match shape.ty {
                        Type::Parallel => shape.parts.values().collect(),
                        _ => vec![shape],
                    };
                    for side in sides {
                        insert(SelectionData::new(parameter.clone(), name, side));
                    }
                }
            }
            for edge in edges {
                let upstream = &self[edge.from].selection_data;
                if !upstream.is_empty() {
                    upstream.iter().cloned().for_each(&mut insert);
                    edge.shape = SelectionData::add_to_schema(upstream, edge.shape.clone());
                }
            }
        }
        all_data
    }
}
