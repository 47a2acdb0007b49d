//! Writes each stage once, generic over the backend, the working type and its operands' storages.

use super::word;
use crate::ir::{Id, MATH, Op};
use crate::schedule::{Schedule, Slot, Stage, Step};
use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};

pub(super) fn stages(schedule: &Schedule) -> TokenStream {
    schedule.stages.iter().enumerate().map(|(i, stage)| function(schedule, i, stage)).collect()
}

/// Whether a port's access type differs from variant to variant.
pub(super) fn is_generic(schedule: &Schedule, slot: Slot) -> bool {
    matches!(slot, Slot::Stream(stream) if !matches!(schedule.streams.get(stream), Some(Op::Index(_))))
}

fn value(id: Id) -> syn::Ident {
    format_ident!("v{}", id.0)
}

/// A position as `i32`, beside its value in the working type.
fn index(id: Id) -> syn::Ident {
    format_ident!("i{}", id.0)
}

/// The pieces of a tile function, by where they go.
#[derive(Default)]
struct Pieces {
    generics: Vec<syn::Ident>,
    each_row: TokenStream,
    before_chunk: TokenStream,
    each_part: TokenStream,
    after_chunk: TokenStream,
}

impl Pieces {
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
                self.generics.push(name.clone());
                quote!(#name)
            }
            (false, Op::Dot(..)) => quote!(Plain::<f32>),
            (false, _) => quote!(Plain::<W>),
        };
        let (place, port) = (format_ident!("p{port}"), Literal::usize_unsuffixed(port));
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

    fn add(&mut self, step: &Step, statement: TokenStream) {
        if step.is_hoisted { &mut self.each_row } else { &mut self.each_part }.extend(statement);
    }

    fn write(&mut self, schedule: &Schedule, stage: &Stage, port: usize, slot: Slot, id: Id) {
        let (access, place) = self.open(schedule, port, slot, id, true);
        let chunk = format_ident!("c{port}");
        let (blank, source, store) = match schedule.body.op(id).is_index() {
            true => (quote!(s.i32(0)), index(id), quote!(store_indices)),
            false => (quote!(W::constant(s, 0.0, 0.0)), value(id), quote!(store)),
        };
        self.before_chunk.extend(quote!(let mut #chunk = s.chunk(#blank);));
        let store = quote!(#access::#store::<S, W>(s, &#place, #chunk););
        if let Some([dividend, divisor, offset]) =
            rounded_quotient(schedule, stage, id).filter(|_| is_generic(schedule, slot))
        {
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

/// The parts of `round(dividend / divisor) + offset`, if a row shares the last two. A kernel that
/// computes its own scale stores this, and can do so as fast as a quantized output would.
fn rounded_quotient(schedule: &Schedule, stage: &Stage, id: Id) -> Option<[Option<syn::Ident>; 3]> {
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
    is_shared.then(|| [Some(division[0]), Some(division[1]), offset].map(|id| id.map(value)))
}

fn function(schedule: &Schedule, number: usize, stage: &Stage) -> TokenStream {
    let (mut pieces, mut port) = (Pieces::default(), 0);
    for step in &stage.steps {
        if let Some(slot) = step.source {
            pieces.read(schedule, port, slot, step);
            port += 1;
        } else {
            let (name, computation) = (value(step.id), computation(schedule.body.op(step.id)));
            pieces.add(step, quote!(let #name = #computation;));
        }
    }
    for (port, &(slot, id)) in (port..).zip(&stage.stores) {
        pieces.write(schedule, stage, port, slot, id);
    }
    let (name, Pieces { generics, each_row, before_chunk, each_part, after_chunk }) =
        (format_ident!("stage{number}"), pieces);
    let (open_ahead, prefetch) = stage
        .looks_ahead
        .then(|| {
            let port = Literal::usize_unsuffixed(stage.ports().len() - 1);
            (
                quote!(let mut ahead = Ahead::open(ports.add(#port), row);),
                quote!(ahead.prefetch(s);),
            )
        })
        .unzip();
    // `while` reaches the optimizer as far less code than `for`, and each variant pays for it.
    quote! {
        #[inline(always)]
        unsafe fn #name<S: Simd, W: Work, #(#generics: Access),*>(s: S, ports: &[Port], rows: usize, chunks: usize) {
            unsafe {
                let ports = ports.as_ptr();
                let mut row = 0;
                while row < rows {
                    #each_row
                    #open_ahead
                    let mut left = chunks;
                    while left != 0 {
                        #prefetch
                        #before_chunk
                        let mut part = 0;
                        while part < S::PARTS {
                            #each_part
                            part += 1;
                        }
                        #after_chunk
                        left -= 1;
                    }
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
