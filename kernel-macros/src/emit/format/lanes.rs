//! Writes the nodes of a format's formula for one element of a vector of blocks.
//!
//! A node can be wanted as floats, as integers, as the bytes of four elements, or, if it depends
//! only on the position in a block, as one number that unrolling makes a constant.

use crate::emit::data::same;
use crate::emit::sweep::{computation, value};
use crate::emit::word;
use crate::format::{Block, wholes::Bounds};
use crate::ir::{AxisId, Function, NodeId, Op, OperandId};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use std::collections::BTreeSet;

pub(super) struct Lanes<'a> {
    block: &'a Block,
    wholes: &'a [Option<Bounds>],
    /// Whether each node can be one number.
    is_single: Vec<bool>,
    /// How many elements apart the four bytes of a word are.
    gap: usize,
    bound: BTreeSet<Ident>,
    /// The statements that do not vary along the last axis, and those that do.
    statements: [TokenStream; 2],
}

fn position(axis: AxisId) -> Ident {
    format_ident!("at{}", axis.0)
}

/// A number from 0 to 255 in each byte of each lane.
fn in_each_byte(byte: i64) -> TokenStream {
    let word = i32::from_ne_bytes([byte as u8; 4]);
    quote!(s.i32(#word))
}

impl<'a> Lanes<'a> {
    pub(super) fn new(block: &'a Block, wholes: &'a [Option<Bounds>]) -> Self {
        use Function::*;
        let mut is_single = Vec::<bool>::new();
        for (id, op) in block.body.ops() {
            is_single.push(match op {
                Op::Apply(Add | Sub | Mul | Neg, arguments) => {
                    wholes[id.0].is_some() && arguments.iter().all(|id| is_single[id.0])
                }
                Op::Apply(Less | LessEqual | Equal | NotEqual | And | Or | Not, arguments) => {
                    arguments.iter().all(|id| is_single[id.0])
                }
                op => {
                    matches!(op, Op::Constant(_) | Op::Index(_) | Op::Len(_))
                        && wholes[id.0].is_some()
                }
            });
        }
        Self {
            block,
            wholes,
            is_single,
            gap: 1,
            bound: BTreeSet::new(),
            statements: Default::default(),
        }
    }

    /// Binds the position along each axis.
    fn start(&self) -> TokenStream {
        let lens = &self.block.lens;
        let positions = lens.iter().enumerate().map(|(axis, len)| {
            let (name, inner) =
                (position(AxisId(axis)), lens[axis + 1..].iter().product::<usize>());
            quote!(let #name = element / #inner % #len;)
        });
        quote!(let s = lanes.s; #(#positions)*)
    }

    /// The body of a function of `element`.
    pub(super) fn block(mut self, result: impl FnOnce(&mut Self) -> TokenStream) -> TokenStream {
        let result = result(&mut self);
        let (start, [coarse, fine]) = (self.start(), self.statements);
        quote!({ #start #coarse #fine #result })
    }

    /// The body of `Layout::decode`.
    pub(super) fn line(mut self, id: NodeId) -> TokenStream {
        let (result, at) = (self.float(id), position(self.block.last_axis()));
        let (start, [coarse, fine]) = (self.start(), self.statements);
        quote!({ #start #coarse let mut #at = positions.start; while #at < positions.end { #fine put(#at, #result); #at += 1; } })
    }

    /// The body of `Layout::bytes`.
    pub(super) fn bytes(mut self, code: NodeId, has_evens_first: bool) -> TokenStream {
        self.gap += usize::from(has_evens_first);
        let first =
            has_evens_first.then(|| quote!(let element = element / 8 * 8 + element % 8 / 4;));
        if let Some(quad) = self.quad(code) {
            let body = self.block(|_| quad);
            return quote!({ #first #body });
        }
        let (low, one) = (
            self.wholes[code.0].unwrap_or_default().0 as i32,
            Self::new(self.block, self.wholes).block(|lanes| lanes.int(code)),
        );
        let (shifts, offsets) = ([0_u32, 8, 16, 24], (0..4).map(|byte| byte * self.gap));
        quote!({
            #[inline(always)]
            fn code<S: RoutineSimd>(lanes: BlockLanes<S>, element: usize) -> S::I32 #one
            #first
            #((code(lanes, element + #offsets) - lanes.s.i32(#low)).shift_left(#shifts))|*
        })
    }

    fn bind(
        &mut self,
        name: Ident,
        id: NodeId,
        compute: impl FnOnce(&mut Self) -> Option<TokenStream>,
    ) -> Option<TokenStream> {
        if !self.bound.contains(&name) {
            let computed = compute(self)?;
            self.statements[usize::from(self.block.is_fine(id))]
                .extend(quote!(let #name = #computed;));
            self.bound.insert(name.clone());
        }
        Some(quote!(#name))
    }

    /// The first two arguments of each method that reads a field.
    fn place(&self, field: OperandId) -> TokenStream {
        let (Block { lens, segments, fields, .. }, field) = (self.block, field.0);
        let (field, segment) = (&fields[field], fields[field].segment(segments));
        let (start, size, last, span) = (
            segment.start,
            segment.unit,
            segment.bytes / segment.unit - 1,
            field.span(lens, segment, 1, field.bits.min(32)),
        );
        let steps =
            field.strides.iter().enumerate().filter(|own| *own.1 != 0).map(|(axis, stride)| {
                let at = position(AxisId(axis));
                quote!(+ #at * #stride)
            });
        let offset = field.offset - 8 * start;
        quote!(Units { start: #start, size: #size, last: #last, span: #span }, #offset #(#steps)*)
    }

    /// As an `i32` or a `bool`.
    fn single(&mut self, id: NodeId) -> Option<TokenStream> {
        let op = self.is_single[id.0].then(|| self.block.body.op(id))?;
        self.bind(format_ident!("n{}", id.0), id, |this| {
            let arguments: Vec<_> =
                op.arguments().iter().map(|&id| this.single(id)).collect::<Option<_>>()?;
            Some(match (op, &arguments[..]) {
                (Op::Index(axis), _) => same(format_args!("{} as i32", position(*axis))),
                (Op::Apply(Function::Neg, _), [a]) => quote!(-#a),
                (Op::Apply(Function::Not, _), [a]) => quote!(!#a),
                (Op::Apply(function, _), [a, b]) => {
                    let operator = same(format_args!("{}", function.operator()?));
                    quote!(#a #operator #b)
                }
                _ => same(format_args!("{}_i32", this.wholes[id.0]?.0)),
            })
        })
    }

    /// As written: a vector of `f32`, or a mask.
    pub(super) fn float(&mut self, id: NodeId) -> TokenStream {
        let op = self.block.body.op(id);
        let compute = |this: &mut Self| {
            Some(match (op, op.arguments()) {
                (Op::Load(access), _) => {
                    let (place, field) =
                        (this.place(access.operand?), &this.block.fields[access.operand?.0]);
                    let dtype = word(field.dtype.variant);
                    match field.bounds() {
                        Some(_) => {
                            this.int(id).into_iter().next().map(|int| quote!(s.int_to_f32(#int)))?
                        }
                        None => quote!(lanes.number(#place, Dtype::#dtype)),
                    }
                }
                (Op::Index(_) | Op::Len(_), _) => {
                    this.single(id).map(|single| quote!(s.f32(#single as f32)))?
                }
                (Op::Apply(Function::Table, _), [place, entries @ ..]) => {
                    let (place, entries) = (
                        this.float(*place),
                        entries.iter().filter_map(|&id| this.block.body.constant(id)),
                    );
                    let bits = entries.map(|entry| entry.narrow().to_bits());
                    quote!(lanes.table(#place, &[#(#bits),*]))
                }
                (Op::Apply(Function::Select, _), &[condition, yes, no])
                    if this.is_single[condition.0] =>
                {
                    let (condition, yes, no) =
                        (this.single(condition), this.float(yes), this.float(no));
                    quote!(if #condition { #yes } else { #no })
                }
                (op, arguments) => {
                    arguments.iter().for_each(|&id| drop(this.float(id)));
                    computation(op)
                }
            })
        };
        self.bind(value(id), id, compute).unwrap_or_default()
    }

    /// A whole number as a vector of `i32`.
    pub(super) fn int(&mut self, id: NodeId) -> TokenStream {
        let op = self.block.body.op(id);
        let compute = |this: &mut Self| {
            Some(match (op, op.arguments()) {
                _ if this.is_single[id.0] => {
                    this.single(id).map(|single| quote!(s.i32(#single)))?
                }
                (Op::Load(access), _) => {
                    let (place, field) =
                        (this.place(access.operand?), &this.block.fields[access.operand?.0]);
                    let (method, bits) = (
                        word(if field.is_signed() { "signed" } else { "bits" }),
                        field.bits as u32,
                    );
                    quote!(lanes.#method(#place, #bits))
                }
                (
                    Op::Apply(function @ (Function::Add | Function::Sub | Function::Mul), _),
                    &[a, b],
                ) => {
                    let (a, b, operator) =
                        (this.int(a), this.int(b), same(format_args!("{}", function.operator()?)));
                    quote!(#a #operator #b)
                }
                (Op::Apply(Function::Select, _), &[condition, yes, no])
                    if this.is_single[condition.0] =>
                {
                    let (condition, yes, no) =
                        (this.single(condition), this.int(yes), this.int(no));
                    quote!(if #condition { #yes } else { #no })
                }
                _ => {
                    let float = this.float(id);
                    quote!(s.truncate_f32(#float))
                }
            })
        };
        self.bind(format_ident!("i{}", id.0), id, compute).unwrap_or_default()
    }

    /// The bytes of four elements, each less the least that the node can be. No byte ever carries.
    fn quad(&mut self, id: NodeId) -> Option<TokenStream> {
        let (op, (low, high)) =
            (self.block.body.op(id), self.wholes[id.0].filter(|(low, high)| high - low <= 255)?);
        self.bind(format_ident!("q{}", id.0), id, |this| {
            Some(match (op, op.arguments()) {
                _ if low == high => in_each_byte(0),
                _ if !this.block.is_fine(id) => {
                    let (int, low, ones) = (this.int(id), low as i32, in_each_byte(1));
                    quote!((#int - s.i32(#low)) * #ones)
                }
                (Op::Load(access), _) => {
                    let Block { lens, segments, fields, .. } = this.block;
                    let (place, field) = (this.place(access.operand?), &fields[access.operand?.0]);
                    let (stride, step) = (field.strides[lens.len() - 1] * this.gap, 4 * this.gap);
                    let reach = (step - 1) * field.strides[lens.len() - 1] + field.bits;
                    let (is_in_one_unit, sign) = (
                        field.span(lens, field.segment(segments), step, reach) == 1,
                        in_each_byte(-low),
                    );
                    let (stride, bits) = (stride as u32, field.bits as u32);
                    is_in_one_unit.then(|| quote!(lanes.quad(#place, #stride, #bits) ^ #sign))?
                }
                (Op::Apply(Function::Neg, _), &[a]) => this.multiple(a, -1)?,
                (Op::Apply(function @ (Function::Add | Function::Sub), _), &[a, b]) => {
                    let (a, b) = (
                        this.quad(a)?,
                        this.multiple(b, if *function == Function::Add { 1 } else { -1 })?,
                    );
                    quote!(#a + #b)
                }
                (Op::Apply(Function::Mul, _), &[a, b]) => {
                    let fixed = |id: NodeId, other| {
                        this.wholes[id.0].filter(|own| own.0 == own.1).map(|own| (other, own.0))
                    };
                    let (other, times) = fixed(a, b).or(fixed(b, a))?;
                    this.multiple(other, times)?
                }
                (Op::Apply(Function::Table, _), [place, entries @ ..]) if entries.len() <= 16 => {
                    let bytes = (0..16).map(|i| {
                        entries
                            .get(i)
                            .and_then(|id| this.wholes[id.0])
                            .map_or(0, |entry| (entry.0 - low) as u8)
                    });
                    let (bytes, place) = (same(Vec::from_iter(bytes)), this.quad(*place)?);
                    quote!(s.look_up_nibbles(#bytes, #place))
                }
                _ => return None,
            })
        })
    }

    /// As [`quad`](Self::quad), for a constant times a node.
    fn multiple(&mut self, id: NodeId, times: i64) -> Option<TokenStream> {
        let (quad, (low, high), size) = (self.quad(id)?, self.wholes[id.0]?, times.abs() as i32);
        let width = in_each_byte(high - low);
        let quad = if times < 0 { quote!((#width - #quad)) } else { quad };
        Some(if size == 1 { quad } else { quote!(#quad * s.i32(#size)) })
    }
}
