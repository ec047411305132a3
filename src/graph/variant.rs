//! A stage as resolved in one cell of the axes that it uses itself: its kind, checked fields and resources.
//! Instances that differ only through their ancestors share a variant.

use std::rc::Rc;
use std::sync::LazyLock;

use torna_stage::ValidationError;

use crate::spec::registry::{self, RegisteredKind};
use crate::spec::{
    Cell, FieldSchema, Fields, InputSlot, Node, Param, Reference, Resources, Scope, Spec,
    SpecError, SpecResult, Value,
};

static RESOURCES: LazyLock<FieldSchema> =
    LazyLock::new(|| FieldSchema::of(&torna_stage::generate_schema::<Resources>()));

#[derive(Clone)]
pub struct Variant {
    /// The stage's index in the spec.
    pub stage: usize,
    pub kind: &'static RegisteredKind,
    pub params: Param,
    pub slots: Rc<[InputSlot]>,
    pub resources: Resources,
    /// The stage whose reference was removed from `slots` because an override gave the paths their own root.
    pub dropped_root: Option<usize>,
    cell: Cell,
}

impl Variant {
    pub fn read(stage: usize, cell: &Cell, scope: &mut Scope) -> SpecResult<Self> {
        let (name, (location, written)) =
            scope.spec.stages.get_index(stage).expect("the stage is in the spec");
        let node = Node { location: location.clone(), ..scope.resolve(written)? };
        let entries = node.entries(&format!("the stage `{name}`"))?;
        let kind = read_kind(name, &node, scope)?;
        let mut fields = Fields::new(scope);
        let mut params = fields.read_struct(
            &entries,
            &node,
            kind.fields(),
            kind.kind.name,
            &["kind", "resources"],
        )?;
        let resources = node
            .child("resources")
            .map(|node| fields.read_into(node, &RESOURCES, "resources"))
            .transpose()?;
        let Fields { mut slots, paths, .. } = fields;
        let dropped_root = resolve_path_root(&mut params, &mut slots, &paths)?;
        Ok(Self {
            stage,
            kind,
            params,
            slots: slots.into(),
            resources: resources.unwrap_or_default(),
            dropped_root,
            cell: cell.clone(),
        })
    }

    pub fn iterate_references(&self) -> impl Iterator<Item = &Reference> {
        self.slots.iter().flat_map(|slot| slot.references.iter().map(|(_, reference)| reference))
    }

    /// Locates `error`, of the instance `id`, at its field.
    pub fn locate_error(&self, spec: &Spec, id: &str, error: &ValidationError) -> SpecError {
        let node = self.find_field_node(spec, &error.field);
        let located = node.error(format!("in `{id}`: {}", error.message));
        error.help.iter().fold(located, |located, help| located.help(help))
    }

    /// The value of the field at the dotted `path`, or of its nearest ancestor that the spec writes.
    pub fn find_field_node(&self, spec: &Spec, path: &str) -> Node {
        let (location, written) = &spec.stages[self.stage];
        let mut scope = Scope::new(spec, &self.cell);
        let mut node = Node {
            location: location.clone(),
            ..scope.resolve(written).unwrap_or_else(|_| written.clone())
        };
        for name in path.split('.') {
            let find_item = || node.items().iter().find(|item| item.text() == Some(name));
            let Some(child) = node.child(name).or_else(find_item) else {
                break;
            };
            node = scope.resolve(child).unwrap_or_else(|_| child.clone());
        }
        node
    }
}

/// `from` roots a stage's paths in another stage's result, unless an override has given them their own
/// root. In that case this removes the reference, and returns the index of the stage that it named.
fn resolve_path_root(
    params: &mut Param,
    slots: &mut [InputSlot],
    paths: &[Node],
) -> SpecResult<Option<usize>> {
    let Some(root) = slots.iter_mut().find(|slot| slot.field == "from") else {
        return Ok(None);
    };
    if !paths.is_empty() && paths.iter().all(Node::is_new_root) {
        if let Param::Map(params) = params {
            params.retain(|(name, _)| *name != root.field);
        }
        return Ok(root.references.pop().map(|(_, reference)| reference.stage));
    }
    let has_own_root =
        |path: &&Node| path.is_new_root() || path.text().is_some_and(|text| text.starts_with("~/"));
    match paths.iter().find(has_own_root) {
        Some(path) => Err(path
            .error(format!("this path leaves the result that `{}` roots it in", root.field))
            .help(format!("make it relative to that result, or remove `{}`", root.field))),
        None => Ok(None),
    }
}

fn read_kind(stage: &str, node: &Node, scope: &mut Scope) -> SpecResult<&'static RegisteredKind> {
    let Some(written) = node.child("kind") else {
        let error = node
            .error(format!("the stage `{stage}` needs a `kind`"))
            .help("`torna stages` lists the kinds");
        let Value::Map(entries) = &node.value else {
            return Err(error);
        };
        let misspelling = crate::spec::find_nearest("kind", entries.keys().map(String::as_str));
        return Err(misspelling.map_or(error, |misspelling| {
            entries[misspelling]
                .0
                .error(format!("the stage `{stage}` has `{misspelling}` but no `kind`"))
                .help("did you mean `kind`?")
        }));
    };
    let kind = scope.resolve(written)?;
    let name = kind.text().ok_or_else(|| kind.unexpected("`kind`", "the name of a stage kind"))?;
    registry::find(name).ok_or_else(|| {
        kind.error(format!("there is no stage kind `{name}`")).suggest(name, registry::names())
    })
}
