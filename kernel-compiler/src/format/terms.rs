//! Writes a format's formula as a sum of terms, each a float factor times an integer.

use super::Block;
use super::wholes::{Bounds, product, wholes};
use crate::ir::{Function, NodeId, Op};
use crate::limits;

/// How a format that counts as integer takes part in a product.
pub(crate) struct Terms {
    /// Those with codes come first, and otherwise they are in the order written.
    pub(crate) terms: Vec<Term>,
    /// The elements along which no factor changes.
    pub(crate) run: usize,
    /// The elements along which no multiplier changes either, if microkernels can take those.
    pub(crate) part: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct Term {
    pub(crate) factor: NodeId,
    /// The product of the next two.
    pub(crate) integer: NodeId,
    /// What varies along the last axis, and the rest.
    pub(crate) code: Option<NodeId>,
    pub(crate) multiplier: Option<NodeId>,
}

/// A product, before its parts are multiplied out.
#[derive(Clone, Default)]
struct Monomial {
    factor: Option<NodeId>,
    integers: Vec<NodeId>,
}

struct Expansion<'a> {
    block: &'a mut Block,
    wholes: Vec<Option<Bounds>>,
    /// How many more nodes may be visited: a graph is far smaller than its tree.
    fuel: usize,
}

/// `None` if the format counts as float. It adds nodes to the body.
pub(crate) fn find(block: &mut Block) -> Option<Terms> {
    let (value, known) = (block.value, wholes(&block.body, &block.fields, &block.lens));
    let mut expansion = Expansion { block, wholes: known, fuel: limits::MAX_FORMAT_OPERATIONS };
    let monomials = expansion.expand(value)?;
    let mut terms =
        monomials.into_iter().map(|own| expansion.term(own)).collect::<Option<Vec<_>>>()?;
    terms.sort_by_key(|term| term.code.is_none());
    let run = Some(block.run_of(terms.iter().map(|term| term.factor))).filter(|&run| run > 1)?;
    Some(Terms { part: part(block, &terms, run), terms, run })
}

fn part(block: &Block, terms: &[Term], run: usize) -> Option<usize> {
    let wholes = wholes(&block.body, &block.fields, &block.lens);
    let size = |id: NodeId| wholes[id.0].map(|(low, high)| high.max(-low));
    let (low, high) = wholes[terms[0].code?.0]?;
    let suits = match terms {
        [_] => true,
        [_, second] => second.code.is_none() && size(second.integer)? <= i16::MAX.into(),
        _ => false,
    };
    let greatest_sum = terms.iter().map(|term| size(term.integer)).max()?? * 255 * run as i64;
    let shared = block
        .run_of(terms.iter().flat_map(|term| term.multiplier.into_iter().chain([term.factor])));
    let fits = high - low <= 255
        && low.abs() < 1 << 14
        && greatest_sum <= i32::MAX.into()
        && block.lens[block.last_axis().0].is_multiple_of(4);
    [32, 16, 8, 4].into_iter().find(|&len| shared.is_multiple_of(len)).filter(|_| suits && fits)
}

impl Expansion<'_> {
    fn times(&mut self, nodes: impl IntoIterator<Item = NodeId>) -> Option<NodeId> {
        nodes.into_iter().reduce(|a, b| self.block.body.apply(Function::Mul, &[a, b]))
    }

    fn or_one(&mut self, node: Option<NodeId>) -> NodeId {
        node.unwrap_or_else(|| self.block.body.number(1.0))
    }

    /// The terms of a node, with a function applied to each factor.
    fn applied(
        &mut self,
        id: NodeId,
        function: Function,
        rest: &[NodeId],
    ) -> Option<Vec<Monomial>> {
        let mut monomials = self.expand(id)?;
        for monomial in &mut monomials {
            let factor = self.or_one(monomial.factor);
            monomial.factor = Some(self.block.body.apply(function, &[&[factor], rest].concat()));
        }
        Some(monomials)
    }

    fn expand(&mut self, id: NodeId) -> Option<Vec<Monomial>> {
        self.fuel = self.fuel.checked_sub(1)?;
        let is_sum = self.block.is_fine(id);
        let op = self.block.body.op(id).clone();
        let monomials = match (&op, op.arguments()) {
            (Op::Apply(Function::Mul, _), &[a, b]) => {
                let (left, right) = (self.expand(a)?, self.expand(b)?);
                let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
                let times = |(a, b): (&Monomial, &Monomial)| Monomial {
                    factor: self.times(a.factor.into_iter().chain(b.factor)),
                    integers: [&a.integers[..], &b.integers].concat(),
                };
                pairs.map(times).collect()
            }
            _ if self.wholes[id.0].is_some() => vec![Monomial { factor: None, integers: vec![id] }],
            (Op::Apply(Function::Neg, _), &[a]) => self.applied(a, Function::Neg, &[])?,
            (Op::Apply(Function::Div, _), &[a, b]) => self.applied(a, Function::Div, &[b])?,
            (Op::Apply(Function::Add, _), &[a, b]) if is_sum => {
                [self.expand(a)?, self.expand(b)?].concat()
            }
            (Op::Apply(Function::Sub, _), &[a, b]) if is_sum => {
                [self.expand(a)?, self.applied(b, Function::Neg, &[])?].concat()
            }
            _ => vec![Monomial { factor: Some(id), integers: Vec::new() }],
        };
        Some(monomials).filter(|monomials| monomials.len() <= limits::MAX_TERMS)
    }

    /// A multiplier that would take the integer past 16 bits joins the factor.
    fn term(&mut self, Monomial { mut factor, integers }: Monomial) -> Option<Term> {
        let fits = |(low, high): Bounds| {
            low >= 0 && high <= u16::MAX.into() || low >= i16::MIN.into() && high <= i16::MAX.into()
        };
        let (codes, others): (Vec<_>, Vec<_>) =
            integers.into_iter().partition(|&id| self.block.is_fine(id));
        let (mut bounds, mut multipliers) = ((1, 1), Vec::new());
        for id in &codes {
            bounds = Some(product(bounds, self.wholes[id.0]?)).filter(|&bounds| fits(bounds))?;
        }
        for id in others {
            match self.wholes[id.0].map(|own| product(bounds, own)).filter(|&bounds| fits(bounds)) {
                Some(wider) => (bounds, _) = (wider, multipliers.push(id)),
                None => factor = self.times(factor.into_iter().chain([id])),
            }
        }
        let code = self.times(codes);
        let (integer, multiplier) =
            (self.times(code.into_iter().chain(multipliers.clone())), self.times(multipliers));
        Some(Term { factor: self.or_one(factor), integer: self.or_one(integer), code, multiplier })
    }
}
