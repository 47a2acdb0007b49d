//! Writes the statements of a step's lines, sorted by where in its loops they go.
//!
//! A *line* is a node that the step reads or computes. A *place* is the generated code's cursor in
//! one stream: it is opened at the start of a row, and advanced from chunk to chunk. The statements
//! use names that the loops around them bind: `s` for the backend, `row`, `nth` for the vector of
//! the chunk, `len` for the elements of a short chunk, and `at` for the tap.

use super::{whole, word};
use crate::ir::{Constant, Function, NodeId, Op, StreamId, snake_case};
use crate::schedule::{Input, Line, Schedule, Step, Varies};
use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, format_ident, quote};
use std::collections::BTreeMap;
use syn::Ident;

/// The name of a node's value in the working type.
pub(super) fn value(id: NodeId) -> Ident {
    format_ident!("v{}", id.0)
}

/// The name of a position as `i32`, which is exact where its [`value`] may not be.
pub(super) fn position(id: NodeId) -> Ident {
    format_ident!("i{}", id.0)
}

/// The type of a stream's places. That of an operand is a type parameter, since it differs from
/// variant to variant.
pub(super) fn place_type(schedule: &Schedule, stream: StreamId) -> TokenStream {
    if schedule.is_generic(stream) {
        return format_ident!("P{}", stream.0).into_token_stream();
    }
    let dtype = word(match (schedule.streams[stream].whole, schedule.intermediate_of(stream)) {
        (Some(dtype), _) => dtype.rust,
        (None, Some(intermediate)) => intermediate.dtype.unwrap_or("W"),
        (None, None) => "i32",
    });
    quote!(Direct::<S, Plain<#dtype>>)
}

/// One pass over the chunks of a row, as lists of statements that a caller puts in its loops.
#[derive(Default)]
pub(super) struct Sweep {
    /// Starts the name of each place, to tell it from those of another sweep.
    pub(super) prefix: &'static str,
    /// Whether the sweep runs once for each tap, with places that are moved to that tap.
    pub(super) is_at_taps: bool,
    /// Whether the sweep is of a map that a fold runs. Its pointers are set only in tiles that ask for it.
    pub(super) is_of_fused_map: bool,
    pub(super) each_row: TokenStream,
    pub(super) each_tap: TokenStream,
    /// The same for the places that are `rows` rows and `chunks` chunks further on, where nothing is masked.
    pub(super) each_tap_aside: TokenStream,
    /// The conditions under which no chunk of the row needs a mask at the present tap.
    pub(super) unmasked_if: Vec<TokenStream>,
    /// Around a short chunk, these move the places to spare chunks and copy the results back.
    pub(super) before_short: TokenStream,
    pub(super) after_short: TokenStream,
    /// In the place of both, moves the places back by the elements that a short chunk lacks.
    pub(super) go_back: TokenStream,
    pub(super) before_chunk: TokenStream,
    pub(super) each_vector: TokenStream,
    pub(super) after_chunk: TokenStream,
    pub(super) next_chunk: TokenStream,
    /// Moves the places of one tap to their next chunk.
    pub(super) next_side: TokenStream,
    /// Moves each place by `rows` rows and `chunks` chunks.
    pub(super) move_aside: TokenStream,
    /// Moves the places back so that the chunk is the row's last 32 elements, at all taps.
    pub(super) start_earlier: TokenStream,
    /// Moves the places from the end of a row of `cols` elements to the start of the one `rows` further on.
    pub(super) next_row: TokenStream,
    /// Makes the next chunk of each place the start of its next row.
    pub(super) rows_as_chunks: TokenStream,
    /// Prefetches the chunk of each place.
    pub(super) prefetch: TokenStream,
    /// For each test of positions that the sweep reads, the name of its bits for the present chunk.
    pub(super) test_bits: BTreeMap<NodeId, Ident>,
}

impl Sweep {
    /// Opens a place in a stream at the start of each row, and returns its name.
    fn open(&mut self, schedule: &Schedule, stream: StreamId) -> Ident {
        let writes = schedule.streams[stream].is_written;
        let place = format_ident!("{}p{}", self.prefix, stream.0);
        let kind = place_type(schedule, stream);
        let pointer = Literal::usize_unsuffixed(stream.0);
        // Only a generic place has a coder. Any other ignores the one that it is given.
        let coder = match schedule.is_generic(stream) {
            true => format_ident!("coder{}", stream.0),
            false => word("coders"),
        };
        let mut opened = quote!(pointers.add(#pointer));
        if self.is_of_fused_map {
            opened = quote!(tile.pointer_of_map(#opened));
        }
        self.each_row
            .extend(quote!(let mut #place = #kind::open::<#writes>(s, #opened, #coder, row);));
        let has_picks = schedule.access_of(stream).is_some_and(|access| !access.picks.is_empty());
        if has_picks {
            self.each_row.extend(quote!(#place.follow_lookups(pointers.add(#pointer), row);));
        }
        place
    }

    /// Opens the masks of a stream with `else` at the start of each row, and returns their name.
    fn open_inside(&mut self, stream: StreamId) -> Ident {
        let inside = format_ident!("{}inside{}", self.prefix, stream.0);
        let pointer = Literal::usize_unsuffixed(stream.0);
        self.each_row.extend(quote!(let mut #inside = Inside::open(pointers.add(#pointer), row);));
        inside
    }

    /// Moves a place from chunk to chunk, and returns the name that it has at the present chunk and
    /// tap. `to_tap` is its method that finds a tap.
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

    /// As [`advance`](Self::advance), for a place that has elements and not only masks.
    fn advance_elements(&mut self, start: Ident, writes: bool) -> Ident {
        self.start_earlier.extend(quote!(#start.go_back(32 - len);));
        self.next_row.extend(quote!(#start.go_back(cols); #start.move_rows(rows);));
        self.rows_as_chunks.extend(quote!(#start.take_rows_as_chunks();));
        let place = self.advance(start.clone(), quote!(at_tap::<#writes>));
        self.each_tap_aside
            .extend(quote!(let mut #place = #start.aside(rows, chunks).at_tap::<#writes>(at);));
        self.go_back.extend(quote!(#place.go_back(32 - len);));
        self.prefetch.extend(quote!(#place.prefetch_chunk();));
        self.move_aside.extend(quote!(#place.move_rows(rows); #place.advance(chunks);));
        place
    }

    /// Reads a vector of a stream with `else`, which touches only the lanes that are inside.
    fn read_masked(&mut self, schedule: &Schedule, id: NodeId, stream: StreamId) -> TokenStream {
        let inside = self.open_inside(stream);
        let [bits, present, spare, masked] =
            ["bits", "present", "spare", "masked"].map(|name| format_ident!("{inside}_{name}"));
        let start = inside;
        let inside = self.advance(start.clone(), quote!(at_tap));
        self.each_tap_aside.extend(quote!(let #inside = #start;));
        self.unmasked_if.push(quote!(#inside.is_whole_row()));
        self.each_row.extend(quote!(let mut #present = u32::MAX;));
        self.before_short.extend(quote!(#present = (1 << len) - 1;));
        if self.is_at_taps {
            self.before_chunk.extend(
                quote!(let #bits = if is_inside { u32::MAX } else { #inside.bits() } & #present;),
            );
        } else {
            self.before_chunk.extend(quote!(let #bits = #inside.bits() & #present;));
        }
        // A stream without an operand is a test, whose value is the mask itself.
        if schedule.operand_of(stream).is_none() {
            self.test_bits.insert(id, bits.clone());
            return quote!(Inside::mask::<S, W>(s, #bits, nth));
        }
        let place = self.open(schedule, stream);
        let place = self.advance_elements(place, false);
        self.each_row.extend(quote!(let mut #spare = Spare::empty();));
        self.before_chunk.extend(quote!(let mut #masked = #place.masked(&mut #spare, #bits, #inside.readable()); #masked.fetch(&mut #spare);));
        let loaded = load(schedule, id, &masked);
        match schedule.body.lane(id) {
            Some(_) => quote!(#inside.or_whole(s, #bits, nth, #loaded)),
            None => quote!(#inside.or::<S, W>(s, #bits, nth, #loaded)),
        }
    }

    /// Opens a place that moves from chunk to chunk, and returns the name that it has at the present one.
    pub(super) fn follow(&mut self, schedule: &Schedule, stream: StreamId) -> Ident {
        let writes = schedule.streams[stream].is_written;
        let place = self.open(schedule, stream);
        let spare = format_ident!("{place}_spare");
        let place = self.advance_elements(place, writes);
        // A buffer of results has room for whole chunks, so its short chunk needs no spare. An
        // intermediate with a list does need one, because it may be stored in an output.
        let needs_spare = schedule
            .intermediate_of(stream)
            .is_none_or(|intermediate| intermediate.has_list || !writes);
        if needs_spare {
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
        let read = match line.stream() {
            Some(stream) if has_else(schedule, stream) => {
                Some(self.read_masked(schedule, line.id, stream))
            }
            Some(stream) => Some(load(schedule, line.id, &self.follow(schedule, stream))),
            None => self.choice_by_test(schedule.body.op(line.id)),
        };
        self.each_vector.extend(statement(schedule, line, read));
    }

    /// A choice by the bits of a test, if `op` is one. Most chunks are wholly inside the test, and
    /// the bits show that without making a mask.
    fn choice_by_test(&self, op: &Op) -> Option<TokenStream> {
        let Op::Apply(Function::Masked, arguments) = op else { return None };
        let bits = self.test_bits.get(&arguments[0])?;
        let yes = value(arguments[1]);
        let no = value(arguments[2]);
        Some(quote!(Inside::choose::<S, W>(s, #bits, nth, #yes, #no)))
    }

    /// Adds a line of a step that runs along rows, in the outermost place where it can be.
    pub(super) fn add_along(&mut self, schedule: &Schedule, line: &Line) {
        match line.varies {
            Varies::Never => {}
            Varies::ByElement => self.add(schedule, line),
            Varies::ByRow => {
                let read = line.stream().map(|stream| self.read_for_row(schedule, line, stream));
                self.each_row.extend(statement(schedule, line, read));
            }
        }
    }

    /// Reads the one element that a stream has for a row, into each lane.
    fn read_for_row(&mut self, schedule: &Schedule, line: &Line, stream: StreamId) -> TokenStream {
        let is_operand = schedule.operand_of(stream).is_some();
        if has_else(schedule, stream) {
            let inside = self.open_inside(stream);
            if !is_operand {
                return quote!(Inside::mask::<S, W>(s, #inside.bits(), 0));
            }
            let place = self.open(schedule, stream);
            if let Some(lane) = whole::lane(schedule, line.id) {
                return quote!(#inside.or_whole(s, #inside.bits(), 0, #place.masked(&mut Spare::empty(), #inside.bits(), #inside.readable()).load_wholes::<#lane>(0)));
            }
            return quote!(#inside.or::<S, W>(s, #inside.bits(), 0, #place.masked(&mut Spare::empty(), #inside.bits(), #inside.readable()).first::<W>()));
        }
        let place = self.open(schedule, stream);
        if let Some(lane) = whole::lane(schedule, line.id) {
            return match schedule.intermediate_of(stream) {
                Some(_) => quote!(Wholes::<S, #lane>::splat(#place.single())),
                None => quote!(#place.load_wholes::<#lane>(0)),
            };
        }
        match schedule.intermediate_of(stream) {
            Some(_) if schedule.body.op(line.id).is_position() => quote!(s.i32(#place.single())),
            Some(intermediate) if intermediate.dtype.is_some() => {
                quote!(W::from_f32(s, s.f32(#place.single())))
            }
            Some(_) => quote!(#place.single().splat(s)),
            None if is_operand => quote!(#place.first::<W>()),
            None => quote!(#place.load_positions(0)),
        }
    }

    /// Adds the store of a node to a stream. With `may_skip_division`, a [`RoundedQuotient`] goes to
    /// an output without being divided where that gives the same bits.
    pub(super) fn store(
        &mut self,
        schedule: &Schedule,
        step: &Step,
        (stream, id): (StreamId, NodeId),
        may_skip_division: bool,
    ) {
        let place = self.follow(schedule, stream);
        let chunk = format_ident!("c{}", stream.0);
        let (zero, source) = zero_and_name(schedule, id);
        let store = match schedule.body.lane(id) {
            Some(_) => quote!(#place.store_wholes(#chunk);),
            None if schedule.body.is_position(id) => quote!(#place.store_positions::<W>(#chunk);),
            None => quote!(#place.store::<W>(#chunk);),
        };
        self.before_chunk.extend(quote!(let mut #chunk = s.chunk(#zero);));
        let is_output = schedule.is_generic(stream);
        let Some(RoundedQuotient { dividend, divisor, offset }) =
            RoundedQuotient::find(schedule, step, id).filter(|_| may_skip_division && is_output)
        else {
            self.each_vector.extend(quote!(#chunk[nth] = #source;));
            self.after_chunk.extend(store);
            return;
        };

        // The chunk holds the dividends, which are divided only if the fast store refuses them.
        let quotient = format_ident!("q{}", stream.0);
        let addition = offset.as_ref().map(|offset| quote!(+ #offset));
        let divide =
            each_vector(&quote!(#chunk[nth] = (#chunk[nth] / #divisor).round() #addition;));
        let offset = offset.map_or(zero, ToTokens::into_token_stream);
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
        let Self { before_chunk, after_chunk, .. } = self;
        let vectors = each_vector(&self.each_vector);
        quote!(#before_chunk #vectors #after_chunk)
    }

    /// Prefetches the streams that the schedule has given this step to fetch for other steps: the
    /// present row of an output, and a later row of an input.
    pub(super) fn add_prefetches(&mut self, schedule: &Schedule, step: &Step) {
        for &stream in &step.ahead {
            let place = format_ident!("ahead{}", stream.0);
            let pointer = Literal::usize_unsuffixed(stream.0);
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

/// Runs statements for each vector of a chunk.
///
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

/// Whether some positions of a stream may be outside, and have the value of an `else`.
fn has_else(schedule: &Schedule, stream: StreamId) -> bool {
    schedule.access_of(stream).is_some_and(|access| access.otherwise.is_some())
}

/// A vector of the type that a chunk holds a node in, and the node's name in that type.
pub(super) fn zero_and_name(schedule: &Schedule, id: NodeId) -> (TokenStream, Ident) {
    match whole::lane(schedule, id) {
        Some(lane) => (quote!(Wholes::<S, #lane>::splat(Integer::ZERO)), value(id)),
        None if schedule.body.is_position(id) => (quote!(s.i32(0)), position(id)),
        None => (quote!(W::constant(s, 0.0, 0.0)), value(id)),
    }
}

/// Loads vector `nth` of a node from a place.
fn load(schedule: &Schedule, id: NodeId, place: &Ident) -> TokenStream {
    match whole::lane(schedule, id) {
        Some(lane) => quote!(#place.load_wholes::<#lane>(nth)),
        None if schedule.body.is_position(id) => quote!(#place.load_positions(nth)),
        None => quote!(#place.load::<W>(nth)),
    }
}

/// Binds a line's node to what is `read` for it, or else computes it.
pub(super) fn statement(
    schedule: &Schedule,
    line: &Line,
    read: Option<TokenStream>,
) -> TokenStream {
    let name = value(line.id);
    let op = schedule.body.op(line.id);
    let number = match (read, line.input) {
        (Some(read), _) if schedule.body.is_position(line.id) => {
            let exact = position(line.id);
            return quote!(let #exact = #read; let #name = W::from_int(s, #exact););
        }
        (Some(read), _) => read,
        (None, Some(Input::Number(number))) => match whole::lane(schedule, line.id) {
            Some(lane) => quote!(Wholes::<S, #lane>::splat(tile.numbers[#number] as #lane)),
            None => quote!(tile.number::<S, W>(s, #number)),
        },
        (None, _) if whole::takes_part(&schedule.body, line.id) => {
            whole::computation(&schedule.body, line.id)
        }
        (None, _) => match line.when {
            Some((condition, truth)) => guarded_computation(op, condition, truth),
            None => computation(op),
        },
    };
    quote!(let #name = #number;)
}

/// Computes `op` only if a condition that never varies has this truth. A select by that condition
/// becomes a branch. Any other result is then unused, so its first argument stands in for it.
fn guarded_computation(op: &Op, condition: NodeId, truth: bool) -> TokenStream {
    let (computed, otherwise) = match (op, op.arguments()) {
        (Op::Apply(Function::Select, _), &[_, yes, no]) => {
            (value(yes).into_token_stream(), value(no))
        }
        (_, arguments) => (computation(op), value(arguments[0])),
    };
    let condition = value(condition);
    quote!(if #condition.any() == #truth { #computed } else { #otherwise })
}

/// The names in `round(dividend / divisor) + offset`, where a row shares the last two. A kernel that
/// computes its own scale stores this, and can do so as fast as a quantized output would.
struct RoundedQuotient {
    dividend: Ident,
    divisor: Ident,
    offset: Option<Ident>,
}

impl RoundedQuotient {
    /// The parts of a node, if it has that form and the step computes all of it.
    fn find(schedule: &Schedule, step: &Step, id: NodeId) -> Option<Self> {
        let line = |id: NodeId| step.lines.iter().find(|line| line.id == id);
        let arguments_of = |id: NodeId, wanted: Function| match schedule.body.op(id) {
            Op::Apply(function, arguments) if *function == wanted && line(id)?.input.is_none() => {
                Some(arguments)
            }
            _ => None,
        };
        let (rounded, offset) = match arguments_of(id, Function::Add) {
            Some(terms) => (terms[0], Some(terms[1])),
            None => (id, None),
        };
        let quotient = arguments_of(rounded, Function::Round)?[0];
        let division = arguments_of(quotient, Function::Div)?;
        let (dividend, divisor) = (division[0], division[1]);
        let is_shared = |id: NodeId| line(id).is_some_and(|line| line.varies != Varies::ByElement);
        (is_shared(divisor) && offset.is_none_or(is_shared)).then(|| Self {
            dividend: value(dividend),
            divisor: value(divisor),
            offset: offset.map(value),
        })
    }
}

/// The two arguments of `W::constant`: the number as `f32`, and as `f64`.
pub(super) fn constant(constant: Constant) -> TokenStream {
    // A literal has no sign, and cannot be infinite.
    let sign = |is_negative: bool| is_negative.then(|| quote!(-));
    let narrow = constant.narrow();
    let narrow_sign = sign(narrow.is_sign_negative());
    let narrow_size = if narrow.is_finite() {
        Literal::f32_suffixed(narrow.abs()).into_token_stream()
    } else {
        quote!(f32::INFINITY)
    };
    let wide = constant.wide();
    let wide_sign = sign(wide.is_sign_negative());
    let wide_size = if wide.is_finite() {
        Literal::f64_suffixed(wide.abs()).into_token_stream()
    } else {
        quote!(f64::INFINITY)
    };
    quote!(#narrow_sign #narrow_size, #wide_sign #wide_size)
}

/// The expression that computes an operation from the [`value`]s of its arguments.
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
