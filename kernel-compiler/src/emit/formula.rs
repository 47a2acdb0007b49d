//! Writes positions, lengths and the values of `else` as functions of the runtime's `Scope`.

use super::data::{debug_tokens, nodes, option};
use super::sweep::{computation, constant, value};
use super::word;
use crate::check::{Checked, Signature};
use crate::ir::{Access, Body, Function, List, NodeId, Op, Reduction, snake_case};
use crate::limits;
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use std::collections::BTreeSet;

/// The name of the constant for the formula whose value is a node.
pub(super) fn name(id: NodeId) -> syn::Ident {
    format_ident!("FORMULA{}", id.0)
}

/// A constant for each formula of a kernel.
pub(super) fn formulas(checked: &Checked<'_>) -> TokenStream {
    let loads = checked.body.ops().filter(|(_, op)| matches!(op, Op::Load(_)));
    let mut roots: BTreeSet<_> = loads.flat_map(|(_, load)| load.formulas()).collect();
    roots.extend(checked.lengths.iter().flatten());
    roots.extend(checked.targets.iter().filter_map(|target| Some(target.pick?.position)));
    let scope = Scope { signature: &checked.signature, body: &checked.body };
    let constant = |root| {
        let (name, formula) = (name(root), formula(scope, root));
        quote!(const #name: &Formula = #formula;)
    };
    roots.into_iter().map(constant).collect()
}

/// The formula of a body that is one condition on lengths and attributes.
pub(super) fn limit(signature: &Signature, body: &Body) -> TokenStream {
    formula(Scope { signature, body }, body.results[0])
}

/// What the nodes of a formula refer to.
#[derive(Clone, Copy)]
struct Scope<'a> {
    signature: &'a Signature,
    body: &'a Body,
}

fn formula(scope: Scope<'_>, root: NodeId) -> TokenStream {
    let body = scope.body;
    let statements = statements(scope, &[root]);
    let result = value(root);
    let axes = debug_tokens(body.axes(root));
    let lens = debug_tokens(body.lens_of(root));
    let attributes = body.attributes_of(root);
    let inputs = body.inputs_of(&[root]);
    let is_linear = body.is_linear(root);
    // A linear position becomes strides. Any other is computed in vectors, from its nodes, if it can be.
    let alone = if is_linear { None } else { body.formula_alone(root) };
    let nodes = match alone {
        Some(alone) if alone.len() <= limits::MAX_FORMULA_NODES => nodes(&alone),
        _ => quote!(&[]),
    };
    quote! {
        &Formula {
            function: |s| { #statements #result },
            axes: #axes,
            lens: #lens,
            attributes: #attributes,
            inputs: #inputs,
            is_linear: #is_linear,
            nodes: #nodes
        }
    }
}

/// The nodes that must have values before a node is computed. A reduction computes its terms itself.
fn dependencies(body: &Body, id: NodeId) -> Vec<NodeId> {
    match body.op(id) {
        Op::Reduce(..) => Vec::new(),
        op @ Op::Load(_) => op.formulas(),
        op => op.arguments().to_vec(),
    }
}

/// A `let` for each of `roots`, and for each node that those need.
fn statements(scope: Scope<'_>, roots: &[NodeId]) -> TokenStream {
    let mut needed = BTreeSet::new();
    let mut pending = roots.to_vec();
    while let Some(id) = pending.pop() {
        if needed.insert(id) {
            pending.extend(dependencies(scope.body, id));
        }
    }
    let names = needed.iter().copied().map(value);
    let expressions = needed.iter().map(|&id| expression(scope, id));
    quote!(#(let #names = #expressions;)*)
}

/// The expression for a node, in which `s` is the `Scope`.
fn expression(scope: Scope<'_>, id: NodeId) -> TokenStream {
    match scope.body.op(id) {
        Op::Constant(number) if number.long().is_some() => {
            debug_tokens(format_args!("Exact::Whole({})", number.whole().unwrap_or_default()))
        }
        Op::Constant(number) => {
            let number = constant(*number);
            quote!(s.constant(#number))
        }
        Op::Attribute(attribute) => {
            let kind = scope.signature.attributes[*attribute].kind;
            debug_tokens(format_args!("s.attribute({}, AttributeKind::{kind:?})", attribute.0))
        }
        Op::Len(axis) => debug_tokens(format_args!("s.len({axis:?})")),
        Op::Index(axis) => debug_tokens(format_args!("s.index({axis:?})")),
        Op::Checked(_, unchecked) => value(*unchecked).into_token_stream(),
        Op::Load(access) => load(access),
        Op::Reduce(kind, list, term) => reduction(scope, *kind, list, *term),
        op => arithmetic(op),
    }
}

fn load(access: &Access) -> TokenStream {
    let Some(operand) = access.operand.map(debug_tokens) else { return test(access) };
    let axes = access.picks.iter().filter_map(|pick| pick.axis).map(debug_tokens);
    let positions = access.picks.iter().map(|pick| value(pick.position));
    let otherwise = option(access.otherwise.map(value));
    quote!(s.load(#operand, &[#((#axes, #positions)),*], #otherwise))
}

/// An expression that is 1 if all the picks of an access are inside, and otherwise 0.
fn test(access: &Access) -> TokenStream {
    let mut are_inside = quote!(Exact::Whole(1));
    for pick in &access.picks {
        let axis = debug_tokens(pick.axis);
        let position = value(pick.position);
        are_inside = quote!(s.min(#are_inside, s.test(#axis, #position, false)));
    }
    are_inside
}

/// A reduction takes a closure that gives, at each position, whether the term counts and its value.
fn reduction(scope: Scope<'_>, kind: Reduction, list: &List, term: NodeId) -> TokenStream {
    let (roots, counts, term) = match scope.body.op(term) {
        Op::Apply(Function::Only, arguments) => {
            (arguments.clone(), value(arguments[0]).into_token_stream(), value(arguments[1]))
        }
        _ => (vec![term], quote!(Exact::Whole(1)), value(term)),
    };
    let statements = statements(scope, &roots);
    let kind = debug_tokens(kind);
    let list = debug_tokens(list);
    quote!(s.reduce(Reduction::#kind, &#list, &|| { #statements [#counts, #term] }))
}

/// An elementwise operation: by a method of `Scope` if one keeps whole numbers exact, or else in floats.
fn arithmetic(op: &Op) -> TokenStream {
    use Function::*;
    let arguments: Vec<_> = op.arguments().iter().copied().map(value).collect();
    match (op, &arguments[..]) {
        (
            Op::Apply(
                function @ (Add | Sub | Mul | Div | Neg | Abs | Min | Max | Less | LessEqual
                | Equal | Not | Select | BitAnd | BitOr | BitXor | ShiftLeft
                | ShiftRight | Remainder | CountOnes),
                _,
            ),
            _,
        ) => {
            let method = word(&snake_case(function));
            quote!(s.#method(#(#arguments),*))
        }
        (Op::Apply(And, _), [a, b]) => quote!(s.min(#a, #b)),
        (Op::Apply(Or, _), [a, b]) => quote!(s.max(#a, #b)),
        (Op::Apply(NotEqual, _), [a, b]) => quote!(s.not(s.equal(#a, #b))),
        (Op::Apply(IsNan, _), [a]) => quote!(s.is_nan(#a)),
        (Op::Apply(rounding @ (Floor | Ceil | Trunc | Round | RoundAway), _), [a]) => {
            let function = one_lane_function(op, &arguments);
            // What to add to the floor of a quotient that is not whole, where that is exact.
            let above_floor = debug_tokens(match rounding {
                Floor => Some(0),
                Ceil => Some(1),
                _ => None,
            });
            quote!({ #function s.round_with(#a, #above_floor, f::<f64>) })
        }
        (Op::As(dtype, _), [a]) => {
            let function = one_lane_function(op, &arguments);
            let dtype = word(dtype.variant);
            quote!({ #function s.cast(#a, Dtype::#dtype, f::<f64>) })
        }
        _ => {
            let function = one_lane_function(op, &arguments);
            quote!({ #function s.apply([#(#arguments),*], f::<f32>, f::<f64>) })
        }
    }
}

/// An item `f` that computes an operation on one lane, with the code that a tile function has for it.
fn one_lane_function(op: &Op, arguments: &[syn::Ident]) -> TokenStream {
    let count = arguments.len();
    let places = 0..count;
    let computed = computation(op);
    quote! {
        fn f<W: Work>(lanes: [W; #count]) -> W {
            type S = Scalar;
            let s = Scalar;
            #(let #arguments = lanes[#places].splat(s);)*
            (#computed).first()
        }
    }
}
