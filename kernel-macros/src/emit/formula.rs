//! Writes positions, lengths and the values of `else` as functions of the runtime's `Scope`.

use super::data::{nodes, option, same};
use super::sweep::{computation, constant, value};
use super::word;
use crate::check::Checked;
use crate::ir::{Body, Function, NodeId, Op, snake_case};
use crate::limits;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use std::collections::BTreeSet;

pub(super) fn name(id: NodeId) -> syn::Ident {
    format_ident!("FORMULA{}", id.0)
}

/// A constant for each formula of a kernel.
pub(super) fn formulas(checked: &Checked<'_>) -> TokenStream {
    let body = &checked.body;
    let of_loads =
        body.ops().filter(|(_, op)| matches!(op, Op::Load(_))).flat_map(|(_, op)| op.formulas());
    let roots: BTreeSet<_> = of_loads.chain(checked.lengths.iter().flatten().copied()).collect();
    let formula = |id: NodeId| {
        let (name, block) = (name(id), block(checked, &[id], |values| quote!(#(#values)*)));
        let (axes, lens, attributes, inputs, is_linear) = (
            same(body.axes(id)),
            same(body.lens_of(id)),
            body.attributes_of(id),
            body.inputs_of(&[id]),
            body.is_linear(id),
        );
        let alone = (!is_linear).then(|| body.formula_alone(id)).flatten();
        let alone = alone.filter(|alone| alone.len() <= limits::FORMULA_NODES);
        let nodes = alone.map_or(quote!(&[]), |alone| nodes(&alone, |_| false));
        quote!(const #name: &Formula = &Formula { function: |s| #block, axes: #axes, lens: #lens, attributes: #attributes, inputs: #inputs, is_linear: #is_linear, nodes: #nodes };)
    };
    roots.into_iter().map(formula).collect()
}

/// The nodes that must have values before one is computed. A reduction computes its own.
fn inputs(body: &Body, id: NodeId) -> Vec<NodeId> {
    match body.op(id) {
        Op::Reduce(..) => Vec::new(),
        op @ Op::Load(_) => op.formulas(),
        op => op.arguments().to_vec(),
    }
}

fn block(
    checked: &Checked<'_>,
    roots: &[NodeId],
    finish: impl Fn(Vec<syn::Ident>) -> TokenStream,
) -> TokenStream {
    let (mut needed, mut pending) = (BTreeSet::new(), roots.to_vec());
    while let Some(id) = pending.pop() {
        pending.extend(needed.insert(id).then(|| inputs(&checked.body, id)).into_iter().flatten());
    }
    let (names, values) =
        (needed.iter().copied().map(value), needed.iter().map(|&id| expression(checked, id)));
    let result = finish(roots.iter().copied().map(value).collect());
    quote!({ #(let #names = #values;)* #result })
}

fn expression(checked: &Checked<'_>, id: NodeId) -> TokenStream {
    use Function::*;
    let op = checked.body.op(id);
    let arguments: Vec<_> = op.arguments().iter().copied().map(value).collect();
    // The function as a tile computes it, on one lane.
    let lanewise = || {
        let (count, places, computed) = (arguments.len(), 0..arguments.len(), computation(op));
        quote! {
            fn f<W: Work>(lanes: [W; #count]) -> W {
                type S = Scalar;
                let s = Scalar;
                #(let #arguments = lanes[#places].splat(s);)*
                (#computed).first()
            }
        }
    };
    match (op, &arguments[..]) {
        (Op::Constant(number), _) => {
            let number = constant(*number);
            quote!(s.constant(#number))
        }
        (Op::Attribute(attribute), _) => same(format_args!(
            "s.attribute({}, AttributeKind::{:?})",
            attribute.0, checked.signature.attributes[*attribute].kind
        )),
        (Op::Len(axis), _) => same(format_args!("s.len({axis:?})")),
        (Op::Index(axis), _) => same(format_args!("s.index({axis:?})")),
        (Op::Checked(..), [value]) => quote!(#value),
        (Op::Load(access), _) => {
            let positions = access.picks.iter().map(|pick| value(pick.position));
            let Some(operand) = access.operand.map(same) else {
                let axes = access.picks.iter().map(|pick| same(pick.axis));
                return positions.zip(axes).fold(
                    quote!(Exact::Whole(1)),
                    |all, (position, axis)| quote!(s.min(#all, s.test(#axis, #position, false))),
                );
            };
            let (axes, otherwise) = (
                access.picks.iter().filter_map(|pick| pick.axis).map(same),
                option(access.otherwise.map(value)),
            );
            quote!(s.load(#operand, &[#((#axes, #positions)),*], #otherwise))
        }
        (Op::Reduce(kind, list, term), _) => {
            let (kind, list) = (same(kind), same(list));
            let term = match checked.body.op(*term) {
                Op::Apply(Only, both) => block(checked, both, |values| quote!([#(#values),*])),
                _ => block(checked, &[*term], |values| quote!([Exact::Whole(1), #(#values)*])),
            };
            quote!(s.reduce(Reduction::#kind, &#list, &|| #term))
        }
        (
            Op::Apply(
                function @ (Add | Sub | Mul | Div | Neg | Abs | Min | Max | Less | LessEqual
                | Equal | Not | Select),
                _,
            ),
            _,
        ) => {
            let name = word(&snake_case(function));
            quote!(s.#name(#(#arguments),*))
        }
        (Op::Apply(And, _), [a, b]) => quote!(s.min(#a, #b)),
        (Op::Apply(Or, _), [a, b]) => quote!(s.max(#a, #b)),
        (Op::Apply(NotEqual, _), [a, b]) => quote!(s.not(s.equal(#a, #b))),
        (Op::Apply(IsNan, _), [a]) => quote!(s.is_nan(#a)),
        (Op::Apply(function @ (Floor | Ceil | Trunc | Round | RoundAway), _), [a]) => {
            let (function, above) =
                (lanewise(), same([Floor, Ceil].iter().position(|own| own == function)));
            quote!({ #function s.round_with(#a, #above, f::<f64>) })
        }
        _ => {
            let function = lanewise();
            quote!({ #function s.apply([#(#arguments),*], f::<f32>, f::<f64>) })
        }
    }
}
