//! Writes the nodes of a format's formula for one element of a vector of blocks.
//!
//! Each lane holds a different block, and all lanes are at the same element. A node can be wanted in
//! four ways, each with its own method and its own prefix in the generated names:
//!
//! | Method | Name | The node as |
//! | --- | --- | --- |
//! | [`Lanes::float`] | `v7` | A vector of `f32`, or a mask |
//! | [`Lanes::int`] | `i7` | A vector of `i32` |
//! | [`Lanes::quad`] | `q7` | The bytes of four elements in each lane |
//! | [`Lanes::scalar`] | `n7` | One number for all lanes, which unrolling makes a constant |

use crate::emit::data::debug_tokens;
use crate::emit::sweep::{computation, value};
use crate::emit::word;
use crate::format::{Block, wholes::Bounds};
use crate::ir::{AxisId, Function, NodeId, Op, OperandId};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use std::collections::BTreeSet;

/// The elements whose bytes share a lane.
const QUAD: usize = 4;
/// The entries of a table that one byte shuffle can look up.
const SHUFFLE_ENTRIES: usize = 16;

/// The body of one generated function, to which nodes are added as they are wanted.
pub(super) struct Lanes<'a> {
    block: &'a Block,
    /// The least and the greatest value of each node that is always a whole number.
    bounds: &'a [Option<Bounds>],
    /// Whether each node depends only on the position in a block, and is an integer or a condition.
    is_scalar: Vec<bool>,
    /// How many elements apart the four bytes of a quad are.
    quad_stride: usize,
    /// The names that have a `let` already.
    defined: BTreeSet<Ident>,
    /// The statements that do not vary along the block's last axis, and those that do.
    per_line: TokenStream,
    per_element: TokenStream,
}

/// The name of the element's index along an axis of the block.
fn position(axis: AxisId) -> Ident {
    format_ident!("at{}", axis.0)
}

/// A vector with a number from 0 to 255 in each byte of each lane.
fn in_each_byte(byte: i64) -> TokenStream {
    let word = i32::from_ne_bytes([byte as u8; QUAD]);
    quote!(s.i32(#word))
}

/// For each node, whether it can be computed as one `i32` or `bool` for all lanes.
fn find_scalars(block: &Block, bounds: &[Option<Bounds>]) -> Vec<bool> {
    use Function::*;
    let mut is_scalar = Vec::<bool>::new();
    for (id, op) in block.body.ops() {
        let is_whole = bounds[id.0].is_some();
        is_scalar.push(match op {
            Op::Apply(Add | Sub | Mul | Neg, arguments) => {
                is_whole && arguments.iter().all(|id| is_scalar[id.0])
            }
            Op::Apply(Less | LessEqual | Equal | NotEqual | And | Or | Not, arguments) => {
                arguments.iter().all(|id| is_scalar[id.0])
            }
            Op::Constant(_) | Op::Index(_) | Op::Len(_) => is_whole,
            _ => false,
        });
    }
    is_scalar
}

impl<'a> Lanes<'a> {
    pub(super) fn new(block: &'a Block, bounds: &'a [Option<Bounds>]) -> Self {
        Self {
            block,
            bounds,
            is_scalar: find_scalars(block, bounds),
            quad_stride: 1,
            defined: BTreeSet::new(),
            per_line: TokenStream::new(),
            per_element: TokenStream::new(),
        }
    }

    /// Binds the backend's token, and the index of `element` along each axis.
    fn prologue(&self) -> TokenStream {
        let lens = &self.block.lens;
        let positions = lens.iter().enumerate().map(|(axis, len)| {
            let name = position(AxisId(axis));
            let stride: usize = lens[axis + 1..].iter().product();
            quote!(let #name = element / #stride % #len;)
        });
        quote!(let s = lanes.s; #(#positions)*)
    }

    /// The body of a function of `element`, which ends with what `result` writes.
    pub(super) fn body(mut self, result: impl FnOnce(&mut Self) -> TokenStream) -> TokenStream {
        let result = result(&mut self);
        let prologue = self.prologue();
        let Self { per_line, per_element, .. } = self;
        quote!({ #prologue #per_line #per_element #result })
    }

    /// The body of `Layout::decode`, which gives a node at some positions along the last axis.
    pub(super) fn decode_body(mut self, id: NodeId) -> TokenStream {
        let result = self.float(id);
        let at = position(self.block.last_axis());
        let prologue = self.prologue();
        let Self { per_line, per_element, .. } = self;
        quote!({ #prologue #per_line let mut #at = positions.start; while #at < positions.end { #per_element put(#at, #result); #at += 1; } })
    }

    /// The body of `Layout::bytes`, which gives the quad of `code` that starts at byte `element`.
    pub(super) fn bytes_body(mut self, code: NodeId, has_evens_first: bool) -> TokenStream {
        // Of each eight elements, the first quad then has 0, 2, 4 and 6, and the second the others.
        self.quad_stride = if has_evens_first { 2 } else { 1 };
        let first_element =
            has_evens_first.then(|| quote!(let element = element / 8 * 8 + element % 8 / 4;));
        if let Some(quad) = self.quad(code) {
            let body = self.body(|_| quad);
            return quote!({ #first_element #body });
        }

        // The formula has no form that works on four bytes at once, so each is computed alone.
        let (least, _) = self.bounds[code.0].unwrap_or_default();
        let least = least as i32;
        let one_code = Self::new(self.block, self.bounds).body(|lanes| lanes.int(code));
        let offsets = (0..QUAD).map(|byte| byte * self.quad_stride);
        let shifts = (0..QUAD as u32).map(|byte| byte * u8::BITS);
        quote!({
            #[inline(always)]
            fn code<S: RoutineSimd>(lanes: BlockLanes<S>, element: usize) -> S::I32 #one_code
            #first_element
            #((code(lanes, element + #offsets) - lanes.s.i32(#least)).shift_left(#shifts))|*
        })
    }

    /// Returns `name`, after giving it a `let` for a node unless it has one. Fails if `compute` does.
    fn define(
        &mut self,
        name: Ident,
        id: NodeId,
        compute: impl FnOnce(&mut Self) -> Option<TokenStream>,
    ) -> Option<TokenStream> {
        if !self.defined.contains(&name) {
            let computed = compute(self)?;
            let statements =
                if self.block.is_fine(id) { &mut self.per_element } else { &mut self.per_line };
            statements.extend(quote!(let #name = #computed;));
            self.defined.insert(name.clone());
        }
        Some(quote!(#name))
    }

    /// The first two arguments of each method that reads a field: the units of its segment, and the
    /// bit of that segment at which the element's number starts.
    fn field_place(&self, field: OperandId) -> TokenStream {
        let Block { lens, segments, fields, .. } = self.block;
        let field = &fields[field.0];
        let segment = field.segment(segments);
        let start = segment.start;
        let size = segment.unit;
        let last = segment.bytes / segment.unit - 1;
        // One read fills at most a lane.
        let span = field.span(lens, segment, 1, field.bits.min(u32::BITS as usize));
        let first_bit = field.offset - u8::BITS as usize * start;
        let moving_axes = field.strides.iter().enumerate().filter(|&(_, &stride)| stride != 0);
        let steps = moving_axes.map(|(axis, stride)| {
            let at = position(AxisId(axis));
            quote!(+ #at * #stride)
        });
        quote!(Units { start: #start, size: #size, last: #last, span: #span }, #first_bit #(#steps)*)
    }

    /// A node as an `i32` or a `bool`, if it is the same in all lanes.
    fn scalar(&mut self, id: NodeId) -> Option<TokenStream> {
        if !self.is_scalar[id.0] {
            return None;
        }
        self.define(format_ident!("n{}", id.0), id, |this| this.compute_scalar(id))
    }

    fn compute_scalar(&mut self, id: NodeId) -> Option<TokenStream> {
        let op = self.block.body.op(id);
        let arguments: Vec<_> =
            op.arguments().iter().map(|&id| self.scalar(id)).collect::<Option<_>>()?;
        Some(match (op, &arguments[..]) {
            (Op::Index(axis), _) => debug_tokens(format_args!("{} as i32", position(*axis))),
            (Op::Apply(Function::Neg, _), [a]) => quote!(-#a),
            (Op::Apply(Function::Not, _), [a]) => quote!(!#a),
            (Op::Apply(function, _), [a, b]) => {
                let operator = debug_tokens(format_args!("{}", function.operator()?));
                quote!(#a #operator #b)
            }
            // A constant or a length is its own least value.
            _ => debug_tokens(format_args!("{}_i32", self.bounds[id.0]?.0)),
        })
    }

    /// A node as it was written: a vector of `f32`, or a mask.
    pub(super) fn float(&mut self, id: NodeId) -> TokenStream {
        self.define(value(id), id, |this| this.compute_float(id)).unwrap_or_default()
    }

    fn compute_float(&mut self, id: NodeId) -> Option<TokenStream> {
        let block = self.block;
        let op = block.body.op(id);
        Some(match (op, op.arguments()) {
            (Op::Load(access), _) => {
                let field = &block.fields[access.operand?.0];
                if field.bounds().is_some() {
                    let int = self.int(id).into_iter().next()?;
                    quote!(s.int_to_f32(#int))
                } else {
                    let place = self.field_place(access.operand?);
                    let dtype = word(field.dtype.variant);
                    quote!(lanes.number(#place, Dtype::#dtype))
                }
            }
            (Op::Index(_) | Op::Len(_), _) => {
                let scalar = self.scalar(id)?;
                quote!(s.f32(#scalar as f32))
            }
            (Op::Apply(Function::Table, _), [index, entries @ ..]) => {
                let index = self.float(*index);
                let entries = entries.iter().filter_map(|&id| block.body.constant(id));
                let bits = entries.map(|entry| entry.narrow().to_bits());
                quote!(lanes.table(#index, &[#(#bits),*]))
            }
            (Op::Apply(Function::Select, _), &[condition, yes, no])
                if self.is_scalar[condition.0] =>
            {
                let condition = self.scalar(condition);
                let yes = self.float(yes);
                let no = self.float(no);
                quote!(if #condition { #yes } else { #no })
            }
            (op, arguments) => {
                // The computation names its arguments, so they must be defined.
                for &argument in arguments {
                    self.float(argument);
                }
                computation(op)
            }
        })
    }

    /// A node that is a whole number, as a vector of `i32`.
    pub(super) fn int(&mut self, id: NodeId) -> TokenStream {
        self.define(format_ident!("i{}", id.0), id, |this| this.compute_int(id)).unwrap_or_default()
    }

    fn compute_int(&mut self, id: NodeId) -> Option<TokenStream> {
        let block = self.block;
        let op = block.body.op(id);
        Some(match (op, op.arguments()) {
            _ if self.is_scalar[id.0] => {
                let scalar = self.scalar(id)?;
                quote!(s.i32(#scalar))
            }
            (Op::Load(access), _) => {
                let place = self.field_place(access.operand?);
                let field = &block.fields[access.operand?.0];
                let method = word(if field.is_signed() { "signed" } else { "bits" });
                let bits = field.bits as u32;
                quote!(lanes.#method(#place, #bits))
            }
            (Op::Apply(function @ (Function::Add | Function::Sub | Function::Mul), _), &[a, b]) => {
                let a = self.int(a);
                let b = self.int(b);
                let operator = debug_tokens(format_args!("{}", function.operator()?));
                quote!(#a #operator #b)
            }
            (Op::Apply(Function::Select, _), &[condition, yes, no])
                if self.is_scalar[condition.0] =>
            {
                let condition = self.scalar(condition);
                let yes = self.int(yes);
                let no = self.int(no);
                quote!(if #condition { #yes } else { #no })
            }
            _ => {
                let float = self.float(id);
                quote!(s.truncate_f32(#float))
            }
        })
    }

    /// A node for four elements at once, if it has such a form. Each byte is the node's value less
    /// its least value. So no byte is negative, and arithmetic on whole lanes never carries between them.
    fn quad(&mut self, id: NodeId) -> Option<TokenStream> {
        let fits_byte = |(least, greatest): &Bounds| greatest - least <= u8::MAX.into();
        let bounds = self.bounds[id.0].filter(fits_byte)?;
        self.define(format_ident!("q{}", id.0), id, |this| this.compute_quad(id, bounds))
    }

    fn compute_quad(&mut self, id: NodeId, (least, greatest): Bounds) -> Option<TokenStream> {
        let block = self.block;
        let op = block.body.op(id);
        Some(match (op, op.arguments()) {
            _ if least == greatest => in_each_byte(0),
            // The four elements have the same value, which a multiplication copies to each byte.
            _ if !block.is_fine(id) => {
                let int = self.int(id);
                let least = least as i32;
                let ones = in_each_byte(1);
                quote!((#int - s.i32(#least)) * #ones)
            }
            (Op::Load(access), _) => self.load_quad(access.operand?, least)?,
            (Op::Apply(Function::Neg, _), &[a]) => self.quad_times(a, -1)?,
            (Op::Apply(function @ (Function::Add | Function::Sub), _), &[a, b]) => {
                let a = self.quad(a)?;
                let b = self.quad_times(b, if *function == Function::Add { 1 } else { -1 })?;
                quote!(#a + #b)
            }
            (Op::Apply(Function::Mul, _), &[a, b]) => match (self.constant(a), self.constant(b)) {
                (Some(times), _) => self.quad_times(b, times)?,
                (None, times) => self.quad_times(a, times?)?,
            },
            (Op::Apply(Function::Table, _), [index, entries @ ..])
                if entries.len() <= SHUFFLE_ENTRIES =>
            {
                let bytes = (0..SHUFFLE_ENTRIES).map(|i| {
                    let entry = entries.get(i).and_then(|id| self.bounds[id.0]);
                    entry.map_or(0, |(entry, _)| (entry - least) as u8)
                });
                let bytes = debug_tokens(Vec::from_iter(bytes));
                let index = self.quad(*index)?;
                quote!(s.look_up_nibbles(#bytes, #index))
            }
            _ => return None,
        })
    }

    /// The value of a node that is always the same whole number.
    fn constant(&self, id: NodeId) -> Option<i64> {
        let (least, greatest) = self.bounds[id.0]?;
        (least == greatest).then_some(least)
    }

    /// The quad of a field, if its four numbers always lie in one unit of the panel.
    fn load_quad(&self, operand: OperandId, least: i64) -> Option<TokenStream> {
        let Block { lens, segments, fields, .. } = self.block;
        let field = &fields[operand.0];
        let bit_stride = field.strides[lens.len() - 1];
        let elements = QUAD * self.quad_stride;
        let reach = (elements - 1) * bit_stride + field.bits;
        if field.span(lens, field.segment(segments), elements, reach) != 1 {
            return None;
        }
        let place = self.field_place(operand);
        let stride = (bit_stride * self.quad_stride) as u32;
        let bits = field.bits as u32;
        // Flipping the sign bit of a signed field subtracts its least value.
        let sign_bits = in_each_byte(-least);
        Some(quote!(lanes.quad(#place, #stride, #bits) ^ #sign_bits))
    }

    /// The [`quad`](Self::quad) of a constant times a node.
    fn quad_times(&mut self, id: NodeId, times: i64) -> Option<TokenStream> {
        let mut quad = self.quad(id)?;
        let (least, greatest) = self.bounds[id.0]?;
        if times < 0 {
            // The least value of `-x` is `-greatest`, so its bytes count down from the greatest.
            let width = in_each_byte(greatest - least);
            quad = quote!((#width - #quad));
        }
        let size = times.abs() as i32;
        Some(if size == 1 { quad } else { quote!(#quad * s.i32(#size)) })
    }
}
