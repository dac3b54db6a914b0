//! `VARIANT`: a feature with some of what it is computed from swapped.

use rustc_hash::FxHashMap;

use super::{Checker, DefinitionId, related};
use crate::featureql::{
    Span,
    dag::{NodeId, Op},
    error::{Checked, Fault, code},
    syntax::{
        ast::{Expr, Name},
        format_expression,
    },
};

/// The swaps of one `VARIANT`, each with whether it was ever met.
#[derive(Default)]
pub(super) struct Variant {
    outer: usize,
    swaps: FxHashMap<DefinitionId, (NodeId, bool)>,
}

impl<'a> Checker<'a> {
    /// What the innermost `VARIANT` that names this definition puts in its place.
    pub(super) fn swapped(&mut self, id: DefinitionId) -> Option<NodeId> {
        let mut variant = self.at.variant;
        while variant != 0 {
            self.dag.work += 1;
            if let Some((node, met)) = self.variants[variant].swaps.get_mut(&id) {
                *met = true;
                return Some(*node);
            }
            variant = self.variants[variant].outer;
        }
        None
    }

    pub(super) fn variant(
        &mut self,
        target: &'a Expr,
        replaced: &[Name],
        with: &'a [Expr],
        span: Span,
    ) -> Checked<NodeId> {
        if replaced.len() != with.len() {
            let message = format!("REPLACING lists {}, but WITH lists {}", replaced.len(), with.len());
            return Err(Fault::new(code::SYNTAX, span, message, "give one replacement for each feature"));
        }
        let mut variant = Variant { outer: self.at.variant, ..Variant::default() };
        let (mut ids, mut arguments) = (Vec::new(), related::Replacements::default());
        for (name, replacement) in replaced.iter().zip(with) {
            let (id, original, node) = (self.resolve(name)?, self.value_of(name)?, self.expr(replacement)?);
            let ty = self.dag[original].ty.clone();
            let common =
                self.common_type(&[original, node], replacement.span, "a feature and its replacement")?;
            let is_literal = matches!(self.dag[node].op, Op::Literal(_));
            let node =
                if is_literal && common == ty { self.widen(node, &ty, replacement.span)? } else { node };
            let node = self.stand_in(original, node, &mut arguments);
            if variant.swaps.insert(id, (node, false)).is_some() {
                let message = format!("{} is replaced twice", name.key());
                return Err(Fault::new(code::DUPLICATE_NAME, name.span, message, "list it once"));
            }
            ids.push(id);
        }
        let (outer, own) = (self.at, self.variants.len());
        self.variants.push(variant);
        self.at.variant = own;
        let node = self.expr(target);
        self.at = outer;
        let node = node?;
        if let Some((name, _)) = replaced.iter().zip(ids).find(|(_, id)| !self.variants[own].swaps[id].1) {
            let message = format!("{} does not depend on {}", format_expression(target, None), name.key());
            return Err(Fault::new(
                code::MISPLACED,
                name.span,
                message,
                "replace a feature that it is computed from",
            ));
        }
        let stand_ins: Vec<NodeId> = arguments.keys().copied().collect();
        self.substitute(node, &stand_ins, &mut arguments, span)
    }

    /// An input's replacement has its value from the outer row, so it goes in last and a fresh input holds its
    /// place. Put in at once, it would be read from the children or the parent of any `RELATED` in the target.
    fn stand_in(&mut self, original: NodeId, value: NodeId, arguments: &mut related::Replacements) -> NodeId {
        let is_input = matches!(self.dag[original].op, Op::Input(_));
        let Some(label) = self.dag.labels.get(&original).filter(|_| is_input).cloned() else { return value };
        let (declared, given) = (&self.dag[original].ty, &self.dag[value].ty);
        let input = self.dag.input(if given.stored_like(declared) { declared } else { given }.clone());
        self.dag.labels.insert(input, label);
        arguments.insert(input, value);
        input
    }
}
