//! References to stages: `STAGE[.PART]...[@AXIS=VALUE]...`.
//! `@axis=value` pins an axis, and `@axis=*` gathers all its values.

use super::{Node, Spec, SpecResult};

#[derive(Clone, Debug)]
pub struct Reference {
    /// The stage's index in the spec.
    pub stage: usize,
    pub parts: Vec<String>,
    /// Each pinned axis with its value.
    pub pins: Vec<(usize, usize)>,
    /// The gathered axes, in the grid's order.
    pub gathers: Vec<usize>,
    pub node: Node,
}

impl Reference {
    /// Reads `node`, which is already substituted.
    pub fn parse(node: &Node, spec: &Spec) -> SpecResult<Self> {
        let text = node.text().ok_or_else(|| node.unexpected("this", "the name of a stage"))?;
        let mut terms = text.split('@');
        let head = terms.next().unwrap_or_default();
        let mut names = head.split('.');
        let name = names.next().unwrap_or_default();
        let stage = spec.stages.get_index_of(name).ok_or_else(|| match head.contains('/') {
            true => node.error(format!("there is no stage `{head}`")).help("this field takes a stage, not a path: bring the path in with a `read` or `file` stage"),
            false => node.error(format!("there is no stage `{name}`")).suggest(name, spec.stages.keys()),
        })?;
        let mut reference = Self {
            stage,
            parts: names.map(Into::into).collect(),
            pins: Vec::new(),
            gathers: Vec::new(),
            node: node.clone(),
        };
        for term in terms {
            let syntax_error = || {
                node.error(format!("`@{term}` needs a value"))
                    .help("a reference is STAGE[.PART]...[@AXIS=VALUE]..., where VALUE may be `*`")
            };
            let (name, label) = term.split_once('=').ok_or_else(syntax_error)?;
            let axis = spec.grid.axis(name, node)?;
            if reference.fixes(axis) {
                return Err(node.error(format!("the axis `{name}` is given twice")));
            }
            match label {
                "*" => reference.gathers.push(axis),
                label => reference.pins.push((axis, spec.grid.value(axis, label, node)?)),
            }
        }
        reference.gathers.sort();
        Ok(reference)
    }

    /// Whether it pins or gathers `axis`, so that the stage that holds it doesn't inherit that axis.
    pub fn fixes(&self, axis: usize) -> bool {
        self.gathers.contains(&axis) || self.pin(axis).is_some()
    }

    pub fn pin(&self, axis: usize) -> Option<usize> {
        self.pins.iter().find(|(pinned, _)| *pinned == axis).map(|(_, value)| *value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::spec::{Axis, SourceLocation, yaml};

    fn build_spec() -> Spec {
        let location = SourceLocation::argument("test", "");
        let mut spec = Spec::default();
        spec.stages
            .insert("s".into(), (location.clone(), Node::literal("", false, location.clone())));
        for (name, values) in [("a", "[1, 0.5, x=y]"), ("b", "{é: 1, p.q: 2}")] {
            spec.grid.axes.insert(
                name.into(),
                Axis::new(name, &location, &yaml::parse(values, &location).unwrap()).unwrap(),
            );
        }
        spec
    }

    fn parse(text: &str, spec: &Spec) -> SpecResult<Reference> {
        Reference::parse(&Node::literal(text, true, SourceLocation::argument("test", text)), spec)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_gives_a_reference_or_an_error(text in r"s?(@|=|\*|\.|a|b|s|1|é|@a=|@b=|\PC){0,8}") {
            match parse(&text, &build_spec()) {
                Ok(reference) => prop_assert_eq!(reference.pins.len() + reference.gathers.len(), text.matches('@').count()),
                Err(error) => prop_assert!(error.to_string().contains("-->")),
            }
        }

        #[test]
        fn an_id_is_a_reference_to_its_own_cell(a in proptest::option::of(0..3usize), b in proptest::option::of(0..2usize)) {
            let spec = build_spec();
            let reference = parse(&spec.grid.id("s", &vec![a, b]), &spec).unwrap();
            prop_assert_eq!((reference.pin(0), reference.pin(1)), (a, b));
        }
    }
}
