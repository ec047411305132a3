//! `${name}` substitution, within one cell of the grid.
//! Alone in a scalar a lookup keeps its type; lookups nest; `$${` is a literal `${`.

use std::collections::BTreeSet;

use super::node::Scalar;
use super::{Cell, Node, Spec, SpecResult, Value, find_nearest};

const MAX_LOOKUP_DEPTH: usize = 64;
const MAX_TEXT_BYTES: usize = 1 << 20;
/// Bounds the work of vars that each repeat the one before.
const MAX_STEP_COUNT: usize = 1_000_000;

pub struct Scope<'a> {
    pub spec: &'a Spec,
    cell: &'a Cell,
    /// The axes that were read though the cell has no value for them. Their baseline values were used.
    pub unassigned: BTreeSet<usize>,
    /// The vars that were read.
    pub vars_read: BTreeSet<usize>,
    depth: usize,
    step_count: usize,
}

impl<'a> Scope<'a> {
    pub fn new(spec: &'a Spec, cell: &'a Cell) -> Self {
        Self {
            spec,
            cell,
            unassigned: BTreeSet::new(),
            vars_read: BTreeSet::new(),
            depth: 0,
            step_count: 0,
        }
    }

    /// Substitutes into `node` if it is a scalar. What a list or mapping holds is resolved when it is reached.
    pub fn resolve(&mut self, node: &Node) -> SpecResult<Node> {
        self.step_count += 1;
        if self.step_count > MAX_STEP_COUNT {
            return Err(
                node.error(format!("this expands past the limit of {MAX_STEP_COUNT} values"))
            );
        }
        match &node.value {
            Value::Scalar(Scalar { text, literal: false, .. }) if text.contains("${") => Ok(self
                .run_nested(node, |scope| scope.expand_template(text, node))?
                .mark_root_override(node)),
            _ => Ok(node.clone()),
        }
    }

    /// Runs `operation` one lookup deeper, failing at `MAX_LOOKUP_DEPTH`, which also ends cycles.
    fn run_nested<T>(
        &mut self,
        node: &Node,
        operation: impl FnOnce(&mut Self) -> SpecResult<T>,
    ) -> SpecResult<T> {
        if self.depth == MAX_LOOKUP_DEPTH {
            return Err(node.error(format!(
                "this refers to itself in a cycle, or nests past the limit of {MAX_LOOKUP_DEPTH} lookups"
            )));
        }
        self.depth += 1;
        let result = operation(self);
        self.depth -= 1;
        result
    }

    fn expand_template(&mut self, template: &str, node: &Node) -> SpecResult<Node> {
        let (mut text, mut rest, mut prefix_source) = (String::new(), template, None);
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                text.extend([before, "${"]);
                rest = after;
                continue;
            }
            let is_first = rest.len() == template.len() && before.is_empty();
            text.push_str(before);
            rest = after;
            let found = self.parse_lookup(&mut rest, node)?;
            if is_first && rest.is_empty() {
                return Ok(Node {
                    use_site: Some(node.use_site.clone().unwrap_or_else(|| node.location.clone())),
                    ..found
                });
            }
            let piece = get_interpolated_text(&found, node)?;
            if text.is_empty() && !piece.is_empty() {
                prefix_source = Some(found.get_path_source().clone());
            }
            text.push_str(piece);
            if text.len() > MAX_TEXT_BYTES {
                return Err(
                    node.error(format!("this expands past the limit of {MAX_TEXT_BYTES} bytes"))
                );
            }
        }
        text.push_str(rest);
        Ok(Node {
            prefix_source,
            use_site: node.use_site.clone(),
            ..Node::literal(&text, true, node.location.clone())
        })
    }

    /// Reads the lookup at the start of `rest`, just after its `${`, and moves `rest` past its `}`.
    fn parse_lookup(&mut self, rest: &mut &str, node: &Node) -> SpecResult<Node> {
        let mut path = vec![String::new()];
        loop {
            let name = path.last_mut().expect("a path has a first name");
            if let Some(after) = rest.strip_prefix("${") {
                *rest = after;
                name.push_str(get_interpolated_text(
                    &self.run_nested(node, |scope| scope.parse_lookup(rest, node))?,
                    node,
                )?);
                continue;
            }
            let mut characters = rest.chars();
            let next = characters.next();
            *rest = characters.as_str();
            match next {
                Some('}') => return self.resolve_path(&path, node),
                Some('.') => path.push(String::new()),
                Some(character) => name.push(character),
                None => {
                    return Err(node
                        .error("this `${` is never closed")
                        .help("add the `}`, or write `$${` for a literal `${`"));
                }
            }
        }
    }

    fn resolve_path(&mut self, path: &[String], node: &Node) -> SpecResult<Node> {
        let root = self.find_variable(&path[0], node)?;
        let mut found = self.resolve(root)?;
        for (depth, name) in path.iter().enumerate().skip(1) {
            let Some(child) = found.child(name).cloned() else {
                let error = node.error(format!("`{}` has no `{name}`", path[..depth].join(".")));
                let Value::Map(mapping) = &found.value else {
                    return Err(error.with_related("it is defined here", &found.location));
                };
                return Err(match find_nearest(name, mapping.keys().map(String::as_str)) {
                    Some(nearest_name) => error
                        .with_related("defined here", &mapping[nearest_name].0)
                        .help(format!("`{nearest_name}` and `{name}` should be spelt alike")),
                    None => error
                        .with_related("it is defined here", &found.location)
                        .suggest(name, mapping.keys()),
                });
            };
            found = self.resolve(&child)?;
        }
        Ok(found)
    }

    fn find_variable(&mut self, name: &str, node: &Node) -> SpecResult<&'a Node> {
        let Spec { vars, grid, .. } = self.spec;
        if let Some((index, _, (_, var))) = vars.get_full(name) {
            self.vars_read.insert(index);
            return Ok(var);
        }
        let Some((index, _, axis)) = grid.axes.get_full(name) else {
            let list_names = || vars.keys().chain(grid.axes.keys());
            let error =
                node.error(format!("there is no var or axis `{name}`")).suggest(name, list_names());
            let nearest_name = find_nearest(name, list_names().map(String::as_str));
            let defined = nearest_name.map(|nearest_name| {
                vars.get(nearest_name)
                    .map_or_else(|| &grid.axes[nearest_name].location, |(location, _)| location)
            });
            return Err(defined
                .into_iter()
                .fold(error, |error, location| error.with_related("the nearest name", location)));
        };
        if self.cell[index].is_none() {
            self.unassigned.insert(index);
        }
        Ok(&axis.values[self.cell[index].unwrap_or(0)])
    }
}

/// The text of a value that is to be part of the longer text `template`.
fn get_interpolated_text<'n>(found: &'n Node, template: &Node) -> SpecResult<&'n str> {
    let at_use_site = || Node { use_site: Some(template.location.clone()), ..found.clone() };
    found.text().ok_or_else(|| {
        at_use_site().unexpected("this value", "text or a number, to be part of a longer text")
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::spec::{SourceLocation, yaml};

    fn substitute(template: &str) -> SpecResult<Node> {
        let location = SourceLocation::argument("test", "");
        let vars = "{a: x, n: 1, x: {x: deep, 1: [p, q]}, empty: '', none: null, loop: '${loop}', twice: '${a}${a}'}";
        let spec = Spec {
            vars: (*yaml::parse(vars, &location)?.entries("vars")?).clone(),
            ..Spec::default()
        };
        let node = Node::new(
            Value::Scalar(Scalar { text: template.into(), quoted: false, literal: false }),
            location,
        );
        Scope::new(&spec, &Vec::new()).resolve(&node)
    }

    #[test]
    fn lookups_nest_and_escape() {
        for (template, text) in [
            ("${x.${a}}", "deep"),
            ("${${a}.${n}.1}!", "q!"),
            ("$${a} ${twice}", "${a} xx"),
            ("$a {b}", "$a {b}"),
        ] {
            assert_eq!(substitute(template).unwrap().text(), Some(text));
        }
        assert!(substitute("${loop}").unwrap_err().message.contains("cycle"));
        assert!(substitute(&"${".repeat(100_000)).unwrap_err().message.contains("limit"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_template_gives_a_value_or_an_error(template in r"(\$\{|\$|\{|\}|\.|a|x|n|1|empty|none|loop|twice|é|\PC){0,12}") {
            if let Err(error) = substitute(&template) {
                prop_assert!(error.to_string().contains("-->"));
            }
        }

        #[test]
        fn escaped_text_comes_back_as_it_was(text in r"(\$\{|\{|\}|\.|a|é| ){0,12}") {
            let escaped = substitute(&text.replace("${", "$${")).unwrap();
            prop_assert_eq!(escaped.text(), Some(text.as_str()));
        }

        #[test]
        fn any_yaml_gives_a_value_or_an_error(text in r"(\n|  |: |- |\[|\]|\{|\}|,|&a |\*a|<<|'|\||#|a|\$|---|é|\t|\? ){0,16}") {
            let start = SourceLocation::from_source(crate::spec::Source { name: "f".into(), text: text.clone(), directory: "/".into(), kind: crate::spec::SourceKind::File });
            if let Err(error) = yaml::parse(&text, &start) {
                prop_assert!(error.to_string().contains("--> f:"));
            }
        }
    }
}
