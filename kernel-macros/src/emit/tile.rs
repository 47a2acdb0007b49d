//! Writes each stage once, generic over the backend, the working type and its operands' storages.

use super::word;
use crate::ir::{Id, MATH, Op};
use crate::schedule::{Schedule, Slot, Stage, Step};
use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};
use std::collections::BTreeMap;

/// Each stage as one loop, and those in `splits` as two as well.
pub(super) fn stages(schedule: &Schedule, splits: &BTreeMap<usize, Id>) -> TokenStream {
    let whole = (0..schedule.stages.len()).map(|stage| function(schedule, stage, None));
    whole.chain(splits.iter().map(|(&stage, &cut)| function(schedule, stage, Some(cut)))).collect()
}

pub(super) fn function_name(stage: usize, is_split: bool) -> syn::Ident {
    format_ident!("{}stage{stage}", if is_split { "split_" } else { "" })
}

/// Whether a port's access type differs from variant to variant.
fn is_generic(schedule: &Schedule, slot: Slot) -> bool {
    matches!(slot, Slot::Stream(stream) if !matches!(schedule.streams.get(stream), Some(Op::Index(_))))
}

fn value(id: Id) -> syn::Ident {
    format_ident!("v{}", id.0)
}

/// A position as `i32`, beside its value in the working type.
fn index(id: Id) -> syn::Ident {
    format_ident!("i{}", id.0)
}

/// A loop over the chunks of a row, in pieces by where they go.
#[derive(Default)]
struct Loop {
    /// Tells the places of one loop from those of another.
    prefix: &'static str,
    each_row: TokenStream,
    before_chunk: TokenStream,
    each_part: TokenStream,
    after_chunk: TokenStream,
}

impl Loop {
    /// Opens a port at the start of each row, and gives its access type and its place.
    fn open(
        &mut self,
        schedule: &Schedule,
        port: usize,
        slot: Slot,
        id: Id,
        writes: bool,
    ) -> (TokenStream, syn::Ident) {
        let access = match (is_generic(schedule, slot), schedule.body.op(id)) {
            (true, _) => {
                let name = format_ident!("P{port}");
                quote!(#name)
            }
            (false, Op::Dot(..)) => quote!(Plain::<f32>),
            (false, _) => quote!(Plain::<W>),
        };
        let (place, port) =
            (format_ident!("{}p{port}", self.prefix), Literal::usize_unsuffixed(port));
        self.each_row.extend(
            quote!(let mut #place = #access::open::<S, #writes>(s, ports.add(#port), row);),
        );
        (access, place)
    }

    fn read(&mut self, schedule: &Schedule, port: usize, slot: Slot, step: &Step) {
        let (name, position, is_index) =
            (value(step.id), index(step.id), schedule.body.op(step.id).is_index());
        let read = if step.is_hoisted && !matches!(slot, Slot::Stream(_)) {
            let port = Literal::usize_unsuffixed(port);
            if is_index {
                quote!(uniform_index(s, ports.add(#port), row))
            } else {
                quote!(uniform::<S, W>(s, ports.add(#port), row))
            }
        } else {
            let (access, place) = self.open(schedule, port, slot, step.id, false);
            let part = if step.is_hoisted { quote!(0) } else { quote!(part) };
            if !step.is_hoisted {
                self.after_chunk.extend(quote!(#access::advance::<S>(&mut #place);));
            }
            if is_index {
                quote!(load_index(s, &#place, #part))
            } else {
                quote!(#access::load::<S, W>(s, &#place, #part))
            }
        };
        self.add(
            step,
            if is_index {
                quote!(let #position = #read; let #name = W::from_int(s, #position);)
            } else {
                quote!(let #name = #read;)
            },
        );
    }

    /// Adds the steps of a stage that are `wanted`.
    fn compute(&mut self, schedule: &Schedule, stage: &Stage, wanted: impl Fn(&Step) -> bool) {
        let mut port = 0;
        for step in &stage.steps {
            match step.source {
                _ if !wanted(step) => {}
                Some(slot) => self.read(schedule, port, slot, step),
                None => {
                    let (name, value) = (value(step.id), computation(schedule.body.op(step.id)));
                    self.add(step, quote!(let #name = #value;));
                }
            }
            port += usize::from(step.source.is_some());
        }
    }

    /// `while` reaches the optimizer as far less code than `for`, and each variant pays for it.
    fn over(&self, chunks: &TokenStream) -> TokenStream {
        let Self { before_chunk, each_part, after_chunk, .. } = self;
        quote! {
            let mut chunk = 0;
            while chunk != #chunks {
                #before_chunk
                let mut part = 0;
                while part < S::PARTS {
                    #each_part
                    part += 1;
                }
                #after_chunk
                chunk += 1;
            }
        }
    }

    fn add(&mut self, step: &Step, statement: TokenStream) {
        if step.is_hoisted { &mut self.each_row } else { &mut self.each_part }.extend(statement);
    }

    fn write(
        &mut self,
        schedule: &Schedule,
        port: usize,
        (slot, id): (Slot, Id),
        quotient: Option<Quotient>,
    ) {
        let (access, place) = self.open(schedule, port, slot, id, true);
        let chunk = format_ident!("c{port}");
        let (blank, source, store) = match schedule.body.op(id).is_index() {
            true => (quote!(s.i32(0)), index(id), quote!(store_indices)),
            false => (quote!(W::constant(s, 0.0, 0.0)), value(id), quote!(store)),
        };
        self.before_chunk.extend(quote!(let mut #chunk = s.chunk(#blank);));
        let store = quote!(#access::#store::<S, W>(s, &#place, #chunk););
        if let Some(Quotient { dividend, divisor, offset }) = quotient {
            let (quotient, addition) =
                (format_ident!("q{port}"), offset.as_ref().map(|offset| quote!(+ #offset)));
            let offset = offset.map_or(blank, |offset| quote!(#offset));
            self.each_row.extend(quote!(let #quotient = Quotient::new::<W>(s, #divisor, #offset);));
            self.each_part.extend(quote!(#chunk[part] = #dividend;));
            self.after_chunk.extend(quote! {
                if !#access::try_store_quotients::<S, W>(s, &#place, #chunk, &#quotient) {
                    rarely();
                    let mut part = 0;
                    while part < S::PARTS {
                        #chunk[part] = (#chunk[part] / #divisor).round() #addition;
                        part += 1;
                    }
                    #store
                }
            });
        } else {
            self.each_part.extend(quote!(#chunk[part] = #source;));
            self.after_chunk.extend(store);
        }
        self.after_chunk.extend(quote!(#access::advance::<S>(&mut #place);));
    }
}

/// The values in `round(dividend / divisor) + offset`.
struct Quotient {
    dividend: syn::Ident,
    divisor: syn::Ident,
    offset: Option<syn::Ident>,
}

/// The parts of a value that is a [`Quotient`], if a row shares the last two. A kernel that
/// computes its own scale stores this, and can do so as fast as a quantized output would.
fn rounded_quotient(schedule: &Schedule, stage: &Stage, id: Id) -> Option<Quotient> {
    let step = |id: Id| stage.steps.iter().find(|step| step.id == id);
    let arguments = |id: Id, wanted: &str| match schedule.body.op(id) {
        Op::Apply(name, arguments) if *name == wanted && step(id)?.source.is_none() => {
            Some(arguments)
        }
        _ => None,
    };
    let (rounded, offset) =
        arguments(id, "add").map_or((id, None), |terms| (terms[0], Some(terms[1])));
    let division = arguments(arguments(rounded, "round")?[0], "div")?;
    let is_shared =
        offset.iter().chain([&division[1]]).all(|&id| step(id).is_some_and(|step| step.is_hoisted));
    is_shared.then(|| Quotient {
        dividend: value(division[0]),
        divisor: value(division[1]),
        offset: offset.map(value),
    })
}

/// With a `cut`, one loop leaves that value in a strip, and a second goes on from there.
fn function(schedule: &Schedule, number: usize, cut: Option<Id>) -> TokenStream {
    let (stage, mut last) = (&schedule.stages[number], Loop::default());
    let (ports, roots): (_, Vec<_>) =
        (stage.ports(), stage.stores.iter().map(|(_, id)| *id).collect());
    if stage.looks_ahead {
        let port = Literal::usize_unsuffixed(ports.len() - 1);
        last.each_row.extend(quote!(let mut ahead = Ahead::open(ports.add(#port), row);));
        last.before_chunk.extend(quote!(ahead.prefetch(s);));
    }
    last.each_part.extend(cut.map(value).map(|cut| quote!(let #cut = strip.get(chunk, part);)));
    let needed = stage.needed_by(&schedule.body, &roots, cut);
    last.compute(schedule, stage, |step| needed.contains(&step.id) && Some(step.id) != cut);
    let reads = stage.steps.iter().filter(|step| step.source.is_some()).count();
    for (port, &(slot, id)) in (reads..).zip(&stage.stores) {
        let may_be_plain = is_generic(schedule, slot) && cut.is_none();
        let quotient = rounded_quotient(schedule, stage, id).filter(|_| may_be_plain);
        last.write(schedule, port, (slot, id), quotient);
    }

    let loops = cut.map_or(last.over(&quote!(chunks)), |cut| {
        let (mut first, needed) = (
            Loop { prefix: "first_", ..Loop::default() },
            stage.needed_by(&schedule.body, &[cut], None),
        );
        first.compute(schedule, stage, |step| needed.contains(&step.id));
        let cut = value(cut);
        first.each_part.extend(quote!(strip.set(chunk, part, #cut);));
        let (each_row, [first, last]) =
            (&first.each_row, [&first, &last].map(|own| own.over(&quote!(count))));
        quote! {
            #each_row
            let mut strip = Strip::<S, W>::empty();
            let mut left = chunks;
            while left != 0 {
                let count = if left < STRIP { left } else { STRIP };
                #first
                #last
                left -= count;
            }
        }
    });
    let generic_ports = (0..ports.len()).filter(|&port| is_generic(schedule, ports[port]));
    let generics = generic_ports.map(|port| format_ident!("P{port}"));
    let (name, each_row) = (function_name(number, cut.is_some()), &last.each_row);
    quote! {
        #[inline(always)]
        unsafe fn #name<S: Simd, W: Work, #(#generics: Access),*>(s: S, ports: &[Port], rows: usize, chunks: usize) {
            unsafe {
                let ports = ports.as_ptr();
                let mut row = 0;
                while row < rows {
                    #each_row
                    #loops
                    row += 1;
                }
            }
        }
    }
}

/// The two arguments that make a constant.
pub(super) fn constant(constant: crate::ir::Constant) -> TokenStream {
    let (narrow, wide) = (constant.narrow(), constant.wide());
    let sign = wide.is_sign_negative().then(|| quote!(-));
    let narrow = if narrow.is_finite() {
        Literal::f32_suffixed(narrow.abs()).to_string()
    } else {
        "f32::INFINITY".into()
    };
    let wide = if wide.is_finite() {
        Literal::f64_suffixed(wide.abs()).to_string()
    } else {
        "f64::INFINITY".into()
    };
    let narrow_sign = constant.narrow().is_sign_negative().then(|| quote!(-));
    let [narrow, wide] = [narrow, wide].map(|text| text.parse::<TokenStream>().unwrap_or_default());
    quote!(#narrow_sign #narrow, #sign #wide)
}

fn computation(op: &Op) -> TokenStream {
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
        (Op::Apply("add", _), [a, b]) => quote!(#a + #b),
        (Op::Apply("sub", _), [a, b]) => quote!(#a - #b),
        (Op::Apply("mul", _), [a, b]) => quote!(#a * #b),
        (Op::Apply("div", _), [a, b]) => quote!(#a / #b),
        (Op::Apply("and", _), [a, b]) => quote!(#a & #b),
        (Op::Apply("or", _), [a, b]) => quote!(#a | #b),
        (Op::Apply("not", _), [a]) => quote!(!#a),
        (Op::Apply("ne", _), [a, b]) => quote!(!#a.equal(#b)),
        (Op::Apply(name, _), _) if MATH.contains(name) => {
            let name = word(name);
            quote!(W::#name(s, #(#arguments),*))
        }
        (Op::Apply(name, _), _) => {
            let renamed = [
                ("neg", "negate"),
                ("lt", "less"),
                ("le", "less_equal"),
                ("eq", "equal"),
                ("copysign", "with_sign_of"),
            ];
            let method = word(
                renamed.iter().find(|(own, _)| own == name).map_or(name, |(_, method)| method),
            );
            quote!(Real::#method(#(#arguments),*))
        }
        _ => unreachable!("the schedule gives every other operation a source"),
    }
}
