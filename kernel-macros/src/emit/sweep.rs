//! Writes the statements of a step's lines, sorted by where in its loops they go.

use super::word;
use crate::ir::{Constant, Function, NodeId, Op, StreamId, snake_case};
use crate::schedule::{Input, Line, Schedule, Step, Varies};
use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};
use std::collections::BTreeMap;
use syn::Ident;

pub(super) fn value(id: NodeId) -> Ident {
    format_ident!("v{}", id.0)
}

/// A position as `i32`, beside its value in the working type.
pub(super) fn position(id: NodeId) -> Ident {
    format_ident!("i{}", id.0)
}

/// The name of the kernel's working type in a step's tile function. `W` is what the step computes in.
pub(super) fn working_type(step: &Step) -> &'static str {
    if step.is_exact { "Stored" } else { "W" }
}

/// The type of a stream's places. That of an operand differs from variant to variant.
pub(super) fn place_type(schedule: &Schedule, stream: StreamId) -> TokenStream {
    let dtype = word(match schedule.intermediate_of(stream) {
        None => "i32",
        Some(intermediate) if intermediate.writer == stream => {
            intermediate.dtype.unwrap_or(working_type(&schedule.steps[intermediate.step]))
        }
        Some(intermediate) => intermediate.dtype.unwrap_or("W"),
    });
    let generic = format_ident!("P{}", stream.0);
    if schedule.operand_of(stream).is_some() {
        quote!(#generic)
    } else {
        quote!(Direct::<S, Plain<#dtype>>)
    }
}

/// One pass over chunks, in pieces by where they go.
#[derive(Default)]
pub(super) struct Sweep {
    /// Tells the places of one sweep from those of another.
    pub(super) prefix: &'static str,
    /// Whether its places are at taps, so that each tap needs its own.
    pub(super) is_at_taps: bool,
    pub(super) each_row: TokenStream,
    pub(super) each_tap: TokenStream,
    /// Before and after a short chunk.
    pub(super) before_short: TokenStream,
    pub(super) after_short: TokenStream,
    /// In the place of both, to take the last 32 elements of the row.
    pub(super) back: TokenStream,
    pub(super) before_chunk: TokenStream,
    pub(super) each_vector: TokenStream,
    pub(super) after_chunk: TokenStream,
    pub(super) next_chunk: TokenStream,
    /// Moves the places of one tap to their next chunk.
    pub(super) next_side: TokenStream,
    /// Tests, each after `&&`, that no lane of a row is outside.
    pub(super) all_inside: TokenStream,
    /// The bits of each test that it reads.
    pub(super) tests: BTreeMap<NodeId, Ident>,
}

impl Sweep {
    /// Opens a stream's pointer at the start of each row.
    fn open(&mut self, schedule: &Schedule, stream: StreamId) -> Ident {
        let writes = schedule.streams[stream].is_written;
        let place = format_ident!("{}p{}", self.prefix, stream.0);
        let (kind, pointer) = (place_type(schedule, stream), Literal::usize_unsuffixed(stream.0));
        let coder = format_ident!("coder{}", stream.0);
        let coder = if schedule.operand_of(stream).is_some() { coder } else { word("coders") };
        self.each_row.extend(
            quote!(let mut #place = #kind::open::<#writes>(s, pointers.add(#pointer), #coder, row);),
        );
        if schedule.access_of(stream).is_some_and(|access| !access.picks.is_empty()) {
            self.each_row.extend(quote!(#place.follow_lookups(pointers.add(#pointer), row);));
        }
        place
    }

    /// Opens the words of a stream with `else` at the start of each row.
    fn open_inside(&mut self, stream: StreamId) -> Ident {
        let (inside, pointer) = (
            format_ident!("{}inside{}", self.prefix, stream.0),
            Literal::usize_unsuffixed(stream.0),
        );
        self.each_row.extend(quote!(let mut #inside = Inside::open(pointers.add(#pointer), row);));
        inside
    }

    /// Moves a place from chunk to chunk, and gives the name that it has at the present one.
    fn advance(&mut self, start: Ident, to_tap: TokenStream) -> Ident {
        self.next_chunk.extend(quote!(#start.advance(1);));
        if !self.is_at_taps {
            return start;
        }
        let place = format_ident!("{start}_here");
        self.each_tap.extend(quote!(let mut #place = #start.#to_tap(at);));
        self.next_side.extend(quote!(#place.advance(1);));
        place
    }

    /// Reads a vector of a stream with `else`, which touches only the lanes that are inside.
    fn read_masked(&mut self, schedule: &Schedule, id: NodeId, stream: StreamId) -> TokenStream {
        let inside = self.open_inside(stream);
        let [bits, present, spare, masked] =
            ["bits", "present", "spare", "masked"].map(|name| format_ident!("{inside}_{name}"));
        self.all_inside.extend(quote!(&& #inside.is_whole));
        let inside = self.advance(inside, quote!(at_tap));
        self.each_row.extend(quote!(let mut #present = u32::MAX;));
        self.before_short.extend(quote!(#present = (1 << len) - 1;));
        if self.is_at_taps {
            self.before_chunk.extend(
                quote!(let #bits = if is_inside { u32::MAX } else { #inside.bits() & #present };),
            );
        } else {
            self.before_chunk.extend(quote!(let #bits = #inside.bits() & #present;));
        }
        if schedule.operand_of(stream).is_none() {
            self.tests.insert(id, bits.clone());
            return quote!(Inside::mask::<S, W>(s, #bits, nth));
        }
        let place = self.open(schedule, stream);
        let place = self.advance(place, quote!(at_tap::<false>));
        self.back.extend(quote!(#place.go_back(32 - len);));
        self.each_row.extend(quote!(let mut #spare = Spare::empty();));
        self.before_chunk.extend(quote!(let mut #masked = #place.masked(&mut #spare, #bits); #masked.fetch(&mut #spare);));
        quote!(#inside.or::<S, W>(s, #bits, nth, #masked.load::<W>(nth)))
    }

    /// Opens a pointer that moves from chunk to chunk, and gives the place of the present one.
    pub(super) fn follow(&mut self, schedule: &Schedule, stream: StreamId) -> Ident {
        let own = &schedule.streams[stream];
        let place = self.open(schedule, stream);
        let (spare, writes) = (format_ident!("{place}_spare"), own.is_written);
        let place = self.advance(place, quote!(at_tap::<#writes>));
        self.back.extend(quote!(#place.go_back(32 - len);));
        // Results have room for whole chunks. An intermediate with a list may be kept in an output.
        if schedule
            .intermediate_of(stream)
            .is_none_or(|intermediate| intermediate.has_list || !writes)
        {
            self.each_row.extend(quote!(let mut #spare = Spare::empty();));
            self.before_short.extend(if writes {
                quote!(#place.write_short(&mut #spare, len);)
            } else {
                quote!(#place.read_short(&mut #spare, len);)
            });
            self.after_short.extend(writes.then(|| quote!(#place.finish_short(&mut #spare, len);)));
        }
        if schedule.operand_of(stream).is_some() && !writes {
            self.before_chunk.extend(quote!(#place.fetch(&mut #spare);));
        }
        place
    }

    /// Adds a line that is read or computed for each vector.
    pub(super) fn add(&mut self, schedule: &Schedule, line: &Line) {
        let read = line.stream().map(|stream| match has_else(schedule, stream) {
            true => self.read_masked(schedule, line.id, stream),
            false => read(schedule, line, &self.follow(schedule, stream)),
        });
        let read = read.or_else(|| self.choice_by_test(schedule.body.op(line.id)));
        self.each_vector.extend(statement(schedule, line, read));
    }

    /// Most chunks are wholly inside a test, and then need no mask.
    fn choice_by_test(&self, op: &Op) -> Option<TokenStream> {
        let Op::Apply(Function::Masked, arguments) = op else { return None };
        let (bits, yes, no) =
            (self.tests.get(&arguments[0])?, value(arguments[1]), value(arguments[2]));
        Some(quote!(Inside::choose::<S, W>(s, #bits, nth, #yes, #no)))
    }

    /// Adds a line of a step that runs along rows, in the outermost place where it can be.
    pub(super) fn add_along(&mut self, schedule: &Schedule, line: &Line) {
        match line.varies {
            Varies::Never => {}
            Varies::ByElement => self.add(schedule, line),
            Varies::ByRow => {
                let read = line.stream().map(|stream| {
                    if has_else(schedule, stream) {
                        let inside = self.open_inside(stream);
                        let place = schedule.operand_of(stream).map(|_| self.open(schedule, stream));
                        return place.map_or(quote!(Inside::mask::<S, W>(s, #inside.bits(), 0)), |place| {
                            quote!(#inside.or::<S, W>(s, #inside.bits(), 0, #place.masked(&mut Spare::empty(), #inside.bits()).first::<W>()))
                        });
                    }
                    match (self.open(schedule, stream), schedule.intermediate_of(stream)) {
                        (place, Some(_)) if schedule.body.op(line.id).is_position() => {
                            quote!(s.i32(#place.single()))
                        }
                        (place, Some(intermediate)) if intermediate.dtype.is_some() => quote!(W::from_f32(s, s.f32(#place.single()))),
                        (place, Some(_)) => quote!(#place.single().splat(s)),
                        (place, None) if schedule.operand_of(stream).is_none() => {
                            quote!(#place.load_positions(0))
                        }
                        (place, None) => quote!(#place.first::<W>()),
                    }
                });
                self.each_row.extend(statement(schedule, line, read));
            }
        }
    }

    /// Adds a store. `may_divide` lets it use what a row shares to save a division.
    pub(super) fn store(
        &mut self,
        schedule: &Schedule,
        step: &Step,
        (stream, id): (StreamId, NodeId),
        may_divide: bool,
    ) {
        let (place, chunk) = (self.follow(schedule, stream), format_ident!("c{}", stream.0));
        let (blank, source, store) = match schedule.body.op(id).is_position() {
            true => (quote!(s.i32(0)), position(id), quote!(#place.store_positions::<W>(#chunk);)),
            false => {
                (quote!(W::constant(s, 0.0, 0.0)), value(id), quote!(#place.store::<W>(#chunk);))
            }
        };
        self.before_chunk.extend(quote!(let mut #chunk = s.chunk(#blank);));
        let is_output = schedule.operand_of(stream).is_some();
        let Some((dividend, divisor, offset)) =
            rounded_quotient(schedule, step, id).filter(|_| may_divide && is_output)
        else {
            self.each_vector.extend(quote!(#chunk[nth] = #source;));
            return self.after_chunk.extend(store);
        };
        let (quotient, addition) =
            (format_ident!("q{}", stream.0), offset.as_ref().map(|offset| quote!(+ #offset)));
        let (offset, divide) = (
            offset.map_or(blank, |offset| quote!(#offset)),
            each_vector(&quote!(#chunk[nth] = (#chunk[nth] / #divisor).round() #addition;)),
        );
        self.each_row.extend(quote!(let #quotient = Quotient::new::<W>(s, #divisor, #offset);));
        self.each_vector.extend(quote!(#chunk[nth] = #dividend;));
        self.after_chunk.extend(quote! {
            if !#place.try_store_quotients::<W>(#chunk, &#quotient) {
                rarely();
                #divide
                #store
            }
        });
    }

    /// The work of one chunk.
    pub(super) fn chunk(&self) -> TokenStream {
        let (before, vectors, after) =
            (&self.before_chunk, each_vector(&self.each_vector), &self.after_chunk);
        quote!(#before #vectors #after)
    }

    /// Makes the step prefetch what it has been chosen to.
    pub(super) fn look_ahead(&mut self, schedule: &Schedule, step: &Step) {
        for &stream in &step.ahead {
            let (place, pointer) =
                (format_ident!("ahead{}", stream.0), Literal::usize_unsuffixed(stream.0));
            let row = if schedule.streams[stream].is_written {
                quote!(row)
            } else {
                quote!(row + tile.ahead)
            };
            self.each_row.extend(quote!(let mut #place = Direct::<S, Plain<u8>>::open::<false>(s, pointers.add(#pointer), coders, #row);));
            self.before_chunk.extend(quote!(if tile.ahead != 0 { #place.prefetch(); }));
        }
    }
}

/// `while` reaches the optimizer as far less code than `for`, and each variant pays for it.
fn each_vector(statements: &TokenStream) -> TokenStream {
    quote! {
        let mut nth = 0;
        while nth < S::VECTORS {
            #statements
            nth += 1;
        }
    }
}

fn has_else(schedule: &Schedule, stream: StreamId) -> bool {
    schedule.access_of(stream).is_some_and(|access| access.otherwise.is_some())
}

fn read(schedule: &Schedule, line: &Line, place: &Ident) -> TokenStream {
    if schedule.body.op(line.id).is_position() {
        quote!(#place.load_positions(nth))
    } else {
        quote!(#place.load::<W>(nth))
    }
}

/// Binds a line's node to what is `read` for it, or else computes it.
pub(super) fn statement(
    schedule: &Schedule,
    line: &Line,
    read: Option<TokenStream>,
) -> TokenStream {
    let (name, exact, op) = (value(line.id), position(line.id), schedule.body.op(line.id));
    let number = match (read, line.input) {
        (Some(read), _) if op.is_position() => {
            return quote!(let #exact = #read; let #name = W::from_int(s, #exact););
        }
        (Some(read), _) => read,
        (None, Some(Input::Number(number))) => quote!(tile.number::<S, W>(s, #number)),
        (None, _) => line.when.map_or_else(
            || computation(op),
            |(condition, truth)| {
                let (computed, any) = match (op, op.arguments()) {
                    (Op::Apply(Function::Select, _), &[_, yes, no]) => {
                        (value(yes).into_token_stream(), value(no))
                    }
                    (_, arguments) => (computation(op), value(arguments[0])),
                };
                let condition = value(condition);
                quote!(if #condition.any() == #truth { #computed } else { #any })
            },
        ),
    };
    quote!(let #name = #number;)
}

/// The three parts of `round(dividend / divisor) + offset`, if a row shares the last two. A kernel
/// that computes its own scale stores this, and can do so as fast as a quantized output would.
fn rounded_quotient(
    schedule: &Schedule,
    step: &Step,
    id: NodeId,
) -> Option<(Ident, Ident, Option<Ident>)> {
    let line = |id: NodeId| step.lines.iter().find(|line| line.id == id);
    let arguments = |id: NodeId, wanted: Function| match schedule.body.op(id) {
        Op::Apply(function, arguments) if *function == wanted && line(id)?.input.is_none() => {
            Some(arguments)
        }
        _ => None,
    };
    let (rounded, offset) =
        arguments(id, Function::Add).map_or((id, None), |terms| (terms[0], Some(terms[1])));
    let division = arguments(arguments(rounded, Function::Round)?[0], Function::Div)?;
    let is_shared = offset
        .iter()
        .chain([&division[1]])
        .all(|&id| line(id).is_some_and(|line| line.varies != Varies::ByElement));
    is_shared.then(|| (value(division[0]), value(division[1]), offset.map(value)))
}

/// The two arguments that make a constant.
pub(super) fn constant(constant: Constant) -> TokenStream {
    let (narrow, wide) = (constant.narrow(), constant.wide());
    let signs = [narrow.is_sign_negative(), wide.is_sign_negative()]
        .map(|is_negative| is_negative.then(|| quote!(-)));
    let narrow = Some(narrow.abs())
        .filter(|size| size.is_finite())
        .map(Literal::f32_suffixed)
        .map_or(quote!(f32::INFINITY), |size| quote!(#size));
    let wide = Some(wide.abs())
        .filter(|size| size.is_finite())
        .map(Literal::f64_suffixed)
        .map_or(quote!(f64::INFINITY), |size| quote!(#size));
    let [narrow_sign, wide_sign] = signs;
    quote!(#narrow_sign #narrow, #wide_sign #wide)
}

pub(super) fn computation(op: &Op) -> TokenStream {
    let arguments: Vec<_> = op.arguments().iter().copied().map(value).collect();
    match (op, &arguments[..]) {
        (Op::Constant(number), _) => {
            let number = constant(*number);
            quote!(W::constant(s, #number))
        }
        (Op::As(dtype, _), [a]) => {
            let dtype = word(dtype.rust);
            quote!(<#dtype as Codec>::round_trip::<S, W>(s, #a))
        }
        (Op::Apply(Function::Add, _), [a, b]) => quote!(#a + #b),
        (Op::Apply(Function::Sub, _), [a, b]) => quote!(#a - #b),
        (Op::Apply(Function::Mul, _), [a, b]) => quote!(#a * #b),
        (Op::Apply(Function::Div, _), [a, b]) => quote!(#a / #b),
        (Op::Apply(Function::And, _), [a, b]) => quote!(#a & #b),
        (Op::Apply(Function::Or, _), [a, b]) => quote!(#a | #b),
        (Op::Apply(Function::Not, _), [a]) => quote!(!#a),
        (Op::Apply(Function::NotEqual, _), [a, b]) => quote!(!#a.equal(#b)),
        (Op::Apply(Function::Masked, _), [condition, a, b]) => {
            quote!(Real::select(#condition, #a, #b))
        }
        (Op::Apply(Function::Neg, _), [a]) => quote!(Real::negate(#a)),
        (Op::Apply(Function::Copysign, _), [a, b]) => quote!(Real::with_sign_of(#a, #b)),
        (Op::Apply(function, _), _) => {
            let name = word(&snake_case(function));
            if function.is_math() {
                // Where `W` is `f32` itself, `W::exp` would be the standard library's.
                quote!(<W as Work>::#name(s, #(#arguments),*))
            } else {
                quote!(Real::#name(#(#arguments),*))
            }
        }
        _ => unreachable!("the schedule gives every other operation an input"),
    }
}
