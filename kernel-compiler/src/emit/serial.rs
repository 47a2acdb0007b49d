//! Writes the step of a scan or a scatter as a loop over single elements.
//!
//! The step's tile function takes a row of lanes at a time. This one is for too few lanes, or for lanes
//! that are not neighbours. Each number is in all the lanes of a register, so it has the same bits and as
//! short a latency as a scalar would.
//!
//! The tile's rows are the steps and its columns the lanes, and a pointer's chunk is one element.

use super::sweep::{statement, value};
use super::{whole, word};
use crate::ir::{Lane, NodeId, StreamId};
use crate::schedule::{Schedule, Varies};
use crate::stages::Role;
use crate::variants::Variant;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

/// A `TileFns`: the function, compiled for a variant's types on each backend.
pub(super) fn tile_fns(
    schedule: &Schedule,
    variant: &Variant,
    operand_types: &[TokenStream],
) -> TokenStream {
    let streams = schedule.operand_streams(&schedule.steps[0]).into_iter();
    let types = streams.filter_map(|stream| Some(&operand_types[schedule.operand_of(stream)?.0]));
    let working_type = word(if variant.wide { "f64" } else { "f32" });
    quote!(self::serial!(serial_step #working_type, [#(#types),*]))
}

/// The runtime's `Single` for a stream at the lane `lane`.
fn open(schedule: &Schedule, stream: StreamId) -> TokenStream {
    let storage = match schedule.streams[stream].whole {
        Some(dtype) => {
            let dtype = word(dtype.rust);
            quote!(Plain<#dtype>)
        }
        None => {
            let generic = format_ident!("A{}", stream.0);
            quote!(#generic)
        }
    };
    let (pointer, writes) = (stream.0, schedule.streams[stream].is_written);
    quote!(Single::<S, #storage>::open::<#writes>(s, &pointers[#pointer], lane))
}

fn place(stream: StreamId) -> syn::Ident {
    format_ident!("p{}", stream.0)
}

/// Reads a node at a byte `offset` from the place of its stream.
fn read(schedule: &Schedule, id: NodeId, stream: StreamId, offset: &TokenStream) -> TokenStream {
    let place = place(stream);
    match whole::lane(schedule, id) {
        Some(lane) => quote!(#place.read_whole::<#lane>(#offset)),
        None => quote!(#place.read::<W>(#offset)),
    }
}

fn write(
    schedule: &Schedule,
    (stream, id): (StreamId, NodeId),
    offset: &TokenStream,
) -> TokenStream {
    let (place, value) = (place(stream), value(id));
    match schedule.body.lane(id) {
        Some(_) => quote!(#place.write_whole(#offset, #value);),
        None => quote!(#place.write::<W>(#offset, #value);),
    }
}

pub(super) fn function(schedule: &Schedule, role: &Role) -> TokenStream {
    let [step] = &schedule.steps[..] else { unreachable!("an elementwise body has one step") };
    let generics =
        schedule.operand_streams(step).into_iter().map(|stream| format_ident!("A{}", stream.0));
    let constants = step.lines.iter().filter(|line| line.varies == Varies::Never);
    let constants = constants.map(|line| statement(schedule, line, None));
    let places = step.streams().into_iter().map(place);
    let opened = step.streams().into_iter().map(|stream| open(schedule, stream));
    let open_all = quote!(#(let mut #places = #opened;)*);
    let places = step.streams().into_iter().map(place);
    let next_step = quote!(#(#places.next_step();)*);
    let loops = match role {
        Role::Scatter(places) => scatter(schedule, places, [open_all, next_step]),
        _ => scan(schedule, [open_all, next_step]),
    };
    // The body is sound if each pointer covers the tile, as the runtime promises: the loops stay within the tile's
    // rows and columns, and a scatter's offsets are checked against its axes.
    quote! {
        #[inline(always)]
        unsafe fn serial_step<S: Simd, W: Work, #(#generics: Codable),*>(s: S, pointers: &[Pointer], tile: &Tile<'_>) {
            unsafe {
                #(#constants)*
                #loops
            }
        }
    }
}

/// The loops of a scan, whose state stays in registers. A step waits for the one before it, so several
/// lanes take their steps in turn.
fn scan(schedule: &Schedule, [open_all, next_step]: [TokenStream; 2]) -> TokenStream {
    let step = &schedule.steps[0];
    let offset = |stream| {
        let place = place(stream);
        quote!(#place.lanes(side))
    };
    let [mut first_states, mut work, mut keep_states] = [const { Vec::new() }; 3];
    for line in step.lines.iter().filter(|line| line.varies != Varies::Never) {
        let mut loaded =
            line.stream().map(|stream| read(schedule, line.id, stream, &offset(stream)));
        // The first operands are the parts of the state, in the order of the stores.
        let part = line.stream().and_then(|stream| step.stores.get(schedule.operand_of(stream)?.0));
        if let Some(&(_, next)) = part {
            let (state, next) = (format_ident!("state{}", line.id.0), value(next));
            // `array::from_fn` would put the load in a function that lacks the backend's features.
            first_states.push(quote! {
                let mut side = 0;
                let mut #state = [#loaded; SIDES];
                while side + 1 < SIDES { side += 1; #state[side] = #loaded; }
            });
            keep_states.push(quote!(#state[side] = #next;));
            loaded = Some(quote!(#state[side]));
        }
        work.push(statement(schedule, line, loaded));
    }
    work.extend(step.stores.iter().map(|&store| write(schedule, store, &offset(store.0))));
    let with_sides = |sides: TokenStream| {
        quote!({
            const SIDES: usize = #sides;
            while lane + SIDES <= tile.cols {
                #open_all
                #(#first_states)*
                let mut row = 0;
                while row < tile.rows {
                    let mut side = 0;
                    while side < SIDES { #(#work)* #(#keep_states)* side += 1; }
                    #next_step
                    row += 1;
                }
                lane += SIDES;
            }
        })
    };
    let [several, one] = [quote!(SERIAL_LANES), quote!(1)].map(with_sides);
    quote! {
        let mut lane = 0;
        if const { S::LANES > 1 } #several
        #one
    }
}

/// The loop of a scatter. The pointer of each place follows those of the streams.
fn scatter(
    schedule: &Schedule,
    lanes: &[Lane],
    [open_all, next_step]: [TokenStream; 2],
) -> TokenStream {
    let step = &schedule.steps[0];
    let names: Vec<_> = (0..lanes.len()).map(|number| format_ident!("place{number}")).collect();
    let offsets: Vec<_> = (0..lanes.len()).map(|number| format_ident!("offset{number}")).collect();
    let numbers = 0..lanes.len();
    let pointers = schedule.streams.len()..;
    let pointers = pointers.take(lanes.len());
    let lanes = lanes.iter().map(|lane| word(lane.name()));
    let offset = |stream| {
        let place = place(stream);
        quote!(#place.elements(offset))
    };
    // A part of the state is read through the place that writes it. A CPU that sees one address can then
    // pass the number from store to load at no cost.
    let lines = step.lines.iter().filter(|line| line.varies != Varies::Never).map(|line| {
        let read = line.stream().map(|stream| {
            let part = schedule.operand_of(stream).and_then(|operand| step.stores.get(operand.0));
            match part {
                Some(&(state, _)) => read(schedule, line.id, state, &offset(state)),
                None => read(schedule, line.id, stream, &quote!(0)),
            }
        });
        statement(schedule, line, read)
    });
    let stores = step.stores.iter().map(|&store| write(schedule, store, &offset(store.0)));
    quote! {
        let mut lane = 0;
        while lane < tile.cols {
            #open_all
            #(let mut #names = Places::<#lanes>::open(&pointers[#pointers], tile.scattered[#numbers], lane);)*
            let mut row = 0;
            while row < tile.rows {
                if let (#(Some(#offsets),)*) = (#(#names.next_offset(),)*) {
                    let offset = #(#offsets)+*;
                    #(#lines)*
                    #(#stores)*
                }
                #next_step
                row += 1;
            }
            lane += 1;
        }
    }
}
